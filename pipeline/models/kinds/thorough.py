"""The ready model, with a vision-language model that looks at the moments found."""

from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from storyqa.features.encoders.hub import VIEWER_MODEL
from storyqa.features.faults import UserError
from storyqa.pipeline.config import Settings
from storyqa.pipeline.models.kinds.ready import ReadyBuilder, pinned_files
from storyqa.pipeline.stages.encoders import EncoderSpec
from storyqa.pipeline.store.checkpoint import ModelConfig

if TYPE_CHECKING:
    from storyqa.model.ready.viewer import Viewer

# Models that differ only in their streams share one, and with it the frames that it has encoded.
_in_use: WeakValueDictionary[object, Viewer] = WeakValueDictionary()


class ViewerSpec(EncoderSpec):
    kind, title, part = "viewer", "the viewer", VIEWER_MODEL


class ThoroughBuilder(ReadyBuilder):
    def parts(self, settings: Settings) -> list[EncoderSpec]:
        return super().parts(settings) + ([ViewerSpec()] if _views(settings) else [])

    def viewer(self, config: ModelConfig) -> Viewer | None:
        from storyqa.features.encoders.pretrained import load_chat_model
        from storyqa.model.ready.viewer import Viewer
        from storyqa.pipeline.runtime import hardware

        runtime = config.settings.runtime
        if not _views(config.settings):
            return None
        if config.settings.encoders.imported:
            raise UserError("The viewer needs frames, and not imported vectors. Use CONFIG=ready.")
        folder, digest = pinned_files(config, ViewerSpec())
        dtype = hardware.precision(runtime, hardware.devices(runtime)[0], lowered=True)
        viewer = _in_use.get((digest, dtype))
        viewer = viewer or Viewer(*load_chat_model(folder, "encoders.viewer", dtype))
        return _in_use.setdefault((digest, dtype), viewer)


def _views(settings: Settings) -> bool:
    return bool(settings.encoders.viewer) and settings.streams.video


BUILDER = ThoroughBuilder()

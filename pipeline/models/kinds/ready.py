"""The model that answers untrained."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from storyqa.features.encoders.hub import TEXT_MODEL, Part
from storyqa.features.faults import UserError
from storyqa.features.files import Stamps, fingerprint, user_cache
from storyqa.model.example import Example
from storyqa.model.ready.wording import AS_PICTURE, AS_SENTENCE
from storyqa.pipeline.config import Settings
from storyqa.pipeline.models.builder import Builder
from storyqa.pipeline.stages.encoders import Encoders, EncoderSpec
from storyqa.pipeline.stages.splits import Split
from storyqa.pipeline.store.checkpoint import ModelConfig

if TYPE_CHECKING:
    from storyqa.model.ready.viewer import Viewer
    from storyqa.model.scorer import Scorer


class ReaderSpec(EncoderSpec):
    kind, title, part = "reader", "the reader", TEXT_MODEL


class ReadyBuilder(Builder):
    """A checkpoint holds only what is trained, and names its frozen parts by their digests."""

    answers_untrained = searches = True

    def parts(self, settings: Settings) -> list[EncoderSpec]:
        """Those that the model itself runs, where the others make its shards."""
        return [ReaderSpec()] if _reads(settings) else []

    def viewer(self, config: ModelConfig) -> Viewer | None:
        return None

    def downloads(self, settings: Settings) -> list[tuple[str, Part]]:
        return [(getattr(settings.encoders, one.kind), one.part) for one in self.parts(settings)]

    def readers(self, settings: Settings) -> dict[str, str]:
        kinds = ["sentences"] if settings.streams.on != ["video"] else []
        kinds += ["image"] if settings.streams.video else []
        kinds += [spec.kind for spec in self.parts(settings)]
        return {f"encoders.{kind}": getattr(settings.encoders, kind) for kind in kinds}

    def new(self, config: ModelConfig, training: Split | None) -> tuple[Scorer, ModelConfig]:
        settings = config.settings
        if not {AS_SENTENCE, AS_PICTURE} <= set(settings.model.stages):
            raise UserError("The ready model reads stages of its own. Use CONFIG=ready.")
        digests = {spec.kind: pinned_files(config, spec)[1] for spec in self.parts(settings)}
        config = replace(config, encoders=config.encoders | digests)
        return self.build(config, is_trainable=training is not None), config

    def build(self, config: ModelConfig, is_trainable: bool = True) -> Scorer:
        from transformers import AutoModelForSeq2SeqLM

        from storyqa.features.encoders.pretrained import load_pretrained, load_tokenizer
        from storyqa.model.packing.kernels import use_fast_kernels
        from storyqa.model.ready.batch import ReadyCollator
        from storyqa.model.ready.model import ReadyModel
        from storyqa.model.ready.reader import Reader

        settings, reader, tokenizer = config.settings, None, None
        if _reads(settings):
            folder, _ = pinned_files(config, ReaderSpec())
            network = load_pretrained(AutoModelForSeq2SeqLM, folder, "encoders.reader")
            if not hasattr(network.config, "relative_attention_num_buckets"):
                raise UserError(
                    f"The model in {folder} is not of the T5 kind. Set encoders.reader to one "
                    "such as google/flan-t5-large."
                )
            reader = Reader(network, settings.ready.adapter_rank)
            tokenizer = load_tokenizer(folder, "encoders.reader")
        viewer = self.viewer(config)
        collate = ReadyCollator(
            settings.model, settings.ready, tokenizer, config.box_width, is_trainable, bool(viewer)
        )
        model = ReadyModel(reader, collate, config.sentence_width, viewer)
        use_fast_kernels(model)
        return model

    def within_limits(self, example: Example, settings: Settings) -> Example:
        return example  # every sentence is searched

    def starting_files(self, settings: Settings) -> dict[str, list[Path]]:
        return {}  # the checkpoint itself refuses other parts


def _reads(settings: Settings) -> bool:
    """With pictures alone, there is nothing to read."""
    return bool(settings.encoders.reader) and list(settings.streams.on) != ["video"]


def pinned_files(config: ModelConfig, spec: EncoderSpec) -> tuple[Path, str]:
    """Its folder and its digest. Other weights than the checkpoint's are refused."""
    stamps = Stamps(user_cache() / "stamps.msgpack")
    encoders = Encoders(config.settings.encoders, [], stamps, config.encoders)
    folder = encoders.location(spec)
    with suppress(OSError):  # only a cache
        stamps.save()
    return folder, fingerprint(encoders.inputs(spec))


BUILDER = ReadyBuilder()

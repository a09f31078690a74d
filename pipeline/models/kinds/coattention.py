"""The paper's model, and the story model that adds to it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from storyqa.features.encoders.hub import WEIGHTS, fetch
from storyqa.model.example import Example, token_count
from storyqa.model.selection import select
from storyqa.pipeline.config import Settings
from storyqa.pipeline.models.builder import Builder
from storyqa.pipeline.stages.splits import Split
from storyqa.pipeline.store.checkpoint import ModelConfig

if TYPE_CHECKING:  # `runs` and `compare` often do without torch
    from torch import Tensor

    from storyqa.model.scorer import Scorer

_NETWORK = "encoder.network."


class CoAttentionBuilder(Builder):
    def new(self, config: ModelConfig, training: Split | None) -> tuple[Scorer, ModelConfig]:
        from transformers import AutoModel

        from storyqa.features.encoders.pretrained import load_pretrained

        folder = fetch(config.settings.encoders.text, WEIGHTS, "encoders.text")
        network = _without_pooler(load_pretrained(AutoModel, folder, "encoders.text"))
        shape = {k: v for k, v in network.config.to_dict().items() if not k.startswith("_")}
        return _around(network, config), replace(config, text_config=shape)

    def load(self, config: ModelConfig, weights: Mapping[str, Tensor]) -> Scorer:
        """Needs neither the hub nor the pretrained weights."""
        import torch
        from transformers import AutoConfig, AutoModel
        from transformers.initialization import no_init_weights

        with no_init_weights():
            shape = AutoConfig.for_model(**config.text_config)
            network = _without_pooler(AutoModel.from_config(shape, dtype=torch.float32))
        # First, because the encoder is tried out as the model is built.
        network.load_state_dict(
            {k.removeprefix(_NETWORK): v for k, v in weights.items() if k.startswith(_NETWORK)}
        )
        model = _around(network, config)
        model.load_state_dict(weights)
        return model

    def tokens(self, example: Example, settings: Settings) -> int:
        options = token_count(example.options)
        context = super().tokens(example, settings) - options
        return context * (1 if settings.story.one_pass else len(example.options)) + options

    def within_limits(self, example: Example, settings: Settings) -> Example:
        return select(example, settings.streams, settings.model, settings.story)


def _around(network: Any, config: ModelConfig) -> Scorer:
    from storyqa.model.packing.kernels import use_fast_kernels
    from storyqa.model.story.model import StoryModel
    from storyqa.model.two_stream import TwoStream

    settings = config.settings
    model = (StoryModel if settings.story.grounded else TwoStream)(
        network, config.markers, config.box_width, settings.streams, settings.model, settings.story
    )
    use_fast_kernels(model)
    return model


def _without_pooler(network: Any) -> Any:
    """It is unused, and DDP waits for every weight's gradient."""
    for name in ("pooler", "pooler_activation"):
        if hasattr(network, name):
            setattr(network, name, None)
    return network


BUILDER = CoAttentionBuilder()

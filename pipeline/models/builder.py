"""What the pipeline needs to know of a kind of model. Nothing else asks what kind a model is."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from storyqa.features.encoders.hub import WEIGHTS, Part, find_offline
from storyqa.model.example import Example
from storyqa.model.selection import select, token_count
from storyqa.model.settings import StorySettings
from storyqa.pipeline.config import Settings
from storyqa.pipeline.data.splits import Split
from storyqa.pipeline.store.checkpoint import ModelConfig

if TYPE_CHECKING:
    from torch import Tensor

    from storyqa.model.scorer import Scorer


class Builder:
    """Only `build` must be written. It may be called with no pretrained weights at hand."""

    answers_untrained = False  # if so, `eval` needs no run, and training starts by validating
    searches = False  # if so, it looks through a whole clip, whatever the limits

    def downloads(self, settings: Settings) -> list[tuple[str, Part]]:
        """The pretrained parts that `build` needs, by name."""
        return []

    def build(self, config: ModelConfig) -> "Scorer":
        raise NotImplementedError

    def new(self, config: ModelConfig, training: Split) -> tuple["Scorer", ModelConfig]:
        """A model to train, and its config with anything that `load` will need."""
        return self.build(config), config

    def load(self, config: ModelConfig, weights: Mapping[str, "Tensor"]) -> "Scorer":
        model = self.build(config)
        model.load_state_dict(weights)
        return model

    def tokens(self, example: Example, settings: Settings) -> int:
        """What the example costs in memory, counted in the tokens that a text encoder reads."""
        context = token_count([example.question, *example.subtitles, *example.meta])
        return min(context, settings.model.max_tokens) + token_count(example.options)

    def within_limits(self, example: Example, settings: Settings) -> Example:
        """What the model keeps of a clip, for the audit."""
        return select(example, settings.streams, settings.model, StorySettings())

    def starting_files(self, settings: Settings) -> dict[str, list[Path]]:
        """Those on this machine that a run starts from. It resumes only while they are the same."""
        text = find_offline(settings.encoders.text, WEIGHTS)
        return {"the text encoder's weights": WEIGHTS.files(text)} if text else {}

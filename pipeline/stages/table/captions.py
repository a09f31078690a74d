"""A vector for each option in the image encoder's own space, to be matched with pictures."""

from pathlib import Path
from typing import Any

from storyqa.features.encoders.hub import TEXT_MODEL
from storyqa.model.ready import search
from storyqa.pipeline.config import Settings
from storyqa.pipeline.stages.index import Summary
from storyqa.pipeline.stages.per_text import TextStage
from storyqa.pipeline.stages.table.boxes import ImageEncoderSpec


class TextTowerSpec(ImageEncoderSpec):
    """The image encoder's other tower."""

    part = TEXT_MODEL

    def load(self, location: Path, size: int, device: Any, dtype: Any) -> Any:
        from storyqa.features.encoders.text import TextTower

        return TextTower(location, device, dtype)


class Captions(TextStage):
    name, label = "captions", "Encoding options"
    encoder = TextTowerSpec()

    def is_used(self, settings: Settings, summary: Summary) -> bool:
        return super().is_used(settings, summary) and settings.streams.video

    def question_texts(self, question: str) -> list[str]:
        return search.question_for_frames(question)

    def option_texts(self, question: str, option: str) -> list[str]:
        return search.option_for_frames(question, option)


STAGE = Captions()

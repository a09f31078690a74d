"""A vector of each person's looks, for the cast stage to compare."""

from storyqa.pipeline.config import Settings
from storyqa.pipeline.stages.index import Summary
from storyqa.pipeline.stages.table.boxes import Boxes, ImageEncoderSpec


class CastEncoderSpec(ImageEncoderSpec):
    """It keeps the image encoder's title, so that a box is encoded once if both are one model."""

    kind, is_pinned = "cast", False


class Looks(Boxes):
    name, gives, label = "looks", "looks", "Looking at people"
    encoder, is_read = CastEncoderSpec(), False

    def is_used(self, settings: Settings, summary: Summary) -> bool:
        return super().is_used(settings, summary) and bool(summary.cast and settings.encoders.cast)


STAGE = Looks()

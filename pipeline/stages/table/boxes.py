"""A vector for each person's box."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from storyqa.features import pictures
from storyqa.features.encoders import families
from storyqa.features.encoders.hub import WEIGHTS
from storyqa.features.records import Question, Shot
from storyqa.features.settings import EncoderSettings
from storyqa.features.shards import Record, Shard
from storyqa.model.example import Example
from storyqa.pipeline.config import Settings
from storyqa.pipeline.stages.clips import with_video
from storyqa.pipeline.stages.encoders import EncoderSpec
from storyqa.pipeline.stages.index import Summary
from storyqa.pipeline.stages.per_shot import ShotStage
from storyqa.pipeline.stages.source import Inputs


class ImageEncoderSpec(EncoderSpec):
    kind, title, tolerates_bf16 = "image", "the image encoder", True

    def size(self, settings: EncoderSettings) -> int:
        return settings.resnet_size

    def files(self, location: Path) -> list[Path]:
        if families.image_family(location) == "torchvision":  # its weights say all
            return WEIGHTS.files(location)[:1]
        return WEIGHTS.files((families.config_path(location) or location).parent)

    def reading(self, location: Path, size: int) -> object:
        if families.projects_pictures(location):
            return "projected"
        return size if families.takes_resnet_size(location) else None

    def inputs(self, digest: str) -> Inputs:
        return {self.title: digest, "image preprocessing": pictures.PREPROCESSING}

    def load(self, location: Path, size: int, device: Any, dtype: Any) -> Any:
        from storyqa.features.encoders.image import ImageEncoder

        return ImageEncoder(location, size, device, dtype)


class Boxes(ShotStage):
    name, gives, counted_as, label = "boxes", "video", "crops_encoded", "Encoding boxes"
    needs: ClassVar[tuple[str, ...]] = ("people",)
    encoder, holds = ImageEncoderSpec(), "vectors"

    def is_used(self, settings: Settings, summary: Summary) -> bool:
        return settings.streams.video and not settings.encoders.imported

    def record(self, shot: Shot, pixels: str, results: list[Any]) -> Record:
        return pictures.picture_record(shot, pixels, np.concatenate(results))

    def reused(self, shot: Shot, old: Shard) -> Record:
        """Names and paths may have changed around the same pixels."""
        notes = old.notes(shot.id, pictures.PictureNotes)
        return pictures.picture_record(
            shot, notes.pixels, pictures.stored_vectors(notes, old.rows(shot.id))
        )

    def keys(self, shard: Shard, questions: Sequence[str], shots: Sequence[str]) -> list[str]:
        return [shot for shot in shots if shot in shard]

    def read(self, example: Example, question: Question, shard: Shard) -> Example:
        return with_video(example, question, shard, self.keys(shard, (), question.shots))


STAGE = Boxes()

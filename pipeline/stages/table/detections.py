"""Finds the people in footage that comes without boxes."""

from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from storyqa.features.records import Box, Rect, Shot
from storyqa.features.shards import Record, Shard
from storyqa.pipeline.config import Settings
from storyqa.pipeline.stages.encoders import EncoderSpec
from storyqa.pipeline.stages.index import Summary
from storyqa.pipeline.stages.per_shot import ShotStage
from storyqa.pipeline.stages.plan import Plan


class DetectorSpec(EncoderSpec):
    kind, title, tolerates_bf16 = "detector", "the detector", True

    def load(self, location: Path, size: int, device: Any, dtype: Any) -> Any:
        from storyqa.features.encoders.detector import PersonDetector

        return PersonDetector(location, device, dtype)


class _Found(Struct):
    pixels: str
    rects: list[list[Rect]]  # for each of the shot's frames


class Detections(ShotStage):
    name, gives, counted_as = "detections", "people", "frames_searched"
    encoder, label, frame_cost = DetectorSpec(), "Finding people", 4

    def is_used(self, settings: Settings, summary: Summary) -> bool:
        encodes_boxes = settings.streams.video and not settings.encoders.imported
        return encodes_boxes and summary.boxes_from_detector

    def contents(self, plan: Plan, group: str) -> tuple[str, list[str]]:
        shots, files = super().contents(plan, group)
        return shots, [file for file in files if file not in plan.summary.boxed]

    def shots(self, plan: Plan, group: str) -> list[Shot]:
        return [shot for shot in plan.index.shots(group) if shot.scene not in plan.summary.boxed]

    def record(self, shot: Shot, pixels: str, results: list[Any]) -> Record:
        return Record(_Found(pixels, results))

    def revise_shot(self, shot: Shot, shard: Shard) -> Shot:
        if shot.id not in shard:
            return shot
        frames = [
            replace(frame, boxes=tuple(map(Box, rects)))
            for frame, rects in zip(shot.frames, shard.notes(shot.id, _Found).rects, strict=True)
            if rects
        ]
        return replace(shot, frames=tuple(frames))


STAGE = Detections()

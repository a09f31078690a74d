"""The boxes stage, and the detection stage before it for footage that comes without boxes."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from storyqa.features.boxes import BoxNotes, box_record, stored_vectors
from storyqa.features.records import Box, Rect, Shot
from storyqa.features.shards import Record, Shard
from storyqa.pipeline.stages.index import Summary, indexed_shots
from storyqa.pipeline.stages.rebuild import ShotStage, rebuild
from storyqa.pipeline.stages.sources import Inputs, Sources


class _Detections(Struct):
    pixels: str
    rects: list[list[Rect]]  # for each of the shot's frames


def build_detections(
    sources: Sources, index: Shard, summary: Summary, wanted: Mapping[str, Inputs]
) -> int:
    """Returns the number of frames searched."""
    stage = ShotStage(
        "detections",
        "detector",
        fresh=lambda shot, pixels, rects: Record(_Detections(pixels, rects)),
        reused=lambda shot, old: Record(old.notes(shot.id, _Detections)),
    )
    return len(rebuild(stage, sources, summary, wanted, partial(indexed_shots, index)))


def build_boxes(
    sources: Sources, index: Shard, summary: Summary, wanted: Mapping[str, Inputs]
) -> int:
    """Returns the number of crops encoded."""

    def shots_of(name: str) -> list[Shot]:
        shots = indexed_shots(index, name)
        if not summary.boxes_from_detector:
            return shots
        with Shard(sources.work.shard("detections", name)) as found:
            shots = [_with_people(shot, found.notes(shot.id, _Detections)) for shot in shots]
        return [shot for shot in shots if shot.frames]

    def reused(shot: Shot, old: Shard) -> Record:
        notes = old.notes(shot.id, BoxNotes)
        return box_record(shot, notes.pixels, stored_vectors(notes, old.rows(shot.id)))

    stage = ShotStage(
        "boxes",
        "image",
        fresh=lambda shot, pixels, vectors: box_record(shot, pixels, np.concatenate(vectors)),
        reused=reused,
    )
    return sum(len(frame.boxes) for frame in rebuild(stage, sources, summary, wanted, shots_of))


def _with_people(shot: Shot, found: _Detections) -> Shot:
    frames = [
        replace(frame, boxes=tuple(map(Box, rects)))
        for frame, rects in zip(shot.frames, found.rects, strict=True)
        if rects
    ]
    return replace(shot, frames=tuple(frames))

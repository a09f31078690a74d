"""Names the people who look like a picture in the `cast` folder."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import ClassVar

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from storyqa.features.faults import Fault, raise_together
from storyqa.features.files import fingerprint
from storyqa.features.media.footage import WHOLE_FRAME
from storyqa.features.people import name_people
from storyqa.features.pictures import Picture, PictureNotes, stored_vectors
from storyqa.features.records import Box, Frame, Question, Rect, Shot
from storyqa.features.shards import Record, Shard, write_shard
from storyqa.model.example import Example
from storyqa.pipeline.config import Settings
from storyqa.pipeline.stages.clips import with_names
from storyqa.pipeline.stages.index import Summary
from storyqa.pipeline.stages.plan import Plan
from storyqa.pipeline.stages.source import Inputs
from storyqa.pipeline.stages.stage import Stage
from storyqa.pipeline.stages.table import detections, looks


class Cast(Stage):
    """A shot's record lists its rows that were given a name. Renaming encodes no box again."""

    name, gives, is_slow = "cast", "names", True
    needs: ClassVar[tuple[str, ...]] = ("looks",)

    def is_used(self, settings: Settings, summary: Summary) -> bool:
        return looks.STAGE.is_used(settings, summary)

    def made_with(self, plan: Plan) -> Inputs:
        return {"the likeness": str(plan.settings.encoders.cast_likeness)}

    def inputs(self, plan: Plan, group: str) -> Inputs | None:
        if (inputs := looks.STAGE.inputs(plan, group)) is None or not plan.source.is_present:
            return inputs
        cast = {n: [*plan.source.digests(own).values()] for n, own in plan.summary.cast.items()}
        return inputs | {"the cast": fingerprint(cast)}

    def build(self, plan: Plan, wanted: Mapping[str, Inputs]) -> int:
        cast = _pictured(plan)
        for group, inputs in wanted.items():
            records: dict[str, Record] = {}
            with Shard(plan.feature_set(looks.STAGE).shard(group)) as shard:
                for _, shots in groupby(looks.STAGE.shots(plan, group), lambda shot: shot.scene):
                    records |= _named([shot.id for shot in shots], shard, cast, plan)
            write_shard(plan.feature_set(self).shard(group), inputs, records)
        return len(wanted)

    def notes(self, plan: Plan) -> list[str]:
        shots = [shot for group in plan.summary.groups for shot in plan.shots(group, PEOPLE)]
        names = [box.name for shot in shots for frame in shot.frames for box in frame.boxes]
        named = f"{sum(map(bool, names)):,} of {len(names):,} boxes have a name"
        unseen = sorted(plan.summary.cast.keys() - set(names))
        return [f"With the cast, {named}." + f" Not found: {', '.join(unseen)}." * bool(unseen)]

    def revise_shot(self, shot: Shot, shard: Shard) -> Shot:
        names = _names(shard, [shot.id])
        frames = [
            Frame(
                f.source, f.time, tuple(_box(box, names.get((f.time, box.rect))) for box in f.boxes)
            )
            for f in shot.frames
        ]
        return replace(shot, frames=tuple(frames))

    def keys(self, shard: Shard, questions: Sequence[str], shots: Sequence[str]) -> list[str]:
        return [shot for shot in shots if shot in shard]

    def read(self, example: Example, question: Question, shard: Shard) -> Example:
        return with_names(example, _names(shard, question.shots))


def _names(shard: Shard, shots: Sequence[str]) -> dict[tuple[float, Rect | None], str]:
    rows = (row for shot in shots if shot in shard for row in shard.notes(shot, list[Picture]))
    return {(row.time, row.rect): row.name for row in rows}


def _box(box: Box, name: str | None) -> Box:
    return replace(box, name=name) if name else box


def _named(
    shots: Sequence[str], shard: Shard, cast: Mapping[str, NDArray[np.float32]], plan: Plan
) -> dict[str, Record]:
    """Of one video. If a table names anyone in it, the table has the last word on all."""
    notes = {shot: shard.notes(shot, PictureNotes) for shot in shots}
    rows = [row for own in notes.values() for row in own.rows]
    if any(row.name for row in rows):
        return {}
    vectors = np.vstack([stored_vectors(own, shard.rows(shot)) for shot, own in notes.items()])
    names = iter(name_people(rows, vectors, cast, plan.settings.encoders.cast_likeness))
    return {
        shot: Record(
            [Picture(r.time, name, r.source, r.rect) for r in own.rows if (name := next(names))]
        )
        for shot, own in notes.items()
    }


def _pictured(plan: Plan) -> dict[str, NDArray[np.float32]]:
    """For each name, the vectors of its pictures: of each one whole, and of its largest person."""
    from storyqa.pipeline.stages.workers import load_encoder

    root, cast = plan.source.root, plan.summary.cast
    frames = [Frame(file, 0.0, WHOLE_FRAME) for own in cast.values() for file in own]
    found = load_encoder(detections.STAGE.encoder, plan)(root, frames)
    raise_together((one for one in found if isinstance(one, Fault)), subject="The cast")
    frames = [
        Frame(frame.source, 0.0, (Box(), Box(max(rects, key=_area, default=None))))
        for frame, rects in zip(frames, found, strict=True)
    ]
    vectors = iter(load_encoder(looks.STAGE.encoder, plan)(root, frames))
    return {name: np.vstack([next(vectors) for _ in own]) for name, own in cast.items()}


def _area(rect: Rect) -> float:
    return (rect[2] - rect[0]) * (rect[3] - rect[1])


PEOPLE = ("people", "names")  # what stages give that says who is where
STAGE = Cast()

"""Vectors for whole frames and their regions, so that objects and places are seen too."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

from msgspec.structs import replace

from storyqa.features.media.footage import WHOLE_FRAME
from storyqa.features.records import Frame, Question, Shot
from storyqa.features.shards import Shard
from storyqa.model.example import Example
from storyqa.pipeline.config import Settings
from storyqa.pipeline.stages.clips import with_regions
from storyqa.pipeline.stages.index import Coverage, Summary
from storyqa.pipeline.stages.plan import Plan
from storyqa.pipeline.stages.source import Inputs
from storyqa.pipeline.stages.table.boxes import Boxes

_REGIONS = "1"  # change it whenever the same frame would have other regions


class Frames(Boxes):
    name, needs, counted_as, label = "frames", (), "frames_encoded", "Encoding frames"
    holds = "regions"
    options: ClassVar[Mapping[str, Any]] = {"regions": True}

    def is_used(self, settings: Settings, summary: Summary) -> bool:
        return self.name in settings.model.stages and super().is_used(settings, summary)

    def made_with(self, plan: Plan) -> Inputs:
        return super().made_with(plan) | {"regions": _REGIONS}

    def covers(self, coverage: Coverage) -> int:
        return coverage.frames

    def contents(self, plan: Plan, group: str) -> tuple[str, list[str]]:
        return plan.summary.groups[group].frames, self.files_of(self.shots(plan, group))

    def shots(self, plan: Plan, group: str) -> list[Shot]:
        rate = plan.settings.data.samples_per_second
        return [_thinned(shot, rate) for shot in plan.index.whole_frames(group)]

    def read(self, example: Example, question: Question, shard: Shard) -> Example:
        keys = self.keys(shard, (), question.shots)
        return with_regions(super().read(example, question, shard), shard, keys)


def _thinned(shot: Shot, rate: float) -> Shot:
    """Annotated frames may be far closer together than `data.samples_per_second`."""
    first: dict[int, Frame] = {}
    for frame in shot.frames:
        first.setdefault(math.floor(frame.time * rate + 1e-6), replace(frame, boxes=WHOLE_FRAME))
    return replace(shot, frames=tuple(first.values()))


STAGE = Frames()

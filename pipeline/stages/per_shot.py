"""Stages that look at frames. Only the shots whose pixels are new are computed."""

import time
import uuid
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from msgspec import Struct

from storyqa.features.faults import Fault, raise_together
from storyqa.features.files import fingerprint, remove_files
from storyqa.features.pictures import content_key
from storyqa.features.records import Frame, Shot
from storyqa.features.shards import DamagedShardError, Record, Shard, write_shard
from storyqa.pipeline.stages.encoders import EncoderSpec
from storyqa.pipeline.stages.source import Inputs
from storyqa.pipeline.stages.stage import Stage
from storyqa.pipeline.stages.table import all_stages
from storyqa.pipeline.store.sets import FeatureSet, feature_sets

if TYPE_CHECKING:
    from storyqa.pipeline.stages.plan import Plan

_SAVE_EVERY_SECONDS = 20.0


class _Pixels(Struct):
    pixels: str


class _Planned(NamedTuple):
    shot: Shot
    pixels: str
    stored_in: Path | None


class ShotStage(Stage):
    """Its encoder is called with the dataset's folder and frames, and gives a result for each."""

    encoder: ClassVar[EncoderSpec]
    label: ClassVar[str]  # of the progress bar
    unit: ClassVar[str] = "frame"
    holds: ClassVar[str] = ""  # stages that hold the same take over each other's records
    options: ClassVar[Mapping[str, Any]] = {}  # further arguments of its encoder
    frame_cost: ClassVar[int] = 1  # beside the image encoder's; it decides the size of a task
    is_slow = True

    def record(self, shot: Shot, pixels: str, results: list[Any]) -> Record:
        """From the results for the shot's frames. Its notes must hold `pixels`."""
        raise NotImplementedError

    def reused(self, shot: Shot, old: Shard) -> Record:
        return Record(old.notes(shot.id, object), old.rows(shot.id))

    def shots(self, plan: "Plan", group: str) -> list[Shot]:
        return plan.shots(group, self.needs)

    def contents(self, plan: "Plan", group: str) -> tuple[str, Sequence[str]]:
        """A fingerprint of the group's shots, and the files that they show."""
        own = plan.summary.groups[group]
        return own.boxes, own.sources

    @staticmethod
    def files_of(shots: Sequence[Shot]) -> list[str]:
        return list(dict.fromkeys(frame.source for shot in shots for frame in shot.frames))

    def inputs(self, plan: "Plan", group: str) -> Inputs | None:
        shots, files = self.contents(plan, group)
        if not files:
            return None
        if not plan.source.is_present:
            return {"boxes": shots}
        return {"boxes": shots, "frames": fingerprint(plan.frame_digests(files))}

    def build(self, plan: "Plan", wanted: Mapping[str, Inputs]) -> int:
        """Counts the boxes looked at. A faulty frame holds back its own shard alone."""
        target, made_with = plan.feature_set(self), self.made_with(plan)
        shot_stages = [stage for stage in all_stages().values() if isinstance(stage, ShotStage)]
        alike = {self.name, *(s.name for s in shot_stages if s.holds and s.holds == self.holds)}
        others = [one for one in feature_sets(plan.work) if one.stage in alike]
        groups = {}
        for group in wanted:
            digests = plan.frame_digests(self.contents(plan, group)[1])
            stored = _stored(group, [*others, target], made_with)
            shots = self.shots(plan, group)
            pixels = [content_key(shot, digests, fingerprint(made_with)) for shot in shots]
            groups[group] = [
                _Planned(shot, own, stored.get((shot.id, own)))
                for shot, own in zip(shots, pixels, strict=True)
            ]
        new = [one.shot for planned in groups.values() for one in planned if not one.stored_in]
        frames = [frame for shot in new for frame in shot.frames]

        faults: list[Fault] = []
        with closing(self._results(plan, frames)) as results:
            for group, planned in groups.items():
                with closing(_Unfinished(target, group, made_with)) as unfinished:
                    records, own_faults = self._records(planned, results, unfinished)
                    faults += own_faults
                    if not own_faults:
                        write_shard(
                            target.shard(group), wanted[group], records, unfinished.precision
                        )
                        unfinished.discard()
        stream = "subtitles" if self.gives == "subtitles" else "video"
        advice = f"Finished work is kept. To do without {stream}: SET=streams.{stream}=false"
        raise_together(faults, advice)
        return sum(len(frame.boxes) for frame in frames)

    def _records(
        self, planned: Sequence[_Planned], results: Iterator[Any], unfinished: "_Unfinished"
    ) -> tuple[dict[str, Record], list[Fault]]:
        records, faults = {}, []
        with ExitStack() as stack:
            opened = cache(lambda path: stack.enter_context(Shard(path)))
            for shot, pixels, stored_in in planned:
                if stored_in:
                    records[shot.id] = self.reused(shot, opened(stored_in))
                    unfinished.precision.update(opened(stored_in).header.precision)
                    continue
                own, precisions = zip(*islice(results, len(shot.frames)), strict=True)
                unfinished.precision.update(precisions)
                if found := [result for result in own if isinstance(result, Fault)]:
                    faults += found
                else:
                    records[shot.id] = self.record(shot, pixels, list(own))
                    unfinished.add(shot.id, records[shot.id])
        return records, faults

    def _results(self, plan: "Plan", frames: Sequence[Frame]) -> Generator[Any, None, None]:
        if frames:  # a changed name or time needs neither torch nor the weights
            from storyqa.pipeline.stages.workers import apply_to_frames

            yield from apply_to_frames(self, plan, frames)


class _Unfinished:
    """Keeps the new records of a shard on disk until the shard itself can be written."""

    def __init__(self, target: FeatureSet, group: str, made_with: Inputs) -> None:
        self._target, self._group, self._made_with = target, group, made_with
        self._records: dict[str, Record] = {}
        self._saved = time.monotonic()
        self.precision: set[str] = set()

    def add(self, key: str, record: Record) -> None:
        self._records[key] = record
        if time.monotonic() - self._saved >= _SAVE_EVERY_SECONDS:
            self.close()

    def close(self) -> None:
        records, self._records, self._saved = self._records, {}, time.monotonic()
        if records:
            path = self._target.shard(f"{self._group}.part{uuid.uuid4().hex[:8]}")
            write_shard(path, self._made_with, records, self.precision)

    def discard(self) -> None:
        self._records = {}
        remove_files(self._target.parts(self._group))


def _stored(
    group: str, sets: Sequence[FeatureSet], made_with: Inputs
) -> dict[tuple[str, str], Path]:
    """Where each shot is held whole, by its id and pixels, in any set from the same encoder."""
    stored = {}
    for path in dict.fromkeys(p for one in sets for p in (*one.parts(group), one.shard(group))):
        with suppress(FileNotFoundError, DamagedShardError), Shard(path) as shard:
            for shot in shard if shard.is_made_with(made_with) else ():
                with suppress(DamagedShardError):
                    shard.rows(shot)
                    stored[shot, shard.notes(shot, _Pixels).pixels] = path
    return stored

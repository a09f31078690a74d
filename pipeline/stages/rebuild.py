"""Rebuilds shards of per-shot results, computing only the shots whose pixels changed."""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import islice
from typing import Any, NamedTuple

from msgspec import Struct

from storyqa.features.boxes import pixel_fingerprint
from storyqa.features.faults import Fault, raise_together
from storyqa.features.files import fingerprint
from storyqa.features.records import Frame, Shot
from storyqa.features.shards import DamagedShardError, Record, Shard, write_shard
from storyqa.pipeline.stages.index import Summary
from storyqa.pipeline.stages.sources import Inputs, Sources


class ShotStage(NamedTuple):
    name: str
    encoder: str
    fresh: Callable[[Shot, str, list[Any]], Record]  # from the encoder's result for each frame
    reused: Callable[[Shot, Shard], Record]


class _Pixels(Struct):
    pixels: str


class _Planned(NamedTuple):
    shot: Shot
    pixels: str
    reusable: bool


def rebuild(
    stage: ShotStage,
    sources: Sources,
    summary: Summary,
    wanted: Mapping[str, Inputs],
    shots_of: Callable[[str], Sequence[Shot]],
) -> list[Frame]:
    """Returns the frames that it had to look at. A faulty frame holds back its own shard alone."""
    encoder = fingerprint(sources.made_by(stage.encoder))
    plans = {}
    for name in wanted:
        stored, digests = _stored_pixels(sources, stage, name), sources.frame_digests(name, summary)
        shots = [(shot, pixel_fingerprint(shot, digests, encoder)) for shot in shots_of(name)]
        plans[name] = [_Planned(shot, p, stored.get(shot.id) == p) for shot, p in shots]
    frames = [f for plan in plans.values() for p in plan if not p.reusable for f in p.shot.frames]

    faults: list[Fault] = []
    with closing(_results(stage, sources, frames)) as results:
        for name, plan in plans.items():
            path, records, faults_before = sources.work.shard(stage.name, name), {}, len(faults)
            with ExitStack() as stack:
                if any(planned.reusable for planned in plan):
                    old = stack.enter_context(Shard(path))
                for shot, pixels, reusable in plan:
                    if reusable:
                        records[shot.id] = stage.reused(shot, old)
                        continue
                    own = list(islice(results, len(shot.frames)))
                    faults += [result for result in own if isinstance(result, Fault)]
                    if len(faults) == faults_before:
                        records[shot.id] = stage.fresh(shot, pixels, own)
            if len(faults) == faults_before:
                write_shard(path, wanted[name], records)
    raise_together(faults, "Finished shards are kept. To do without video: SET=streams.video=false")
    return frames


def _results(
    stage: ShotStage, sources: Sources, frames: Sequence[Frame]
) -> Generator[Any, None, None]:
    if frames:  # a changed name or time needs neither torch nor the weights
        from storyqa.pipeline.stages.workers import apply_to_frames

        yield from apply_to_frames(stage.encoder, sources, frames)


def _stored_pixels(sources: Sources, stage: ShotStage, name: str) -> dict[str, str]:
    """The fingerprint of each shot that the old shard still holds whole."""
    stored = {}
    with (
        suppress(FileNotFoundError, DamagedShardError),
        Shard(sources.work.shard(stage.name, name)) as shard,
    ):
        for shot in shard if shard.is_current else ():
            with suppress(DamagedShardError):
                shard.rows(shot)
                stored[shot] = shard.notes(shot, _Pixels).pixels
    return stored

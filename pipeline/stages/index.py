"""The index stage: a dataset's records, grouped by shard, with a fingerprint of each group."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from storyqa.features.faults import Fault
from storyqa.features.files import fingerprint
from storyqa.features.records import Dataset, Question, Shot
from storyqa.features.shards import Record, Shard, shard_name
from storyqa.features.tokens import ShotText
from storyqa.model.settings import StreamSettings

READERS = "1"  # change it whenever the same files would give other records

# A split this large cannot lack a stream by chance.
_ENOUGH_QUESTIONS = 20


class Coverage(Struct):
    """How many of a split's questions there are, and how many have anything in each stream."""

    questions: int = 0
    subtitles: int = 0
    meta: int = 0
    video: int = 0


class Group(Struct, frozen=True):
    """What one shard of each stage is made from."""

    questions: str
    text: str
    boxes: str
    sources: list[str]  # the images or videos that have boxes


class Summary(Struct, frozen=True):
    format: str
    boxes_from_detector: bool
    coverage: dict[str, Coverage]
    groups: dict[str, Group]

    def split_sizes(self) -> dict[str, int]:
        return {split: counts.questions for split, counts in self.coverage.items()}


class Index(NamedTuple):
    summary: Summary
    records: Mapping[str, Record]


def build_index(dataset: Dataset, format_name: str) -> Index:
    questions: dict[str, list[Question]] = defaultdict(list)
    texts: dict[str, list[ShotText]] = defaultdict(list)
    pictured: dict[str, list[Shot]] = defaultdict(list)
    streams_of = {}
    for shot in dataset.shots.values():
        name, text = shard_name(shot.scene), ShotText.of(shot)
        frames = tuple(frame for frame in shot.frames if frame.boxes)
        texts[name].append(text)
        if frames:
            pictured[name].append(replace(shot, frames=frames, lines=()))
        streams_of[shot.id] = bool(text.subtitles), bool(text.meta), bool(frames)

    coverage: dict[str, Coverage] = defaultdict(Coverage)
    for question in dataset.questions:
        questions[shard_name(question.scene)].append(question)
        present, counts = {streams_of[shot] for shot in question.shots}, coverage[question.split]
        counts.questions += 1
        counts.subtitles += any(streams[0] for streams in present)
        counts.meta += any(streams[1] for streams in present)
        counts.video += any(streams[2] for streams in present)

    groups, records = {}, {}
    for name in sorted(questions):
        frames = tuple(frame for shot in pictured[name] for frame in shot.frames)
        boxes = [
            (
                shot.id,
                [(f.source, f.time, [(b.rect, b.name) for b in f.boxes]) for f in shot.frames],
            )
            for shot in pictured[name]
        ]
        groups[name] = Group(
            fingerprint(questions[name]),
            fingerprint(texts[name]),
            fingerprint(boxes),
            list(dict.fromkeys(frame.source for frame in frames)),
        )
        records[f"questions/{name}"] = Record(questions[name])
        records[f"text/{name}"] = Record(texts[name])
        records[f"pictured/{name}"] = Record(pictured[name])
    summary = Summary(format_name, dataset.boxes_from_detector, dict(coverage), groups)
    return Index(summary, {"summary": Record(summary), **records})


def indexed_summary(index: Shard) -> Summary:
    return index.notes("summary", Summary)


def indexed_questions(index: Shard, name: str) -> list[Question]:
    return index.notes(f"questions/{name}", list[Question])


def indexed_text(index: Shard, name: str) -> list[ShotText]:
    return index.notes(f"text/{name}", list[ShotText])


def indexed_shots(index: Shard, name: str) -> list[Shot]:
    """The shots that show anyone, with only the frames that do."""
    return index.notes(f"pictured/{name}", list[Shot])


def stream_faults(
    root: Path, coverage: Mapping[str, Coverage], streams: StreamSettings
) -> list[Fault]:
    """A stream that is on but empty would only lower the accuracy, so it is a fault."""
    empty_in = {}
    for stream in streams.__struct_fields__:
        empty = [split for split, counts in coverage.items() if not getattr(counts, stream)]
        if len(empty) < len(coverage):
            empty = [split for split in empty if coverage[split].questions >= _ENOUGH_QUESTIONS]
        if empty and getattr(streams, stream):
            empty_in[stream] = ", ".join(empty)
    switches = " ".join(f"streams.{stream}=false" for stream in empty_in)
    remedy = f'Add its files (docs/data.md), or do without: SET="{switches}"'
    return [
        Fault(str(root), "", f"the {stream} stream is on, but empty in {splits}", remedy)
        for stream, splits in empty_in.items()
    ]

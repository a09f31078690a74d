"""The index stage: a dataset's records, grouped by shard, with a fingerprint of each group."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar, cast

from msgspec import Struct
from msgspec.structs import replace

from storyqa.features.faults import Fault
from storyqa.features.files import fingerprint
from storyqa.features.records import Dataset, Frame, Question, Shot
from storyqa.features.shards import Record, Shard, shard_name
from storyqa.features.tokens import ShotText

T = TypeVar("T")

# A split this large cannot lack a stream by chance.
_ENOUGH_QUESTIONS = 20


class Coverage(Struct):
    """How many of a split's questions there are, and how many have anything in each stream."""

    questions: int = 0
    subtitles: int = 0
    meta: int = 0
    video: int = 0  # a box
    frames: int = 0  # a frame, with or without a box
    sound: int = 0  # a sound track in place of subtitles


class Group(Struct, frozen=True):
    """What one shard of each stage is made from."""

    questions: str
    text: str
    boxes: str
    sources: list[str]  # the images or videos that have boxes
    frames: str = ""  # of the whole frames; release 0.1 did not index them


class Summary(Struct, frozen=True):
    format: str
    boxes_from_detector: bool
    coverage: dict[str, Coverage]
    groups: dict[str, Group]
    # As in `Dataset`.
    is_sample: bool = False
    boxed: frozenset[str] = frozenset()
    spoken: frozenset[str] = frozenset()
    cast: dict[str, list[str]] = {}
    absent: list[str] = []
    corrected: frozenset[str] = frozenset()
    files: dict[str, str] = {}
    notes: list[str] = []

    def split_sizes(self) -> dict[str, int]:
        return {split: counts.questions for split, counts in self.coverage.items()}


class Index:
    """From records that were just built, or from the file that a function finds."""

    def __init__(self, content: Mapping[str, Record] | Callable[[], Path]) -> None:
        self.content = content
        self.summary = self._notes("summary", Summary)

    def questions(self, group: str) -> list[Question]:
        return self._notes(f"questions/{group}", list[Question])

    def text(self, group: str) -> list[ShotText]:
        return self._notes(f"text/{group}", list[ShotText])

    def shots(self, group: str) -> list[Shot]:
        """Those that show anyone, with only the frames that do."""
        return self._notes(f"pictured/{group}", list[Shot])

    def whole_frames(self, group: str) -> list[Shot]:
        """The shots that have frames, with every frame and no box."""
        return self._notes(f"filmed/{group}", list[Shot])

    def columns(self, split: str) -> dict[str, dict[str, str]]:
        """The further columns of each question, by its id."""
        with suppress(KeyError):
            return self._notes(f"columns/{split}", dict[str, dict[str, str]])
        return {}

    def _notes(self, key: str, kind: type[T]) -> T:
        if isinstance(self.content, Mapping):
            return cast(T, self.content[key].notes)
        with Shard(self.content()) as shard:
            return shard.notes(key, kind)


def build_index(dataset: Dataset, format_name: str) -> dict[str, Record]:
    questions: dict[str, list[Question]] = defaultdict(list)
    texts: dict[str, list[ShotText]] = defaultdict(list)
    pictured: dict[str, list[Shot]] = defaultdict(list)
    filmed: dict[str, list[Shot]] = defaultdict(list)
    streams_of = {}
    for shot in dataset.shots.values():
        name, text = shard_name(shot.scene), ShotText.of(shot)
        frames = tuple(frame for frame in shot.frames if frame.boxes)
        texts[name].append(text)
        if frames:
            pictured[name].append(replace(shot, frames=frames, lines=()))
        if shot.frames:
            whole = tuple(Frame(frame.source, frame.time, ()) for frame in shot.frames)
            filmed[name].append(replace(shot, frames=whole, lines=()))
        streams_of[shot.id] = tuple(map(bool, (text.subtitles, text.meta, frames, shot.frames)))

    coverage: dict[str, Coverage] = defaultdict(Coverage)
    spoken = frozenset(dataset.spoken)
    for question in dataset.questions:
        questions[shard_name(question.scene)].append(question)
        present, counts = {streams_of[shot] for shot in question.shots}, coverage[question.split]
        counts.questions += 1
        counts.subtitles += any(streams[0] for streams in present)
        counts.meta += any(streams[1] for streams in present)
        counts.video += any(streams[2] for streams in present)
        counts.frames += any(streams[3] for streams in present)
        counts.sound += question.scene in spoken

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
            fingerprint(filmed[name]),
        )
        records[f"questions/{name}"] = Record(questions[name])
        records[f"text/{name}"] = Record(texts[name])
        records[f"filmed/{name}"] = Record(filmed[name])
        records[f"pictured/{name}"] = Record(pictured[name])
    summary = Summary(
        format_name,
        dataset.boxes_from_detector,
        dict(coverage),
        groups,
        dataset.is_sample,
        frozenset(dataset.boxed),
        spoken,
        dataset.cast,
        dataset.absent,
        frozenset(dataset.corrected),
        dataset.files,
        dataset.notes,
    )
    records |= {f"columns/{split}": Record(own) for split, own in dataset.columns.items()}
    return {"summary": Record(summary), **records}


def stream_faults(
    root: Path, coverage: Mapping[str, Coverage], streams: Iterable[str], files: Mapping[str, str]
) -> list[Fault]:
    """A stream that is on but empty would only lower the accuracy, so it is a fault."""
    empty_in = {}
    for stream in streams:
        empty = [split for split, counts in coverage.items() if not getattr(counts, stream)]
        if len(empty) < len(coverage):
            empty = [split for split in empty if coverage[split].questions >= _ENOUGH_QUESTIONS]
        if empty:
            empty_in[stream] = ", ".join(empty)
    switches = " ".join(f"streams.{stream}=false" for stream in empty_in)
    remedy = f'Add its files (docs/data.md), or do without: SET="{switches}"'
    return [
        Fault(
            str(root / files.get(stream, "")),
            "",
            f"the {stream} stream is on, but empty in {splits}",
            remedy,
        )
        for stream, splits in empty_in.items()
    ]

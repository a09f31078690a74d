"""Stages that run an encoder, and the one way in which they never encode a thing twice."""

import time
import uuid
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, ClassVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from storyqa.features.faults import Fault, raise_together
from storyqa.features.files import fingerprint, remove_files
from storyqa.features.pictures import content_key
from storyqa.features.records import Frame, Question, Shot
from storyqa.features.shards import DamagedShardError, Held, Record, Records, Shard, write_shard
from storyqa.features.tokens import question_key, shot_key
from storyqa.model.example import Example, Segment
from storyqa.model.ready.wording import WORDING_VERSION
from storyqa.pipeline.runtime.progress import progress_bar
from storyqa.pipeline.stages.encoders import EncoderSpec, Inputs
from storyqa.pipeline.stages.stage import Built, Contents, Job, Stage

# A text record's notes: each question, option or line, with the texts that stand for it.
TextNotes = list[tuple[str, list[str]]]
_Place = tuple[Path, str, int, int]  # a file, a record's key, which share of it, and of how many

_SAVE_EVERY_SECONDS = 20.0
_MOST_PARTS = 16


class Store:
    """Finds an encoder's earlier work by its content, and saves new work in parts as it comes.

    `contents` lists what a record holds, from its notes. Each has an equal share of the rows.
    """

    def __init__(
        self, job: Job, stage: Stage, wanted: set[str], contents: Callable[[bytes], list[str]]
    ) -> None:
        self._folders, self._made_with = job.folders(stage), stage.made_with(job)
        self._wanted, self._contents, self._precision = wanted, contents, job.precisions[stage.name]
        self._places: dict[str, _Place] = {}
        self._unsaved: dict[str, Record] = {}
        self._saved = time.monotonic()
        # A finished shard stays open, since it may be replaced before its records are taken.
        self._finished: dict[Path, Shard] = {}
        self._part = lru_cache(maxsize=8)(Shard)
        for path in (path for folder in self._folders for path in sorted(folder.glob("*.h5"))):
            with suppress(DamagedShardError):
                self._look_through(Shard(path))

    def __contains__(self, content: str) -> bool:
        return content in self._unsaved or content in self._places

    def __getitem__(self, content: str) -> Record:
        if content in self._unsaved:
            return self._unsaved[content]
        path, key, share, shares = self._places[content]
        shard = self._finished.get(path) or self._part(path)
        rows = shard.rows(key)
        size = len(rows) // shares
        return Record(shard.notes(key, object), rows[share * size :][:size])

    def __setitem__(self, content: str, record: Record) -> None:
        self._unsaved[content] = record
        if time.monotonic() - self._saved >= _SAVE_EVERY_SECONDS:
            self.close()

    def close(self) -> None:
        if self._unsaved:
            path = _new_part(self._folders[0])
            records = {fingerprint(content): record for content, record in self._unsaved.items()}
            write_shard(path, self._made_with, records, self._precision)
            self._places |= {one: (path, fingerprint(one), 0, 1) for one in self._unsaved}
        self._unsaved, self._saved = {}, time.monotonic()

    def _look_through(self, shard: Shard) -> None:
        if not shard.is_made_with(self._made_with):
            return
        for key, notes in shard.all_notes():
            held = self._contents(notes)
            if not any(one in self._wanted and one not in self for one in held):
                continue
            with suppress(DamagedShardError):
                shard.rows(key)
                self._places |= {one: (shard.path, key, n, len(held)) for n, one in enumerate(held)}
                self._precision.update(shard.header.precision)
                if "part" not in shard.path.name:
                    self._finished[shard.path] = shard


def join_parts(folder: Path) -> None:
    """For a film, whose parts never become finished shards."""
    if len(parts := list(folder.glob("part*.h5"))) <= _MOST_PARTS:
        return
    records, inputs, precision = Held(), Inputs(), set[str]()
    for path in parts:
        with suppress(DamagedShardError), Shard(path) as shard:
            records |= {key: Record(shard.notes(key, object), shard.rows(key)) for key in shard}
            inputs, precision = shard.header.inputs, precision | {*shard.header.precision}
    write_shard(_new_part(folder), inputs, records, precision)
    remove_files(parts)


def _new_part(folder: Path) -> Path:
    return folder / f"part{uuid.uuid4().hex}.h5"


class ContentNotes(msgspec.Struct):
    """The notes of a `ShotStage` have at least this."""

    content: str = msgspec.field(name="pixels")


class ShotStage(Stage):
    """Its encoder is called with the dataset's folder and frames, and gives a result for each."""

    encoder: ClassVar[EncoderSpec]
    label: ClassVar[str]  # of the progress bar
    unit: ClassVar[str] = "frame"
    options: ClassVar[Mapping[str, Any]] = {}  # further arguments of its encoder
    frame_cost: ClassVar[int] = 1  # beside the image encoder's; it decides the size of a task
    is_slow = True

    def record(self, shot: Shot, content: str, results: list[Any]) -> Record:
        """From the results for the shot's frames. Its notes must be `ContentNotes` of `content`."""
        raise NotImplementedError

    def relabelled(self, shot: Shot, record: Record) -> Record:
        """For a shot that shows the same as the record's, perhaps under other names."""
        return record

    def shots(self, job: Job, group: str) -> list[Shot]:
        return job.shots(group, self.needs)

    def inputs(self, job: Job, group: str, contents: Contents) -> Inputs | None:
        return shot_inputs(job, contents.boxes, contents.sources)

    def build(self, job: Job, groups: Sequence[str]) -> Built:
        return self.encoded(job, {group: self.shots(job, group) for group in groups})

    def encoded(self, job: Job, groups: Mapping[str, Sequence[Shot]]) -> Built:
        """A faulty frame holds back its own group alone."""
        shots, encoder = list(chain(*groups.values())), fingerprint(self.made_with(job))
        digests = job.frame_digests(files_of(shots))
        keys = {shot.id: content_key(shot, digests, encoder) for shot in shots}
        store = Store(job, self, set(keys.values()), _shot_content)
        missing = {keys[shot.id]: shot for shot in shots if keys[shot.id] not in store}
        frames = [frame for shot in missing.values() for frame in shot.frames]
        job.counts[self.counted_as] += sum(len(frame.boxes) for frame in frames)
        faults: list[Fault] = []
        with closing(store), closing(self._results(job, frames)) as results:
            for group, own in groups.items():
                records = {}
                for shot in own:
                    if missing.pop(key := keys[shot.id], None):
                        found = list(islice(results, len(shot.frames)))
                        faults += [result for result in found if isinstance(result, Fault)]
                        if not any(isinstance(result, Fault) for result in found):
                            records[shot.id] = store[key] = self.record(shot, key, found)
                    elif key in store:
                        records[shot.id] = self.relabelled(shot, store[key])
                if len(records) == len(own):
                    yield group, records
        stream = "subtitles" if self.gives == "subtitles" else "video"
        advice = f"Finished work is kept. To do without {stream}: SET=streams.{stream}=false"
        raise_together(faults, advice, subject="The input")

    def _results(self, job: Job, frames: Sequence[Frame]) -> Generator[Any]:
        if frames:
            from storyqa.pipeline.stages.workers import apply_to_frames

            yield from apply_to_frames(self, job, frames)


def shot_inputs(job: Job, shots: str, files: Collection[str]) -> Inputs | None:
    """From a fingerprint of a group's shots, and the files that they show."""
    if not files:
        return None
    if not job.source.is_present:
        return {"boxes": shots}
    return {"boxes": shots, "frames": fingerprint(job.frame_digests(files))}


def files_of(shots: Sequence[Shot]) -> list[str]:
    return list(dict.fromkeys(frame.source for shot in shots for frame in shot.frames))


def _shot_content(notes: bytes) -> list[str]:
    return [msgspec.json.decode(notes, type=ContentNotes).content]


class TextStage(Stage):
    """Its encoder is called with texts, and gives a vector for each."""

    encoder: ClassVar[EncoderSpec]
    label: ClassVar[str]
    counted_as, is_slow = "texts_encoded", True

    def question_texts(self, question: str) -> list[str]:
        raise NotImplementedError

    def option_texts(self, question: str, option: str) -> list[str]:
        raise NotImplementedError

    def line_notes(self, job: Job, group: str) -> dict[str, TextNotes]:
        """By the key of their shot."""
        return {}

    def inputs(self, job: Job, group: str, contents: Contents) -> Inputs:
        return {"questions": contents.questions, "the wording": WORDING_VERSION}

    def build(self, job: Job, groups: Sequence[str]) -> Built:
        notes = {group: self._notes(job, group) for group in groups}
        texts = {group: set(_texts(chain(*own.values()))) for group, own in notes.items()}
        store = Store(job, self, set().union(*texts.values()), _text_contents)
        with closing(store), progress_bar(self.label, len(groups), "shard") as bar:
            for group in groups:
                rows = {text: store[text].rows[0] for text in texts[group] if text in store}
                if new := sorted(texts[group] - rows.keys()):
                    from storyqa.features.encoders.precision import dtype_name

                    encoder = job.load(self.encoder)
                    job.precisions[self.name].add(dtype_name(encoder.dtype))
                    job.counts[self.counted_as] += len(new)
                    for text, row in zip(new, encoder(new).astype(np.float16), strict=True):
                        rows[text], store[text] = row, Record([("", [text])], row[None])
                records = {
                    key: Record(own, np.array([rows[text] for text in _texts(own)]))
                    for key, own in notes[group].items()
                }
                yield group, records
                bar.update()

    def read(self, example: Example, question: Question, records: Records) -> Example:
        (_, asked), *options = _parts(records, question_key(question.split, question.id))
        lines: dict[str, NDArray[np.float32]] = {}
        if example.subtitles or example.meta:
            for key in map(shot_key, question.shots):
                if key in records:
                    lines.update(_parts(records, key))

        def given(segment: Segment, rows: NDArray[np.float32]) -> Segment:
            return segment._replace(vectors={**segment.vectors, self.name: rows})

        def all_given(segments: Sequence[Segment]) -> list[Segment]:
            return [given(one, lines[one.text]) if lines else one for one in segments]

        return replace(
            example,
            question=given(example.question, asked),
            options=[given(o, rows) for o, (_, rows) in zip(example.options, options, strict=True)],
            subtitles=all_given(example.subtitles),
            meta=all_given(example.meta),
        )

    def _notes(self, job: Job, group: str) -> dict[str, TextNotes]:
        notes = self.line_notes(job, group)
        for question in job.questions(group):
            asked = self.question_texts(question.text)
            options = [(one, self.option_texts(question.text, one)) for one in question.options]
            notes[question_key(question.split, question.id)] = [(question.text, asked), *options]
        return notes


def _texts(notes: Iterable[tuple[str, list[str]]]) -> list[str]:
    return [text for _, texts in notes for text in texts]


def _text_contents(notes: bytes) -> list[str]:
    return _texts(msgspec.json.decode(notes, type=TextNotes))


def _parts(records: Records, key: str) -> Iterator[tuple[str, NDArray[np.float32]]]:
    rows = records.rows(key).astype(np.float32)
    for whole, texts in records.notes(key, TextNotes):
        yield whole, rows[: len(texts)]
        rows = rows[len(texts) :]

"""A split's questions, read from the shards one at a time."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from storyqa.features.boxes import BoxNotes, BoxRow, stored_vectors
from storyqa.features.faults import UserError
from storyqa.features.files import fingerprint
from storyqa.features.meta import without_repeats
from storyqa.features.records import Label, Line, Question, label_order
from storyqa.features.shards import Header, Shard
from storyqa.features.tokens import (
    CATALOG,
    CatalogEntry,
    QuestionNotes,
    ShotNotes,
    ShotText,
    question_key,
    shot_key,
    spoken,
)
from storyqa.features.tracks import track_names
from storyqa.model.example import Example, Piece
from storyqa.model.settings import StreamSettings
from storyqa.pipeline.config import Settings
from storyqa.pipeline.workdir import WorkFolder


class Item(NamedTuple):
    question: Question
    example: Example


class Items(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, number: int) -> Item: ...


class Split:
    """Holds a few bytes for each question. Text and vectors are read when they are asked for."""

    def __init__(self, work: WorkFolder, name: str, settings: Settings) -> None:
        self.name, self.work, self._streams = name, work, settings.streams
        self._open: dict[tuple[int, str, str], Shard] = {}
        self._headers: dict[tuple[str, str], Header] = {}
        self._box_shards = set(work.shard_names("boxes") if settings.streams.video else ())

        subset = settings.subset
        levels = set(map(str, subset.levels if name != "test" else ()))
        entries = [
            (entry.id, shard)
            for shard in work.shard_names("tokens")
            for entry in self._catalog(shard)
            if not levels or str(entry.level) in levels
        ]
        if limit := getattr(subset, name, 0):  # the same questions for every seed and model
            entries = sorted(entries, key=lambda entry: fingerprint(entry[0]))[:limit]
        self._entries: list[tuple[Label, str]] = sorted(entries, key=lambda e: label_order(e[0]))
        for shard in self._box_shards:
            self._shard("boxes", shard)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_open": {}}

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[Item]:
        return (self[number] for number in range(len(self)))

    def __getitem__(self, number: int) -> Item:
        question_id, shard = self._entries[number]
        tokens, key = self._shard("tokens", shard), question_key(self.name, question_id)
        notes = tokens.notes(key, QuestionNotes)
        question, ids = notes.question, _cut(tokens.rows(key), notes.lengths)
        asked, *options = map(Piece, (question.text, *question.options), ids)
        return Item(
            question,
            Example(asked, options, *self._text(tokens, question), *self._boxes(shard, question)),
        )

    def question(self, number: int) -> Question:
        question_id, shard = self._entries[number]
        key = question_key(self.name, question_id)
        return self._shard("tokens", shard).notes(key, QuestionNotes).question

    def fingerprint(self) -> str:
        """Of these questions and their clips, and of nothing else in the shards."""
        checksums = []
        for shard, entries, shots in self._by_shard():
            tokens = self._shard("tokens", shard)
            keys = [question_key(self.name, entry.id) for entry in entries]
            if self._streams.subtitles or self._streams.meta:
                keys += map(shot_key, shots)
            own = [tokens.notes_checksum(key) for key in keys]
            own += [boxes.notes_checksum(shot) for boxes, shot in self._pictured(shard, shots)]
            checksums.append(fingerprint(own))
        return fingerprint(checksums)

    def box_vectors(self) -> Iterator[NDArray[np.float32]]:
        """Those of each shot that a question is about, once."""
        for shard, _, shots in self._by_shard():
            for boxes, shot in self._pictured(shard, shots):
                yield stored_vectors(boxes.notes(shot, BoxNotes), boxes.rows(shot))

    def _text(self, tokens: Shard, question: Question) -> tuple[list[Piece], list[Piece]]:
        texts = []
        ids: dict[str, NDArray[np.int32]] = {}
        for shot in question.shots if self._streams.subtitles or self._streams.meta else ():
            notes = tokens.notes(shot_key(shot), ShotNotes)
            if notes.lengths:
                own = _cut(tokens.rows(shot_key(shot)), notes.lengths)
                ids.update(zip(notes.text.pieces(), own, strict=True))
                texts.append(notes.text)
        return clip_text(question, texts, ids, self._streams)

    def _boxes(self, shard: str, question: Question) -> tuple[list[Piece], NDArray[np.float32]]:
        rows: list[BoxRow] = []
        vectors = []
        for boxes, shot in self._pictured(shard, question.shots):
            notes = boxes.notes(shot, BoxNotes)
            rows += notes.rows
            vectors.append(stored_vectors(notes, boxes.rows(shot)))
        kept = [index for index, row in enumerate(rows) if question.covers(row.time)]
        if not kept:
            return [], np.empty((0, 0), np.float32)
        kept.sort(key=lambda index: rows[index].time)
        rows = [rows[index] for index in kept]
        pieces = [
            Piece(start=row.time, end=row.time, character=name, origin=row)
            for row, name in zip(rows, track_names(rows), strict=True)
        ]
        joined = np.concatenate(vectors)
        return pieces, joined if kept == list(range(len(joined))) else joined[kept]

    def _pictured(self, shard: str, shots: Sequence[str]) -> list[tuple[Shard, str]]:
        if shard not in self._box_shards:
            return []
        boxes = self._shard("boxes", shard)
        return [(boxes, shot) for shot in shots if shot in boxes]

    def _by_shard(self) -> Iterator[tuple[str, list[CatalogEntry], list[str]]]:
        chosen = set(self._entries)
        for shard in sorted({shard for _, shard in chosen}):
            entries = [entry for entry in self._catalog(shard) if (entry.id, shard) in chosen]
            yield shard, entries, sorted({shot for entry in entries for shot in entry.shots})

    def _catalog(self, shard: str) -> list[CatalogEntry]:
        entries = self._shard("tokens", shard).notes(CATALOG, list[CatalogEntry])
        return [entry for entry in entries if entry.split == self.name]

    def _shard(self, stage: str, name: str) -> Shard:
        key = os.getpid(), stage, name  # a forked worker must not use its parent's files
        if key not in self._open:
            shard = self._open[key] = Shard(self.work.shard(stage, name))
            if self._headers.setdefault((stage, name), shard.header) != shard.header:
                raise UserError(f"{shard.path} was rebuilt meanwhile. Run this command again.")
        return self._open[key]


def clip_text(
    question: Question,
    shots: Sequence[ShotText],
    ids: Mapping[str, NDArray[np.int32]],
    streams: StreamSettings,
) -> tuple[list[Piece], list[Piece]]:
    """The subtitles and the meta sentences, in time order. A line that spans shots comes once."""
    subtitles = {line for shot in shots for line in shot.subtitles if streams.subtitles}
    meta = [line for shot in shots for line in shot.meta if streams.meta]

    def piece(line: Line, text: str) -> Piece:
        return Piece(text, ids[text], line.start, line.end, line.speaker)

    return (
        [piece(line, spoken(line)) for line in _during(question, subtitles)],
        [piece(line, line.text) for line in without_repeats(_during(question, meta))],
    )


def _cut(ids: NDArray[np.int32], lengths: Sequence[int]) -> list[NDArray[np.int32]]:
    return [ids[start:end] for start, end in pairwise(accumulate(lengths, initial=0))]


def _during(question: Question, lines: Iterable[Line]) -> list[Line]:
    return sorted(line for line in lines if question.covers(line.start, line.end))

"""A split's questions, read from the shards one at a time."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from storyqa.features.faults import UserError
from storyqa.features.files import fingerprint
from storyqa.features.pictures import PictureNotes, whole_vectors
from storyqa.features.records import Label, Question, label_order
from storyqa.features.shards import Header, Shard
from storyqa.features.tokens import (
    CATALOG,
    CatalogEntry,
    QuestionNotes,
    ShotNotes,
    question_key,
    shot_key,
)
from storyqa.model.example import Example, Segment
from storyqa.pipeline.config import Settings
from storyqa.pipeline.stages.clips import clip_text
from storyqa.pipeline.stages.plan import Plan
from storyqa.pipeline.stages.stage import Stage
from storyqa.pipeline.stages.table import all_stages
from storyqa.pipeline.store.sets import FeatureSet


class Item(NamedTuple):
    question: Question
    example: Example


class Items(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, number: int) -> Item: ...


class Split:
    """Holds a few bytes for each question. Text and vectors are read when they are asked for.

    `sets` are those of the stages in use, in their order.
    """

    def __init__(self, sets: Sequence[FeatureSet], name: str, settings: Settings) -> None:
        self.name, self.settings, self._streams = name, settings, settings.streams
        self._sets = {one.stage: one for one in sets}
        self._open: dict[tuple[int, str, str], Shard] = {}
        self._headers: dict[tuple[str, str], Header] = {}

        subset = settings.subset
        levels = set(map(str, subset.levels if name != "test" else ()))
        entries = [
            (entry.id, shard)
            for shard in self._sets["tokens"].shard_names()
            for entry in self._catalog(shard)
            if not levels or str(entry.level) in levels
        ]
        if limit := getattr(subset, name, 0):  # the same questions for every seed and model
            entries = sorted(entries, key=lambda entry: fingerprint(entry[0]))[:limit]
        self._entries: list[tuple[Label, str]] = sorted(entries, key=lambda e: label_order(e[0]))
        # Opened now, so that a later rebuild is noticed.
        self._stages_of: dict[str, list[Stage]] = defaultdict(list)
        for stage in (all_stages()[one.stage] for one in sets):
            for shard in self._sets[stage.name].shard_names() if stage.is_read else ():
                self._shard(stage.name, shard)
                self._stages_of[shard].append(stage)

    @classmethod
    def of(cls, plan: Plan, name: str, settings: Settings | None = None) -> "Split":
        sets = [plan.feature_set(stage) for stage in plan.stages]
        return cls(sets, name, settings or plan.settings)

    def text_of(self, name: str) -> "Split":
        """Another split of the same shards, with its text alone."""
        return Split([self._sets["tokens"]], name, self.settings)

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
        asked, *options = map(Segment, (question.text, *question.options), ids)
        no_vectors = np.empty((0, 0), np.float32)
        example = Example(asked, options, *self._text(tokens, question), [], no_vectors)
        for stage in self._stages_of[shard]:
            example = stage.read(example, question, self._shard(stage.name, shard))
        return Item(question, example)

    @property
    def ids(self) -> list[Label]:
        return [question_id for question_id, _ in self._entries]

    def question(self, number: int) -> Question:
        question_id, shard = self._entries[number]
        key = question_key(self.name, question_id)
        return self._shard("tokens", shard).notes(key, QuestionNotes).question

    def fingerprint(self) -> str:
        """Of these questions and their clips, and of nothing else in the shards."""
        checksums = []
        for shard, questions, shots in self._by_shard():
            tokens = self._shard("tokens", shard)
            has_text = self._streams.subtitles or self._streams.meta
            own = list(map(tokens.notes_checksum, [*questions, *map(shot_key, shots * has_text)]))
            for stage in self._stages_of[shard]:
                opened = self._shard(stage.name, shard)
                own += map(opened.notes_checksum, stage.keys(opened, questions, shots))
            checksums.append(fingerprint(own))
        return fingerprint(checksums)

    def box_vectors(self) -> Iterator[NDArray[np.float32]]:
        """Those of each shot that a question is about, once."""
        for shard, questions, shots in self._by_shard():
            for stage in self._stages_of[shard]:
                opened = self._shard(stage.name, shard)
                for key in stage.keys(opened, questions, shots) if stage.gives == "video" else ():
                    yield whole_vectors(opened.notes(key, PictureNotes), opened.rows(key))

    def _text(self, tokens: Shard, question: Question) -> tuple[list[Segment], list[Segment]]:
        texts = []
        ids: dict[str, NDArray[np.int32]] = {}
        for shot in question.shots if self._streams.subtitles or self._streams.meta else ():
            notes = tokens.notes(shot_key(shot), ShotNotes)
            if notes.lengths:
                own = _cut(tokens.rows(shot_key(shot)), notes.lengths)
                ids.update(zip(notes.text.pieces(), own, strict=True))
                texts.append(notes.text)
        return clip_text(question, texts, ids, self._streams)

    def _by_shard(self) -> Iterator[tuple[str, list[str], list[str]]]:
        """With the keys of its questions, and their shots."""
        chosen = set(self._entries)
        for shard in sorted({shard for _, shard in chosen}):
            entries = [entry for entry in self._catalog(shard) if (entry.id, shard) in chosen]
            keys = [question_key(self.name, entry.id) for entry in entries]
            yield shard, keys, sorted({shot for entry in entries for shot in entry.shots})

    def _catalog(self, shard: str) -> list[CatalogEntry]:
        entries = self._shard("tokens", shard).notes(CATALOG, list[CatalogEntry])
        return [entry for entry in entries if entry.split == self.name]

    def _shard(self, stage: str, name: str) -> Shard:
        key = os.getpid(), stage, name  # a forked worker must not use its parent's files
        if key not in self._open:
            shard = self._open[key] = Shard(self._sets[stage].shard(name))
            if self._headers.setdefault((stage, name), shard.header) != shard.header:
                raise UserError(f"{shard.path} was rebuilt meanwhile. Run this command again.")
        return self._open[key]


def _cut(ids: NDArray[np.int32], lengths: Sequence[int]) -> list[NDArray[np.int32]]:
    return [ids[start:end] for start, end in pairwise(accumulate(lengths, initial=0))]

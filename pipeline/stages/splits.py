"""A split's questions, read from the shards one at a time."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from storyqa.features.faults import UserError
from storyqa.features.files import fingerprint
from storyqa.features.pictures import PictureNotes, whole_vectors
from storyqa.features.records import Label, Question, label_order
from storyqa.features.shards import Header, Shard
from storyqa.features.tokens import CATALOG, CatalogEntry, QuestionNotes, question_key, shot_key
from storyqa.pipeline.config import Settings
from storyqa.pipeline.stages.examples import Item, read_item
from storyqa.pipeline.stages.plan import Plan
from storyqa.pipeline.stages.stage import Stage, all_stages
from storyqa.pipeline.store.sets import FeatureSet


class Items(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, number: int) -> Item: ...


class Split:
    """Holds a few bytes for each question. Text and vectors are read when they are asked for.

    `sets` are those of the stages in use, in their order. `root` is the dataset's folder.
    """

    def __init__(
        self, sets: Sequence[FeatureSet], name: str, settings: Settings, root: Path = Path()
    ) -> None:
        self.name, self.settings, self._root = name, settings, root
        self._sets = {one.stage: one for one in sets}
        self._open: dict[tuple[int, str, str], Shard] = {}
        self._headers: dict[tuple[str, str], Header] = {}
        levels = set(map(str, settings.subset.levels if name != "test" else ()))
        entries = [
            (entry.id, shard)
            for shard in self._sets["tokens"].shard_names()
            for entry in self._catalog(shard)
            if not levels or str(entry.level) in levels
        ]
        if limit := getattr(settings.subset, name, 0):  # the same for every seed and model
            entries = sorted(entries, key=lambda entry: fingerprint(entry[0]))[:limit]
        self._entries: list[tuple[Label, str]] = sorted(entries, key=lambda e: label_order(e[0]))
        # Opened now, so that a later rebuild is noticed.
        self._stages_of: dict[str, list[Stage]] = defaultdict(list)
        for stage in (all_stages()[one.stage] for one in sets):
            if stage.is_read:
                for shard in self._sets[stage.name].shard_names():
                    self._shard(stage.name, shard)
                    self._stages_of[shard].append(stage)

    @classmethod
    def of(cls, plan: Plan, name: str, settings: Settings | None = None) -> Split:
        sets = [plan.feature_set(stage) for stage in plan.stages]
        return cls(sets, name, settings or plan.settings, plan.source.root)

    def text_of(self, name: str) -> Split:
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
        key, text = question_key(self.name, question_id), self._shard("tokens", shard)
        return read_item(key, text, self._read(shard), self.settings.streams, self._root)

    @property
    def ids(self) -> list[Label]:
        return [question_id for question_id, _ in self._entries]

    def questions(self) -> list[Question]:
        return [
            self._shard("tokens", shard).notes(question_key(self.name, key), QuestionNotes).question
            for key, shard in self._entries
        ]

    def fingerprint(self) -> str:
        """Of these questions and their clips, and of nothing else in the shards."""
        checksums, streams = [], self.settings.streams
        for shard, questions, shots in self._by_shard():
            keys = list(questions)
            if streams.subtitles or streams.meta:
                keys += map(shot_key, shots)
            own = list(map(self._shard("tokens", shard).notes_checksum, keys))
            for stage, opened in self._read(shard):
                own += map(opened.notes_checksum, stage.keys(opened, questions, shots))
            checksums.append(fingerprint(own))
        return fingerprint(checksums)

    def box_vectors(self) -> Iterator[NDArray[np.float32]]:
        """Those of each shot that a question is about, once."""
        for shard, questions, shots in self._by_shard():
            for stage, opened in self._read(shard):
                if stage.gives == "video":
                    for key in stage.keys(opened, questions, shots):
                        yield whole_vectors(opened.notes(key, PictureNotes), opened.rows(key))

    def _read(self, shard: str) -> list[tuple[Stage, Shard]]:
        return [(stage, self._shard(stage.name, shard)) for stage in self._stages_of[shard]]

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

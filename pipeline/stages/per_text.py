"""Stages that give texts their vectors. Only the texts that a shard does not have are encoded."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from storyqa.features.records import Question
from storyqa.features.shards import DamagedShardError, Record, Shard, write_shard
from storyqa.features.tokens import question_key, shot_key
from storyqa.model.example import Example, Segment
from storyqa.model.ready.search import VERSION
from storyqa.pipeline.runtime.progress import progress_bar
from storyqa.pipeline.stages.encoders import EncoderSpec
from storyqa.pipeline.stages.plan import Plan
from storyqa.pipeline.stages.source import Inputs
from storyqa.pipeline.stages.stage import Stage

# A record's notes: each question, option or line, with the texts that stand for it in the rows.
Notes = list[tuple[str, list[str]]]

_REMEMBERED = 100_000  # texts; datasets repeat their options from one shard to the next


class TextStage(Stage):
    """Its encoder is called with texts, and gives a vector for each."""

    encoder: ClassVar[EncoderSpec]
    label: ClassVar[str]
    counted_as, is_slow = "texts_encoded", True

    def question_texts(self, question: str) -> list[str]:
        raise NotImplementedError

    def option_texts(self, question: str, option: str) -> list[str]:
        raise NotImplementedError

    def line_notes(self, plan: Plan, group: str) -> dict[str, Notes]:
        """By the key of their shot."""
        return {}

    def inputs(self, plan: Plan, group: str) -> Inputs:
        return {"questions": plan.summary.groups[group].questions, "the wording": VERSION}

    def build(self, plan: Plan, wanted: Mapping[str, Inputs]) -> int:
        target, count = plan.feature_set(self), 0
        known: dict[str, NDArray[Any]] = {}
        precision: set[str] = set()
        with progress_bar(self.label, len(wanted), "shard") as bar:
            for group, inputs in wanted.items():
                notes = self.line_notes(plan, group) | {
                    question_key(one.split, one.id): self._question_notes(one)
                    for one in plan.index.questions(group)
                }
                texts = {key: [t for _, part in own for t in part] for key, own in notes.items()}
                known = known if len(known) < _REMEMBERED else {}
                known.update(_stored(target.shard(group), self.made_with(plan), precision))
                if new := sorted({t for own in texts.values() for t in own} - known.keys()):
                    from storyqa.pipeline.stages.workers import load_encoder, precision_of

                    encode = load_encoder(self.encoder, plan)
                    known.update(zip(new, encode(new).astype(np.float16), strict=True))
                    precision.add(precision_of(encode))
                records = {
                    key: Record(notes[key], np.array([known[text] for text in own]))
                    for key, own in texts.items()
                }
                write_shard(target.shard(group), inputs, records, precision)
                count += len(new)
                bar.update()
        return count

    def read(self, example: Example, question: Question, shard: Shard) -> Example:
        (_, asked), *options = _parts(shard, question_key(question.split, question.id))
        keys = map(shot_key, question.shots if example.subtitles or example.meta else ())
        lines = {text: rows for key in keys if key in shard for text, rows in _parts(shard, key)}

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

    def _question_notes(self, question: Question) -> Notes:
        options = [(one, self.option_texts(question.text, one)) for one in question.options]
        return [(question.text, self.question_texts(question.text)), *options]


def _parts(shard: Shard, key: str) -> Iterator[tuple[str, NDArray[np.float32]]]:
    rows, start = shard.rows(key).astype(np.float32), 0
    for whole, texts in shard.notes(key, Notes):
        yield whole, rows[start : (start := start + len(texts))]


def _stored(path: Path, made_with: Inputs, precision: set[str]) -> dict[str, NDArray[Any]]:
    """Adds theirs to `precision`."""
    stored: dict[str, NDArray[Any]] = {}
    with suppress(FileNotFoundError, DamagedShardError), Shard(path) as shard:
        for key in shard if shard.is_made_with(made_with) else ():
            precision.update(shard.header.precision)
            texts = [text for _, part in shard.notes(key, Notes) for text in part]
            stored.update(zip(texts, shard.rows(key), strict=True))
    return stored

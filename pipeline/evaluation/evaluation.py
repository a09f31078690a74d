"""A run's results on one split: the stored ones while they are current, or else new ones."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from storyqa.features.faults import UserError
from storyqa.features.files import fingerprint
from storyqa.model.example import STREAMS
from storyqa.pipeline.config import Settings, changed, differences
from storyqa.pipeline.evaluation.controls import altered_splits, reference_scores
from storyqa.pipeline.evaluation.results import Metrics, Results, read_results, write_results
from storyqa.pipeline.models.builder import SOURCE, code_version, own_source
from storyqa.pipeline.scoring.metrics import Prediction, Scores, score
from storyqa.pipeline.stages.plan import Plan
from storyqa.pipeline.stages.splits import Items, Split
from storyqa.pipeline.store.checkpoint import Checkpoint
from storyqa.pipeline.store.runs import Run

if TYPE_CHECKING:  # stored results are checked without waiting for torch
    from storyqa.model.scorer import Scorer
    from storyqa.pipeline.runtime.world import World
    from storyqa.pipeline.scoring.predict import Scored


@dataclass
class Evaluation:
    run: Run
    checkpoint: Checkpoint
    settings: Settings
    plan: Plan  # with fresh shards
    split_name: str
    elsewhere: Path | None = None  # the place for the results of an export, or on another dataset

    def __post_init__(self) -> None:
        name = self.split_name
        self.folder = (self.elsewhere or self.run.path) / name
        self.split = Split.of(self.plan, name, self.settings)
        if not self.split:
            raise UserError(f"The dataset has no {name} questions. Choose another split.")
        self._data, self._columns = self.split.fingerprint(), self.plan.columns(name)
        width = next((rows.shape[1] for rows in self.split.box_vectors()), None)
        trained_width = self.checkpoint.config.box_width
        if width not in (None, trained_width):
            raise UserError(
                f"{self.run.path} takes vectors that are {trained_width} wide, and these are "
                f"{width} wide. Import vectors from the encoder that it was trained with."
            )

    def stored(self) -> Results | None:
        """Only if they are whole, of this checkpoint, and of today's questions and code."""
        if not (results := read_results(self.folder)):
            return None
        old = results.metrics
        source = self._source_digest or old.source
        now = self.checkpoint.id, self._data, fingerprint(self._columns), source
        if (old.checkpoint, old.data, old.columns, old.source) != now or old.code != code_version():
            return None
        return self._results(results.predictions, old.controls, old.precision, source)

    def evaluate(
        self, world: World, controls: bool = False, explain: bool = False
    ) -> tuple[Results, Scored]:
        """Also files the results. Controls that are still current are kept."""
        from storyqa.pipeline.runtime.hardware import precision_name

        self.model.to(world.device)
        scored = self._score(self.split, world, "Scoring", explain)
        predictions = scored.predictions
        for one in predictions:
            one.columns = self._columns.get(str(one.id), {})
        found = world.all_gather(self._stored_controls(predictions))[0]
        if controls and not found and score(predictions):
            for name, items in altered_splits(self.split).items():
                if scores := score(self._score(items, world, name.capitalize()).predictions):
                    found[name] = scores
            found |= reference_scores(self.split)
        precision = precision_name(self.settings.runtime, world.device, lowered=False)
        results = self._results(predictions, found, precision, self._source_digest)
        if world.is_main:
            with self.filing():
                write_results(self.folder, *results)
        return results, scored

    @contextmanager
    def filing(self) -> Iterator[None]:
        """What is written into the run's folder meanwhile is of its best checkpoint."""
        if self.elsewhere:
            yield
            return
        best = self.run.best
        with self.run.writing_results():
            if not best.exists() or Checkpoint(best).id != self.checkpoint.id:
                raise UserError(
                    f"Training replaced {best} while it was being scored, so the results are not "
                    "kept. Run this command again."
                )
            yield

    @cached_property
    def model(self) -> Scorer:
        from storyqa.pipeline.models.construction import load_model

        return load_model(self.checkpoint, self.settings)

    def _score(self, items: Items, world: World, label: str, explain: bool = False) -> Scored:
        from storyqa.pipeline.scoring.predict import score_questions

        return score_questions(self.model, items, self.settings, world, label, explain)

    def _stored_controls(self, predictions: list[Prediction]) -> dict[str, Scores]:
        """They hold for as long as the model answers the same data as it did then."""
        stored = read_results(self.folder)
        if not stored or stored.metrics.data != self._data:
            return {}
        now, then = (
            np.concatenate([one.probabilities for one in own])
            for own in (predictions, stored.predictions)
        )
        return stored.metrics.controls if np.allclose(now, then, atol=1e-4) else {}

    @cached_property
    def _source_digest(self) -> str:
        files = own_source(self.settings)
        return fingerprint(self.plan.source.stamps.digests(files)) if files else ""

    def _results(
        self,
        predictions: list[Prediction],
        controls: dict[str, Scores],
        precision: str,
        source: str,
    ) -> Results:
        scores = score(predictions)
        lacking = self.plan.empty_streams(self.split_name)
        overrides = changed(self.run.settings(self.checkpoint), self.settings)
        metrics = Metrics(
            run=self.run.path.name,
            split=self.split_name,
            format=self.plan.inventory.format,
            release=self.plan.about.release,
            step=self.checkpoint.state.step,
            data=self._data,
            questions=len(predictions),
            levels=scores.levels if scores else {},
            overall=scores.overall if scores else None,
            difficulty_average=scores.difficulty_average if scores else None,
            notes=[*self._notes_on_data(lacking), *self._notes_on_model(source, bool(overrides))],
            controls=controls,
            checkpoint=self.checkpoint.id,
            columns=fingerprint(self._columns),
            source=source,
            code=code_version(),
            overrides=overrides,
            streams=[stream for stream in self.settings.streams.on if stream not in lacking],
            precision=precision,
        )
        return Results(metrics, predictions)

    def _notes_on_data(self, lacking: list[str]) -> Iterator[str]:
        if self.elsewhere:
            yield f"Scored on the dataset {self.plan.source.root.name}."
        yield from self.plan.about.notes
        yield from self.plan.stage_notes()
        size = self.plan.inventory.split_sizes()[self.split_name]
        if len(self.split) < size:
            yield f"A subset: {len(self.split):,} of the split's {size:,} questions."
        if lacking:
            yield f"The model uses {' and '.join(lacking)}, which this split lacks."
        off = [stream for stream in STREAMS if stream not in self.settings.streams.on]
        if 0 < len(off) < len(STREAMS):
            yield f"Without {' or '.join(off)}."
        trained, now = self.checkpoint.config.settings, self.settings.portable()
        for change in differences(trained, now, ignoring=("subset.", "encoders.text")):
            yield f"Since training, {change}."

    def _notes_on_model(self, source: str, is_overridden: bool) -> Iterator[str]:
        if word_source := self.checkpoint.config.word_source:
            yield f"Word vectors: {word_source}."
        if not self.run.has_record:
            return
        record = self.run.record()
        if not self.run.is_finished:
            yield "Training has not finished."
        if record.untrained:
            yield "Untrained."
        elif not (self.elsewhere or is_overridden):
            today = Split.of(self.plan, "train", self.settings).fingerprint()
            if record.inputs["the training data"] != today:
                yield "The training data has changed since this run was trained."
        if source and record.inputs.get(SOURCE, source) != source:
            yield "The model's source file has changed since this run was trained."

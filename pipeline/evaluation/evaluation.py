"""A run's results on one split: the stored ones while they are current, or else new ones."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec.structs import replace

from storyqa.features.faults import UserError
from storyqa.features.files import fingerprint
from storyqa.model.example import STREAMS
from storyqa.pipeline.config import Settings, changed, differences
from storyqa.pipeline.evaluation.controls import altered_splits, reference_scores
from storyqa.pipeline.evaluation.results import Metrics, Results, read_results, write_results
from storyqa.pipeline.models.builder import SOURCE, OwnBuilder, code_version, is_own
from storyqa.pipeline.scoring.metrics import Prediction, Scores, score
from storyqa.pipeline.stages.plan import Plan
from storyqa.pipeline.stages.splits import Items, Split
from storyqa.pipeline.store.checkpoint import Checkpoint
from storyqa.pipeline.store.runs import Run

if TYPE_CHECKING:  # stored results are checked without waiting for torch
    from storyqa.model.scorer import Scorer
    from storyqa.pipeline.runtime.world import World
    from storyqa.pipeline.scoring.predict import Scored


class Evaluation:
    """The plan's shards must be fresh. `elsewhere` takes the results on another dataset."""

    def __init__(
        self,
        run: Run,
        checkpoint: Checkpoint,
        settings: Settings,
        plan: Plan,
        split: str,
        elsewhere: Path | None = None,
    ) -> None:
        self.run, self.checkpoint, self.settings, self.plan = run, checkpoint, settings, plan
        self.folder, self._is_elsewhere = (elsewhere or run.path) / split, bool(elsewhere)
        self.split = Split.of(plan, split, settings)
        if not self.split:
            raise UserError(f"The dataset has no {split} questions. Choose another split.")
        self._data, self._columns = self.split.fingerprint(), plan.columns(split)
        width = next((rows.shape[1] for rows in self.split.box_vectors()), None)
        if width not in (None, checkpoint.config.box_width):
            raise UserError(
                f"{run.path} takes vectors that are {checkpoint.config.box_width} wide, and these "
                f"are {width} wide. Import vectors from the encoder that it was trained with."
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
        self, world: "World", controls: bool = False, explain: bool = False
    ) -> tuple[Results, "Scored"]:
        """Also files the results. Controls that are still current are kept."""
        from storyqa.pipeline.runtime.hardware import precision_name

        self.model.to(world.device)
        scored = self._score(self.split, world, "Scoring", explain)
        predictions = [
            replace(one, columns=self._columns.get(str(one.id), {})) for one in scored.predictions
        ]
        found = world.all_gather(self._stored_controls(predictions))[0]
        if controls and not found and score(predictions):
            found = self._controls(world)
        precision = precision_name(self.settings.runtime, world.device, lowered=False)
        results = self._results(predictions, found, precision, self._source_digest)
        if world.is_main:
            with self.filing():
                write_results(self.folder, *results)
        return results, scored

    @contextmanager
    def filing(self) -> Iterator[None]:
        """What is written into the run's folder meanwhile is of its best checkpoint."""
        with nullcontext() if self._is_elsewhere else self.run.writing_results():
            best = self.run.best
            if not (
                self._is_elsewhere or (best.exists() and Checkpoint(best).id == self.checkpoint.id)
            ):
                raise UserError(
                    f"Training replaced {best} while it was being scored, so the results are not "
                    "kept. Run this command again."
                )
            yield

    @cached_property
    def model(self) -> "Scorer":
        from storyqa.pipeline.models.construction import load_model

        return load_model(self.checkpoint, self.settings)

    def _score(self, items: Items, world: "World", label: str, explain: bool = False) -> "Scored":
        from storyqa.pipeline.scoring.predict import score_questions

        return score_questions(self.model, items, self.settings, world, label, explain)

    def _controls(self, world: "World") -> dict[str, Scores]:
        found = {
            name: score(self._score(items, world, name.capitalize()).predictions)
            for name, items in altered_splits(self.split).items()
        }
        return {name: s for name, s in found.items() if s} | reference_scores(self.split)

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
        """Of a user's own model, if they have named it."""
        files = OwnBuilder().starting_files(self.settings) if is_own(self.settings) else {}
        return fingerprint(self.plan.source.stamps.digests(files[SOURCE])) if files else ""

    def _results(
        self,
        predictions: list[Prediction],
        controls: Mapping[str, Scores],
        precision: str,
        source: str,
    ) -> Results:
        scores, summary = score(predictions), self.plan.inventory
        lacking = self.plan.empty_streams(self.split.name)
        metrics = Metrics(
            run=self.run.path.name,
            split=self.split.name,
            format=summary.format,
            release=self.plan.about.release,
            step=self.checkpoint.state.step,
            data=self._data,
            questions=len(predictions),
            levels=scores.levels if scores else {},
            overall=scores.overall if scores else None,
            difficulty_average=scores.difficulty_average if scores else None,
            notes=[*self._notes_on_data(lacking), *self._notes_on_model(source)],
            controls=dict(controls),
            checkpoint=self.checkpoint.id,
            columns=fingerprint(self._columns),
            source=source,
            code=code_version(),
            overrides=self._overrides,
            streams=[stream for stream in self.settings.streams.on if stream not in lacking],
            precision=precision,
        )
        return Results(metrics, predictions)

    @property
    def _overrides(self) -> dict[str, Any]:
        return changed(self.run.settings(self.checkpoint), self.settings)

    def _notes_on_data(self, lacking: list[str]) -> list[str]:
        notes, size = (
            list(self.plan.about.notes),
            self.plan.inventory.split_sizes()[self.split.name],
        )
        notes += self.plan.stage_notes()
        if self._is_elsewhere:
            notes.insert(0, f"Scored on the dataset {self.plan.source.root.name}.")
        if len(self.split) < size:
            notes.append(f"A subset: {len(self.split):,} of the split's {size:,} questions.")
        if lacking:
            notes.append(f"The model uses {' and '.join(lacking)}, which this split lacks.")
        off = [stream for stream in STREAMS if not getattr(self.settings.streams, stream)]
        if 0 < len(off) < len(STREAMS):
            notes.append(f"Without {' or '.join(off)}.")
        trained, now = self.checkpoint.config.settings, self.settings.portable()
        changes = differences(trained, now, ignoring=("subset.", "encoders.text"))
        return notes + [f"Since training, {change}." for change in changes]

    def _notes_on_model(self, source: str) -> list[str]:
        notes, config = [], self.checkpoint.config
        record = self.run.record() if self.run.has_record else None
        if config.word_source:
            notes.append(f"Word vectors: {config.word_source}.")
        if not self.run.is_finished:
            notes.append("Training has not finished.")
        if record and record.untrained:
            notes.append("Untrained.")
        elif record and not (self._is_elsewhere or self._overrides):
            today = Split.of(self.plan, "train", self.settings).fingerprint()
            if record.inputs["the training data"] != today:
                notes.append("The training data has changed since this run was trained.")
        if record and source and record.inputs.get(SOURCE, source) != source:
            notes.append("The model's source file has changed since this run was trained.")
        return notes

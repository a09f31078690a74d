"""`storyqa eval`: scores a run's best checkpoint on one split."""

from collections.abc import Sequence
from functools import cached_property

from msgspec.structs import replace

from storyqa.features.datasets import dramaqa
from storyqa.features.faults import UserError
from storyqa.model.scorer import Scorer
from storyqa.pipeline.checkpoint import read_checkpoint
from storyqa.pipeline.config import RuntimeSettings, Settings, differences, layered
from storyqa.pipeline.controls import altered_splits, reference_scores
from storyqa.pipeline.examples import Items, Split
from storyqa.pipeline.metrics import Scores, score
from storyqa.pipeline.models import load_model, require_same_encoders
from storyqa.pipeline.results import Metrics, read_results, write_results
from storyqa.pipeline.runs import Run
from storyqa.pipeline.scoring import Scored, score_questions
from storyqa.pipeline.stages.sources import Sources
from storyqa.pipeline.stages.staleness import require_fresh
from storyqa.pipeline.team import Team
from storyqa.pipeline.workdir import WorkFolder


def runtime_for(run: Run, configs: Sequence[str], sets: Sequence[str]) -> RuntimeSettings:
    """Evaluation takes its settings from the checkpoint, and refuses any that contradict it."""
    trained = read_checkpoint(run.best).blueprint.settings
    asked = layered(trained, configs, sets)
    if changes := differences(trained, asked, ignoring=("train.",)):
        raise UserError(
            "\n  ".join([f"{run.path} is scored with the settings that trained it:", *changes])
            + "\nLeave those out of CONFIG and SET, or train a new RUN with them."
        )
    return asked.runtime


class Evaluation:
    def __init__(
        self, work: WorkFolder, name: str, split: str, runtime: RuntimeSettings, team: Team
    ) -> None:
        self.run, self._team = Run(work.run(name)), team
        self._checkpoint = read_checkpoint(self.run.best)
        blueprint = self._checkpoint.blueprint
        self.settings: Settings = replace(blueprint.settings, runtime=runtime)
        self.sources = Sources(work, replace(work.recipe().settings, streams=self.settings.streams))
        self._summary = require_fresh(self.sources)
        require_same_encoders(blueprint, self.sources.encoder_digests(), self.run.best)
        self.split = Split(work, split, self.settings)
        if not self.split:
            raise UserError(f"The dataset has no {split} questions. Choose another split.")

    @cached_property
    def _model(self) -> Scorer:
        return load_model(self.run.best, self._checkpoint.blueprint).to(self._team.device)

    def is_done(self) -> bool:
        """Whether the stored results are of this checkpoint, on today's questions and clips."""
        try:
            metrics, _ = read_results(self.run.path / self.split.name)
        except UserError:
            return False
        return (metrics.step, metrics.data) == (
            self._checkpoint.progress.step,
            self.split.fingerprint(),
        )

    def evaluate(self, controls: bool = False, explain: bool = False) -> tuple[Metrics, Scored]:
        """Also writes the results into the run's folder."""
        scored = self._score(self.split, "Scoring", explain)
        scores = score(scored.predictions)
        counts = self._summary.split_sizes()
        metrics = Metrics(
            run=self.run.path.name,
            split=self.split.name,
            format=self._summary.format,
            release=dramaqa.release(counts) if self._summary.format == "dramaqa" else None,
            step=self._checkpoint.progress.step,
            data=self.split.fingerprint(),
            questions=len(self.split),
            levels=scores.levels if scores else {},
            overall=scores.overall if scores else None,
            difficulty_average=scores.difficulty_average if scores else None,
            notes=self._notes(counts[self.split.name]),
            controls=self._controls() if controls and scores else {},
        )
        if self._team.leads:
            write_results(self.run.path / self.split.name, metrics, scored.predictions)
        return metrics, scored

    def _score(self, items: Items, label: str, explain: bool = False) -> Scored:
        return score_questions(self._model, items, self.settings, self._team, label, explain)

    def _controls(self) -> dict[str, Scores]:
        found = {
            name: score(self._score(items, name.capitalize()).predictions)
            for name, items in altered_splits(self.split, self.settings.streams).items()
        }
        return {name: s for name, s in found.items() if s} | reference_scores(self.split)

    def _notes(self, split_size: int) -> list[str]:
        notes, blueprint = [], self._checkpoint.blueprint
        if len(self.split) < split_size:
            notes.append(f"A subset: {len(self.split):,} of the split's {split_size:,} questions.")
        if blueprint.word_source:
            notes.append(f"Word vectors: {blueprint.word_source}.")
        if self.sources.settings.data.use_timestamps and self._summary.format == "tvqa":
            notes.append("With TVQA's timestamps, which mark where the answer is.")
        recorded = replace(blueprint.settings, data=self.sources.settings.data)
        notes += [
            f"Since training, {change}." for change in differences(blueprint.settings, recorded)
        ]
        if not (self.run.last.exists() and read_checkpoint(self.run.last).progress.finished):
            notes.append("Training has not finished.")
        return notes

"""From what a command names to an `Evaluation`: the run, its settings and its feature sets."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from storyqa.features.files import fingerprint
from storyqa.features.settings import DataSettings
from storyqa.pipeline.config import Settings, SubsetSettings, changed, unusual
from storyqa.pipeline.evaluation.evaluation import Evaluation
from storyqa.pipeline.evaluation.results import read_results
from storyqa.pipeline.layers import MAY_CHANGE, layered, scoring_settings
from storyqa.pipeline.models.builder import builder_for
from storyqa.pipeline.stages.index import DataSource
from storyqa.pipeline.stages.plan import Plan
from storyqa.pipeline.stages.update import require_fresh, update_for_run
from storyqa.pipeline.store.checkpoint import Checkpoint
from storyqa.pipeline.store.runs import Run
from storyqa.pipeline.store.workdir import WorkFolder


class RunFinder:
    """Runs that read the same feature sets share one check of them."""

    def __init__(
        self, work: WorkFolder, configs: Sequence[str] = (), sets: Sequence[str] = ()
    ) -> None:
        self.work, self._configs, self._sets = work, configs, sets
        self._source: DataSource | None = None
        self._plans: dict[str, Plan] = {}

    def open(self, name: str, split: str, data: Path | None = None) -> Evaluation:
        """`name` is a run here, or the folder of an export or of a run from elsewhere."""
        run = Run.named(self.work, name)
        is_here = run.path.resolve() == (self.work.runs / run.path.name).resolve()
        recorded = self.work.manifest().data
        is_other_data = bool(data and recorded and data.resolve() != Path(recorded).resolve())
        # An untrained `default` follows the recorded settings, as if there were no run.
        is_free = not (run.has_record or run.has_checkpoint) or (
            name == "default" and run.is_untrained
        )
        if is_here and is_free:
            self._save_untrained(run, None if is_other_data else data)
        checkpoint = run.best_checkpoint()
        trained = run.settings(checkpoint)
        if is_here and not is_other_data:
            settings = scoring_settings(trained, run.path, self._configs, self._sets)
            return Evaluation(run, checkpoint, settings, self.plan(settings, checkpoint), split)
        # It keeps how the model looks at footage, and drops what was particular to its own data.
        own = trained.data
        reading = DataSettings(samples_per_second=own.samples_per_second, boxes=own.boxes)
        trained = replace(trained, data=reading, subset=SubsetSettings())
        if not is_other_data:
            recorded_reading = unusual(self.work.manifest().settings.data)
            trained = trained.updated({f"data.{k}": v for k, v in recorded_reading.items()})
        settings = scoring_settings(trained, run.path, self._configs, self._sets)
        work = self.work
        if data and is_other_data:
            work = WorkFolder(self.work.others / _label(data))
        plan = Plan(work, settings, DataSource(work, data), checkpoint.config.encoders)
        if data:
            update_for_run(plan, allow_empty_streams=True)
        require_fresh(plan, allow_empty_streams=True)
        label = f"{run.path.absolute().name}.{checkpoint.id[:6]}.on.{_label(plan.source.root)}"
        return Evaluation(run, checkpoint, settings, plan, split, self.work.evaluations / label)

    def as_last_scored(self, name: str, split: str, builds: bool = True) -> Evaluation:
        """On the questions that `eval` was last told to use, unless this command names others."""
        run = Run(self.work.run(name))
        checkpoint = run.best_checkpoint()
        trained, stored = run.settings(checkpoint), read_results(run.path / split, quietly=True)
        overrides = stored.metrics.overrides if stored else {}
        base = trained.updated({k: v for k, v in overrides.items() if k.startswith(MAY_CHANGE)})
        asked = layered(base, self._configs, self._sets)
        own = {k: v for k, v in changed(base, asked).items() if k.startswith(MAY_CHANGE)}
        settings = replace(base.updated(own), runtime=asked.runtime)
        plan = self.plan(settings, checkpoint, builds)
        return Evaluation(run, checkpoint, settings, plan, split)

    def plan(self, settings: Settings, run: Checkpoint | None = None, builds: bool = True) -> Plan:
        """With fresh shards."""
        pinned = run.config.encoders if run else {}
        parts = settings.data, settings.streams, settings.encoders, settings.model.stages
        if (key := fingerprint(parts, pinned)) not in self._plans:
            self._source = self._source or DataSource(self.work)
            plan = Plan(self.work, settings, self._source, pinned)
            require_fresh(plan if run else plan.switch_off_absent_streams(), builds=builds)
            self._plans[key] = plan
        return self._plans[key]

    def _save_untrained(self, run: Run, data: Path | None) -> None:
        settings = layered(self.work.manifest().settings, self._configs, self._sets)
        if builder_for(settings).answers_untrained:
            from storyqa.pipeline.training.setup import RunSetup

            plan = Plan(self.work, settings, DataSource(self.work, data))
            plan.switch_off_absent_streams()
            if data:
                update_for_run(plan)
            RunSetup(plan, run).save_untrained()


def _label(dataset: Path) -> str:
    dataset = dataset.resolve()
    return f"{dataset.name}.{fingerprint(str(dataset))[:6]}"

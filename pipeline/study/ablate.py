"""`storyqa ablate`: trains and scores every variant of a study under every seed."""

from pathlib import Path

from storyqa.features.faults import UserError, raise_together
from storyqa.model import UnsuitableError
from storyqa.pipeline.evaluation.evaluation import Evaluation
from storyqa.pipeline.models.builder import require_known_kind
from storyqa.pipeline.runtime.progress import say
from storyqa.pipeline.runtime.world import World
from storyqa.pipeline.stages.index import DataSource
from storyqa.pipeline.stages.plan import Plan
from storyqa.pipeline.stages.splits import Split
from storyqa.pipeline.stages.update import try_encoders, update_for_run
from storyqa.pipeline.store.runs import Run
from storyqa.pipeline.store.workdir import WorkFolder
from storyqa.pipeline.study.compare import Comparison, compare
from storyqa.pipeline.study.entries import entry_of
from storyqa.pipeline.study.study import Study
from storyqa.pipeline.training.settings import training_plan
from storyqa.pipeline.training.setup import RunSetup


class Ablation:
    """Making one builds the features, and tries every variant, before the first one trains."""

    def __init__(
        self, study: Study, work: WorkFolder, data: Path | None, split: str, restart: bool
    ) -> None:
        self._study, self._work, self._split, self._restart = study, work, split, restart
        self._source = DataSource(work, data)
        self._runs = {name: one for own in study.runs.values() for name, one in own.items()}
        firsts = {next(iter(own)): variant for variant, own in study.runs.items()}
        for check in (self._check_inputs, self._check_model):
            for name, variant in firsts.items():
                try:
                    check(*self._planned(name))
                except (UserError, UnsuitableError) as error:
                    raise UserError(f"The variant {variant} cannot run. {error}") from error
        for name in self._runs:
            if name not in firsts and work.run(name).exists():
                RunSetup(*self._planned(name), restart)

    def carry_out(self, world: World) -> Comparison:
        """Finished runs are skipped, and an interrupted one resumes."""
        entries = {}
        for number, name in enumerate(self._runs, 1):
            if world.is_main:
                say(f"Run {number} of {len(self._runs)}: {name}")
            plan, run = self._planned(name)
            RunSetup(plan, run, self._restart).fit(world)
            world.all_gather(None)  # until the main process has written the checkpoint
            evaluation = Evaluation(run, run.best_checkpoint(), plan.settings, plan, self._split)
            results = world.all_gather(evaluation.stored())[0] or evaluation.evaluate(world)[0]
            entries[name] = entry_of(evaluation, results)
        variants = {variant: list(runs) for variant, runs in self._study.runs.items()}
        return compare(entries, variants, self._split, plan.about, self._study.reference)

    def _planned(self, name: str) -> tuple[Plan, Run]:
        run = Run(self._work.run(name))
        return training_plan(self._work, run, self._runs[name], self._source, self._restart), run

    def _check_inputs(self, plan: Plan, _: Run) -> None:
        require_known_kind(plan.settings)
        raise_together(plan.stream_faults())
        if self._source.is_present:
            try_encoders(plan, plan.stages)

    def _check_model(self, plan: Plan, run: Run) -> None:
        update_for_run(plan)
        training = RunSetup(plan, run, self._restart)
        training.require_questions()
        scored = Split.of(plan, self._split)
        if all(question.answer is None for question in scored.questions()):
            raise UserError(f"The {self._split} split has no labelled questions. Choose another.")
        reference = next(iter(self._study.runs[self._study.reference].values()))
        if scored.ids != Split.of(plan, self._split, reference).ids:
            raise UserError("Its `subset` gives other questions to score than the reference's.")
        if not run.continues(self._restart):
            model, _ = training.new_model()
            model.collate([scored[0].example])

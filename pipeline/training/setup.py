"""`storyqa train`: starts a run, resumes it, or refuses to pass another off as it."""

from contextlib import nullcontext, suppress
from pathlib import Path

import torch
from msgspec.structs import replace

from storyqa.features.faults import UserError
from storyqa.features.files import fingerprint
from storyqa.model.scorer import Scorer
from storyqa.pipeline.config import differences
from storyqa.pipeline.models.builder import builder_for, code_version
from storyqa.pipeline.models.construction import load_model, new_model
from storyqa.pipeline.runtime.progress import counted, say
from storyqa.pipeline.runtime.world import World
from storyqa.pipeline.stages.plan import Plan
from storyqa.pipeline.stages.splits import Split
from storyqa.pipeline.stages.table.text import TOKENS
from storyqa.pipeline.stages.update import require_fresh
from storyqa.pipeline.store.checkpoint import Checkpoint, ModelConfig, TrainState, save_checkpoint
from storyqa.pipeline.store.runs import Run, RunRecord, checkpoint_path
from storyqa.pipeline.training.trainer import Trainer


class RunSetup:
    """Making one checks the shards, the splits and any earlier run of that name."""

    def __init__(self, plan: Plan, run: Run, restart: bool = False) -> None:
        self.run, self.settings, self._plan, self._restart = run, plan.settings, plan, restart
        run.require_room()
        require_fresh(plan)
        self._builder = builder_for(self.settings)
        self._training, self._validation = Split.of(plan, "train"), Split.of(plan, "val")
        self._inputs = {
            "the training data": self._training.fingerprint(),
            "the validation data": self._validation.fingerprint(),
            **{f"the {kind} encoder": digest for kind, digest in plan.pins.items()},
        }
        if run.continues(restart):
            run.require_same(self._record())

    def new_model(self) -> tuple[Scorer, ModelConfig]:
        split = self._training
        if self._builder.answers_untrained:
            split = split or self._validation or Split.of(self._plan, "test")
        torch.manual_seed(self.settings.train.seed)
        return new_model(self._plan, split)

    def require_questions(self) -> None:
        if not self._training:
            message = "There are no training questions. Check the dataset and subset.levels."
            if self._builder.answers_untrained:
                message += " This model answers without any: run `make val-eval`."
            raise UserError(message)

    def fit(self, world: World) -> TrainState:
        self.require_questions()
        run = self.run
        with run.training() if world.is_main else nullcontext():
            if world.all_gather(run.continues(self._restart))[0]:
                run.require_same(self._record())  # again, now under the lock
                if state := world.all_gather(world.is_main and _finished_state(run))[0]:
                    return state
                model, config, state = self._resumed(world)
            else:
                (model, config), state = self.new_model(), TrainState()
                world.all_gather(None)  # no process may still be reading the folder
                if world.is_main:
                    self._begin(self._record())
                    questions = counted(len(self._training), "question")
                    say(f"Training {run.path} on {questions} ({world.device}).")
            splits = self._training, self._validation
            return Trainer(run, model, config, state, world, *splits).fit()

    def save_untrained(self) -> None:
        """A model that needs no training becomes a run, so that its results are tied to it."""
        with self.run.training(patience=120):  # each of torchrun's processes comes here
            if not self.run.has_checkpoint or (self.run.is_untrained and self._is_another_model()):
                model, config = self.new_model()
                self._begin(replace(self._record(), finished=True, untrained=True))
                state = TrainState(finished=True)
                save_checkpoint(self.run.best, config, state, model=model.state_dict())

    def _is_another_model(self) -> bool:
        pinned = self.run.pinned_encoders(self.settings)
        if any(pinned.get(kind, own) != own for kind, own in self._plan.pins.items()):
            return True
        return bool(differences(self.run.record().settings, self.settings, ("train.", "subset.")))

    def _begin(self, record: RunRecord) -> None:
        if not self._restart and self.run.is_untrained:
            self.run.set_aside()
        self.run.begin(record, self._plan.encoders.location(TOKENS.encoder))

    def _resumed(self, world: World) -> tuple[Scorer, ModelConfig, TrainState]:
        run = self.run
        try:
            last = Checkpoint(run.last).verified()
        except UserError as error:
            if not _sound(run.best):
                raise
            raise UserError(
                f"{run.path} cannot resume: {run.last.name} is missing or damaged. Its best "
                f"checkpoint is sound. Train on from that (RUN=NAME FROM={run.path.name}), or "
                "start again (RESTART=1)."
            ) from error
        state = last.state
        if state.best is not None and not _sound(run.best):
            say(f"{run.best} is missing or damaged, so the best is chosen from here on.")
            state.best, state.validation_due = None, True
        if world.is_main:
            say(f"{run.path} resumes at step {state.step}.")
        return load_model(last, self.settings), replace(last.config, settings=self.settings), state

    def _record(self) -> RunRecord:
        """Its inputs include the files that the run starts from, once this machine has them."""
        plan, start = self._plan, self.settings.train.start_from
        files = self._builder.starting_files(self.settings)
        # A run that has a checkpoint no longer depends on what becomes of the one that it began at.
        goes_on = self.run.continues(self._restart)
        if start and not (goes_on and start == self.run.record().settings.train.start_from):
            files["the starting checkpoint"] = [checkpoint_path(Path(start))]
        digests = {
            name: fingerprint(plan.source.stamps.digests(paths))
            for name, paths in files.items()
            if all(path.is_file() for path in paths)
        }
        sets = [plan.feature_set(stage).name for stage in plan.stages]
        return RunRecord(
            self.settings.recorded(), self._inputs | digests, sets, code=code_version()
        )


def _finished_state(run: Run) -> TrainState | None:
    if not run.is_finished:
        return None
    if not (best := _sound(run.best)):
        raise UserError(f"{run.best} is missing or damaged. {run.remedy_for_best()}")
    say(f"{run.path} is finished.")
    return (_sound(run.last) or best).state


def _sound(path: Path) -> Checkpoint | None:
    with suppress(UserError):
        return Checkpoint(path).verified()
    return None

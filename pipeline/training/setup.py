"""`storyqa train`: starts a run, resumes it, or refuses to pass another off as it."""

from contextlib import ExitStack, suppress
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
        self._training, self._validation = Split.of(plan, "train"), Split.of(plan, "val")
        self._encoders = plan.pins
        inputs = {
            "the training data": self._training.fingerprint(),
            "the validation data": self._validation.fingerprint(),
            **{f"the {kind} encoder": digest for kind, digest in self._encoders.items()},
        }
        sets = [plan.feature_set(stage).name for stage in plan.stages]
        self._record = RunRecord(self.settings.recorded(), inputs, sets, code=code_version())
        if run.continues(restart):
            run.require_same(self._with_starting_points())

    def new_model(self) -> tuple[Scorer, ModelConfig]:
        split = self._training
        if builder_for(self.settings).answers_untrained:
            split = split or self._validation or Split.of(self._plan, "test")
        torch.manual_seed(self.settings.train.seed)
        return new_model(self._plan, split)

    def require_questions(self) -> None:
        if not self._training:
            message = "There are no training questions. Check the dataset and subset.levels."
            if builder_for(self.settings).answers_untrained:
                message += " This model answers without any: run `make val-eval`."
            raise UserError(message)

    def fit(self, world: World) -> TrainState:
        self.require_questions()
        run = self.run
        with ExitStack() as stack:
            if world.is_main:
                stack.enter_context(run.training())
            if world.all_gather(run.continues(self._restart))[0]:
                run.require_same(self._with_starting_points())  # again, now under the lock
                if state := world.all_gather(world.is_main and _finished_state(run))[0]:
                    return state
                model, config, state = self._resumed(world)
            else:
                (model, config), state = self.new_model(), TrainState()
                world.all_gather(None)  # no process may still be reading the folder
                if world.is_main:
                    if not self._restart and run.is_untrained:
                        run.set_aside()
                    run.begin(self._with_starting_points(), self._tokenizer)
                    questions = counted(len(self._training), "question")
                    say(f"Training {run.path} on {questions} ({world.device}).")
            splits = self._training, self._validation
            return Trainer(run, model, config, state, self.settings, world, *splits).fit()

    def save_untrained(self) -> None:
        """A model that needs no training becomes a run, so that its results are tied to it."""
        with self.run.training(patience=120):  # each of torchrun's processes comes here
            if not self.run.has_checkpoint or self.differs_from_untrained_run():
                model, config = self.new_model()
                if self.run.has_checkpoint:
                    self.run.set_aside()
                record = replace(self._with_starting_points(), finished=True, untrained=True)
                self.run.begin(record, self._tokenizer)
                state = TrainState(finished=True)
                save_checkpoint(self.run.best, config, state, model=model.state_dict())

    def differs_from_untrained_run(self) -> bool:
        if not self.run.is_untrained:
            return False
        old, encoders = self.run.record(), self.run.pinned_encoders(self.settings)
        changes = differences(old.settings, self.settings, ignoring=("train.", "subset."))
        return bool(changes) or any(
            encoders.get(k, own) != own for k, own in self._encoders.items()
        )

    @property
    def _tokenizer(self) -> Path:
        return self._plan.encoders.location(TOKENS.encoder)

    def _resumed(self, world: World) -> tuple[Scorer, ModelConfig, TrainState]:
        run = self.run
        try:
            last = Checkpoint(run.last)
            last.verify()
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

    def _with_starting_points(self) -> RunRecord:
        """Adds the files that the run starts from, where this machine has them."""
        files = builder_for(self.settings).starting_files(self.settings)
        start = self.settings.train.start_from
        # A run that has a checkpoint no longer depends on what becomes of the one that it began at.
        goes_on = self.run.continues(self._restart)
        if start and not (goes_on and start == self.run.record().settings.train.start_from):
            files["the starting checkpoint"] = [checkpoint_path(Path(start))]
        digests = {
            name: fingerprint(self._plan.source.stamps.digests(paths))
            for name, paths in files.items()
            if all(path.is_file() for path in paths)
        }
        return replace(self._record, inputs=self._record.inputs | digests)


def _finished_state(run: Run) -> TrainState | None:
    """Restores a lost best checkpoint, if the last one has the same weights."""
    if not run.is_finished:
        return None
    last, best = _sound(run.last), _sound(run.best)
    if not best and last and last.has_weights and last.state.best_step == last.state.step:
        save_checkpoint(run.best, last.config, last.state, model=last.arrays("model"))
        say(f"{run.best} was missing or damaged, and is restored.")
    elif not best:
        raise UserError(f"{run.best} is missing or damaged. {run.remedy_for_best()}")
    say(f"{run.path} is finished.")
    return (last or Checkpoint(run.best)).state


def _sound(path: Path) -> Checkpoint | None:
    with suppress(UserError):
        (checkpoint := Checkpoint(path)).verify()
        return checkpoint
    return None

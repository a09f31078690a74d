"""The training loop: steps, validation, and checkpoints from which it resumes exactly."""

import math
import time
from contextlib import closing
from dataclasses import dataclass

import torch

from storyqa.features.faults import UserError
from storyqa.model.scorer import Scorer
from storyqa.pipeline.config import Settings
from storyqa.pipeline.models.builder import builder_for
from storyqa.pipeline.runtime.progress import progress_bar, say
from storyqa.pipeline.runtime.tables import percent
from storyqa.pipeline.runtime.world import World
from storyqa.pipeline.scoring.loader import load_batches
from storyqa.pipeline.scoring.metrics import score
from storyqa.pipeline.scoring.predict import score_questions
from storyqa.pipeline.stages.splits import Split
from storyqa.pipeline.store.checkpoint import (
    Checkpoint,
    ModelConfig,
    TrainState,
    save_checkpoint,
)
from storyqa.pipeline.store.log import Log
from storyqa.pipeline.store.runs import Run
from storyqa.pipeline.training.interrupts import Interrupts
from storyqa.pipeline.training.learner import Learner, trainable_parameters
from storyqa.pipeline.training.schedule import Schedule

_LOG_EVERY = 10  # steps; a GPU is waited for only then


@dataclass
class Trainer:
    run: Run
    model: Scorer
    config: ModelConfig
    state: TrainState
    settings: Settings
    world: World
    training: Split
    validation: Split

    def __post_init__(self) -> None:
        self._schedule = Schedule(self.settings.train, len(self.training))
        self._started = time.monotonic() - self.state.seconds
        self._saved = time.monotonic()
        self._losses: list[torch.Tensor] = []
        self._log = None
        if self.world.is_main:
            self._log = Log(self.run.log, self.state.step, self.state.log_bytes)

    def fit(self) -> TrainState:
        self.model.to(self.world.device)
        try:
            answers_untrained = builder_for(self.settings).answers_untrained
            if self.state.step == 0 and answers_untrained:
                self._save_last(None)
                self._validate()  # so that training can only improve on where it starts
            if trainable_parameters(self.model):
                self._train()
            if self.state.step or not answers_untrained:
                self._validate()
            self.state.finished = True
            self._save_last(None)
            if self.world.is_main:
                self.run.finish()
        finally:
            if self._log:
                self._log.close()
        return self.state

    def _train(self) -> None:
        state, schedule, world = self.state, self._schedule, self.world
        learner = Learner(self.model, self.settings, world)
        if state.step:
            learner.restore(Checkpoint(self.run.last).tensors("optimizer"), state.scaler)
        shares = schedule.shares(state.step, world.rank, world.size)
        stream = load_batches(
            self.training, shares, self.model.collate, self.settings, world, training=True
        )
        bar = progress_bar(
            "Training", schedule.steps, "step", initial=state.step, disable=not world.is_main
        )
        if state.validation_due:
            self._validate()
        with closing(stream), bar, Interrupts() as interrupts:
            for batches in stream:
                step = state.step
                torch.manual_seed(schedule.seed(step, world.rank))
                self._losses.append(learner(batches, schedule.size(step), schedule.rate(step)))
                state.step += 1
                bar.update()

                ends_epoch = state.step % schedule.epoch_steps == 0
                is_last = state.step == schedule.steps
                if state.step % _LOG_EVERY == 0 or ends_epoch or is_last:
                    bar.set_postfix(loss=f"{self._log_loss():.3f}", refresh=False)
                state.validation_due = ends_epoch and not is_last
                stop, overdue = self._agree(interrupts.received, self._checkpoint_is_overdue())
                # Saved before validation, which a scheduler's notice may not leave time for.
                if stop or overdue or ends_epoch or is_last:
                    self._save_last(learner)
                if stop:
                    raise KeyboardInterrupt
                if state.validation_due:
                    with interrupts.suspended():
                        self._validate()

    def _checkpoint_is_overdue(self) -> bool:
        return time.monotonic() - self._saved > 60 * self.settings.runtime.checkpoint_minutes

    def _agree(self, *wishes: bool) -> list[bool]:
        """What any process wants, all do, or the others would wait for it for ever."""
        return [any(votes) for votes in zip(*self.world.all_gather(wishes), strict=True)]

    def _collect_losses(self) -> None:
        if not self._losses:
            return
        own = torch.stack(self._losses).tolist()
        self._losses.clear()
        for number, parts in enumerate(zip(*self.world.all_gather(own), strict=True)):
            if not math.isfinite(loss := sum(parts)):
                raise UserError(
                    f"The loss or its gradient was not finite at step "
                    f"{self.state.step - len(own) + number + 1}. Earlier checkpoints are kept. "
                    "Lower train.learning_rate, or set runtime.precision=fp32."
                )
            self.state.loss_sum += loss
            self.state.loss_steps += 1

    def _log_loss(self) -> float:
        self._collect_losses()
        state = self.state
        loss = state.loss_sum / state.loss_steps
        state.loss_sum, state.loss_steps = 0.0, 0
        rate = self.settings.train.learning_rate * self._schedule.rate(state.step - 1)
        self._write("train", loss=loss, learning_rate=rate)
        return loss

    def _validate(self) -> None:
        """Without labelled validation questions, the latest weights are the best."""
        state = self.state
        scored = score_questions(
            self.model, self.validation, self.settings, self.world, "Validating"
        )
        scores, state.validation_due = score(scored.predictions), False
        if scores:
            self._write(
                "validation",
                overall=scores.overall,
                difficulty_average=scores.difficulty_average,
                levels={level: tally.accuracy for level, tally in scores.levels.items()},
            )
            if self.world.is_main:
                cells = ", ".join(f"{name} {percent(a)}" for name, a in scores.columns().items())
                say(f"Validation at step {state.step}: {cells}")
            # A tie goes to the later weights, unless training has then bought nothing at all.
            ties_with_untrained = scores.difficulty_average == state.best and state.best_step == 0
            if ties_with_untrained or scores.difficulty_average < (state.best or 0):
                return
            state.best = scores.difficulty_average
        state.best_step = state.step
        if self.world.is_main:
            with self.run.writing_results():
                self.run.discard_results()
                save_checkpoint(self.run.best, self.config, state, model=self.model.state_dict())

    def _save_last(self, learner: Learner | None) -> None:
        """A finished run needs no optimizer, nor a second copy of its best weights."""
        self._collect_losses()
        if self._log:
            self.state.seconds = time.monotonic() - self._started
            self.state.log_bytes = self._log.size
            is_the_best = self.state.finished and self.state.best_step == self.state.step
            self.state.scaler = learner.scaler.state_dict() if learner else {}
            save_checkpoint(
                self.run.last,
                self.config,
                self.state,
                model={} if is_the_best else self.model.state_dict(),
                optimizer=learner.state() if learner else {},
            )
        self._saved = time.monotonic()

    def _write(self, event: str, **values: object) -> None:
        if self._log:
            epoch = round(self.state.step / self._schedule.epoch_steps, 4)
            seconds = round(time.monotonic() - self._started, 1)
            self._log.write(event, self.state.step, epoch=epoch, seconds=seconds, **values)

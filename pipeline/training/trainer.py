"""The training loop: steps, validation, and checkpoints from which it resumes exactly."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

import torch

from storyqa.features.faults import UserError
from storyqa.model.scorer import Scorer
from storyqa.pipeline.models.builder import builder_for
from storyqa.pipeline.runtime.progress import progress_bar, say
from storyqa.pipeline.runtime.tables import percent
from storyqa.pipeline.runtime.world import World
from storyqa.pipeline.scoring.loader import load_batches
from storyqa.pipeline.scoring.metrics import score
from storyqa.pipeline.scoring.predict import score_questions
from storyqa.pipeline.stages.splits import Split
from storyqa.pipeline.store.checkpoint import Checkpoint, ModelConfig, TrainState, save_checkpoint
from storyqa.pipeline.store.log import Log
from storyqa.pipeline.store.runs import Run
from storyqa.pipeline.training.learner import Learner, trainable_parameters
from storyqa.pipeline.training.schedule import Schedule

_LOG_EVERY = 10  # steps; a GPU is waited for only then


@dataclass
class Trainer:
    run: Run
    model: Scorer
    config: ModelConfig
    state: TrainState
    world: World
    training: Split
    validation: Split

    def __post_init__(self) -> None:
        self.settings = self.config.settings
        self._schedule = Schedule(self.settings.train, len(self.training))
        self._started = time.monotonic() - self.state.seconds
        self._saved = time.monotonic()
        self._losses: list[torch.Tensor] = []
        self._is_interrupted = False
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
        with closing(stream), bar, _on_interrupt(self._stop_after_this_step):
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
                stops, saves = self._wishes()
                # Saved before validation, which a scheduler's notice may not leave time for.
                if stops or saves or ends_epoch or is_last:
                    self._save_last(learner)
                if stops or (state.validation_due and self._is_interrupted):
                    raise KeyboardInterrupt
                if state.validation_due:
                    with _on_interrupt(signal.default_int_handler):
                        self._validate()

    def _wishes(self) -> tuple[bool, bool]:
        """To stop, and to save. What one process wants, all do, or they would wait for ever."""
        minutes = (time.monotonic() - self._saved) / 60
        is_overdue = minutes > self.settings.runtime.checkpoint_minutes
        stops, saves = zip(*self.world.all_gather((self._is_interrupted, is_overdue)), strict=True)
        return any(stops), any(saves)

    def _stop_after_this_step(self, number: int, _: object) -> None:
        """A second Ctrl-C stops at once."""
        if self._is_interrupted and number == signal.SIGINT:
            raise KeyboardInterrupt
        self._is_interrupted = True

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
            average = scores.difficulty_average
            levels = {level: tally.accuracy for level, tally in scores.levels.items()}
            self._write(
                "validation", overall=scores.overall, difficulty_average=average, levels=levels
            )
            if self.world.is_main:
                cells = ", ".join(f"{name} {percent(a)}" for name, a in scores.columns().items())
                say(f"Validation at step {state.step}: {cells}")
            # A tie goes to the later weights, unless training has then bought nothing at all.
            ties_with_untrained = average == state.best and state.best_step == 0
            if ties_with_untrained or average < (state.best or 0):
                return
            state.best = average
        state.best_step = state.step
        if self.world.is_main:
            with self.run.writing_results():
                self.run.discard_results()
                save_checkpoint(self.run.best, self.config, state, model=self.model.state_dict())

    def _save_last(self, learner: Learner | None) -> None:
        """A finished run needs no optimizer, nor a second copy of its best weights."""
        state = self.state
        self._collect_losses()
        if self._log:
            state.seconds = time.monotonic() - self._started
            state.log_bytes = self._log.size
            is_the_best = state.finished and state.best_step == state.step
            state.scaler = learner.scaler.state_dict() if learner else {}
            weights = {} if is_the_best else self.model.state_dict()
            moments = learner.state() if learner else {}
            save_checkpoint(self.run.last, self.config, state, model=weights, optimizer=moments)
        self._saved = time.monotonic()

    def _write(self, event: str, **values: object) -> None:
        if self._log:
            epoch = round(self.state.step / self._schedule.epoch_steps, 4)
            seconds = round(time.monotonic() - self._started, 1)
            self._log.write(event, self.state.step, epoch=epoch, seconds=seconds, **values)


@contextmanager
def _on_interrupt(handler: Callable[..., object]) -> Iterator[None]:
    """Handles Ctrl-C and a scheduler's SIGTERM, which only the main thread may do."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    previous = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, previous[number])

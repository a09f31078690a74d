"""The training loop: steps, validation, and checkpoints from which it resumes exactly."""

import math
import time
from contextlib import closing
from dataclasses import dataclass

import torch

from storyqa.features.faults import UserError
from storyqa.model.scorer import Scorer
from storyqa.pipeline.checkpoint import (
    Blueprint,
    Checkpoint,
    Progress,
    read_tensors,
    save_checkpoint,
)
from storyqa.pipeline.config import Settings
from storyqa.pipeline.examples import Split
from storyqa.pipeline.loader import stream_passes
from storyqa.pipeline.metrics import score
from storyqa.pipeline.progress import progress_bar, say
from storyqa.pipeline.runs import Run
from storyqa.pipeline.scoring import score_questions
from storyqa.pipeline.tables import percent
from storyqa.pipeline.team import Team
from storyqa.pipeline.training.interrupts import Interrupts
from storyqa.pipeline.training.learner import Learner
from storyqa.pipeline.training.log import Log
from storyqa.pipeline.training.schedule import Schedule

_LOG_EVERY = 10  # steps; a GPU is waited for only then


@dataclass
class Loop:
    run: Run
    model: Scorer
    blueprint: Blueprint
    progress: Progress
    settings: Settings
    team: Team
    training: Split
    validation: Split

    def __post_init__(self) -> None:
        self._schedule = Schedule(self.settings.train, len(self.training))
        self._started = time.monotonic() - self.progress.seconds
        self._saved = time.monotonic()
        self._losses: list[torch.Tensor] = []
        self._log = None
        if self.team.leads:
            self._log = Log(self.run.log, self.progress.step, self.progress.log_bytes)

    def fit(self) -> Progress:
        self.model.to(self.team.device)
        try:
            if list(self.model.parameters()):  # the dot product has nothing to learn
                self._train()
            self._validate()
            self.progress.finished = True
            self._save_last(None)
        finally:
            if self._log:
                self._log.close()
        return self.progress

    def _train(self) -> None:
        progress, schedule, team = self.progress, self._schedule, self.team
        learner = Learner(self.model, self.settings, team)
        if progress.step:
            learner.restore(read_tensors(self.run.last, "optimizer"), progress.scaler)
        shares = schedule.shares(progress.step, team.rank, team.size)
        stream = stream_passes(
            self.training, shares, self.model.collate, self.settings, team, training=True
        )
        bar = progress_bar(
            "Training", schedule.steps, "step", initial=progress.step, disable=not team.leads
        )
        if progress.validation_due:
            self._validate()
        with closing(stream), bar, Interrupts() as interrupts:
            for passes in stream:
                step = progress.step
                torch.manual_seed(schedule.seed(step, team.rank))
                self._losses.append(learner.step(passes, schedule.size(step), schedule.rate(step)))
                progress.step += 1
                bar.update()

                ends_epoch = progress.step % schedule.epoch_steps == 0
                is_last = progress.step == schedule.steps
                if progress.step % _LOG_EVERY == 0 or ends_epoch or is_last:
                    bar.set_postfix(loss=f"{self._log_loss():.3f}", refresh=False)
                progress.validation_due = ends_epoch and not is_last
                stop, overdue = self._agree(interrupts.received, self._checkpoint_is_overdue())
                # Saved before validation, which a scheduler's notice may not leave time for.
                if stop or overdue or ends_epoch or is_last:
                    self._save_last(learner)
                if stop:
                    raise KeyboardInterrupt
                if progress.validation_due:
                    with interrupts.suspended():
                        self._validate()

    def _checkpoint_is_overdue(self) -> bool:
        return time.monotonic() - self._saved > 60 * self.settings.runtime.checkpoint_minutes

    def _agree(self, *wishes: bool) -> list[bool]:
        """What any process wants, all do, or the others would wait for it for ever."""
        return [any(votes) for votes in zip(*self.team.gather(wishes), strict=True)]

    def _collect_losses(self) -> None:
        if not self._losses:
            return
        own = torch.stack(self._losses).tolist()
        self._losses.clear()
        for number, parts in enumerate(zip(*self.team.gather(own), strict=True)):
            if not math.isfinite(loss := sum(parts)):
                raise UserError(
                    f"The loss or its gradient was not finite at step "
                    f"{self.progress.step - len(own) + number + 1}. Earlier checkpoints are kept. "
                    "Lower train.learning_rate, or set runtime.precision=fp32."
                )
            self.progress.loss_sum += loss
            self.progress.loss_steps += 1

    def _log_loss(self) -> float:
        self._collect_losses()
        progress = self.progress
        loss = progress.loss_sum / progress.loss_steps
        progress.loss_sum, progress.loss_steps = 0.0, 0
        rate = self.settings.train.learning_rate * self._schedule.rate(progress.step - 1)
        self._write("train", loss=loss, learning_rate=rate)
        return loss

    def _validate(self) -> None:
        """Without labelled validation questions, the latest weights are the best."""
        progress = self.progress
        scored = score_questions(
            self.model, self.validation, self.settings, self.team, "Validating"
        )
        scores, progress.validation_due = score(scored.predictions), False
        if scores:
            self._write(
                "validation",
                overall=scores.overall,
                difficulty_average=scores.difficulty_average,
                levels={level: tally.accuracy for level, tally in scores.levels.items()},
            )
            if self.team.leads:
                cells = ", ".join(f"{name} {percent(a)}" for name, a in scores.columns().items())
                say(f"Validation at step {progress.step}: {cells}")
            if scores.difficulty_average < (progress.best or 0):
                return
            progress.best = scores.difficulty_average
        progress.best_step = progress.step
        if self.team.leads:
            self.run.discard_results()
            checkpoint = Checkpoint(self.blueprint, progress)
            save_checkpoint(self.run.best, checkpoint, model=self.model.state_dict())

    def _save_last(self, learner: Learner | None) -> None:
        """A finished run needs no optimizer, which is two thirds of the size."""
        self._collect_losses()
        if self._log:
            self.progress.seconds = time.monotonic() - self._started
            self.progress.log_bytes = self._log.size
            self.progress.scaler = learner.scaler.state_dict() if learner else {}
            save_checkpoint(
                self.run.last,
                Checkpoint(self.blueprint, self.progress),
                model=self.model.state_dict(),
                optimizer=learner.state() if learner else {},
            )
        self._saved = time.monotonic()

    def _write(self, event: str, **values: object) -> None:
        if self._log:
            epoch = round(self.progress.step / self._schedule.epoch_steps, 4)
            seconds = round(time.monotonic() - self._started, 1)
            self._log.write(event, self.progress.step, epoch=epoch, seconds=seconds, **values)

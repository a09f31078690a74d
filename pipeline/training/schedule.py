"""Which questions, learning rate and random numbers a step has: all follow from its number."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from storyqa.pipeline.config import TrainSettings


@dataclass(frozen=True)
class Schedule:
    settings: TrainSettings
    questions: int

    @property
    def step_size(self) -> int:
        return self.settings.batch_size * self.settings.accumulation

    @property
    def epoch_steps(self) -> int:
        return -(-self.questions // self.step_size)

    @property
    def steps(self) -> int:
        planned = self.settings.epochs * self.epoch_steps
        return min(planned, self.settings.max_steps or planned)

    def size(self, step: int) -> int:
        """An epoch's last step may be short."""
        return min(self.step_size, self.questions - step % self.epoch_steps * self.step_size)

    def shares(self, first_step: int, rank: int, processes: int) -> Iterator[list[int]]:
        """One process's questions in each step. Steps do not depend on how many share them."""
        for step in range(first_step, self.steps):
            epoch, within = divmod(step, self.epoch_steps)
            if step == first_step or within == 0:
                random = np.random.default_rng([self.settings.seed, epoch])
                order = random.permutation(self.questions)
            chosen = order[within * self.step_size :][: self.step_size].tolist()
            # A process without a share still takes part in the step, on a question weighted 0.
            yield chosen[rank::processes] or chosen[:1]

    def rate(self, step: int) -> float:
        """As a share of the full learning rate."""
        warm_up = round(self.settings.warm_up * self.steps)
        peak = min(1.0, self.steps / max(1, self.settings.short_run))
        if step < warm_up:
            return peak * (step + 1) / warm_up
        if self.settings.decay == "linear":
            return peak * (self.steps - step) / (self.steps - warm_up)
        return peak

    def seed(self, step: int, rank: int) -> int:
        return int(np.random.SeedSequence([self.settings.seed, step, rank]).generate_state(1)[0])

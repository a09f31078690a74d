"""What each side of a contest does in its turn. storyqa's sides run the commands' own code."""

import io
import time
from collections.abc import Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import torch

from benchmarks import authors, careful
from benchmarks.contest import Turn
from storyqa.model.selection import select
from storyqa.pipeline.config import Settings
from storyqa.pipeline.models.construction import new_model
from storyqa.pipeline.runtime import hardware
from storyqa.pipeline.runtime.world import World
from storyqa.pipeline.scoring.loader import load_batches
from storyqa.pipeline.scoring.predict import score_questions
from storyqa.pipeline.stages.examples import Item
from storyqa.pipeline.stages.index import DataSource
from storyqa.pipeline.stages.plan import Plan
from storyqa.pipeline.stages.splits import Split
from storyqa.pipeline.stages.update import update_features
from storyqa.pipeline.store.workdir import WorkFolder
from storyqa.pipeline.training.learner import Learner

_RESNET_152_FLOPS = 2 * 11.51e9  # a crop
_ROBERTA_BASE_FLOPS = 2 * 12 * 12 * 768**2  # a token, forwards

Rounds = Sequence[Sequence[Sequence[int]]]  # each round's batches of question numbers


class PlainFeatures:
    precision = "float32"

    def __init__(
        self, kind: type[authors.Extractor], datasets: Sequence[Path], settings: Settings
    ) -> None:
        self._datasets = datasets
        device = hardware.devices(settings.runtime)[0]
        self._extractor = kind(Path(settings.encoders.image), device)

    def turn(self, number: int) -> Turn:
        self._extractor.extract(self._datasets[number], self._datasets[number].with_suffix(".pt"))
        return Turn()


class OurFeatures:
    """The index and boxes stages, from an empty work folder. The warm-up loads the weights."""

    def __init__(self, datasets: Sequence[Path], settings: Settings) -> None:
        self._datasets, self._settings = datasets, settings
        self.precision = _precision(settings, lowered=True)
        self._work = WorkFolder(datasets[0].with_name(f"work-{settings.runtime.precision}"))

    def turn(self, number: int) -> Turn:
        for shard in self._work.shards.rglob("*.h5"):
            shard.unlink()
        plan = Plan(self._work, self._settings, DataSource(self._work, self._datasets[number]))
        with redirect_stderr(io.StringIO()):
            update_features(plan, ["boxes"], replace_data=True)
        return Turn(plan.counts["crops_encoded"] * _RESNET_152_FLOPS)


class AuthorsModel:
    """Its questions are cut to the same limits as ours, and are in memory before it is timed."""

    precision, kind = "float32", authors.Model

    def __init__(
        self, work: WorkFolder, settings: Settings, rounds: Rounds, training: bool
    ) -> None:
        split, self._training = Split.of(Plan(work, settings), "train"), training
        self._rounds = [[[split[n] for n in batch] for batch in own] for own in rounds]
        self._cut = {
            item.question.id: select(item.example, settings.streams, settings.model, settings.story)
            for item in chain.from_iterable(chain.from_iterable(self._rounds))
        }
        self._model = self.kind(settings.encoders.text).train(training)
        self._model.to(hardware.devices(settings.runtime)[0])
        self._optimizer = torch.optim.Adam(self._model.parameters(), 1e-5, weight_decay=1e-5)

    def turn(self, number: int) -> Turn:
        for items in self._rounds[number]:
            with torch.set_grad_enabled(self._training):
                scores = self._model([self._cut[item.question.id] for item in items])
            if self._training:
                answers = torch.tensor([item.question.answer for item in items]).to(scores.device)
                torch.nn.functional.cross_entropy(scores, answers).backward()
                self._optimizer.step()
                self._optimizer.zero_grad()
        return Turn()


class CarefulModel(AuthorsModel):
    """It trains in the same mixed precision as storyqa, with fused Adam."""

    kind = careful.Model

    def __init__(
        self, work: WorkFolder, settings: Settings, rounds: Rounds, training: bool
    ) -> None:
        super().__init__(work, settings, rounds, training)
        self.precision, self._device = (
            _precision(settings, training),
            hardware.devices(settings.runtime)[0],
        )
        self._optimizer = torch.optim.Adam(
            self._model.parameters(), 1e-5, weight_decay=1e-5, fused=True
        )

    def turn(self, number: int) -> Turn:
        assert isinstance(self._model, careful.Model)
        for items in self._rounds[number]:
            for question, _ in items:
                with (
                    torch.set_grad_enabled(self._training),
                    hardware.mixed_precision(self._device, getattr(torch, self.precision)),
                ):
                    scores = self._model.score(self._cut[question.id]).float()
                if self._training:
                    answer = torch.tensor([question.answer], device=scores.device)
                    (torch.nn.functional.cross_entropy(scores, answer) / len(items)).backward()
            if self._training:
                self._optimizer.step()
                self._optimizer.zero_grad()
        return Turn()


@dataclass
class _Chosen:
    split: Split
    numbers: Sequence[int]

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, number: int) -> Item:
        return self.split[self.numbers[number]]


class OurModel:
    def __init__(
        self, work: WorkFolder, settings: Settings, rounds: Rounds, training: bool
    ) -> None:
        self._settings, self._rounds, self._tokens = settings, rounds, 0
        self._world, self._split = (
            World(hardware.devices(settings.runtime)[0]),
            Split.of(Plan(work, settings), "train"),
        )
        self.precision = _precision(settings, training)
        self._model = new_model(Plan(work, settings), self._split)[0].to(self._world.device)
        self._model.register_forward_pre_hook(self._count_tokens)
        self._step = Learner(self._model, settings, self._world) if training else None
        batches = list(chain.from_iterable(rounds))
        self._stream = load_batches(
            self._split, batches, self._model.collate, settings, self._world, training=True
        )

    def turn(self, number: int) -> Turn:
        self._tokens, waiting = 0, 0.0
        if not self._step:
            chosen = _Chosen(self._split, list(chain.from_iterable(self._rounds[number])))
            score_questions(self._model, chosen, self._settings, self._world, "Scoring")
            return Turn(self._tokens * _ROBERTA_BASE_FLOPS)
        for batch in self._rounds[number]:
            started = time.perf_counter()
            micro_batches = next(self._stream)
            waiting += time.perf_counter() - started
            self._step(micro_batches, len(batch), rate=1.0)
        return Turn(3 * self._tokens * _ROBERTA_BASE_FLOPS, waiting)

    def _count_tokens(self, _: object, given: tuple[Any, ...]) -> None:
        self._tokens += len(given[0].ids)


def _precision(settings: Settings, lowered: bool) -> str:
    device = hardware.devices(settings.runtime)[0]
    return hardware.precision_name(settings.runtime, device, lowered=lowered)

"""Streams questions into a model: groups of them become micro-batches that fit in memory."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from storyqa.features.faults import UserError
from storyqa.features.records import Question
from storyqa.model import UnsuitableError
from storyqa.model.example import Example
from storyqa.model.scorer import Tensors
from storyqa.pipeline.config import Settings
from storyqa.pipeline.models.builder import builder_for
from storyqa.pipeline.models.languages import readable
from storyqa.pipeline.runtime import hardware
from storyqa.pipeline.runtime.world import World
from storyqa.pipeline.stages.examples import Item
from storyqa.pipeline.stages.splits import Items

Collate = Callable[[Sequence[Example]], Tensors]

# Training keeps every layer's activations, so its micro-batches are smaller.
_TRAINING_TOKENS = {"cpu": 2048, "cuda": 16_384}
_SCORING_TOKENS = {"cpu": 2560, "cuda": 65_536}
_MOST_WORKERS = 8


@dataclass
class MicroBatch(Tensors):
    """What goes through the model at once."""

    inputs: Any  # from the model's `collate`
    answers: Tensor  # -100, which cross-entropy ignores, where there is none
    questions: list[Question]


def collate_items(collate: Collate, items: Sequence[Item]) -> MicroBatch:
    questions = [item.question for item in items]
    answers = torch.tensor([-100 if one.answer is None else one.answer for one in questions])
    return MicroBatch(collate([item.example for item in items]), answers, questions)


@dataclass
class _MicroBatches(Dataset[Any]):
    items: Items
    collate: Collate
    settings: Settings
    most_questions: int
    most_tokens: int

    def __getitem__(self, numbers: Sequence[int]) -> list[MicroBatch] | Exception:
        try:
            groups = self._split([self.items[number] for number in numbers])
            return [collate_items(self.collate, items) for items in groups]
        except (UserError, UnsuitableError, OSError) as error:
            return error  # raised in a worker, it would reach the user wrapped in a traceback

    def _split(self, items: Sequence[Item]) -> Iterator[list[Item]]:
        builder = builder_for(self.settings)
        readers = builder.readers(self.settings)
        group: list[Item] = []
        used = 0
        for question, example in items:
            item = Item(question, readable(example, readers))
            tokens = builder.tokens(item.example, self.settings)
            if group and (len(group) == self.most_questions or used + tokens > self.most_tokens):
                yield group
                group, used = [], 0
            group.append(item)
            used += tokens
        yield group


def load_batches(
    items: Items,
    groups: Sequence[Sequence[int]] | Iterator[Sequence[int]],
    collate: Collate,
    settings: Settings,
    world: World,
    training: bool,
) -> Generator[list[MicroBatch]]:
    """For each group of question numbers, its micro-batches, on this process's device."""
    on_gpu, runtime = world.device.type == "cuda", settings.runtime
    usual_tokens = (_TRAINING_TOKENS if training else _SCORING_TOKENS)[world.device.type]
    most_tokens = runtime.pass_tokens or usual_tokens
    most_questions = settings.train.batch_size if training else len(items)
    workers = runtime.loader_workers
    if workers < 0:  # on a CPU, they would only take cores from the model
        workers = min(_MOST_WORKERS, hardware.cores(runtime) // world.size) if on_gpu else 0
    loader = DataLoader(
        _MicroBatches(items, collate, settings, most_questions, most_tokens),
        batch_size=None,
        sampler=groups,
        num_workers=workers,
        # Python's default, a fork server, would import torch anew, and hide a worker's death.
        multiprocessing_context="fork" if workers and sys.platform == "linux" else None,
        pin_memory=on_gpu,
        worker_init_fn=_leave_signals_to_the_trainer,
        generator=torch.Generator(),  # or starting it would take a number from the global one
    )
    for batches in loader:
        if isinstance(batches, Exception):
            raise batches
        yield [one.to(world.device, non_blocking=True) for one in batches]


def memory_remedy(training: bool) -> str:
    usual = (_TRAINING_TOKENS if training else _SCORING_TOKENS)["cuda"]
    return f"runtime.pass_tokens (by default {usual}; the results stay the same)"


def _leave_signals_to_the_trainer(_: int) -> None:
    """A scheduler signals every process, and the trainer needs its workers until it has saved.

    The trainer's own SIGTERM must still end them, or it would wait for them for ever as it exits.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    trainer = multiprocessing.parent_process()
    if trainer and hasattr(signal, "sigwaitinfo"):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        threading.Thread(target=_exit_when_told, args=[trainer.pid], daemon=True).start()


def _exit_when_told(trainer: int) -> None:
    while signal.sigwaitinfo([signal.SIGTERM]).si_pid != trainer:
        pass
    os._exit(0)

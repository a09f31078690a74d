"""Streams questions into a model: groups of them become passes that fit in memory."""

import signal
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
from storyqa.model.selection import token_count
from storyqa.pipeline import hardware
from storyqa.pipeline.config import Settings
from storyqa.pipeline.examples import Item, Items
from storyqa.pipeline.team import Team

# Training keeps every layer's activations, so its passes are smaller.
_TRAINING_TOKENS = {"cpu": 768, "cuda": 16_384}
_SCORING_TOKENS = {"cpu": 2560, "cuda": 65_536}
_MOST_WORKERS = 8


@dataclass
class Pass(Tensors):
    """What goes through the model at once."""

    batch: Tensors
    answers: Tensor  # 0 where there is none
    questions: list[Question]


@dataclass
class _Passes(Dataset[Any]):
    items: Items
    collate: Callable[[Sequence[Example]], Tensors]
    settings: Settings
    most_questions: int
    most_tokens: int

    def __getitem__(self, numbers: Sequence[int]) -> list[Pass] | Exception:
        try:
            return [self._pass(items) for items in self._split([self.items[n] for n in numbers])]
        except (UserError, UnsuitableError) as error:
            return error  # raised in a worker, it would reach the user wrapped in a traceback

    def _split(self, items: Sequence[Item]) -> Iterator[list[Item]]:
        group: list[Item] = []
        used = 0
        for item in items:
            tokens = self._tokens(item.example)
            if group and (len(group) == self.most_questions or used + tokens > self.most_tokens):
                yield group
                group, used = [], 0
            group.append(item)
            used += tokens
        yield group

    def _tokens(self, example: Example) -> int:
        """Roughly how many the text encoder will read."""
        if self.settings.model.kind != "coattention":
            return 0
        context = token_count([example.question, *example.subtitles, *example.meta])
        copies = 1 if self.settings.story.one_pass else len(example.options)
        return min(context, self.settings.model.max_tokens) * copies + token_count(example.options)

    def _pass(self, items: Sequence[Item]) -> Pass:
        answers = torch.tensor([item.question.answer or 0 for item in items])
        batch = self.collate([item.example for item in items])
        return Pass(batch, answers, [item.question for item in items])


def stream_passes(
    items: Items,
    groups: Sequence[Sequence[int]] | Iterator[Sequence[int]],
    collate: Callable[[Sequence[Example]], Tensors],
    settings: Settings,
    team: Team,
    training: bool,
) -> Generator[list[Pass], None, None]:
    """For each group of question numbers, its passes, on the team's device."""
    hardware.reuse_freed_memory()
    on_gpu = team.device.type == "cuda"
    usual_tokens = (_TRAINING_TOKENS if training else _SCORING_TOKENS)[team.device.type]
    most_tokens = settings.runtime.pass_tokens or usual_tokens
    most_questions = settings.train.batch_size if training else len(items)
    # On a CPU, workers would only take cores from the model.
    workers = min(_MOST_WORKERS, hardware.cores(settings.runtime) // team.size) if on_gpu else 0
    loader = DataLoader(
        _Passes(items, collate, settings, most_questions, most_tokens),
        batch_size=None,
        sampler=groups,
        collate_fn=_unchanged,
        num_workers=workers,
        pin_memory=on_gpu,
        worker_init_fn=_leave_signals_to_the_trainer,
        generator=torch.Generator(),  # or starting it would take a number from the global one
    )
    for passes in loader:
        if isinstance(passes, Exception):
            raise passes
        yield [one.to(team.device, non_blocking=True) for one in passes]


def _unchanged(passes: Any) -> Any:
    return passes


def _leave_signals_to_the_trainer(_: int) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)

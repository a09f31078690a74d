"""What the trainer asks of a model."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from storyqa.model.example import Evidence, Example


@dataclass
class Tensors:
    """A base for dataclasses of tensors, so that a batch is pinned and moved as one."""

    def pin_memory(self) -> Self:
        return self._map(lambda part: part.pin_memory())

    def to(self, device: torch.device, non_blocking: bool = False) -> Self:
        return self._map(lambda part: part.to(device, non_blocking=non_blocking))

    def _map(self, change: Callable[[Any], Any]) -> Self:
        changed = {}
        for field in fields(self):
            part = getattr(self, field.name)
            if isinstance(part, Tensor | Tensors):
                changed[field.name] = change(part)
            elif isinstance(part, list) and part and isinstance(part[0], Tensors):
                changed[field.name] = list(map(change, part))
        return replace(self, **changed)


def length_mask(lengths: Sequence[int]) -> Tensor:
    """[N, longest]: true in each row's first `length` places."""
    return torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]


class Scorer(nn.Module):
    """`forward(collate(examples))` gives scores [B, K], with -inf where an option is absent."""

    # Holds no weights, since it is sent to the loader's worker processes.
    collate: Callable[[Sequence[Example]], Tensors]
    has_unused_parameters = False  # in some batches, which DDP must be told
    evidence_meaning = "attention"  # what the weights that `explain` gives are

    def pretrained_parameters(self) -> Iterable[nn.Parameter]:
        """Those that are fine-tuned at the lower learning rate."""
        return ()

    def compile_layers(self) -> None:
        """Applies `torch.compile` where it helps, for `runtime.compile`."""

    def explain(self, batch: Any) -> tuple[Tensor, list[list[Evidence]]]:
        """The scores, and for each question the attention on each moment, if the model has any."""
        scores = self(batch)
        return scores, [[] for _ in scores]


class Standardise(nn.Module):
    """Centres box vectors and scales them by one overall deviation, both from the training set.

    Raw ResNet vectors are nearly parallel, and a projection learns next to nothing from them.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("deviation", torch.ones(()))

    def forward(self, vectors: Tensor) -> Tensor:
        return (vectors - self.mean) / self.deviation

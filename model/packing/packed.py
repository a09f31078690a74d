"""One stream of a batch, such as the paper's L or V: a sequence of rows for each option.

Rows that a question's options have in common are stored, and computed on, once.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from storyqa.model.packing.sequences import Sequences
from storyqa.model.scorer import Tensors, length_mask


@dataclass
class Layout(Tensors):
    within: Sequences  # the rows that attend to each other
    by_question: Sequences
    by_option: Sequences
    # For each row, the option that pools it: a place in the flattened [B, K] scores, or the place
    # just past their end. If `is_shared`, it describes the rows of `by_option`.
    owner: Tensor
    is_shared: bool = False  # a question's options all have the same rows, as the video at first

    @classmethod
    def shared(cls, lengths: Sequence[int], options: Sequence[int]) -> Layout:
        """From each question's number of rows and of options."""
        clips, counts = Sequences.of(lengths), torch.tensor(options)
        own = torch.tensor(lengths).repeat_interleave(counts)
        parts = torch.arange(sum(lengths)).split(list(lengths))
        rows = torch.cat([part.repeat(count) for part, count in zip(parts, options, strict=True)])
        by_option = Sequences.of(own.tolist(), rows)
        return cls(clips, clips, by_option, _places(options).repeat_interleave(own), is_shared=True)

    @classmethod
    def per_option(cls, lengths: Sequence[int], options: Sequence[int]) -> Layout:
        """From each option's number of rows, and each question's number of options."""
        own, sizes = Sequences.of(lengths), torch.tensor(lengths)
        by_question = Sequences.of([int(part.sum()) for part in sizes.split(list(options))])
        return cls(own, by_question, own, _places(options).repeat_interleave(sizes))

    @classmethod
    def one_pass(cls, marks: Sequence[NDArray[np.int64]], options: Sequence[int]) -> Layout:
        """From each question's rows, marked as in `Sequences.options`, and number of options."""
        lengths = [len(mark) for mark in marks]
        nobody = len(options) * max(options)
        start, rows, owners = 0, [], []
        for number, mark in enumerate(marks):
            for option in range(options[number]):
                is_seen = (mark == 0) | (mark == option + 1)
                rows.append(start + np.flatnonzero(is_seen))
            owners.append(np.where(mark == 0, nobody, number * max(options) + mark - 1))
            start += len(mark)
        within = Sequences.of(lengths, options=joined(marks))
        by_option = Sequences.of([len(own) for own in rows], joined(rows))
        return cls(within, Sequences.of(lengths), by_option, joined(owners))

    def unshared(self) -> Layout:
        """For rows that have been through `by_option.gather`."""
        own = replace(self.by_option, rows=None)
        owner = self.owner if self.is_shared else self.by_option.gather(self.owner)
        return Layout(own, own, own, owner)


class Packed(NamedTuple):
    rows: Tensor
    layout: Layout

    def unshared(self) -> Packed:
        return Packed(self.layout.by_option.gather(self.rows), self.layout.unshared())

    def maximum(self, shape: torch.Size) -> Tensor:
        """[B, K, d]: the maximum along each option's sequence. `shape` is [B, K]."""
        rows, layout = self.unshared() if self.layout.is_shared else self
        pooled = rows.new_zeros(shape.numel() + 1, rows.size(1)).scatter_reduce(
            0, layout.owner[:, None].expand_as(rows), rows, "amax", include_self=False
        )
        return pooled[:-1].view(*shape, -1)


def pairing(x: Packed, y: Packed) -> tuple[Packed, Sequences, Sequences, Layout]:
    """How X attends to Y with the least repeated work: X, targets, sources, and the result."""
    if y.layout.is_shared:
        return x, x.layout.by_question, y.layout.by_question, x.layout
    x = x if x.layout.is_shared else x.unshared()
    return x, x.layout.by_option, y.layout.by_option, x.layout.unshared()


def joined(parts: Sequence[NDArray[Any]]) -> Tensor:
    return torch.from_numpy(np.concatenate(parts))


def _places(options: Sequence[int]) -> Tensor:
    """Of the real options, in the flattened [B, K] scores."""
    return length_mask(options).flatten().nonzero()[:, 0]

"""Attention over packed rows.

The rows of all a batch's sequences lie end to end in one matrix, so linear layers see no padding.
Only attention needs to know where a sequence ends, and `Sequences` tells it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from storyqa.model.packing.kernels import dropout
from storyqa.model.scorer import Tensors, length_mask


@dataclass
class Sequences(Tensors):
    lengths: list[int]
    real: Tensor  # [sequences, longest]: which places of the padded form hold a row
    places: Tensor  # each row's place in the flattened padded form
    rows: Tensor | None  # where each row comes from, if sequences share rows
    options: Tensor | None  # for each row, 0 in the context and i + 1 in option i

    @classmethod
    def of(
        cls, lengths: Sequence[int], rows: Tensor | None = None, options: Tensor | None = None
    ) -> Self:
        real = length_mask(lengths)
        return cls(list(lengths), real, real.flatten().nonzero()[:, 0], rows, options)

    def gather(self, packed: Tensor) -> Tensor:
        return packed if self.rows is None else packed.index_select(0, self.rows)

    def pad(self, rows: Tensor) -> Tensor:
        padded = rows.new_zeros(self.real.numel(), *rows.shape[1:])
        return padded.index_copy(0, self.places, rows).view(*self.real.shape, *rows.shape[1:])

    def unpad(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self.places)

    def bias(self, dtype: torch.dtype) -> Tensor:
        """Logits to add, [sequences, 1, 1 or longest, longest]. They are made once."""
        if dtype not in self._biases:
            visible, width = self.real[:, None, None], self.real.size(1)
            if self.options is not None:  # an option sees the context and itself
                of_key = self.pad(self.options)[:, None, None]
                visible = visible & ((of_key == 0) | (of_key == of_key.mT))
            aligned = functional.pad(visible, (0, -width % 16))  # as the fused kernels want it
            self._biases[dtype] = torch.where(aligned, 0.0, -torch.inf).to(dtype)[..., :width]
        return self._biases[dtype]

    @cached_property
    def _biases(self) -> dict[torch.dtype, Tensor]:
        return {}


def is_padded(rows: Tensor) -> bool:
    """On a CPU a call is cheap, and arithmetic on padding is not. On a GPU it is the reverse."""
    return not rows.is_cpu


@torch.compiler.disable  # type: ignore[untyped-decorator]  # its shapes change with every batch
def attend_within(heads: Tensor, sequences: Sequences, dropout_rate: float) -> Tensor:
    """Self-attention, from the queries, keys and values together: [rows, 3, heads, head size]."""
    if not is_padded(heads):
        query, key, value = heads.unbind(1)
        return attend(query, key, value, sequences, sequences, dropout_rate)
    padded = sequences.pad(sequences.gather(heads)).unbind(2)
    return sequences.unpad(_fused(padded, sequences, dropout_rate, heads.size(3) ** -0.5))


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    targets: Sequences,
    sources: Sequences,
    dropout_rate: float = 0.0,
    scale: float | None = None,
) -> Tensor:
    """Each target sequence attends to its source. All tensors are [rows, heads, head size]."""
    query, key, value = targets.gather(query), sources.gather(key), sources.gather(value)
    scale = scale or key.size(2) ** -0.5
    if is_padded(query):
        padded = targets.pad(query), sources.pad(key), sources.pad(value)
        return targets.unpad(_fused(padded, sources, dropout_rate, scale))
    attended = []
    parts = query.split(targets.lengths), key.split(sources.lengths), value.split(sources.lengths)
    for number, rows in enumerate(zip(*parts, strict=True)):
        # On a CPU, the fused kernel is slower than these products, and has no dropout.
        q, k, v = (part.transpose(0, 1).contiguous() for part in rows)
        logits = (q * scale) @ k.mT
        if sources.options is not None:
            logits += sources.bias(q.dtype)[number, :, : q.size(1), : k.size(1)]
        mixed = dropout(logits.softmax(-1), dropout_rate) @ v
        attended.append(mixed.transpose(0, 1))
    return torch.cat(attended)


def _fused(
    padded: Sequence[Tensor], sources: Sequences, dropout_rate: float, scale: float
) -> Tensor:
    """The query, key, value and result are each [sequences, longest, heads, head size]."""
    head_size = padded[0].size(3)
    if extra := -head_size % 8:  # the fused kernels need a multiple of 8; zeros change nothing
        padded = [functional.pad(part, (0, extra)) for part in padded]
    q, k, v = (part.transpose(1, 2) for part in padded)
    # Not cuDNN's, which plans anew for every shape.
    with sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
        mixed = functional.scaled_dot_product_attention(
            q, k, v, sources.bias(q.dtype), dropout_rate, scale=scale
        )
    return mixed.transpose(1, 2)[..., :head_size] if extra else mixed.transpose(1, 2)

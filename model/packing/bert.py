"""A BERT or RoBERTa layer on packed rows, in fewer operations than `transformers` takes.

It works on that library's own layer and weights, so checkpoints do not depend on it.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from storyqa.model.packing.kernels import quick_linear
from storyqa.model.packing.sequences import Sequences, attend_within

_KINDS = ("bert", "camembert", "roberta", "xlm-roberta")


def packed_layers(network: Any) -> list["PackedLayer"]:
    """None, unless the network is of this kind."""
    config = network.config
    is_known = config.model_type in _KINDS and config.hidden_act == "gelu"
    return [PackedLayer(layer) for layer in network.encoder.layer] if is_known else []


class PackedLayer(nn.Module):
    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, rows: Tensor, sequences: Sequences) -> Tensor:
        """[T, width] to the same."""
        attention, output = self.layer.attention, self.layer.output
        project, merge, expand, contract = self._products(rows)
        heads = project(rows).view(len(rows), 3, attention.self.num_attention_heads, -1)
        rate = attention.self.dropout.p * self.layer.training
        mixed = attend_within(heads, sequences, rate).flatten(1)
        rows = attention.output.LayerNorm(rows + attention.output.dropout(merge(mixed)))
        change = output.dropout(contract(expand(rows, gelu="none")))
        result: Tensor = output.LayerNorm(rows + change)
        return result

    def _products(self, rows: Tensor) -> list[Callable[..., Tensor]]:
        """The query, key and value as one, and then the other three linear layers."""
        layer, device = self.layer, rows.device.type
        own, dense = (
            layer.attention.self,
            (layer.attention.output, layer.intermediate, layer.output),
        )
        linears = [own.query, own.key, own.value, *(part.dense for part in dense)]
        given = [linear.weight for linear in linears] + [linear.bias for linear in linears]
        if torch.is_autocast_enabled(device):
            joined = _Lowered.apply(torch.get_autocast_dtype(device), *given)
        else:
            joined = [torch.cat(given[:3]), *given[3:6], torch.cat(given[6:9]), *given[9:]]
        pairs = zip(joined[:4], joined[4:], strict=True)
        return [partial(quick_linear, weight=weight, bias=bias) for weight, bias in pairs]


class _Lowered(torch.autograd.Function):
    """Casts six weights and six biases in one operation, and joins the first three of each."""

    @staticmethod
    def forward(ctx: Any, dtype: torch.dtype, *given: Tensor) -> tuple[Tensor, ...]:
        shapes = [(3 * len(given[0]), *given[0].shape[1:]), *(one.shape for one in given[3:6])]
        joined = [given[0].new_empty(shape, dtype=dtype) for shape in shapes]
        joined += [given[0].new_empty(shape[0], dtype=dtype) for shape in shapes]
        torch._foreach_copy_(_apart(joined), given)
        return tuple(joined)

    @staticmethod
    def backward(ctx: Any, *joined: Tensor) -> tuple[Tensor | None, ...]:
        parts = _apart(joined)
        gradients = [torch.empty_like(part, dtype=torch.float32) for part in parts]
        torch._foreach_copy_(gradients, parts)
        return None, *gradients


def _apart(joined: Sequence[Tensor]) -> list[Tensor]:
    return [*joined[0].chunk(3), *joined[1:4], *joined[4].chunk(3), *joined[5:]]

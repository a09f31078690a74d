"""RoBERTa, or another `transformers` encoder, run on packed rows (equation 3)."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from storyqa.model import UnsuitableError
from storyqa.model.packing.kernels import quick_linear
from storyqa.model.packing.sequences import Sequences, attend, attend_within

_PACKED = "storyqa_packed"
_BERTS = ("bert", "camembert", "roberta", "xlm-roberta")


class TextEncoder(nn.Module):
    def __init__(self, network: Any, max_tokens: int, one_pass: bool) -> None:
        super().__init__()
        AttentionInterface.register(_PACKED, _packed_attention)
        self.network = network
        config = network.config
        is_bert = config.model_type in _BERTS and config.hidden_act == "gelu"
        # A plain list, so that no weight is stored twice.
        self._layers = [_BertLayer(layer) for layer in network.encoder.layer] if is_bert else []
        self.width: int = config.hidden_size
        # RoBERTa's positions start after its padding id; BERT's start at 0.
        padding_id = getattr(getattr(network, "embeddings", None), "padding_idx", None)
        self._first_position = 0 if padding_id is None else padding_id + 1
        self.positions: int = config.max_position_embeddings - self._first_position
        if max_tokens > self.positions:
            raise UnsuitableError(
                f"The text encoder reads at most {self.positions} tokens, and model.max_tokens "
                f"is {max_tokens}. Lower it."
            )
        self._packs = self._can_pack(max_tokens)
        if one_pass and not self._packs:
            raise UnsuitableError(
                f"A {config.model_type} encoder cannot read all options in one pass. "
                "Set story.one_pass=false, or use an encoder of the BERT or RoBERTa kind."
            )

    def forward(self, ids: Tensor, positions: Tensor, sequences: Sequences) -> Tensor:
        """[T] to [T, width]."""
        if self._packs:
            return self._packed(ids, positions, sequences)
        return self._padded(ids, sequences)

    def compile_layers(self) -> None:
        """Fuse the work between the attentions. All layers share one compiled graph."""
        stacks = (stack for stack in self.network.modules() if isinstance(stack, nn.ModuleList))
        for layer in self._layers or chain.from_iterable(stacks):
            layer.compile(dynamic=True)

    def _packed(self, ids: Tensor, positions: Tensor, sequences: Sequences) -> Tensor:
        positions = positions[None] + self._first_position
        if self._layers:
            rows: Tensor = self.network.embeddings(input_ids=ids[None], position_ids=positions)[0]
            for layer in self._layers:
                rows = layer(rows, sequences)
            return rows
        # Only for this call, so that the network stays usable in the ordinary way.
        config = self.network.config
        usual, config._attn_implementation = config._attn_implementation, _PACKED
        try:
            output = self.network(input_ids=ids[None], position_ids=positions, sequences=sequences)
        finally:
            config._attn_implementation = usual
        states: Tensor = output.last_hidden_state.squeeze(0)
        return states

    def _padded(self, ids: Tensor, sequences: Sequences) -> Tensor:
        output = self.network(input_ids=sequences.pad(ids), attention_mask=sequences.real.long())
        return sequences.unpad(output.last_hidden_state)

    @torch.no_grad()
    def _can_pack(self, max_tokens: int) -> bool:
        """Pack only if that gives the encoder's own numbers; relative positions, say, do not."""
        config = self.network.config
        lengths = [3, max_tokens if hasattr(config, "local_attention") else min(8, max_tokens)]
        ids = torch.arange(sum(lengths)) % 16 + 5
        positions = torch.cat([torch.arange(length) for length in lengths])
        sequences = Sequences.of(lengths)
        self.network.eval()
        expected = self._padded(ids, sequences)
        try:
            return torch.allclose(self._packed(ids, positions, sequences), expected, atol=1e-3)
        except AttributeError, TypeError, KeyError, RuntimeError:
            return False


@torch.compiler.disable  # type: ignore[untyped-decorator]  # its shapes change with every batch
def _packed_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    sequences: Sequences,
    dropout: float = 0.0,
    scaling: float | None = None,
    **_: object,
) -> tuple[Tensor, None]:
    q, k, v = (part.squeeze(0).transpose(0, 1) for part in (query, key, value))  # [T, heads, size]
    return attend(q, k, v, sequences, sequences, dropout, scaling).unsqueeze(0), None


class _BertLayer(nn.Module):
    """In fewer operations than `transformers` takes, on that library's own layer and weights."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, rows: Tensor, sequences: Sequences) -> Tensor:
        """[T, width] to the same."""
        attention, output = self.layer.attention, self.layer.output
        own = attention.self
        project, merge, expand, contract = self._weights(rows.device.type)
        heads = quick_linear(rows, *project).view(len(rows), 3, own.num_attention_heads, -1)
        rate = own.dropout.p if self.layer.training else 0.0
        mixed = quick_linear(attend_within(heads, sequences, rate).flatten(1), *merge)
        rows = attention.output.LayerNorm(rows + attention.output.dropout(mixed))
        change = quick_linear(quick_linear(rows, *expand, gelu="none"), *contract)
        result: Tensor = output.LayerNorm(rows + output.dropout(change))
        return result

    def _weights(self, device: str) -> list[tuple[Tensor, Tensor]]:
        """With biases: the query, key and value as one, and then the other three linear layers."""
        own = self.layer.attention.self
        others = self.layer.attention.output, self.layer.intermediate, self.layer.output
        linears = [own.query, own.key, own.value, *(part.dense for part in others)]
        given = [linear.weight for linear in linears] + [linear.bias for linear in linears]
        if torch.is_autocast_enabled(device) and hasattr(torch, "_foreach_copy_"):
            joined = _Lowered.apply(torch.get_autocast_dtype(device), *given)
        else:
            joined = [torch.cat(given[:3]), *given[3:6], torch.cat(given[6:9]), *given[9:]]
        return list(zip(joined[:4], joined[4:], strict=True))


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

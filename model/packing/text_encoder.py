"""RoBERTa, or another `transformers` encoder, run on packed rows (equation 3)."""

from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from storyqa.model import UnsuitableError
from storyqa.model.packing.bert import packed_layers
from storyqa.model.packing.sequences import Sequences, attend

_PACKED = "storyqa_packed"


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


class TextEncoder(nn.Module):
    def __init__(self, network: Any, max_tokens: int, one_pass: bool) -> None:
        super().__init__()
        AttentionInterface.register(_PACKED, _packed_attention)
        self.network = network
        self._layers = packed_layers(network)  # a plain list, so that no weight is stored twice
        self.width: int = network.config.hidden_size
        # RoBERTa's positions start after its padding id; BERT's start at 0.
        padding_id = getattr(getattr(network, "embeddings", None), "padding_idx", None)
        self._first_position = 0 if padding_id is None else padding_id + 1
        self.positions: int = network.config.max_position_embeddings - self._first_position
        if max_tokens > self.positions:
            raise UnsuitableError(
                f"The text encoder reads at most {self.positions} tokens, and model.max_tokens "
                f"is {max_tokens}. Lower it."
            )
        self._packs = self._can_pack(max_tokens)
        if one_pass and not self._packs:
            raise UnsuitableError(
                f"A {network.config.model_type} encoder cannot read all options in one pass. "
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
            output = self.network(
                input_ids=ids[None],
                position_ids=positions,
                sequences=sequences,
            )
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
        except (TypeError, KeyError, RuntimeError):
            return False

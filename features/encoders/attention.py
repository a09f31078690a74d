"""Attention for frozen `transformers` encoders.

In bf16 on a CPU, PyTorch's fused kernel takes 2 to 8 times as long as two plain products.
"""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface

_NAME = "storyqa_products"
_QUERIES_AT_ONCE = 256  # so that the logits of a long input stay in the cache


def use_quick_attention(model: Any) -> None:
    """A model that does not use the fused kernel is left as it is."""
    if model.config._attn_implementation == "sdpa":
        AttentionInterface.register(_NAME, _attention)
        AttentionMaskInterface.register(_NAME, AttentionMaskInterface()["sdpa"])
        model.set_attn_implementation(_NAME)


def _attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    **options: Any,
) -> Any:
    """[B, heads, places, head size] to [B, places, heads, head size], with no weights."""
    is_causal = options.get("is_causal") or getattr(module, "is_causal", True)
    sees_all = attention_mask is None and not (is_causal and query.size(2) > 1)
    is_plain = sees_all and key.size(1) == query.size(1) and options.get("position_bias") is None
    if not (is_plain and query.is_cpu and query.dtype == torch.bfloat16):
        return AttentionInterface()["sdpa"](module, query, key, value, attention_mask, **options)
    query = query * (options.get("scaling") or query.size(3) ** -0.5)
    key, value = key.contiguous(), value.contiguous()
    parts = [(part @ key.mT).softmax(3) @ value for part in query.split(_QUERIES_AT_ONCE, 2)]
    return torch.cat([part.transpose(1, 2) for part in parts], 1).contiguous(), None

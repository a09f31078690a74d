"""A ResNet block for the CPU: each ReLU and residual sum happens inside its convolution.

The weights are also put into oneDNN's own layout once, where PyTorch would do it for every batch.
"""

from functools import cache, lru_cache
from typing import Any

import torch
from torch import Tensor, nn


@cache
@torch.no_grad()
def onednn_convolution_works() -> bool:
    """The operators are private to PyTorch, so any release may drop or change them."""
    with torch.random.fork_rng(devices=[]):
        layer = nn.Conv2d(8, 8, 3, padding=1)
        given = torch.randn(2, 8, 6, 6).contiguous(memory_format=torch.channels_last)
    try:
        fused = _Convolution(layer, torch.float32)
        found = fused.added_to(fused.then("none", given), fused.then("relu", given))
        expected = (layer(given) + layer(layer(given).relu())).relu()
        torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)
    except (AttributeError, RuntimeError, TypeError, AssertionError):
        return False
    return True


class FusedBlock(nn.Module):
    """From one of torchvision's blocks, whose batch norms have been folded away."""

    def __init__(self, block: Any, dtype: torch.dtype) -> None:
        super().__init__()
        convolutions = [child for child in block.children() if isinstance(child, nn.Conv2d)]
        *self._inner, self._last = (_Convolution(layer, dtype) for layer in convolutions)
        self._shortcut = _Convolution(block.downsample[0], dtype) if block.downsample else None

    def forward(self, given: Tensor) -> Tensor:
        rows = given
        for convolution in self._inner:
            rows = convolution.then("relu", rows)
        residual = self._shortcut.then("none", given) if self._shortcut else given
        return self._last.added_to(residual, rows)


class _Convolution:
    def __init__(self, layer: Any, dtype: torch.dtype) -> None:
        self._weight = layer.weight.detach().to(dtype)
        # Rounding the biases would double the error, but `added_to` takes no other type.
        self._bias, self._rounded_bias = layer.bias.detach(), layer.bias.detach().to(dtype)
        self._geometry = layer.padding, layer.stride, layer.dilation, layer.groups
        self._weight_for = lru_cache(maxsize=2)(self._laid_out_for)

    def _laid_out_for(self, shape: torch.Size) -> Tensor:
        """The best layout depends on the input's size."""
        weight: Tensor = torch.ops.mkldnn._reorder_convolution_weight(
            self._weight, *self._geometry, [1, *shape]
        )
        return weight

    def then(self, activation: str, rows: Tensor) -> Tensor:
        weight = self._weight_for(rows.shape[1:])
        result: Tensor = torch.ops.mkldnn._convolution_pointwise(
            rows, weight, self._bias, *self._geometry, activation, [], ""
        )
        return result

    def added_to(self, residual: Tensor, rows: Tensor) -> Tensor:
        """ReLU(residual + convolution), in the residual's own memory."""
        weight = self._weight_for(rows.shape[1:])
        result: Tensor = torch.ops.mkldnn._convolution_pointwise_.binary(
            residual, rows, weight, self._rounded_bias, *self._geometry, "add", 1.0, "relu", [], ""
        )
        return result

"""A ResNet block for the CPU: each ReLU and residual sum happens inside its convolution.

The weights are also put into oneDNN's own layout once, where PyTorch would do it for every batch.
"""

from functools import cache, lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_TILE = 4  # the side of a tile of outputs, in Winograd's algorithm
_POINTS = (0.0, 1.0, -1.0, 2.0, -0.5)  # those at which it rounds least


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
        self._last = _Convolution(convolutions.pop(), dtype)
        self._inner = [
            _Winograd(layer) if _suits_winograd(layer, dtype) else _Convolution(layer, dtype).relu
            for layer in convolutions
        ]
        self._shortcut = _Convolution(block.downsample[0], dtype) if block.downsample else None

    def forward(self, given: Tensor) -> Tensor:
        rows = given
        for convolution in self._inner:
            rows = convolution(rows)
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

    def relu(self, rows: Tensor) -> Tensor:
        return self.then("relu", rows)

    def added_to(self, residual: Tensor, rows: Tensor) -> Tensor:
        """ReLU(residual + convolution), in the residual's own memory."""
        weight = self._weight_for(rows.shape[1:])
        result: Tensor = torch.ops.mkldnn._convolution_pointwise_.binary(
            residual, rows, weight, self._rounded_bias, *self._geometry, "add", 1.0, "relu", [], ""
        )
        return result


def _suits_winograd(layer: nn.Conv2d, dtype: torch.dtype) -> bool:
    """It trades arithmetic for copying, which pays with many channels and a slow multiplier."""
    is_slow = dtype == torch.float32 and torch.backends.cpu.get_cpu_capability() == "AVX2"
    return (
        is_slow and (layer.kernel_size, layer.stride) == ((3, 3), (1, 1)) and layer.in_channels > 64
    )


class _Winograd:
    """A 3x3 convolution and its ReLU, in 36 multiplications for each 144 (Lavin and Gray, 2016)."""

    def __init__(self, layer: Any) -> None:
        self._from_tiles = _evaluation(_TILE + 2).inverse().T.float()  # [36, 36]
        self._to_tiles = _evaluation(_TILE).T.float()  # [16, 36]
        kernels = layer.weight.detach().permute(2, 3, 1, 0).flatten(0, 1)  # [9, in, out]
        self._weight = torch.tensordot(_evaluation(3).float(), kernels, 1)
        self._bias = layer.bias.detach()

    def __call__(self, given: Tensor) -> Tensor:
        _, channels, height, width = given.shape
        # With fewer than four tiles MKL sums in another order, so a crop's batch would matter.
        right, bottom = (1 + max(-side % _TILE, 2 * _TILE - side) for side in (width, height))
        padded = functional.pad(given.permute(0, 2, 3, 1), (0, 0, 1, right, 1, bottom))
        tiles = padded.unfold(1, _TILE + 2, _TILE).unfold(2, _TILE + 2, _TILE)
        tiles = tiles.permute(4, 5, 0, 1, 2, 3)  # [6, 6, N, down, across, in]
        points = self._from_tiles @ tiles.reshape(len(self._weight), -1)
        products = points.view(len(points), -1, channels) @ self._weight
        tiles = (self._to_tiles @ products.flatten(1)).view(_TILE, _TILE, *tiles.shape[2:5], -1)
        joined = tiles.permute(2, 3, 0, 4, 1, 5).flatten(3, 4).flatten(1, 2)  # [N, H, W, out]
        result: Tensor = joined[:, :height, :width] + self._bias
        return result.relu_().permute(0, 3, 1, 2)


def _evaluation(terms: int) -> Tensor:
    """From a polynomial of `terms` by `terms` coefficients to its values, the last at infinity."""
    powers = torch.vander(torch.tensor(_POINTS, dtype=torch.float64), terms, increasing=True)
    along_one_side = torch.cat([powers, torch.eye(terms)[-1:]])
    return torch.kron(along_one_side, along_one_side)

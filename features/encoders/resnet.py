"""Any torchvision ResNet, recognised from its weights and rebuilt for inference."""

import pickle
import re
from collections.abc import Mapping
from functools import cache, lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval
from torchvision.models.resnet import BasicBlock, Bottleneck, ResNet

from storyqa.features.encoders.precision import convolution_dtype, cpu_has_bf16, without_tf32
from storyqa.features.faults import UserError

_EXACT_BLOCKS = 7  # rounding in these and the stem causes most of a ResNet's error
_TILE = 4  # the side of a tile of outputs, in Winograd's algorithm
_POINTS = (0.0, 1.0, -1.0, 2.0, -0.5)  # those at which it rounds least
_UNREADABLE = SafetensorError, pickle.UnpicklingError, EOFError, AttributeError, RuntimeError


class TunedResNet(nn.Module):
    """[N, 3, H, W] to the last feature map, both in fp32. Its later blocks use `self.dtype`."""

    def __init__(
        self,
        weights: Mapping[str, Tensor],
        device: torch.device,
        dtype: torch.dtype,
        exact_blocks: int = _EXACT_BLOCKS,
    ) -> None:
        super().__init__()
        resnet = _build(weights).to(device, memory_format=torch.channels_last)
        blocks = [*resnet.layer1, *resnet.layer2, *resnet.layer3, *resnet.layer4]
        early, late = blocks[:exact_blocks], blocks[exact_blocks:]
        if device.type == "cpu" and onednn_convolution_works():
            self.dtype = dtype if dtype == torch.bfloat16 and cpu_has_bf16() else torch.float32
            early = [_FusedBlock(block, torch.float32) for block in early]
            late = [_FusedBlock(block, self.dtype) for block in late]
        else:
            self.dtype = convolution_dtype(device, dtype)
            late = [block.to(self.dtype) for block in late]
        self.early = nn.Sequential(resnet.conv1, resnet.maxpool, resnet.relu, *early)
        self.late = nn.Sequential(*late)

    def forward(self, pixels: Tensor) -> Tensor:
        pixels = pixels.contiguous(memory_format=torch.channels_last)
        with torch.autocast(pixels.device.type, enabled=False), without_tf32():
            features: Tensor = self.late(self.early(pixels).to(self.dtype))
        return features.float()


def load_resnet(path: Path, device: torch.device, dtype: torch.dtype) -> TunedResNet:
    try:
        if path.suffix == ".safetensors":
            weights = load_file(path)
        else:
            weights = torch.load(path, map_location="cpu", weights_only=True)
        return TunedResNet(weights, device, dtype)
    except _UNREADABLE as error:
        raise UserError(
            f"{path} does not hold the weights of a torchvision ResNet "
            f"({str(error).strip().partition(chr(10))[0]}). Save the model's state_dict(), "
            "or set encoders.image to a transformers model."
        ) from error


def _build(weights: Mapping[str, Tensor]) -> Any:
    depths = [
        sum(bool(re.fullmatch(rf"layer{stage}\.\d+\.conv1\.weight", key)) for key in weights)
        for stage in range(1, 5)
    ]
    with torch.device("meta"):
        resnet: nn.Module = ResNet(
            Bottleneck if "layer1.0.conv3.weight" in weights else BasicBlock, depths
        )
    resnet.fc = nn.Identity()
    resnet.load_state_dict(
        {k: v for k, v in weights.items() if not k.startswith("fc.")}, assign=True
    )
    # Each batch norm is folded into the convolution that is declared right before it.
    for parent in list(resnet.float().eval().modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())
    return resnet


@cache
@torch.no_grad()
def onednn_convolution_works() -> bool:
    """The operators are private to PyTorch, so any release may drop or change them."""
    with torch.random.fork_rng(devices=[]):
        layer = nn.Conv2d(8, 8, 3, padding=1)
        given = torch.randn(2, 8, 6, 6).contiguous(memory_format=torch.channels_last)
    try:
        fused = _Convolution(layer, torch.float32)
        found = fused.added_to(fused(given, "none"), fused(given))
        expected = (layer(given) + layer(layer(given).relu())).relu()
        torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)
    except AttributeError, RuntimeError, TypeError, AssertionError:
        return False
    return True


class _FusedBlock(nn.Module):
    """One of torchvision's blocks for the CPU: each ReLU and sum is inside its convolution."""

    def __init__(self, block: Any, dtype: torch.dtype) -> None:
        super().__init__()
        convolutions = [child for child in block.children() if isinstance(child, nn.Conv2d)]
        self._last = _Convolution(convolutions.pop(), dtype)
        self._inner = [
            _Winograd(layer) if _suits_winograd(layer, dtype) else _Convolution(layer, dtype)
            for layer in convolutions
        ]
        self._shortcut = _Convolution(block.downsample[0], dtype) if block.downsample else None

    def forward(self, given: Tensor) -> Tensor:
        rows = given
        for convolution in self._inner:
            rows = convolution(rows)
        residual = self._shortcut(given, "none") if self._shortcut else given
        return self._last.added_to(residual, rows)


class _Convolution:
    def __init__(self, layer: Any, dtype: torch.dtype) -> None:
        self._weight = layer.weight.detach().to(dtype)
        # Rounding the biases would double the error, but `added_to` takes no other type.
        self._bias, self._rounded_bias = layer.bias.detach(), layer.bias.detach().to(dtype)
        self._geometry = layer.padding, layer.stride, layer.dilation, layer.groups
        self._weight_for = lru_cache(maxsize=2)(self._laid_out_for)

    def _laid_out_for(self, shape: torch.Size) -> Tensor:
        """Once, where PyTorch would do it for every batch. It depends on the input's size."""
        weight: Tensor = torch.ops.mkldnn._reorder_convolution_weight(
            self._weight, *self._geometry, [1, *shape]
        )
        return weight

    def __call__(self, rows: Tensor, activation: str = "relu") -> Tensor:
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
        self._bias, self._direct = layer.bias.detach(), _Convolution(layer, torch.float32)

    def __call__(self, given: Tensor) -> Tensor:
        _, channels, height, width = given.shape
        if min(height, width) <= _TILE:  # most of a tile would be padding
            return self._direct(given)
        margins = 0, 0, 1, 1 + -width % _TILE, 1, 1 + -height % _TILE
        padded = functional.pad(given.permute(0, 2, 3, 1), margins)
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

"""Any torchvision ResNet, recognised from its weights and rebuilt for inference."""

import pickle
import re
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval
from torchvision.models.resnet import BasicBlock, Bottleneck, ResNet

from storyqa.features.encoders.onednn import FusedBlock, onednn_convolution_works
from storyqa.features.encoders.precision import convolution_dtype, cpu_has_bf16, without_tf32
from storyqa.features.faults import UserError

_EXACT_BLOCKS = 7  # rounding in these and the stem causes most of a ResNet's error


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
            early = [FusedBlock(block, torch.float32) for block in early]
            late = [FusedBlock(block, self.dtype) for block in late]
        else:
            self.dtype = convolution_dtype(device, dtype)
            late = [block.to(self.dtype) for block in late]
        self.early = nn.Sequential(resnet.conv1, resnet.maxpool, resnet.relu, *early)
        self.late = nn.Sequential(*late)

    def forward(self, pixels: Tensor) -> Tensor:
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
    except (
        SafetensorError,
        pickle.UnpicklingError,
        EOFError,
        AttributeError,
        RuntimeError,
    ) as error:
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
    _fold_batch_norm(resnet.float().eval())
    return resnet


def _fold_batch_norm(parent: nn.Module) -> None:
    """In torchvision's ResNet, each batch norm is declared right after its convolution."""
    children = list(parent.named_children())
    for (conv_name, conv), (norm_name, norm) in pairwise(children):
        if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
            setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
            setattr(parent, norm_name, nn.Identity())
    for _, child in children:
        _fold_batch_norm(child)

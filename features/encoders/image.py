"""The frozen image encoder: a ResNet, or a timm or `transformers` model as it says."""

import math
import pickle
import threading
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from PIL import Image
from safetensors import SafetensorError
from torch import Tensor, nn

from storyqa.features.encoders.families import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    config_path,
    image_family,
    read_config,
    takes_resnet_size,
)
from storyqa.features.encoders.hub import WEIGHTS
from storyqa.features.encoders.precision import convolution_dtype, without_tf32
from storyqa.features.encoders.pretrained import load_frozen, load_image_processor
from storyqa.features.encoders.resnet import load_resnet
from storyqa.features.faults import Fault, UserError
from storyqa.features.media.frames import read_changes, read_frames
from storyqa.features.pictures import cut_crops
from storyqa.features.records import Frame

# A CPU is fastest while the activations fit in its cache; a GPU wants enough to fill it.
_CPU_BATCH_PIXELS = 4 * 224 * 224
_REGION = 0.57  # of a picture's width and height, so that the regions overlap
_THREADS_ON_A_CARD = 2  # one computes while the other copies; more would only fill its memory


class Preprocessing(NamedTuple):
    size: tuple[int, int]  # width, height
    resample: Image.Resampling
    mean: Sequence[float]
    std: Sequence[float]


class ImageEncoder:
    def __init__(
        self, location: Path, resnet_size: int, device: torch.device, dtype: torch.dtype
    ) -> None:
        family, is_convolutional = image_family(location), True
        if family == "torchvision":
            resnet = load_resnet(WEIGHTS.files(location)[0], device, dtype)
            network: nn.Module = nn.Sequential(resnet, nn.AdaptiveAvgPool2d(1), nn.Flatten())
            self.dtype, self._input_dtype = resnet.dtype, torch.float32
            self._preprocessing = Preprocessing(
                (resnet_size, resnet_size), Image.Resampling.BILINEAR, IMAGENET_MEAN, IMAGENET_STD
            )
        else:
            load = _load_timm if family == "timm" else _load_transformer
            network, self._preprocessing = load(location, resnet_size)
            is_convolutional = any(isinstance(one, nn.BatchNorm2d) for one in network.modules())
            if is_convolutional:
                dtype = convolution_dtype(device, dtype)
            network.to(device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
            self.dtype = self._input_dtype = dtype
        self.network: Any = network
        self._device, self.gpu_batch_size = device, 1
        # A ResNet's vectors change with the slightest noise, and are promised to be exact.
        self._read = read_frames if is_convolutional else read_changes
        on_gpu = device.type == "cuda"
        self._turn = threading.Semaphore(_THREADS_ON_A_CARD) if on_gpu else nullcontext()
        self._mean = 255 * torch.tensor(self._preprocessing.mean, device=device)
        self._std = 255 * torch.tensor(self._preprocessing.std, device=device)
        try:
            self._encode([np.zeros((*self._preprocessing.size[::-1], 3), np.uint8)])
        except (TypeError, ValueError, AttributeError) as error:
            raise UserError(
                f"The model in {location} cannot turn a picture into a vector ({error}). "
                "Set encoders.image to an image encoder."
            ) from error

    def __call__(
        self, root: Path, frames: Sequence[Frame], regions: bool = False
    ) -> list[NDArray[np.float32] | Fault]:
        """For each frame, its boxes' vectors [boxes, D], or why it could not be read.

        With `regions`, a SigLIP gives [boxes, 6, D]: the whole, its four corners and its centre.
        """
        crops: list[NDArray[np.uint8]] = []
        places: list[slice | Fault] = []
        for frame, image in zip(frames, self._read(root, frames), strict=True):
            if isinstance(image, Image.Image):
                places.append(slice(len(crops), len(crops) + len(frame.boxes)))
                crops += cut_crops(image, frame, *self._preprocessing[:2])
            else:
                places.append(image or places[-1])
        with self._turn:
            vectors = self._encode(crops, regions) if crops else np.empty(0, np.float32)
        return [place if isinstance(place, Fault) else vectors[place] for place in places]

    @torch.inference_mode()
    @without_tf32()
    def _encode(self, crops: list[NDArray[np.uint8]], regions: bool = False) -> NDArray[np.float32]:
        on_gpu, (width, height) = self._device.type == "cuda", self._preprocessing.size
        size = self.gpu_batch_size if on_gpu else max(1, _CPU_BATCH_PIXELS // (width * height))
        # On a GPU every batch is full, so that one set of kernels gives a crop one vector.
        padding = [crops[0]] * (-len(crops) % size) if on_gpu else []
        pixels = torch.from_numpy(np.stack(crops + padding))
        if on_gpu:
            pixels = pixels.pin_memory().to(self._device, non_blocking=True)
        batches = ((batch - self._mean) / self._std for batch in pixels.split(size))
        has_regions = isinstance(self.network, _PooledSiglip)
        encode = self.network.with_regions if regions and has_regions else self.network
        # [N, H, W, 3] seen as [N, 3, H, W] is channels-last already.
        vectors = [encode(one.to(self._input_dtype).permute(0, 3, 1, 2)) for one in batches]
        return torch.cat(vectors)[: len(crops)].float().cpu().numpy()


class _Pooled(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = getattr(model, "vision_model", model)  # one tower of CLIP or SigLIP
        self.projection: nn.Module = getattr(model, "visual_projection", nn.Identity())

    def forward(self, pixels: Tensor) -> Tensor:
        output = self.model(pixel_values=pixels)
        pooled = getattr(output, "pooler_output", None)
        pooled = output.last_hidden_state[:, 0] if pooled is None else pooled.flatten(1)
        vectors: Tensor = self.projection(pooled)
        return vectors


class _PooledSiglip(_Pooled):
    def with_regions(self, pixels: Tensor) -> Tensor:
        """Its head pools any set of patches, so a region costs no second pass."""
        output = self.model(pixel_values=pixels)
        side = math.isqrt(output.last_hidden_state.size(1))
        patches, size = output.last_hidden_state.unflatten(1, (side, side)), round(_REGION * side)
        far = side - size
        corners = [(0, 0), (0, far), (far, 0), (far, far), (far // 2, far // 2)]
        regions = torch.stack([patches[:, y : y + size, x : x + size] for y, x in corners], 1)
        pooled = self.model.head(regions.flatten(2, 3).flatten(0, 1))
        return torch.cat([output.pooler_output[:, None], pooled.unflatten(0, (len(pixels), -1))], 1)


def _load_timm(location: Path, resnet_size: int) -> tuple[nn.Module, Preprocessing]:
    import timm

    config, weights = read_config(location), WEIGHTS.files(location)[0]
    try:
        model: Any = timm.create_model(
            config["architecture"].rpartition(":")[2],  # a prefix would fetch another model
            pretrained_cfg_overlay=config.get("pretrained_cfg", {}),
            **{key: config[key] for key in ("num_classes", "global_pool") if key in config}
            | config.get("model_args", {}),
        )
        timm.models.load_checkpoint(model, str(weights), weights_only=True)
    except (KeyError, TypeError, RuntimeError, SafetensorError, pickle.UnpicklingError) as error:
        raise UserError(
            f"timm cannot build the model in {location} ({str(error).strip().splitlines()[0]}). "
            "Upgrade timm, or set encoders.image to another model."
        ) from error
    model.reset_classifier(0)
    stated = model.pretrained_cfg
    _, height, width = stated["input_size"]
    size = (resnet_size, resnet_size) if takes_resnet_size(location) else (width, height)
    resample = Image.Resampling[stated["interpolation"].upper()]
    return model.eval(), Preprocessing(size, resample, stated["mean"], stated["std"])


def _load_transformer(location: Path, _: int) -> tuple[nn.Module, Preprocessing]:
    folder = (config_path(location) or location).parent
    processor = load_image_processor(folder, "encoders.image")
    model = load_frozen(transformers.AutoModel, folder, "encoders.image")
    trial = processor(Image.new("RGB", (256, 256)), return_tensors="pt")
    height, width = trial.pixel_values.shape[-2:]
    mean = processor.image_mean if processor.do_normalize else [0]
    std = processor.image_std if processor.do_normalize else [1]
    pooled = _PooledSiglip if model.config.model_type == "siglip" else _Pooled
    return pooled(model), Preprocessing(
        (width, height), Image.Resampling(processor.resample), mean, std
    )

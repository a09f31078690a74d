"""How far a pretrained ResNet's vectors are from those in fp32, on the people in a real video."""

from pathlib import Path

import numpy as np
import torch

from storyqa.features.encoders.detector import PersonDetector
from storyqa.features.encoders.hub import WEIGHTS, fetch
from storyqa.features.encoders.image import ImageEncoder
from storyqa.features.encoders.precision import dtype_name
from storyqa.features.faults import Fault, FaultError
from storyqa.features.media.video import probe
from storyqa.features.records import Box, Frame
from storyqa.pipeline.config import Settings
from storyqa.pipeline.runtime import hardware, tables

_FRAMES = 40


def precision(settings: Settings, video: Path) -> str:
    """With `encoders.image`, on whole frames and on the detector's boxes."""
    device, cpu = hardware.devices(settings.runtime)[0], torch.device("cpu")
    dtype, encoders = hardware.precision(settings.runtime, device, lowered=True), settings.encoders
    times = np.linspace(0, probe(video.parent, video.name).end, _FRAMES, endpoint=False).tolist()
    frames = [Frame(video.name, time, ()) for time in times]
    detect = PersonDetector(fetch(encoders.detector, WEIGHTS, "encoders.detector"), device, dtype)
    for number, rects in enumerate(detect(video.parent, frames)):
        if isinstance(rects, Fault):
            raise FaultError(*rects)
        frames[number] = Frame(video.name, times[number], (Box(), *map(Box, rects)))
    location = fetch(encoders.image, WEIGHTS, "encoders.image")
    exact = ImageEncoder(location, encoders.resnet_size, cpu, torch.float32)
    usual = ImageEncoder(location, encoders.resnet_size, device, dtype)
    expected, found = (np.vstack(encode(video.parent, frames)) for encode in (exact, usual))
    errors = np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)
    row = [
        f"{device.type}, {dtype_name(usual.dtype)}",
        f"{errors.mean():.2%}",
        f"{errors.max():.2%}",
    ]
    return tables.terminal([[f"{len(errors)} vectors", "Mean error", "Largest"], row])

"""Devices, precision, threads and memory."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import joblib
import torch

from storyqa.features.encoders.precision import cpu_has_bf16, dtype_name
from storyqa.features.faults import UserError
from storyqa.pipeline.config import RuntimeSettings
from storyqa.pipeline.runtime.cards import unusable_card
from storyqa.pipeline.runtime.progress import counted, say_once

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def devices(runtime: RuntimeSettings) -> list[torch.device]:
    """A card that this torch cannot use is refused, since the CPU might take days instead."""
    if runtime.device == "cpu":
        return [torch.device("cpu")]
    if problem := unusable_card():
        raise UserError(f"{problem} To use the CPU all the same: SET=runtime.device=cpu (--set).")
    if torch.cuda.is_available():
        return [torch.device("cuda", number) for number in range(torch.cuda.device_count())]
    if runtime.device == "cuda":
        raise UserError("runtime.device is cuda, but PyTorch sees no GPU. Check the driver.")
    return [torch.device("cpu")]


def chosen_device(runtime: RuntimeSettings) -> torch.device:
    """The first. The user is told which they are, once."""
    found = devices(runtime)
    cards = [torch.cuda.get_device_name(device) for device in found if device.type == "cuda"]
    say_once(f"Device: {', '.join(cards) or 'the CPU, with ' + counted(cores(runtime), 'core')}.")
    return found[0]


@contextmanager
def explaining_memory(remedy: str) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise UserError(
            f"The GPU ran out of memory. Lower {remedy}, and run the command again: finished work "
            "is kept."
        ) from error


def cores(runtime: RuntimeSettings) -> int:
    return runtime.jobs or int(joblib.cpu_count())


def precision(runtime: RuntimeSettings, device: torch.device, *, lowered: bool) -> torch.dtype:
    """By default a CPU is exact, unless the work is `lowered`: training, pictures and sound."""
    if runtime.precision != "auto":
        return _DTYPES[runtime.precision]
    if device.type == "cuda":
        has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if has_bf16 else torch.float16
    return torch.bfloat16 if lowered and cpu_has_bf16() else torch.float32


def mixed_precision(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[object]:
    if dtype == torch.float32:
        return nullcontext()
    return torch.autocast(device.type, dtype)


def precision_name(runtime: RuntimeSettings, device: torch.device, *, lowered: bool) -> str:
    return dtype_name(precision(runtime, device, lowered=lowered))

"""Devices, precision, threads and memory."""

import os
import re
import subprocess
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

import joblib
import torch

from storyqa.features.encoders.precision import cpu_has_bf16, dtype_name
from storyqa.features.faults import UserError
from storyqa.pipeline.config import RuntimeSettings
from storyqa.pipeline.runtime.progress import counted, say_once

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}

_OTHER_BUILD = "install the build of torch and torchvision that pytorch.org lists for {}"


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
    if found[0].type == "cuda":
        say_once(f"Device: {', '.join(map(torch.cuda.get_device_name, found))}.")
    else:
        say_once(f"Device: the CPU, with {counted(cores(runtime), 'core')}.")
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


def mixed_precision(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    return torch.autocast(device.type, dtype, enabled=dtype != torch.float32)


def precision_name(runtime: RuntimeSettings, device: torch.device, *, lowered: bool) -> str:
    return dtype_name(precision(runtime, device, lowered=lowered))


@cache
def unusable_card() -> str:
    """The cause and the remedy, or nothing if there is no such card."""
    with warnings.catch_warnings(action="ignore"):  # torch's own, of the same causes
        if torch.cuda.is_available():
            return _too_old_for_torch()
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1")
    if is_hidden or not (card := _card()):
        return ""
    name, driver = card
    if not torch.version.cuda:
        return f"This machine has a {name}, but this torch has no CUDA. Install one that has."
    return (
        f"This torch, built for CUDA {torch.version.cuda}, cannot use the {name} with driver "
        f"{driver}. Upgrade the driver (CUDA 13 needs 580), or {_OTHER_BUILD.format('CUDA 12')}."
    )


def _too_old_for_torch() -> str:
    built_for = re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))
    oldest = min(map(int, built_for), default=0)
    major, minor = torch.cuda.get_device_capability()
    if torch.version.hip or 10 * major + minor >= oldest:
        return ""
    return (
        f"The {torch.cuda.get_device_name()} is sm_{major}{minor}, and this torch needs "
        f"sm_{oldest} or later. To use it, {_OTHER_BUILD.format('CUDA 12.6')}."
    )


def _card() -> list[str]:
    """The first one's name and driver."""
    command = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    with suppress(OSError, subprocess.SubprocessError):
        listed = subprocess.run(command, capture_output=True, text=True, timeout=20, check=True)
        if len(fields := listed.stdout.partition("\n")[0].rsplit(", ", 1)) == 2:
            return fields
    return []

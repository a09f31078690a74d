"""Devices, precision, threads and memory."""

import ctypes
import os
import platform
from contextlib import AbstractContextManager, nullcontext
from functools import cache

import joblib
import torch

from storyqa.features.faults import UserError
from storyqa.pipeline.config import RuntimeSettings

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}

# Packed batches all differ in shape, and oneDNN would keep code for 1,024 of them: 0.6 GB.
for _cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
    os.environ.setdefault(_cache, "128")


def devices(runtime: RuntimeSettings) -> list[torch.device]:
    if runtime.device != "cpu" and torch.cuda.is_available():
        return [torch.device("cuda", number) for number in range(torch.cuda.device_count())]
    if runtime.device == "cuda":
        raise UserError("runtime.device is cuda, but PyTorch sees no GPU. Check the driver.")
    return [torch.device("cpu")]


def cores(runtime: RuntimeSettings) -> int:
    return runtime.jobs or int(joblib.cpu_count())


def precision(runtime: RuntimeSettings, device: torch.device, *, training: bool) -> torch.dtype:
    """On a CPU, features and scores are exact by default, and only training uses bf16."""
    if runtime.precision != "auto":
        return _DTYPES[runtime.precision]
    if device.type == "cuda":
        has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if has_bf16 else torch.float16
    # Without the instructions, bf16 is many times slower than fp32.
    has_bf16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.bfloat16 if training and has_bf16 else torch.float32


def mixed_precision(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[object]:
    if dtype == torch.float32:
        return nullcontext()
    return torch.autocast(device.type, dtype)


@cache
def reuse_freed_memory() -> None:
    """By default glibc hands each large tensor back to the kernel, to fault it in again at once."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3  # from malloc.h
        for option, megabytes in ((trim_threshold, 1024), (top_pad, 64), (mmap_threshold, 32)):
            ctypes.CDLL(None).mallopt(option, megabytes * 2**20)

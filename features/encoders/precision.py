"""Which floating-point types an encoder can use on this machine."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_switching = threading.Lock()
_earlier: list[str] = []  # what each entry into `without_tf32` found; the first is the host's


def cpu_has_bf16() -> bool:
    """Without the instructions, bf16 is many times slower than fp32."""
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def convolution_dtype(device: torch.device, asked: torch.dtype) -> torch.dtype:
    """In plain bf16, a ResNet's vectors are 5% off. fp16 has three more bits, but needs a GPU."""
    return torch.float16 if device.type == "cuda" and asked != torch.float32 else torch.float32


@contextmanager
def without_tf32() -> Iterator[None]:
    """cuDNN rounds fp32 convolutions to TF32 unless told not to.

    All threads share its switch, so the last of them to leave puts it back.
    """
    convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    with _switching:
        _earlier.append(convolutions.fp32_precision)
        convolutions.fp32_precision = "ieee"
    try:
        yield
    finally:
        with _switching:
            convolutions.fp32_precision = _earlier.pop()


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")

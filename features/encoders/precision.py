"""Which floating-point types an encoder can use on this machine."""

import torch


def cpu_has_bf16() -> bool:
    """Without the instructions, bf16 is many times slower than fp32."""
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def convolution_dtype(device: torch.device, asked: torch.dtype) -> torch.dtype:
    """In plain bf16, a ResNet's vectors are 5% off. fp16 has three more bits, but needs a GPU."""
    return torch.float16 if device.type == "cuda" and asked != torch.float32 else torch.float32


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")

"""Faster CPU forms of `nn.Linear` and `nn.Dropout`. On a GPU they are PyTorch's own."""

from functools import cache
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

Gelu = Literal["none", "tanh"] | None  # PyTorch's `approximate`, for a GELU after a product

_SIGLIP_MLP = {"activation_fn": "GELUTanh", "fc1": "Linear", "fc2": "Linear"}
_MANY_ROWS = 1000  # from here on, laying a weight out for oneDNN saves more time than it takes


def use_fast_kernels(model: nn.Module) -> None:
    """Weights and their names stay as they are."""
    modules: list[Any] = list(model.modules())
    for module in modules:
        parts = {name: type(part).__name__ for name, part in module.named_children()}
        if type(module) is nn.Linear:
            module.__class__ = _Linear
        elif type(module) is nn.Dropout:
            module.__class__ = _Dropout
        elif type(module).__name__ == "SiglipMLP" and parts == _SIGLIP_MLP:
            module.fc1.gelu, module.activation_fn = "tanh", nn.Identity()  # an eighth of its time


def dropout(rows: Tensor, rate: float) -> Tensor:
    """PyTorch draws a number for each element; this cuts each 64 random bits into four."""
    if rate == 0 or not rows.is_cpu:
        return functional.dropout(rows, rate)
    seed = int(torch.randint(2**62, ()))  # so that torch.manual_seed still decides everything
    bits = np.random.SFC64(seed).random_raw((rows.numel() + 3) // 4).view(np.uint16)
    kept = torch.from_numpy(bits[: rows.numel()] >= round(rate * 2**16))
    dropped: Tensor = _Mask.apply(rows, kept.view(torch.uint8).view(rows.shape), 1 / (1 - rate))
    return dropped


class _Mask(torch.autograd.Function):
    """Keeps one byte an element for the backward pass."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, kept: Tensor, scale: float) -> Tensor:
        ctx.save_for_backward(kept)
        ctx.scale = scale
        return kept.to(rows.dtype).mul_(rows).mul_(scale)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.saved_tensors[0].to(gradient.dtype).mul_(gradient).mul_(ctx.scale), None, None


class _Dropout(nn.Dropout):
    def forward(self, rows: Tensor) -> Tensor:
        return dropout(rows, self.p) if self.training else rows


def onednn_linear(
    rows: Tensor, weight: Tensor, bias: Tensor | None = None, gelu: Gelu = None
) -> Tensor:
    if not torch.compiler.is_compiling() and rows.numel() >= _MANY_ROWS * rows.size(-1):
        weight = torch.ops.mkldnn._reorder_linear_weight(weight, _MANY_ROWS)
    product: Tensor = torch.ops.mkldnn._linear_pointwise(
        rows, weight, bias, "gelu" if gelu else "none", [], gelu or ""
    )
    return product


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(rows, weight)
        return onednn_linear(rows, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = ctx.saved_tensors
        for_rows, for_weight, for_bias = ctx.needs_input_grad
        flat = gradient.flatten(0, -2)
        product = onednn_linear if flat.dtype == torch.float32 else functional.linear
        return (
            product(gradient, weight.T) if for_rows else None,
            product(flat.T, rows.flatten(0, -2).T) if for_weight else None,
            flat.sum(0) if for_bias else None,
        )


@cache
def onednn_linear_works(dtype: torch.dtype) -> bool:
    """The operators are private to PyTorch, so any release may drop or change them."""
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
        shapes, random = ((1, _MANY_ROWS, 7), (3, 7), (3,)), torch.Generator().manual_seed(0)
        given = [
            torch.randn(shape, generator=random, dtype=dtype, device="cpu", requires_grad=True)
            for shape in shapes
        ]

        def results(linear: Any) -> list[Tensor]:
            product = linear(*given)
            return [product, *torch.autograd.grad(product.square().sum(), given)]

        try:
            found, expected = results(_OneDnnLinear.apply), results(functional.linear)
            with torch.no_grad():
                found.append(onednn_linear(given[0], given[1], given[2], gelu="none"))
            expected.append(functional.gelu(expected[0]))
            tolerance = max(1e-3, 2 * torch.finfo(dtype).eps)
            torch.testing.assert_close(found, expected, atol=tolerance, rtol=tolerance)
        except AttributeError, RuntimeError, TypeError, AssertionError:
            return False
    return True


@cache
def onednn_is_quicker() -> bool:
    """MKL, PyTorch's default, leaves AMD's AVX-512 unused. With AVX2 alone it leads by a fifth."""
    return torch.backends.cpu.get_cpu_capability() == "AVX512"


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _suits_onednn(dtype: torch.dtype) -> bool:
    is_cast = torch.is_autocast_enabled("cpu") and dtype != torch.get_autocast_dtype("cpu")
    if is_cast or dtype not in (torch.float32, torch.bfloat16):
        return False
    return onednn_is_quicker() and onednn_linear_works(dtype)


def quick_linear(
    rows: Tensor, weight: Tensor, bias: Tensor | None = None, gelu: Gelu = None
) -> Tensor:
    """`functional.linear`, and then `gelu` if asked for, through oneDNN where that is quicker."""
    is_plain = rows.is_cpu and rows.dim() > 1 and rows.numel() and rows.dtype == weight.dtype
    if not (is_plain and _suits_onednn(rows.dtype)):
        product = functional.linear(rows, weight, bias)
    elif torch.is_grad_enabled():
        product = _OneDnnLinear.apply(rows, weight, bias)
    else:
        return onednn_linear(rows, weight, bias, gelu)
    return functional.gelu(product, approximate=gelu) if gelu else product


class _Linear(nn.Linear):
    gelu: Gelu = None

    def forward(self, rows: Tensor) -> Tensor:
        return quick_linear(rows, self.weight, self.bias, self.gelu)

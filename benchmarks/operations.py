"""Counts the operations in a training step. At a small batch, a GPU waits for their launches."""

from collections import Counter
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.ratios import question_shards
from storyqa.model.packing import sequences
from storyqa.pipeline.config import Settings
from storyqa.pipeline.layers import layered
from storyqa.pipeline.models.construction import new_model
from storyqa.pipeline.runtime import tables
from storyqa.pipeline.stages.plan import Plan
from storyqa.pipeline.stages.splits import Split


class _Count(TorchDispatchMode):
    """Views and bare allocations launch nothing, and are left out."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.names: Counter[str] = Counter()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__
        if not (func.is_view or "empty" in name or name == "_unsafe_view"):
            self.names[name] += 1
        return func(*args, **(kwargs or {}))


def _one_call(query: Any, key: Any, value: Any, mask: Any, *_: Any, **options: Any) -> Any:
    """As on a GPU, where attention is one kernel, after a mask is turned into a bias."""
    if mask.dtype == torch.bool:
        mask = torch.where(mask, 0.0, -torch.inf).to(query.dtype)
    attend = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    return attend(query, key, value, attn_mask=mask, **options)[0]


def _one_dropout(rows: torch.Tensor, rate: float) -> torch.Tensor:
    return torch.native_dropout(rows, rate, True)[0]


def operations(folder: Path, settings: Settings, seed: int) -> str:
    """The GPU's branches, run on the CPU under bf16 autocast. The optimizer is not counted."""
    work, settings = question_shards(folder, settings.updated({"runtime.device": "cpu"}), seed)
    rows = [["Forwards and backwards", "Operations", "Of which casts"]]
    for preset in ("paper", "story"):
        own = layered(settings, ["story"] * (preset == "story"))
        split = Split.of(Plan(work, own), "train")
        model = new_model(Plan(work, own), split)[0].train()
        batch = model.collate([split[n].example for n in range(own.train.batch_size)])
        with (
            mock.patch.object(sequences, "is_padded", lambda _: True),
            mock.patch("torch.nn.functional.scaled_dot_product_attention", _one_call),
            mock.patch("storyqa.model.packing.kernels.dropout", _one_dropout),
            _Count() as count,
        ):
            with torch.autocast("cpu", torch.bfloat16):
                scores = model(batch)
            scores.log_softmax(1)[:, 0].sum().backward()
        casts = count.names["_to_copy"] + count.names["_foreach_copy_"]
        rows.append([preset, f"{count.names.total():,}", f"{casts:,}"])
    return tables.terminal(rows)

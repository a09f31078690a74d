"""The processes that torchrun started, or this one alone."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import distributed

from storyqa.features.faults import UserError
from storyqa.pipeline.config import RuntimeSettings
from storyqa.pipeline.runtime import hardware


@dataclass(frozen=True)
class World:
    device: torch.device
    rank: int = 0
    size: int = 1
    group: Any = None  # a CPU group: messages through it never make a GPU wait

    @property
    def is_main(self) -> bool:
        """Only the main process writes."""
        return self.rank == 0

    def all_gather[T](self, own: T) -> list[T]:
        """Each process's value, in the order of their ranks."""
        everyone = [own] * self.size
        if self.size > 1:
            distributed.all_gather_object(everyone, own, group=self.group)
        return everyone


@contextmanager
def init_world(runtime: RuntimeSettings) -> Iterator[World]:
    devices = hardware.devices(runtime)
    is_first = os.environ.get("LOCAL_RANK", "0") == "0"
    device = hardware.chosen_device(runtime) if is_first else devices[0]
    size = int(os.environ.get("WORLD_SIZE", 1))
    if runtime.jobs:
        torch.set_num_threads(runtime.jobs)
    if size == 1 or "LOCAL_RANK" not in os.environ:
        yield World(device)
        return
    if device.type == "cuda":
        local_rank = int(os.environ["LOCAL_RANK"])
        if local_rank >= len(devices):
            raise UserError(f"This machine has {len(devices)} GPUs. Start one process for each.")
        device = devices[local_rank]
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield World(device, distributed.get_rank(), size, distributed.new_group(backend="gloo"))
    finally:
        distributed.destroy_process_group()

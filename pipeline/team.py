"""The processes that torchrun started, or this one alone."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import distributed

from storyqa.features.faults import UserError
from storyqa.pipeline import hardware
from storyqa.pipeline.config import RuntimeSettings

T = TypeVar("T")


@dataclass(frozen=True)
class Team:
    device: torch.device
    rank: int = 0
    size: int = 1
    talk: Any = None  # a CPU group: messages through it never make a GPU wait

    @property
    def leads(self) -> bool:
        """Only the leader writes."""
        return self.rank == 0

    def gather(self, own: T) -> list[T]:
        """Each process's value, in the order of their ranks."""
        everyone = [own] * self.size
        if self.size > 1:
            distributed.all_gather_object(everyone, own, group=self.talk)
        return everyone


@contextmanager
def join_team(runtime: RuntimeSettings) -> Iterator[Team]:
    devices = hardware.devices(runtime)
    device, size = devices[0], int(os.environ.get("WORLD_SIZE", 1))
    if runtime.jobs:
        torch.set_num_threads(runtime.jobs)
    if size == 1 or "LOCAL_RANK" not in os.environ:
        yield Team(device)
        return
    if device.type == "cuda":
        if (local_rank := int(os.environ["LOCAL_RANK"])) >= len(devices):
            raise UserError(f"This machine has {len(devices)} GPUs. Start one process for each.")
        device = devices[local_rank]
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Team(device, distributed.get_rank(), size, distributed.new_group(backend="gloo"))
    finally:
        distributed.destroy_process_group()

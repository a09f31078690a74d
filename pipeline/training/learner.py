"""A model with its optimizer: one step at a time."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from storyqa.model.scorer import Scorer
from storyqa.pipeline.config import Settings
from storyqa.pipeline.runtime import hardware
from storyqa.pipeline.runtime.world import World
from storyqa.pipeline.scoring.loader import MicroBatch, memory_remedy


class Learner:
    def __init__(self, model: Scorer, settings: Settings, world: World) -> None:
        self._settings, self._world = settings.train, world
        self._dtype = hardware.precision(settings.runtime, world.device, lowered=True)
        self._model: nn.Module = model
        if settings.runtime.compile:
            model.compile_layers()
        if world.size > 1:
            self._model = DistributedDataParallel(
                model,
                forward_sync_buffers=False,
                gradient_as_bucket_view=True,
                find_unused_parameters=model.has_unused_parameters,
            )
        elif world.device.type == "cpu":
            # Each backward pass would allocate and fill a gradient for the whole vocabulary.
            # A sparse one is added to a dense one that stays, with the same result.
            for table in _tables(model):
                table.sparse, table.weight.grad = True, torch.zeros_like(table.weight)
        self._optimizer = torch.optim.Adam(self._groups(model), fused=True)
        self._full_rates = [group["lr"] for group in self._optimizer.param_groups]
        self.scaler = torch.amp.GradScaler(world.device.type, enabled=self._dtype == torch.float16)

    def backward(self, batches: Sequence[MicroBatch], step_size: int) -> Tensor:
        """Leaves the gradient of the step's mean loss, and returns this process's part of it."""
        world, model = self._world, self._model.train()
        # Summed, and divided by the whole step's size: processes and batches differ in theirs.
        weight = 1 / step_size if world.rank < step_size else 0.0
        total = torch.zeros((), device=world.device)
        for one in batches:
            holds_back = isinstance(model, DistributedDataParallel) and one is not batches[-1]
            with model.no_sync() if holds_back else nullcontext():  # type: ignore[operator]
                with hardware.mixed_precision(world.device, self._dtype):
                    scores = model(one.inputs)
                loss = weight * nn.functional.cross_entropy(
                    scores.float(), one.answers, reduction="sum"
                )
                self.scaler.scale(loss * world.size).backward()  # DDP averages over processes
            total += loss.detach()
        return total

    def __call__(self, batches: Sequence[MicroBatch], step_size: int, rate: float) -> Tensor:
        """Returns this process's part of the loss, which is NaN if the gradient was not finite."""
        with hardware.explaining_memory(memory_remedy(training=True)):
            return self._update(self.backward(batches, step_size), rate)

    def _update(self, loss: Tensor, rate: float) -> Tensor:
        self.scaler.unscale_(self._optimizer)
        norm = nn.utils.clip_grad_norm_(
            self._model.parameters(), self._settings.clip_norm or torch.inf, foreach=True
        )
        for group, full_rate in zip(self._optimizer.param_groups, self._full_rates, strict=True):
            group["lr"] = full_rate * rate
        self.scaler.step(self._optimizer)
        self.scaler.update()
        # On a CPU, fresh pages for the gradients cost more than the step's arithmetic.
        self._optimizer.zero_grad(set_to_none=self._world.device.type != "cpu")
        return loss if self.scaler.is_enabled() else loss + 0 * norm  # a scaler skips such steps

    def state(self) -> dict[str, Tensor]:
        state = self._optimizer.state_dict()["state"]
        return {f"{n}/{key}": value for n, own in state.items() for key, value in own.items()}

    def restore(self, tensors: Mapping[str, Tensor], scaler: dict[str, Any]) -> None:
        state: dict[int, dict[str, Tensor]] = {}
        for name, value in tensors.items():
            number, key = name.split("/")
            state.setdefault(int(number), {})[key] = value
        self._optimizer.load_state_dict({**self._optimizer.state_dict(), "state": state})
        if scaler:
            self.scaler.load_state_dict(scaler)

    def _groups(self, model: Scorer) -> list[dict[str, Any]]:
        settings = self._settings
        pretrained = set(model.pretrained_parameters())
        # Under Adam, decay alone would erase the vector of each word that training never shows.
        tables = {table.weight for table in _tables(model)}
        groups: dict[tuple[bool, bool], list[nn.Parameter]] = {}
        for parameter in trainable_parameters(model):
            groups.setdefault((parameter in pretrained, parameter in tables), []).append(parameter)
        return [
            {
                "params": parameters,
                "lr": settings.encoder_learning_rate if is_pretrained else settings.learning_rate,
                "weight_decay": 0.0 if is_table else settings.weight_decay,
            }
            for (is_pretrained, is_table), parameters in groups.items()
        ]


def _tables(model: nn.Module) -> list[nn.Embedding]:
    return [m for m in model.modules() if isinstance(m, nn.Embedding) and m.weight.requires_grad]


def trainable_parameters(model: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in model.parameters() if parameter.requires_grad]

"""A checkpoint is one safetensors file: weights, and as metadata all that rebuilds the model."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from storyqa.features.faults import UserError
from storyqa.features.files import replacing
from storyqa.pipeline.config import Settings

FORMAT_VERSION = 1


class Blueprint(msgspec.Struct, frozen=True):
    """All that shapes a model."""

    settings: Settings
    encoders: dict[str, str]  # the digests of those whose shards it was trained on
    box_width: int
    markers: tuple[int, int] = (0, 0)
    text_config: dict[str, Any] = {}
    # The word baselines alone have these.
    word_source: str = ""
    word_shape: tuple[int, int] = (0, 0)
    vocabulary: list[str] = []
    cast: list[str] = []


class Progress(msgspec.Struct):
    step: int = 0
    validation_due: bool = False
    finished: bool = False
    best: float | None = None
    best_step: int = 0
    seconds: float = 0.0
    log_bytes: int = 0
    loss_sum: float = 0.0  # since the last line of the log
    loss_steps: int = 0
    scaler: dict[str, Any] = {}


class Checkpoint(msgspec.Struct, frozen=True):
    blueprint: Blueprint
    progress: Progress
    format: int = FORMAT_VERSION


def save_checkpoint(path: Path, checkpoint: Checkpoint, **groups: Mapping[str, Tensor]) -> None:
    tensors = {
        f"{group}/{name}": tensor.detach().contiguous()
        for group, members in groups.items()
        for name, tensor in members.items()
    }
    with replacing(path) as partial:
        partial.touch()
        usual_mode = partial.stat().st_mode
        try:
            save_file(tensors, partial, {"storyqa": msgspec.json.encode(checkpoint).decode()})
        except SafetensorError as error:
            raise OSError(None, str(error)) from error
        partial.chmod(usual_mode)  # safetensors makes it private, whatever the umask


def read_checkpoint(path: Path) -> Checkpoint:
    with _opened(path) as file:
        checkpoint = msgspec.json.decode((file.metadata() or {})["storyqa"], type=Checkpoint)
    if checkpoint.format > FORMAT_VERSION:
        raise UserError(f"{path} was written by a newer storyqa. Upgrade storyqa to read it.")
    return checkpoint


def read_tensors(path: Path, group: str) -> dict[str, Tensor]:
    prefix = f"{group}/"
    with _opened(path) as file:
        names = [name for name in file.keys() if name.startswith(prefix)]  # noqa: SIM118
        return {
            name.removeprefix(prefix): torch.from_numpy(file.get_tensor(name)) for name in names
        }


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    if not path.is_file():
        raise UserError(f"There is no checkpoint {path}. Run `make train`, or name another RUN.")
    try:
        # For torch it would open the path twice, and a trainer may replace the file between.
        with safe_open(path, "numpy") as file:
            yield file
    except (SafetensorError, KeyError, msgspec.DecodeError) as error:
        raise UserError(
            f"{path} is damaged, or is not a storyqa checkpoint ({error}). "
            "Restore it, or train again with RESTART=1."
        ) from None

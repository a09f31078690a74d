"""A checkpoint is one safetensors file: weights, and as metadata all that rebuilds the model."""

import zlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import msgspec
from msgspec.structs import replace
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from storyqa.features.faults import UserError
from storyqa.features.files import fingerprint, replacing
from storyqa.pipeline.config import Settings, changed
from storyqa.pipeline.store.migrations import migrate_checkpoint

if TYPE_CHECKING:  # reading the metadata should not wait for torch
    from torch import Tensor

FORMAT_VERSION = 2


class ModelConfig(msgspec.Struct, frozen=True):
    """All that shapes a model."""

    settings: Settings
    encoders: dict[str, str]  # the digests of those that it was trained with
    box_width: int
    vocabulary_size: int = 0  # of the tokenizer
    markers: tuple[int, int] = (0, 0)  # the ids of <s> and </s>
    text_config: dict[str, Any] = {}
    sentence_width: int = 0
    # The word baselines alone have these.
    word_source: str = ""
    word_shape: tuple[int, int] = (0, 0)
    vocabulary: list[str] = []
    cast: list[str] = []


class TrainState(msgspec.Struct):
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


class _Metadata(msgspec.Struct, frozen=True):
    config: ModelConfig = msgspec.field(name="blueprint")
    state: TrainState = msgspec.field(name="progress")
    format: int = FORMAT_VERSION
    checksums: dict[str, int] = {}  # each tensor's CRC-32


class Checkpoint:
    """Keeps the file open, so that all it gives is of one file, even if a trainer replaces it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.is_file():
            raise UserError(f"There is no checkpoint {path}. Run `make train`, or name another.")
        try:
            self._file: Any = safe_open(path, "numpy")
            header = self._file.metadata() or {}
            migrate_checkpoint(header)
            given = msgspec.json.decode(header["storyqa"])
            if given["format"] > FORMAT_VERSION:
                raise UserError(f"{path} was written by a newer storyqa. Upgrade storyqa.")
            if header.get("checksum") != fingerprint(header["storyqa"]):
                raise self._damaged("its metadata does not match its checksum")
            metadata = msgspec.convert(given, _Metadata)
        except (SafetensorError, KeyError, TypeError, msgspec.DecodeError) as error:
            raise self._damaged(str(error)) from None
        self._checksums, self._names = metadata.checksums, sorted(self._file.keys())
        if self._checksums and self._names != sorted(self._checksums):
            raise self._damaged("its list of tensors has changed")
        self.config = replace(metadata.config, settings=metadata.config.settings.portable())
        self.state = metadata.state

    @cached_property
    def id(self) -> str:
        """Two checkpoints with one id give the same scores."""
        names = self._in_group("model")
        checksums = [self._checksums.get(name) or zlib.crc32(self._array(name)) for name in names]
        return fingerprint(changed(Settings(), self.config.settings), names, checksums)

    @property
    def has_weights(self) -> bool:
        return bool(self._in_group("model"))

    def arrays(self, group: str) -> dict[str, NDArray[Any]]:
        return {name.partition("/")[2]: self._array(name) for name in self._in_group(group)}

    def tensors(self, group: str) -> dict[str, Tensor]:
        import torch

        return {name: torch.from_numpy(array) for name, array in self.arrays(group).items()}

    def verified(self) -> Self:
        for name in self._names:
            self._array(name)
        return self

    def _in_group(self, group: str) -> list[str]:
        return [name for name in self._names if name.startswith(f"{group}/")]

    def _array(self, name: str) -> Any:
        array = self._file.get_tensor(name)
        if self._checksums and zlib.crc32(array) != self._checksums[name]:
            raise self._damaged(f"{name} does not match its checksum")
        return array

    def _damaged(self, cause: str) -> UserError:
        return UserError(
            f"{self.path} is damaged, or is not a storyqa checkpoint ({cause}). "
            "Restore it, or train again with RESTART=1."
        )


def save_checkpoint(
    path: Path, config: ModelConfig, state: TrainState, **groups: Mapping[str, Any]
) -> None:
    """Each group holds tensors or arrays. No path of this machine is written."""
    arrays = {
        f"{group}/{name}": _as_array(value)
        for group, members in groups.items()
        for name, value in members.items()
    }
    with ThreadPoolExecutor() as threads:  # zlib releases the GIL
        checksums = dict(zip(arrays, threads.map(zlib.crc32, arrays.values()), strict=True))
    config = replace(config, settings=config.settings.portable())
    metadata = msgspec.json.encode(_Metadata(config, state, checksums=checksums)).decode()
    with replacing(path) as partial:
        partial.touch()
        usual_mode = partial.stat().st_mode
        try:
            save_file(arrays, partial, {"storyqa": metadata, "checksum": fingerprint(metadata)})
        except SafetensorError as error:
            raise OSError(None, str(error)) from error
        partial.chmod(usual_mode)  # safetensors makes it private, whatever the umask


def _as_array(value: Any) -> Any:
    if not hasattr(value, "detach"):
        return value
    tensor = value.detach().cpu().contiguous()
    return (tensor.float() if "bfloat" in str(tensor.dtype) else tensor).numpy()  # NumPy has none

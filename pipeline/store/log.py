"""log.jsonl, and the same curves for TensorBoard where it is installed."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec

from storyqa.pipeline.config import flatten


class Log:
    def __init__(self, path: Path, step: int, size: int) -> None:
        """Continues from a checkpoint at `step`, when the log had `size` bytes."""
        self._path = path
        path.touch()
        os.truncate(path, min(size, self.size))
        self._board = None
        if find_spec("tensorboard"):
            from torch.utils.tensorboard import SummaryWriter

            self._board = SummaryWriter(path.with_name("tensorboard"), purge_step=step + 1)

    @property
    def size(self) -> int:
        return self._path.stat().st_size

    def write(self, event: str, step: int, **values: Any) -> None:
        with self._path.open("ab") as file:
            file.write(msgspec.json.encode({"event": event, "step": step, **values}) + b"\n")
        if self._board:
            for name, value in flatten(values):
                self._board.add_scalar(f"{event}/{name}", value, step)

    def close(self) -> None:
        if self._board:
            self._board.close()


def read_log(path: Path) -> list[dict[str, Any]]:
    """Whole lines only: a writer may have been killed in the last."""
    lines = path.read_bytes().rpartition(b"\n")[0] if path.exists() else b""
    return msgspec.json.Decoder().decode_lines(lines)

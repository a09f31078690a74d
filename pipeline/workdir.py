"""The work folder: where things are, what `features` recorded, and who may write."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec
from filelock import FileLock, Timeout

from storyqa.features.faults import UserError
from storyqa.features.files import sweep_partial_files, write_json
from storyqa.pipeline.config import Settings
from storyqa.pipeline.progress import say

T = TypeVar("T")


class Identity(msgspec.Struct, frozen=True):
    """An encoder. Its name says where to find it; only the digest says which one it is."""

    name: str
    digest: str


class Recipe(msgspec.Struct, frozen=True):
    """What `features` last built from. Later commands start from it."""

    data: str = ""
    settings: Settings = Settings()
    encoders: dict[str, Identity] = {}


class WorkFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.shards = self.path / "shards"
        self.index = self.shards / "index.h5"
        self.stamps = self.shards / "stamps.msgpack"
        self.runs = self.path / "runs"
        self._recipe = self.path / "features.json"

    def shard(self, stage: str, name: str) -> Path:
        return self.shards / stage / f"{name}.h5"

    def shard_names(self, stage: str) -> list[str]:
        return sorted(path.stem for path in (self.shards / stage).glob("[0-9][0-9].h5"))

    def run(self, name: str) -> Path:
        if not re.fullmatch(r"\w[\w.+=-]*", name):
            raise UserError(f"A run's name takes letters, digits and . _ - + =, unlike {name!r}.")
        return self.runs / name

    def recipe(self) -> Recipe:
        if not self._recipe.exists():
            return Recipe()
        return read_json(self._recipe, Recipe, "Delete it, and run `make features DATA=...`")

    def record(self, recipe: Recipe) -> None:
        if recipe != self.recipe():
            write_json(self._recipe, recipe)

    @contextmanager
    def writing_shards(self) -> Iterator[None]:
        """Waits for any other writer. The lock dies with its process."""
        self.shards.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.shards / ".lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            say(f"Waiting for another command that is writing {self.shards}.")
            lock.acquire()
        try:
            sweep_partial_files(self.shards)
            yield
        finally:
            lock.release()

    @contextmanager
    def writing_run(self, name: str) -> Iterator[None]:
        run = self.run(name)
        self.runs.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.runs / f".{name}.lock").acquire(blocking=False)
        except Timeout:
            raise UserError(f"Another command is training {run}. Wait, or use RUN=NAME.") from None
        with held:
            sweep_partial_files(run)
            yield


def read_json(path: Path, kind: type[T], remedy: str) -> T:
    """One of the work folder's own files."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except msgspec.DecodeError as error:
        raise UserError(f"{path} is damaged ({error}). {remedy}.") from None

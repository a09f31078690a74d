"""The work folder: where things are, what `features` recorded, and who may write."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout
from msgspec.structs import replace

from storyqa.features.faults import UserError
from storyqa.features.files import sweep_partial_files, write_json
from storyqa.pipeline.config import Settings
from storyqa.pipeline.runtime.progress import say
from storyqa.pipeline.store.migrations import Json, migrate_manifest


class Identity(msgspec.Struct, frozen=True):
    """An encoder. Its name says where to find it; only the digest says which one it is."""

    name: str
    digest: str
    kind: str = ""
    size: int = 0  # of its pictures, where that is a setting


class Manifest(msgspec.Struct, frozen=True):
    """The content of features.json."""

    data: str = ""
    settings: Settings = Settings()  # those that `features` was last given; new runs start there
    identities: list[Identity] = []  # of every encoder that has made shards here, the latest last
    homes: dict[str, str] = {}  # for each stage, the key of the set in shards/STAGE/
    sets: dict[str, str] = {}  # what each feature set was made with, in words


class WorkFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.shards = self.path / "shards"
        self.index = self.shards / "index.h5"
        self.stamps = self.shards / "stamps.msgpack"
        self.runs = self.path / "runs"
        self.others = self.path / "others"  # a work folder for each other dataset that was scored
        self.evaluations = self.path / "evaluations"  # the results on those, and of exports
        self._manifest = self.path / "features.json"

    def run(self, name: str) -> Path:
        if not re.fullmatch(r"\w[\w.+=-]*", name):
            raise UserError(f"A run's name takes letters, digits and . _ - + =, unlike {name!r}.")
        return self.runs / name

    def run_names(self) -> list[str]:
        return sorted(path.parent.name for path in self.runs.glob("*/run.json"))

    def manifest(self) -> Manifest:
        remedy = "Delete it, and run `make features DATA=...`"
        migrate = partial(migrate_manifest, shards=self.shards)
        manifest = read_json(self._manifest, Manifest, migrate, remedy)
        return replace(manifest, settings=manifest.settings.recorded())

    def record(self, manifest: Manifest) -> None:
        write_json(self._manifest, manifest)


@contextmanager
def writing_shards(folder: Path) -> Iterator[None]:
    """Waits for any other writer. The lock dies with its process."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock")
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        say(f"Waiting for another command that is writing {folder}.")
        held = lock.acquire()
    with held:
        sweep_partial_files(folder)
        yield


def read_json[T](path: Path, kind: type[T], migrate: Callable[[Json], None], remedy: str) -> T:
    """One of the work folder's own files. An absent one is an empty one."""
    try:
        stored = msgspec.json.decode(path.read_bytes(), type=Json) if path.exists() else {}
        migrate(stored)
        return msgspec.convert(stored, kind)
    except (msgspec.DecodeError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged ({error}). {remedy}.") from None

"""Fingerprints of files, and writes that either happen whole or not at all."""

import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

Pathlike = str | os.PathLike[str]

_PARTIAL = ".partial"

# A file that changed this recently could change again without its times showing it.
_SETTLING_NANOSECONDS = 2 * 10**9

_Known = dict[str, tuple[int, int, int, str]]


def fingerprint(*values: object) -> str:
    """A digest of records, numbers, strings and containers of them."""
    return hashlib.sha256(msgspec.json.encode(values, order="deterministic")).hexdigest()[:32]


def file_digest(path: str | Path) -> str:
    """Of a file's bytes, or of the names in a folder."""
    if Path(path).is_dir():
        return fingerprint(sorted(entry.name for entry in Path(path).iterdir()))
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` once it is safely on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # A folder, so that whatever a library leaves beside its output is swept up with it.
    with tempfile.TemporaryDirectory(_PARTIAL, ".", path.parent) as folder:
        partial = Path(folder, "content")
        try:
            yield partial
            for written in filter(Path.is_file, Path(folder).rglob("*")):
                with written.open("r+b") as file:
                    os.fsync(file.fileno())
        except OSError as error:
            if not error.filename or folder in str(error.filename):
                error.filename = str(path)
            raise
        partial.replace(path)


def write_file(path: Path, content: bytes | memoryview) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


def write_json(path: Path, value: object) -> None:
    write_file(path, msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def remove_files(files: Iterable[Path], folders: Iterable[Path] = ()) -> None:
    """Removes the files, and then those of the folders that this leaves empty."""
    for file in list(files):
        file.unlink(missing_ok=True)
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


def sweep_partial_files(folder: Path) -> None:
    """Remove what killed writers left. The caller holds the folder's lock."""
    for leftover in list(folder.rglob(f".{'?' * 8}{_PARTIAL}")):
        if leftover.is_dir() and not leftover.is_symlink():
            shutil.rmtree(leftover)


def file_size(files: Iterable[Path]) -> int:
    return sum(path.stat().st_size for path in files)


def user_cache() -> Path:
    """It holds dialogue and the names of films, so only its owner may look inside."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "storyqa")
    with suppress(OSError):  # whoever writes there says so
        private_folder(folder)
    return folder


def private_folder(folder: Path) -> Path:
    folder.mkdir(0o700, parents=True, exist_ok=True)
    folder.chmod(0o700)
    return folder


class Stamps:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._known: _Known = {}
        self._learned = False
        with suppress(FileNotFoundError, msgspec.DecodeError, UnicodeError):  # only a cache
            self._known = msgspec.msgpack.decode(path.read_bytes(), type=_Known)

    def get(
        self, key: str, path: str | Path, learn: Callable[[str | Path], str] = file_digest
    ) -> str:
        """`learn(path)`, or "" if there is no such file."""
        try:
            status = os.stat(path)  # noqa: PTH116  (a Path for each frame would double the time)
        except FileNotFoundError, NotADirectoryError:
            return ""
        # The change time catches a replacement that keeps the size and the modification time.
        stamp = status.st_size, status.st_mtime_ns, status.st_ctime_ns
        if (known := self._known.get(key)) and known[:3] == stamp:
            return known[3]
        settled = time.time_ns() - status.st_ctime_ns > _SETTLING_NANOSECONDS
        value = learn(path)
        if settled:
            self._known[key], self._learned = (*stamp, value), True
        return value

    def digests(self, files: Iterable[Path]) -> list[str]:
        return [self.get(str(file), file) for file in files]

    def save(self) -> None:
        if self._learned:
            write_file(self._path, msgspec.msgpack.encode(self._known))
            self._learned = False


class Folder:
    """Input files, each looked at once in a command."""

    is_present = True

    def __init__(self, root: Path, stamps: Stamps) -> None:
        self.root, self.stamps = root, stamps
        self._digests: dict[str, str] = {}

    def digests(self, files: Iterable[str]) -> dict[str, str]:
        found = {}
        for name in files:
            if not self._digests.get(name):
                self._digests[name] = self.stamps.get(name, f"{self.root}/{name}")
            found[name] = self._digests[name]
        return found

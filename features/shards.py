"""The HDF5 shard: a header, and records that each hold notes and rows. See docs/shards.md."""

import io
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import h5py
import msgspec
import numpy as np
from numpy.typing import NDArray

from storyqa.features.faults import UserError
from storyqa.features.files import write_file

FORMAT_VERSION = 1
SHARD_COUNT = 64  # few enough that a reader can keep every shard open


_NOTES_END, _ROWS_END, _NOTES_CRC, _ROWS_CRC = range(4)  # the columns of `table`


class Record(NamedTuple):
    notes: object  # stored as JSON
    rows: NDArray[Any] = np.empty(0)


class Header(msgspec.Struct, frozen=True, omit_defaults=True):
    inputs: dict[str, str]  # a fingerprint of each thing that the shard was made from
    format: int
    precision: list[str] = []  # the types that its encoder computed in; it makes nothing stale


class DamagedShardError(UserError):
    pass


def shard_name(scene: str) -> str:
    """A scene's shard follows from its id alone, so adding a scene moves no other."""
    return f"{zlib.crc32(scene.encode()) % SHARD_COUNT:02d}"


def write_shard(
    path: Path,
    inputs: Mapping[str, str],
    records: Mapping[str, Record],
    precision: Iterable[str] = (),
) -> None:
    ordered = sorted(records)
    keys = np.array([key.encode() for key in ordered], dtype=np.bytes_)
    notes = [msgspec.json.encode(records[key].notes) for key in ordered]
    rows = [records[key].rows for key in ordered]
    table = np.zeros((len(keys), 4), np.int64)
    table[:, _NOTES_END] = np.cumsum([len(part) for part in notes])
    table[:, _ROWS_END] = np.cumsum([len(part) for part in rows])
    table[:, _NOTES_CRC] = [zlib.crc32(part) for part in notes]
    table[:, _ROWS_CRC] = [zlib.crc32(part.tobytes()) for part in rows]
    header = msgspec.json.encode(Header(dict(inputs), FORMAT_VERSION, sorted(precision)))

    # Built in memory: HDF5 does not recover from a full disk, and a plain write does.
    image = io.BytesIO()
    with h5py.File(image, "w", libver=("v110", "v110")) as file:  # checksums HDF5's own metadata
        file["header"] = np.frombuffer(header, np.uint8)
        file["keys"] = keys
        file["table"] = table
        file["notes"] = np.frombuffer(b"".join(notes), np.uint8)
        file["rows"] = np.concatenate([part for part in rows if len(part)] or [np.empty(0)])
        file["checksum"] = zlib.crc32(header + keys.tobytes() + table.tobytes())
    write_file(path, image.getbuffer())


class Shard:
    """An open shard. Every read is checked against its CRC. Open it once in each process."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._noticing_damage():
            # Shards are never changed in place, so HDF5's lock (which NFS may refuse) is no use.
            self._file = h5py.File(path, "r", locking=False)
            header = self._file["header"][()].tobytes()
            self._keys, self._table = self._file["keys"][()], self._file["table"][()]
            self._notes, self._rows = self._file["notes"], self._file["rows"]
            described = header + self._keys.tobytes() + self._table.tobytes()
            _verify(described, self._file["checksum"][()])
            self.header = msgspec.json.decode(header, type=Header)
        self.is_current = self.header.format == FORMAT_VERSION
        if self.header.format > FORMAT_VERSION:
            raise UserError(f"{path} was written by a newer storyqa. Upgrade storyqa to read it.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def __contains__(self, key: str) -> bool:
        return key in self._positions

    def __iter__(self) -> Iterator[str]:
        return (key.decode() for key in self._keys)

    def is_made_with(self, inputs: Mapping[str, str]) -> bool:
        """If so, a new shard with these among its inputs may take over its records."""
        return self.is_current and inputs.items() <= self.header.inputs.items()

    def notes[T](self, key: str, kind: type[T]) -> T:
        stored = self._read(self._notes, key, _NOTES_END, _NOTES_CRC)
        return msgspec.json.decode(stored.data, type=kind)

    def rows(self, key: str) -> NDArray[Any]:
        return self._read(self._rows, key, _ROWS_END, _ROWS_CRC)

    def all_notes(self) -> Iterator[tuple[str, bytes]]:
        """As JSON, in one read. Those that are damaged are left out."""
        with self._noticing_damage():
            joined, start = self._notes[()].tobytes(), 0
        for key, (end, _, checksum, _) in zip(self, self._table.tolist(), strict=True):
            if zlib.crc32(joined[start:end]) == checksum:
                yield key, joined[start:end]
            start = end

    def notes_checksum(self, key: str) -> int:
        return int(self._table[self._positions[key], _NOTES_CRC])

    def verify(self) -> None:
        for key in self:
            self._read(self._notes, key, _NOTES_END, _NOTES_CRC)
            self.rows(key)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {key: position for position, key in enumerate(self)}

    def _read(self, array: h5py.Dataset, key: str, end: int, crc: int) -> NDArray[Any]:
        position = self._positions[key]
        start = self._table[position - 1, end] if position else 0
        with self._noticing_damage():
            part: NDArray[Any] = array[start : self._table[position, end]]
            _verify(part, self._table[position, crc])
        return part

    @contextmanager
    def _noticing_damage(self) -> Iterator[None]:
        try:
            yield
        except PermissionError, FileNotFoundError:
            raise
        except (OSError, KeyError, ValueError, RuntimeError) as error:
            # Bit rot leaves the file's times alone; a new time makes `features` look inside.
            with suppress(OSError):
                os.utime(self.path)
            message = f"{self.path} is damaged ({error}). Run `make features` to rebuild it."
            raise DamagedShardError(message) from error


class Held(dict[str, Record]):
    """Records that are in no file, read as a shard's are."""

    def notes[T](self, key: str, kind: type[T]) -> T:
        return msgspec.convert(self[key].notes, kind, from_attributes=True)

    def rows(self, key: str) -> NDArray[Any]:
        return self[key].rows


Records = Shard | Held


def _verify(content: Any, checksum: int) -> None:
    if zlib.crc32(content) != checksum:
        raise ValueError("a checksum does not match")

"""What the readers share: finding files, decoding JSON into types, and tidying labels."""

import io
import json
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from storyqa.features.faults import FaultError
from storyqa.features.records import Box, Frame, Rect, tidy

_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".json", ".xlsx", ".parquet")


def find(folder: Path, name: str) -> Path | None:
    """The entry of `folder` with this name, in any letter case."""
    if (folder / name).exists():
        return folder / name
    entries = sorted(folder.iterdir()) if folder.is_dir() else []
    return next((entry for entry in entries if entry.name.casefold() == name.casefold()), None)


def tables_named(root: Path, stem: str) -> list[Path]:
    """The first two kinds are the usual ones. A workbook beside its own export does not count."""
    entries = {entry.name.casefold(): entry for entry in sorted(root.glob("*"))}
    found = [entries[stem + suffix] for suffix in _TABLE_SUFFIXES if stem + suffix in entries]
    return [path for path in found if path.suffix.lower() in (".csv", ".jsonl")] or found


def table_named(root: Path, stem: str) -> Path | None:
    if len(paths := tables_named(root, stem)) > 1:
        raise FaultError(paths[0].name, "", f"{paths[1].name} has the same role", "Keep one")
    return paths[0] if paths else None


def relative(root: Path, paths: Iterable[Path | None]) -> list[str]:
    return [path.relative_to(root).as_posix() for path in paths if path]


def json_text(path: Path) -> str:
    content = path.read_bytes()
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise FaultError(
            path.name, f"byte {error.start}", "not UTF-8", "Save it as UTF-8"
        ) from None


def read_object[T](path: Path | None, kind: type[dict[str, T]]) -> dict[str, T]:
    """A JSON object, or an empty one where there is no file."""
    return parse_json(json_text(path), kind, path.name) if path else {}


def json_records(path: Path) -> Iterator[tuple[str, str | msgspec.Raw]]:
    """Of an array, or of JSON Lines. Each comes with the words for its place."""
    text = json_text(path)
    if text.lstrip().startswith("["):
        records = parse_json(text, list[msgspec.Raw], path.name)
        return ((f"record {number}", record) for number, record in enumerate(records, 1))
    if re.match(r"\s*\{[ \t\r]*\n", text):
        problem = "it is one object, and not a list of records"
        raise FaultError(
            path.name, "", problem, "Save it as an array, or with a record on each line"
        )
    lines = enumerate(io.StringIO(text, newline=None), 1)
    return ((f"line {number}", line) for number, line in lines if line.strip())


def parse_json[T](content: str | msgspec.Raw, kind: type[T], file: str, record: str = "") -> T:
    """Decode into `kind`. Numbers may be written as strings; unknown keys are skipped."""
    try:
        return msgspec.json.decode(content, type=kind, strict=False)
    except msgspec.ValidationError as error:
        raise FaultError(file, record, str(error), "Correct it; see docs/data.md") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise FaultError(file, record, str(error), "Repair the JSON, or restore the file") from None


@lru_cache(maxsize=1024)
def stated(label: str | None) -> str:
    """A name or label without stray spaces, or "" for the ways of writing that there is none."""
    text = tidy(label or "")
    return "" if text.casefold() == "none" else text


@lru_cache(maxsize=1024)
def person_name(name: str | None) -> str:
    """One spelling for a name in any letter case: "jinsang" and "JINSANG" become "Jinsang"."""
    text = stated(name)
    return text.title() if text.islower() or text.isupper() else text


def finite(value: Any, file: str, record: str) -> float:
    try:
        number = float(value)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise FaultError(file, record, f"{value!r} is not a number", "Write it like 12.5")
    return number


def parse_number(text: str, name: str, file: str, record: str) -> float:
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        problem = f"the comma in the {name} {text!r} could mark decimals or thousands"
        raise FaultError(file, record, problem, "Use a decimal point, and no other separator")
    return finite(text if "." in text else text.replace(",", "."), file, f"{record}, {name}")


def parse_seconds(text: str, name: str, file: str, record: str) -> float | None:
    """From 75.5, 1:15.5 or 0:01:15.5; None for no text."""
    if not text:
        return None
    parts = text.replace(",", ".").split(":") if ":" in text else [text]
    if len(parts) > 3 or text.startswith("-"):
        raise FaultError(file, record, f"the {name} {text!r} is not a time", "Write 75.5 or 1:15.5")
    return sum(parse_number(p, name, file, record) * 60.0**n for n, p in enumerate(parts[::-1]))


def person_box(
    rect: Rect | None, name: str | None, behaviour: str | None, emotion: str | None
) -> Box:
    return Box(rect, person_name(name), stated(behaviour).lower(), stated(emotion).lower())


def boxed_frame(source: str, time: float, boxes: Iterable[Box]) -> Frame:
    """The order of its boxes in a file changes nothing."""
    ordered = sorted(boxes, key=lambda box: (box.rect or (), box.name, box.behaviour, box.emotion))
    return Frame(source, time, tuple(ordered))


def read_text(path: Path) -> str:
    """For files that people save themselves: in any common encoding, with any newlines."""
    from chardet import EncodingEra, detect

    content = path.read_bytes()
    found = detect(
        content,
        encoding_era=EncodingEra.MODERN_WEB,
        max_bytes=len(content) or 1,
        prefer_superset=True,
    )
    try:
        text = content.decode(found["encoding"] or "utf-8")
    except UnicodeDecodeError:
        problem = "it is not text in any one encoding"
        raise FaultError(path.name, "", problem, "Save it as UTF-8") from None
    return io.StringIO(unicodedata.normalize("NFC", text), newline=None).read()

"""Copies of an encoder's files that name no path of this machine, and are still that encoder."""

import json
import re
import shutil
from pathlib import Path
from typing import Any

from storyqa.features.encoders.families import read_json
from storyqa.features.files import file_digest, fingerprint

_ORIGIN = "_storyqa_origin"  # in a cleaned file: the original's digest, under that of what is left
_NAMES_A_PLACE = re.compile(r"(^|_)(path|file|dir|folder)$")
_TOP_FOLDER = re.compile(r"/[\w.-]{1,255}/")


def copy_without_paths(source: str | Path, target: str | Path) -> None:
    shutil.copyfile(source, target)
    described = _description(Path(source))
    if (cleaned := without_paths(described)) != described:
        cleaned[_ORIGIN] = {fingerprint(cleaned): file_digest(source)}
        Path(target).write_text(json.dumps(cleaned, indent=2))


def original_digest(path: str | Path) -> str:
    """A cleaned copy has its original's digest, unless it was edited since."""
    described = _description(Path(path))
    origin: dict[str, str] = described.pop(_ORIGIN, {})
    return origin.get(fingerprint(described)) or file_digest(path)


def without_paths(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_paths(one) for key, one in value.items() if not _is_path(one, key)}
    if isinstance(value, list):
        return [without_paths(one) for one in value if not _is_path(one)]
    return value


def _is_path(value: object, key: str = "") -> bool:
    if not isinstance(value, str):
        return False
    top = _TOP_FOLDER.match(value)  # a detector's label may be "/m/01g317"
    return bool(_NAMES_A_PLACE.search(key) or (top and Path(top[0]).is_dir()))


def _description(path: Path) -> dict[str, Any]:
    """A vocabulary is none: its words may look like paths."""
    return read_json(path, dict) if path.match("*config*.json") else {}

"""Social-IQ 2.0, as its download script leaves it."""

from collections import Counter
from pathlib import Path
from typing import Any

import msgspec

from storyqa.features.media.parsing import find
from storyqa.features.media.questions import folder_files, read_folder
from storyqa.features.media.tables import Row
from storyqa.features.records import SPLITS, Dataset
from storyqa.features.settings import DataSettings

LAYOUT = "qa/qa_{train,val,test}.json, with video/ and transcript/"
VERSION = 3


def recognises(root: Path) -> bool:
    return bool(_tables(root))


def files(root: Path) -> list[str]:
    return folder_files(root, _tables(root))


def read(root: Path, settings: DataSettings) -> Dataset:
    uses: Counter[tuple[str, str]] = Counter()

    def complete(table: Path, row: Row) -> dict[str, str]:
        split = table.stem.lower().removeprefix("qa_")
        key = row("id")
        uses[split, key] += 1
        if uses[split, key] > 1:  # the files give a few qids to several questions
            key = f"{key}#{uses[split, key]}"
        return {"split": split, "id": key, **row.as_given()}

    return read_folder(root, _tables(root), settings, complete)


def submission_of_rows(rows: list[tuple[dict[str, Any], int]]) -> object:
    """A record on each line, as in the dataset's own files."""
    answered = [row | {"answer_idx": index} for row, index in rows]
    return msgspec.json.Encoder().encode_lines(answered)


def _tables(root: Path) -> list[Path]:
    return [path for split in SPLITS if (path := find(root / "qa", f"qa_{split}.json"))]

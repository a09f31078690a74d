"""Social-IQ 2.0, as its download script leaves it."""

from pathlib import Path

from storyqa.features.media.parsing import find
from storyqa.features.media.questions import folder_files, read_folder
from storyqa.features.media.tables import Row
from storyqa.features.records import SPLITS, Dataset
from storyqa.features.settings import DataSettings
from storyqa.features.submissions import indices_by_id

LAYOUT = "qa/qa_{train,val,test}.json, with video/ and transcript/"
VERSION = 2


def recognises(root: Path) -> bool:
    return bool(_tables(root))


def files(root: Path) -> list[str]:
    return folder_files(root, _tables(root))


def read(root: Path, settings: DataSettings) -> Dataset:
    return read_folder(root, _tables(root), settings, _complete)


submission = indices_by_id


def _tables(root: Path) -> list[Path]:
    return [path for split in SPLITS if (path := find(root / "qa", f"qa_{split}.json"))]


def _complete(table: Path, row: Row) -> dict[str, str]:
    return {"split": table.stem.lower().removeprefix("qa_")}

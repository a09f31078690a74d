"""Your own footage: videos, subtitles beside them, and a table of questions. See docs/data.md."""

from collections.abc import Mapping
from pathlib import Path
from string import ascii_uppercase

from storyqa.features.datasets import egoschema
from storyqa.features.media.parsing import table_named, tables_named
from storyqa.features.media.questions import folder_files, read_folder
from storyqa.features.records import Dataset, Label
from storyqa.features.settings import DataSettings

LAYOUT = "questions.csv (or .xlsx, .json, .jsonl, .parquet), with the videos"
VERSION = 5


def recognises(root: Path) -> bool:
    return bool(tables_named(root, "questions")) and not egoschema.recognises(root)


def files(root: Path) -> list[str]:
    return folder_files(root, tables_named(root, "questions"))


def read(root: Path, settings: DataSettings) -> Dataset:
    table = table_named(root, "questions") or root / "questions.csv"
    dataset = read_folder(root, [table], settings)
    if others := sorted({path.name for path in root.glob("[qQ]uestions.*")} - {table.name}):
        dataset.notices.append(f"{table.name} is read, and not {' or '.join(others)}.")
    return dataset


def submission(predictions: Mapping[Label, int], answers: Mapping[Label, int]) -> object:
    return {str(key): ascii_uppercase[index] for key, index in predictions.items()}

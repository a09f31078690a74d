"""MVBench, as its files unpack. Results are grouped by task."""

from pathlib import Path
from string import ascii_lowercase

from storyqa.features.media.options import row_options
from storyqa.features.media.questions import folder_files, read_folder
from storyqa.features.media.tables import Row
from storyqa.features.records import Dataset
from storyqa.features.settings import DataSettings
from storyqa.features.submissions import indices_by_id

LAYOUT = "json/action_sequence.json and the other tasks' files, with the videos anywhere below"
VERSION = 2


def recognises(root: Path) -> bool:
    return bool(_tables(root))


def files(root: Path) -> list[str]:
    return folder_files(root, _tables(root))


def read(root: Path, settings: DataSettings) -> Dataset:
    return read_folder(root, _tables(root), settings, _complete)


submission = indices_by_id


def _tables(root: Path) -> list[Path]:
    tasks = sorted(root.glob("json/*.json"))
    return tasks if any(b'"candidates"' in path.read_bytes()[:4096] for path in tasks) else []


def _complete(table: Path, row: Row) -> dict[str, str]:
    """An answer is an option's text, even where that is a number or a letter."""
    options, cells = row_options(row), {"id": f"{table.stem}/{row.record.split()[-1]}"}
    if row("answer") in options:
        cells["answer"] = f"option_{ascii_lowercase[options.index(row('answer'))]}"
    return cells | {"split": "test", "level": table.stem}

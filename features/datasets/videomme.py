"""Video-MME, as its files unpack. Results are grouped by the videos' duration."""

from pathlib import Path

from storyqa.features.media.questions import folder_files, read_folder
from storyqa.features.media.tables import Row
from storyqa.features.records import Dataset
from storyqa.features.settings import DataSettings
from storyqa.features.submissions import letters_by_id

LAYOUT = "videomme/test-*.parquet, with the videos and subtitles anywhere below"
VERSION = 2


def recognises(root: Path) -> bool:
    return bool(_tables(root))


def files(root: Path) -> list[str]:
    return folder_files(root, _tables(root))


def read(root: Path, settings: DataSettings) -> Dataset:
    return read_folder(root, _tables(root), settings, _complete)


submission = letters_by_id


def _tables(root: Path) -> list[Path]:
    return sorted(root.glob("videomme/test-*.parquet"))


def _complete(_: Path, row: Row) -> dict[str, str]:
    # Spelled out, since an option may itself be a letter.
    return {"split": "test", "level": row("duration"), "answer": f"option_{row('answer')}"}

"""Video-MME, as its files unpack. Results are grouped by the videos' duration."""

from pathlib import Path
from string import ascii_uppercase
from typing import Any

from storyqa.features.media.questions import folder_files, read_folder
from storyqa.features.media.tables import Row
from storyqa.features.records import Dataset
from storyqa.features.settings import DataSettings

LAYOUT = "videomme/test-*.parquet, with the videos and subtitles anywhere below"
VERSION = 3

_OF_A_VIDEO = ("video_id", "duration", "domain", "sub_category")
_OF_A_QUESTION = ("question_id", "task_type", "question", "options", "answer")


def recognises(root: Path) -> bool:
    return bool(_tables(root))


def files(root: Path) -> list[str]:
    return folder_files(root, _tables(root))


def read(root: Path, settings: DataSettings) -> Dataset:
    return read_folder(root, _tables(root), settings, _complete)


def submission_of_rows(rows: list[tuple[dict[str, Any], int]]) -> object:
    videos: dict[object, dict[str, Any]] = {}
    for row, index in rows:
        video = videos.setdefault(row["video_id"], {key: row.get(key) for key in _OF_A_VIDEO})
        question = {key: row.get(key) for key in _OF_A_QUESTION}
        video.setdefault("questions", []).append(question | {"response": ascii_uppercase[index]})
    return list(videos.values())


def _tables(root: Path) -> list[Path]:
    return sorted(root.glob("videomme/test-*.parquet"))


def _complete(_: Path, row: Row) -> dict[str, str]:
    # Spelled out, since an option may itself be a letter.
    answer = f"option_{row('answer')}"
    return {"split": "test", "level": row("duration"), "answer": answer, **row.as_given()}

"""EgoSchema, as in its repository. Its 500 public answers make the validation split."""

from pathlib import Path

from msgspec.structs import replace

from storyqa.features.media.parsing import find, read_object
from storyqa.features.media.questions import folder_files, read_folder
from storyqa.features.media.tables import Row
from storyqa.features.records import Dataset
from storyqa.features.settings import DataSettings

LAYOUT = "questions.json with q_uid, subset_answers.json, and the videos"
VERSION = 3

_ANSWERS = "subset_answers.json"


def recognises(root: Path) -> bool:
    return any(b'"q_uid"' in path.read_bytes()[:4096] for path in _tables(root))


def files(root: Path) -> list[str]:
    return folder_files(root, [*_tables(root), find(root, _ANSWERS)])


def read(root: Path, settings: DataSettings) -> Dataset:
    answers = read_object(find(root, _ANSWERS), dict[str, int])

    def complete(_: Path, row: Row) -> dict[str, str]:
        key = row("video")
        answer = str(answers[key]) if key in answers else row("answer")
        return {"id": key, "answer": answer, "split": "val" if answer else "test"}

    dataset = read_folder(root, _tables(root), settings, complete)
    # The server scores one file of all the questions, so the test split has the public ones too.
    for public in [question for question in dataset.questions if question.split == "val"]:
        columns = dataset.columns.get("val", {}).get(str(public.id))
        dataset.add(replace(public, split="test", answer=None), dataset.files["val"], columns)
    return dataset


def _tables(root: Path) -> list[Path]:
    return [path] if (path := find(root, "questions.json")) else []

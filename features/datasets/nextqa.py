"""NExT-QA's multiple-choice task. See docs/data.md."""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path, PurePosixPath

from storyqa.features.faults import Fault, read_once
from storyqa.features.media.footage import Scene, detects_people, sampled_frames, walk
from storyqa.features.media.frames import is_video
from storyqa.features.media.parsing import find, read_object, relative
from storyqa.features.media.tables import Row, name_unread_columns, read_table
from storyqa.features.records import SPLITS, Dataset, Frame, Label, Question, checked
from storyqa.features.settings import DataSettings

MAP = "map_vid_vidorID.json"
LAYOUT = f"train.csv, val.csv or test.csv, with {MAP} and the videos"
VERSION = 4

_OPTIONS = ("a0", "a1", "a2", "a3", "a4")
_REQUIRED = ("video", "question", "qid", "type", *_OPTIONS)
_READ = (*_REQUIRED, "answer", "frame_count", "width", "height")
_GROUPS = {"C": "causal", "T": "temporal", "D": "descriptive"}


def recognises(root: Path) -> bool:
    return any(
        find(root, MAP) or re.search(rb"(?i)frame.?count", path.read_bytes()[:1000])
        for path in _tables(root).values()
    )


def files(root: Path) -> list[str]:
    return relative(root, [*_tables(root).values(), find(root, MAP)]) + _videos(root)


def read(root: Path, settings: DataSettings) -> Dataset:
    dataset = Dataset(boxes_from_detector=detects_people(settings))
    paths: dict[str, str] = {}
    with dataset.collecting_faults():
        paths = read_object(find(root, MAP), dict[str, str])
    # By name alone: copies of the videos keep the map's folders, or put them all in one.
    videos = {PurePosixPath(source).stem: source for source in _videos(root)}
    scenes: dict[str, Scene | Fault] = {}

    def read_scene(row: Row) -> Scene:
        name = row("video")
        frames: list[Frame] = []
        if videos:
            path = paths.get(name, name)
            if not (source := videos.get(PurePosixPath(path).name)):
                raise row.fault(f"there is no video {path}.mp4", "Add it")
            frames, _ = sampled_frames(root, source, settings, dataset)
        dataset.shots.update((scene := Scene(name, frames, ())).shots)
        return scene

    for split, table in _tables(root).items():
        with dataset.collecting_faults():
            rows = read_table(table, _REQUIRED, dataset, {"video": ("video_id",)})
            name_unread_columns(rows, _READ, dataset)
            for row in rows:
                with dataset.collecting_faults():
                    scene = read_once(scenes, row("video"), partial(read_scene, row))
                    columns = {"type": row("type").upper(), **row.others(_READ)}
                    dataset.add(_question(row, split, scene), row.file, columns)
    return dataset


def submission(predictions: Mapping[Label, int], answers: Mapping[Label, int]) -> object:
    return {
        key: {"prediction": index, **({"answer": answers[key]} if key in answers else {})}
        for key, index in predictions.items()
    }


def _question(row: Row, split: str, scene: Scene) -> Question:
    if not (group := _GROUPS.get(row("type")[:1].upper())):
        raise row.fault(f"the type {row('type')!r} is unknown", "Start it with C, T or D")
    for column in ("video", "qid", "answer"):
        if not row(column).isdecimal() and (row(column) or column != "answer"):
            raise row.fault(f"the {column} {row(column)!r} is not a whole number", "Restore it")
    question = Question(
        id=f"{row('video')}_{row('qid')}",  # a qid is unique only within its video
        split=split,
        text=row("question"),
        options=tuple(row(column) for column in _OPTIONS),
        answer=int(row("answer")) if row("answer") else None,
        level=group,
        clip=row("video"),
        scene=row("video"),
        shots=scene.during(None),
    )
    return checked(question, row.file, row.record)


def _tables(root: Path) -> dict[str, Path]:
    return {split: path for split in SPLITS if (path := find(root, f"{split}.csv"))}


def _videos(root: Path) -> list[str]:
    return [name for name in walk(root) if is_video(name)]

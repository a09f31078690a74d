"""MVBench, as its files unpack. Results are grouped by task."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from pathlib import Path, PurePosixPath
from statistics import fmean
from string import ascii_lowercase

from storyqa.features.media.footage import walk
from storyqa.features.media.frames import is_image, is_video
from storyqa.features.media.options import row_options
from storyqa.features.media.questions import folder_files, read_folder
from storyqa.features.media.tables import Row
from storyqa.features.records import Dataset, Label
from storyqa.features.settings import DataSettings

LAYOUT = "json/action_sequence.json and the other tasks' files, with the videos' folders below"
VERSION = 3

_FRAMES = "tvqa/frames_fps3_hq"  # a folder of frames for each clip
_TASKS_BY_FOLDER = {
    "star/Charades_v1_480": "action_sequence action_prediction object_interaction",
    "clevrer/video_validation": (
        "object_existence moving_direction moving_count moving_attribute counterfactual_inference"
    ),
    "perception/videos": "object_shuffle action_count state_change character_order",
    "ssv2_video": "action_antonym",
    "Moments_in_Time_Raw/videos": "fine_grained_action",
    "FunQA_test/test": "unexpected_action",
    "sta/sta_video": "action_localization",
    "scene_qa/video": "scene_transition",
    "vlnqa": "egocentric_navigation",
    _FRAMES: "episodic_reasoning",
    "nturgbd": "fine_grained_pose",
}
_FOLDERS = {task: folder for folder, tasks in _TASKS_BY_FOLDER.items() for task in tasks.split()}


def recognises(root: Path) -> bool:
    return bool(_tables(root))


def files(root: Path) -> list[str]:
    return folder_files(root, _tables(root)) + _frames(root)


def read(root: Path, settings: DataSettings) -> Dataset:
    folders = sorted({name.rpartition("/")[0] for name in _frames(root)})
    videos = list(filter(is_video, walk(root)))
    sources: dict[str, str] = {}
    # By every ending of the path. The later videos of data0613 take the place of others.
    for source in sorted(videos + folders, key=lambda source: "data0613/" in source):
        parts = PurePosixPath(source).parts
        sources |= {"/".join(parts[n:]): source for n in range(len(parts))}
    tables = _tables(root)
    notes = []
    pose = root / "json/fine_grained_pose.json"  # its videos are not in the download
    if pose in tables and not any("nturgbd/" in name for name in videos):
        tables.remove(pose)
        notes.append("fine_grained_pose is left out, since there is no folder nturgbd.")
    dataset = read_folder(root, tables, settings, partial(_complete, sources), folders)
    dataset.notes += notes
    dataset.notices += notes
    return dataset


def submission(predictions: Mapping[Label, int], answers: Mapping[Label, int]) -> object:
    """The leaderboard takes each task's accuracy in percent, and no answers."""
    marks = defaultdict(list)
    for key, answer in answers.items():
        task = str(key).partition("/")[0].replace("_", " ").title().replace(" Grained", "-grained")
        for name in (task, "Avg"):
            marks[name].append(100 * int(predictions[key] == answer))
    return {name: fmean(own) for name, own in marks.items()}


def _frames(root: Path) -> list[str]:
    return [name for name in walk(root) if f"{_FRAMES}/" in name and is_image(name)]


def _tables(root: Path) -> list[Path]:
    tasks = sorted(root.glob("json/*.json"))
    return tasks if any(b'"candidates"' in path.read_bytes()[:4096] for path in tasks) else []


def _complete(sources: Mapping[str, str], table: Path, row: Row) -> dict[str, str]:
    """An answer is an option's text, even where that is a number or a letter."""
    options = row_options(row)
    cells = {"id": f"{table.stem}/{row.record.split()[-1]}"}
    if row("answer") in options:
        cells["answer"] = f"option_{ascii_lowercase[options.index(row('answer'))]}"
    video = str(PurePosixPath(_FOLDERS.get(table.stem, ""), row("video")))
    return cells | {"video": sources.get(video, video), "split": "test", "level": table.stem}

"""TVQA and TVQA+. See docs/data.md.

TVQA+'s `bbox` is never read: its boxes were drawn for the words of the right answer.
"""

import math
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct

from storyqa.features.faults import FaultError
from storyqa.features.media.footage import Scene, Span, default_boxes, detects_people
from storyqa.features.media.parsing import json_records, parse_json, read_object, relative
from storyqa.features.media.subtitles import Cue, cue_lines, read_subtitles
from storyqa.features.records import About, Dataset, Frame, Line, Question, checked, tidy
from storyqa.features.settings import DataSettings

LAYOUT = "tvqa_{train,val,test_public}.jsonl or tvqa_plus_{train,val,test}.json"
VERSION = 2

_QUESTION_FILE = re.compile(r"tvqa(?:_plus)?_(train|val|test)\w*\.jsonl?", re.IGNORECASE)
_FRAMES_PER_SECOND = 3
_LAST_CUE_SECONDS = 3.0


class _Question(Struct):
    qid: int
    q: str
    a0: str
    a1: str
    a2: str
    a3: str
    a4: str
    vid_name: str
    show_name: str = "The Big Bang Theory"  # TVQA+ has no other, and does not say
    answer_idx: int | None = None
    ts: str | list[float | None] | None = None


class _Subtitles(Struct):
    vid_name: str
    sub: list[Cue]


class _Joined(Struct):
    """TVQA+'s form: the cues end to end, and when each one starts."""

    sub_text: str
    sub_time: list[float]

    def cues(self, file: str, clip: str) -> list[Cue]:
        texts, starts = self.sub_text.split("<eos>"), self.sub_time
        if len(texts) != len(starts):
            problem = f"it has {len(texts)} lines and {len(starts)} times"
            raise FaultError(file, clip, problem, "Restore the file")
        return list(
            map(Cue, starts, [*starts[1:], starts[-1] + _LAST_CUE_SECONDS], texts, strict=True)
        )


def recognises(root: Path) -> bool:
    return bool(_question_files(root))


def files(root: Path) -> list[str]:
    """A folder of frames stands for the list of its files."""
    paths = [*_question_files(root), *_subtitle_files(root), *_frame_folders(root).values()]
    return relative(root, paths)


def read(root: Path, settings: DataSettings) -> Dataset:
    dataset = Dataset(boxes_from_detector=detects_people(settings))
    lines = _read_subtitles(root, dataset)
    folders = _frame_folders(root)
    scenes: dict[str, Scene] = {}
    for split, file, given in _read_questions(root, dataset):
        name, record = given.vid_name, f"qid {given.qid}"
        with dataset.collecting_faults():
            if name not in scenes:
                frames = _frames(root, folders[name], settings) if name in folders else []
                scenes[name] = Scene(name, frames, lines.get(name, ()))
                dataset.shots.update(scenes[name].shots)
                if lines and name not in lines:
                    problem = f"{name} has no subtitles in {dataset.files['subtitles']}"
                    raise FaultError(file, record, problem, "Add them")
                if folders and not frames:
                    raise FaultError(file, record, f"{name} has no frames", "Add them")
            span = _span(given.ts) if settings.use_timestamps else None
            question = Question(
                id=given.qid,
                split=split,
                text=given.q,
                options=(given.a0, given.a1, given.a2, given.a3, given.a4),
                answer=given.answer_idx,
                level=tidy(given.show_name),
                clip=name,
                scene=name,
                shots=scenes[name].during(span),
                span=span,
            )
            dataset.add(checked(question, file, record), file)
    if any("plus" in path.name.lower() for path in _question_files(root)):
        dataset.notes.append(
            "answers.json is no submission to TVQA+, whose scorer also wants a span and boxes."
        )
    return dataset


def about(sizes: Mapping[str, int], settings: DataSettings) -> About:
    note = "With TVQA's timestamps, which mark where the answer is."
    return About(notes=[note] if settings.use_timestamps else [])


def _near(root: Path, pattern: str) -> list[Path]:
    """In the root, or in the folder that an archive unpacks to."""
    return sorted([*root.glob(pattern), *root.glob(f"*/{pattern}")])


def _question_files(root: Path) -> dict[Path, str]:
    matches = {path: _QUESTION_FILE.fullmatch(path.name) for path in _near(root, "*.[jJ][sS]*")}
    return {path: match[1].lower() for path, match in matches.items() if match}


def _subtitle_files(root: Path) -> list[Path]:
    return (
        _near(root, "[!.]*.srt")
        + _near(root, "[!.]*subtitles*.jsonl")
        + _near(root, "tvqa_plus_subtitles.json")
    )


def _frame_folders(root: Path) -> dict[str, Path]:
    """The folders that hold no folder, under any whose name has "frames" in it."""
    found = {}
    pending = sorted(path for path in root.glob("*frames*") if path.is_dir())
    for folder in pending:
        with os.scandir(folder) as entries:  # the first entry tells; there are millions
            first = next((entry for entry in entries if not entry.name.startswith(".")), None)
        if first and first.name.endswith(".jpg"):
            found[folder.name] = folder
        else:
            pending += sorted(path for path in folder.iterdir() if path.is_dir())
    return found


def _frames(root: Path, folder: Path, settings: DataSettings) -> list[Frame]:
    stride = max(1, round(_FRAMES_PER_SECOND / settings.samples_per_second))
    numbered = {int(path.stem) - 1: path for path in folder.glob("*.jpg") if path.stem.isdecimal()}
    boxes = default_boxes(settings)
    return [
        Frame(path.relative_to(root).as_posix(), number / _FRAMES_PER_SECOND, boxes)
        for number, path in sorted(numbered.items())
        if number % stride == 0
    ]


def _read_questions(root: Path, dataset: Dataset) -> Iterator[tuple[str, str, _Question]]:
    file_of: dict[str, Path] = {}
    for path, split in _question_files(root).items():
        with dataset.collecting_faults():
            if file_of.setdefault(split, path) != path:
                problem = f"{file_of[split].name} holds the {split} split too"
                raise FaultError(path.name, "", problem, "Keep TVQA and TVQA+ in separate folders")
            for record, raw in json_records(path):
                with dataset.collecting_faults():
                    yield split, path.name, parse_json(raw, _Question, path.name, record)


def _read_subtitles(root: Path, dataset: Dataset) -> dict[str, list[Line]]:
    """A clip whose subtitles are faulty has an entry too, so that it is not also called missing."""
    lines: dict[str, list[Line]] = {}
    for path in _subtitle_files(root):
        dataset.files["subtitles"] = path.parent.name if path.suffix == ".srt" else path.name
        with dataset.collecting_faults():
            if path.suffix == ".srt":
                lines[path.stem] = []
                if not (found := read_subtitles(path)):
                    raise FaultError(path.name, "", "it has no lines", "Unpack it again")
                lines[path.stem] = found
            elif path.suffix == ".json":
                for name, clip in read_object(path, dict[str, _Joined]).items():
                    lines[name] = cue_lines(clip.cues(path.name, name), path.name)
            else:
                for record, raw in json_records(path):
                    with dataset.collecting_faults():
                        listed = parse_json(raw, _Subtitles, path.name, record)
                        lines[listed.vid_name] = cue_lines(listed.sub, path.name)
    return lines


def _span(stamps: str | list[float | None] | None) -> Span | None:
    """The whole clip where there is none, as in "NaN-NaN". A reversed one is turned round."""
    with suppress(TypeError, ValueError):
        parts: Any = stamps.split("-") if isinstance(stamps, str) else stamps
        start, end = sorted(map(float, parts))
        if math.isfinite(start) and math.isfinite(end) and start < end:
            return start, end
    return None

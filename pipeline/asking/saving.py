"""`storyqa save`: transcripts and detections as files that can be corrected and read back."""

import csv
import html
import io
from collections.abc import Iterable, Iterator
from datetime import timedelta
from pathlib import Path

import srt

from storyqa.features.faults import UserError
from storyqa.features.files import write_file
from storyqa.features.records import Line
from storyqa.pipeline.runtime.progress import say
from storyqa.pipeline.stages.stage import Job
from storyqa.pipeline.stages.table.people import PEOPLE
from storyqa.pipeline.stages.table.text import transcripts

_BOX_COLUMNS = "video time left top right bottom name behaviour emotion".split()


def save_annotations(job: Job, folder: Path) -> list[Path]:
    """The stages of speech and people must have run. No file is ever replaced."""
    used, files = {stage.name for stage in job.stages}, {}
    if "speech" in used:
        for video, lines in transcripts(job).items():
            files[(folder / video).with_suffix(".srt")] = _subtitles(lines)
    if "detections" in used and (rows := list(_box_rows(job))):
        table = io.StringIO()
        # Empty columns of labels would ask for a meta stream.
        width = None if any(any(row[-2:]) for row in rows) else -2
        csv.writer(table).writerows(row[:width] for row in (_BOX_COLUMNS, *rows))
        files[folder / "boxes.csv"] = table.getvalue()
    if not files:
        raise UserError(
            "There is nothing to save: no speech was transcribed, and nobody was detected. "
            "To look for people, add SET=data.boxes=detector (--set)."
        )
    if len(taken := [path for path in files if path.exists()]) == len(files):
        raise UserError(f"{taken[0]} exists, and may hold corrections. Name another folder.")
    for path, text in files.items():
        if path in taken:
            say(f"{path} exists, and is left as it is.")
        else:
            write_file(path, text.encode("utf-8-sig"))
    return [path for path in files if path not in taken]


def _subtitles(lines: Iterable[Line]) -> str:
    cues = [
        srt.Subtitle(
            0, timedelta(0, one.start), timedelta(0, one.end), html.escape(one.text, False)
        )
        for one in lines
    ]
    return str(srt.compose(cues))


def _box_rows(job: Job) -> Iterator[list[str]]:
    """With those that a table gave, so that the new file can take that table's place."""
    shots = [shot for group in job.groups for shot in job.shots(group, PEOPLE)]
    for frame in (frame for shot in sorted(shots, key=lambda s: s.id) for frame in shot.frames):
        # The "./" keeps a spreadsheet from taking a name for a formula or a number.
        video = frame.source if frame.source[0].isalpha() else f"./{frame.source}"
        for box in frame.boxes:
            corners = [f"{corner:g}" for corner in box.rect] if box.rect else [""] * 4
            labels = box.name, box.behaviour, box.emotion
            yield [video, str(frame.time), *corners, *(label.lstrip("=+-@") for label in labels)]

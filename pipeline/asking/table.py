"""A table of questions on videos, and the same table with its answers."""

import io
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import msgspec

from storyqa.features.faults import UserError, raise_together
from storyqa.features.files import write_file
from storyqa.features.media.library import Library, media_files
from storyqa.features.media.options import row_options
from storyqa.features.media.questions import QUESTION_SPELLINGS
from storyqa.features.media.tables import Row, read_table
from storyqa.features.records import Dataset, tidy
from storyqa.features.settings import DataSettings
from storyqa.pipeline.asking.answer import Answer
from storyqa.pipeline.asking.clip import Query
from storyqa.pipeline.runtime import tables
from storyqa.pipeline.runtime.progress import say

MAX_QUESTIONS = 100_000

_OUTPUT_SUFFIXES = (".csv", ".xlsx", ".jsonl")
_EVIDENCE_SHARE = 0.1  # of its stream's weight; a lighter moment is left out


class QuestionTable:
    """`videos` is one video, a folder of them, or None for the table's own folder."""

    def __init__(self, path: Path, videos: Path | None, settings: DataSettings) -> None:
        dataset, is_one_video = Dataset(), bool(videos and videos.is_file())
        required = ("question",) if is_one_video else ("video", "question")
        self.rows = read_table(path, required, dataset, QUESTION_SPELLINGS)
        root = (videos.parent if is_one_video else videos) if videos else path.parent
        library = cache(lambda: Library(root, media_files(root), settings, dataset))
        self.queries: dict[Path, list[Query]] = defaultdict(list)
        if settings.skip_missing_videos and not is_one_video:
            count, self.rows = (
                len(self.rows),
                [row for row in self.rows if not library().skips(row)],
            )
            dataset.notices.append(f"{count - len(self.rows):,} rows are left out: no such video.")
        if not (0 < len(self.rows) <= MAX_QUESTIONS or dataset.faults):
            problem = f"{path} has {len(self.rows):,} questions to answer"
            raise UserError(f"{problem}. Give 1 to {MAX_QUESTIONS:,}.")
        for row in self.rows:
            with dataset.collecting_faults():
                if videos and is_one_video:
                    video = _require_named(row, videos)
                elif not (video := root / row("video")).is_file():
                    video = root / library().source(row)
                self.queries[video].append(Query(row("question"), row_options(row), row))
        for notice in dataset.notices:
            say(notice)
        raise_together(dataset.faults, subject="The table")


class AnsweredTable(msgspec.Struct):
    rows: list[dict[str, str]]  # each question's own cells
    answers: list[Answer]

    def __str__(self) -> str:
        return tables.comma_separated(self._grid())

    def write(self, path: Path) -> None:
        """As CSV, a workbook or JSON Lines, by its suffix. Text stays text in each."""
        header, *rows = grid = self._grid()
        if (suffix := checked_output(path).suffix.lower()) == ".csv":
            content = f"{self}\n".encode("utf-8-sig")  # Excel takes the mark as a sign of UTF-8
        elif suffix == ".xlsx":
            content = _workbook(grid)
        else:
            records = [dict(zip(header, row, strict=True)) for row in rows]
            content = msgspec.json.Encoder().encode_lines(records)
        write_file(path, content)

    def _grid(self) -> list[list[str]]:
        own = [name for name in dict.fromkeys(name for row in self.rows for name in row) if name]
        added = [_result(answer) for answer in self.answers]
        # An answered table may be asked again, and keeps its earlier answers.
        names = list(added[0])
        while set(names) & set(own):
            names = [f"new_{name}" for name in names]
        return [own + names] + [
            [*(row.get(name, "") for name in own), *result.values()]
            for row, result in zip(self.rows, added, strict=True)
        ]


def checked_output(path: Path) -> Path:
    if path.suffix.lower() not in _OUTPUT_SUFFIXES:
        raise UserError(f"{path} cannot hold the answers. End it in {', '.join(_OUTPUT_SUFFIXES)}.")
    if path.exists():
        raise UserError(f"{path} exists, and would be replaced. Remove it, or name another file.")
    return path


def _require_named(row: Row, video: Path) -> Path:
    name = Path(tidy(row("video")).replace("\\", "/")).name.casefold()
    if name not in ("", tidy(video.name).casefold(), tidy(video.stem).casefold()):
        remedy = "Name the folder of videos in place of one video"
        raise row.fault(f"it is about {row('video')}, and not {video.name}", remedy)
    return video


def _result(answer: Answer) -> dict[str, str]:
    moments = [moment for moment in answer.moments if moment.attention >= _EVIDENCE_SHARE]
    moments = moments or answer.moments[:1]
    return {
        "predicted_answer": answer.options[answer.prediction],
        "probability": f"{answer.probabilities[answer.prediction]:.3f}",
        # With "at", a spreadsheet does not turn a single time into a time of day.
        "evidence_times": ", ".join(dict.fromkeys(f"at {tables.clock(m.start)}" for m in moments)),
        "evidence_lines": " | ".join(moment.text for moment in moments if moment.text),
        "notes": " ".join(answer.notes),
    }


def _workbook(grid: Sequence[Sequence[str]]) -> bytes:
    from openpyxl import Workbook

    book, content = Workbook(), io.BytesIO()
    sheet = book.worksheets[0]
    for down, row in enumerate(grid, 1):
        for across, (name, text) in enumerate(zip(grid[0], row, strict=True), 1):
            if name.endswith("probability") and re.fullmatch(r"[01]\.\d+", text):
                sheet.cell(down, across, float(text))
            else:
                sheet.cell(down, across, tidy(text)).data_type = "s"  # never a formula
    book.save(content)
    return content.getvalue()

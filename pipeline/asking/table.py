"""A table of questions on videos, and the same table with its answers."""

import io
import os
from collections import defaultdict
from collections.abc import Iterable
from datetime import date, time, timedelta
from decimal import Decimal
from functools import cache
from itertools import count, zip_longest
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import msgspec

from storyqa.features.faults import FaultError, UserError, raise_together
from storyqa.features.files import Pathlike, write_file
from storyqa.features.media.library import Library, media_files
from storyqa.features.media.options import row_options
from storyqa.features.media.questions import QUESTION_SPELLINGS, right_answers, row_level
from storyqa.features.media.tables import Row, read_table
from storyqa.features.records import Dataset, tidy
from storyqa.features.settings import DataSettings
from storyqa.pipeline.asking.answer import Answer
from storyqa.pipeline.runtime.progress import clock, counted, say
from storyqa.pipeline.runtime.tables import csv_text
from storyqa.pipeline.scoring.metrics import Scores, level_title, tally
from storyqa.pipeline.stages.film import Query

MAX_QUESTIONS = 100_000

_OUTPUT_SUFFIXES = (".csv", ".xlsx", ".jsonl")
_ADDED = ("predicted_answer", "probability", "evidence_times", "evidence_lines", "notes")
_EVIDENCE_SHARE = 0.1  # of its stream's weight; a lighter moment is left out


class QuestionTable:
    """`videos` is one video, a folder of them, or None for the table's own folder."""

    def __init__(self, path: Path, videos: Path | None, settings: DataSettings) -> None:
        dataset, is_one_video = Dataset(), bool(videos and videos.is_file())
        required = ("question",) if is_one_video else ("video", "question")
        self.rows = read_table(path, required, dataset, QUESTION_SPELLINGS, MAX_QUESTIONS)
        root = (videos.parent if is_one_video else videos) if videos else path.parent
        self.folder = None if is_one_video else root
        library = cache(lambda: Library(root, media_files(root), settings, dataset))
        self.queries: dict[Path, list[Query]] = defaultdict(list)
        asked = self.rows
        if settings.skip_missing_videos and not is_one_video:
            asked = [row for row in self.rows if not library().skips(row)]
            say(f"{counted(len(self.rows) - len(asked), 'row')} left unanswered: no such video.")
        if not (asked or dataset.faults):
            raise UserError(f"{path} has no questions to answer. Add some.")
        for row in asked:
            with dataset.collecting_faults():
                if videos and is_one_video:
                    video = _require_named(row, videos)
                elif not (video := root / row("video")).is_file():
                    video = root / library().source(row)
                span = row.seconds("start"), row.seconds("end")
                query = Query(row("question"), row_options(row), *span, row.file, row.record)
                self.queries[Path(os.path.normpath(video))].append(query)
        for notice in dataset.notices:
            say(notice)
        raise_together(dataset.faults, subject="The table")
        self.right: dict[str, int | None] = {}  # by record
        try:
            read = right_answers(asked)
            self.right = {row.record: read(row) for row in asked}
        except FaultError as error:  # the column may be about something else
            say(f"The accuracy will not be given. {error}")


class AnsweredTable:
    """`answers` has None for each row that is not answered, and `scores` covers the others."""

    def __init__(self, table: QuestionTable, answers: Iterable[Answer]) -> None:
        """The `answers` are to the first of the table's queries, in their order."""
        records = [query.record for own in table.queries.values() for query in own]
        by_record = dict(zip(records, answers, strict=False))
        self._rows, self.answers = table.rows, [by_record.get(row.record) for row in table.rows]
        marks = [
            (row_level(row), int(answer.prediction == right))
            for row, answer in zip(table.rows, self.answers, strict=True)
            if answer and (right := table.right.get(row.record)) is not None
        ]
        self.scores: Scores | None = tally(marks) if marks else None

    def __str__(self) -> str:
        return csv_text(map(_text, row) for row in self._grid())

    @property
    def rows(self) -> list[dict[str, Any]]:
        """With the added columns. A repeated title gets its column's number."""
        titles, *rows = self._grid()
        keys = [f"{t} ({n + 1})" if t in titles[:n] else t for n, t in enumerate(titles)]
        return [dict(zip(keys, row, strict=True)) for row in rows]

    def accuracy(self) -> str:
        if not self.scores:
            return ""
        levels = self.scores.levels
        lines = [
            f"Accuracy: {self.scores.overall:.1%} of {sum(t.questions for t in levels.values()):,}"
        ]
        if any(row("level") for row in self._rows):
            lines += [
                f"  {level_title(k)}: {t.accuracy:.1%} of {t.questions:,}"
                for k, t in levels.items()
            ]
        return "\n".join(lines)

    def write(self, path: Pathlike) -> None:
        """As CSV, a workbook or JSON Lines, by its suffix. Text stays text in each."""
        path = checked_output(path)
        if (suffix := path.suffix.lower()) == ".csv":
            content = f"{self}\n".encode("utf-8-sig")  # Excel takes the mark as a sign of UTF-8
        elif suffix == ".xlsx":
            content = self._workbook()
        else:
            content = msgspec.json.Encoder().encode_lines(self.rows)
        write_file(path, content)

    def _grid(self) -> list[list[Any]]:
        rows = list(map(_by_column, self._rows))
        own = list(dict.fromkeys(column for row in rows for column in row))
        titles, added = [title for title, _ in own], list(_ADDED)
        # An answered table may be asked again, and keeps its earlier answers.
        while set(added) & {name for row in self._rows for name in row.cells}:
            added = [f"new_{name}" for name in added]
        return [titles + added] + [
            [*map(row.get, own), *_result(answer)]
            for row, answer in zip(rows, self.answers, strict=True)
        ]

    def _workbook(self) -> bytes:
        from openpyxl import Workbook
        from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

        book, content = Workbook(), io.BytesIO()
        formats = [(), *(row.formats for row in self._rows)]
        for down, (row, own) in enumerate(zip(self._grid(), formats, strict=True), 1):
            for across, (value, number_format) in enumerate(zip_longest(row, own), 1):
                cell = book.worksheets[0].cell(down, across)
                if _fits_a_workbook(value):
                    cell.value = value
                    cell.number_format = number_format or cell.number_format
                else:
                    cell.value = ILLEGAL_CHARACTERS_RE.sub(" ", _text(value))
                    cell.data_type = "s"  # never a formula
        book.save(content)
        return content.getvalue()


def checked_output(name: Pathlike) -> Path:
    path = writable(name)
    if path.suffix.lower() not in _OUTPUT_SUFFIXES:
        raise UserError(f"{path} cannot hold the answers. End it in {', '.join(_OUTPUT_SUFFIXES)}.")
    if path.exists():
        raise UserError(f"{path} exists, and would be replaced. Remove it, or name another file.")
    return path


def partial_output(path: Path) -> Path:
    """Beside it, so that the same command can be run again."""
    names = (path.with_stem(f"{path.stem}.partial{number}") for number in count(1))
    return next(name for name in names if not name.exists())


def writable(name: Pathlike) -> Path:
    path = Path(name).expanduser()
    try:
        TemporaryFile(dir=path.parent).close()
    except OSError as error:
        problem = f"{path} cannot be written ({error.strerror})"
        raise UserError(f"{problem}. Name a file in a folder that you can write to.") from None
    return path


def _require_named(row: Row, video: Path) -> Path:
    name = Path(tidy(row("video")).replace("\\", "/")).name.casefold()
    if name not in ("", tidy(video.name).casefold(), tidy(video.stem).casefold()):
        remedy = "Name the folder of videos in place of one video"
        raise row.fault(f"it is about {row('video')}, and not {video.name}", remedy)
    return video


def _by_column(row: Row) -> dict[tuple[str, int], Any]:
    """A column is its title, and how many before it have the same."""
    cells: dict[tuple[str, int], Any] = {}
    for title, value in zip_longest(row.titles, row.values):
        column = title or ""
        cells[column, sum(other == column for other, _ in cells)] = value
    return cells


def _result(answer: Answer | None) -> list[Any]:
    if not answer:
        return [None, None, None, None, "Not answered."]
    moments = [moment for moment in answer.moments if moment.attention >= _EVIDENCE_SHARE]
    moments = moments or answer.moments[:1]
    return [
        answer.options[answer.prediction],
        round(answer.probabilities[answer.prediction], 3),
        # With "at", a spreadsheet does not turn a single time into a time of day.
        ", ".join(dict.fromkeys(f"at {clock(moment.start)}" for moment in moments)),
        " | ".join(moment.text for moment in moments if moment.text),
        " ".join(answer.notes),
    ]


def _text(value: object) -> str:
    if isinstance(value, list | dict):
        return msgspec.json.encode(value).decode()
    return "" if value is None else str(value)


def _fits_a_workbook(value: object) -> bool:
    """It has no time zones, and keeps 15 digits of a number."""
    if isinstance(value, int):
        return abs(value) < 10**15
    is_typed = isinstance(value, float | Decimal | date | time | timedelta | None)
    return is_typed and not getattr(value, "tzinfo", None)

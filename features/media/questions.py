"""Tables of questions on a folder of videos: your own, and most benchmarks'. See docs/data.md."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from storyqa.features.faults import FaultError
from storyqa.features.files import fingerprint
from storyqa.features.media.footage import checked_span, walk
from storyqa.features.media.library import (
    VIDEO_SPELLINGS,
    Library,
    box_folders,
    cast_folder,
    media_files,
)
from storyqa.features.media.options import answer_column, answer_reader, option_columns, row_options
from storyqa.features.media.parsing import relative, tables_named
from storyqa.features.media.tables import Row, name_unread_columns, read_table
from storyqa.features.records import Dataset, Label, Question, checked
from storyqa.features.settings import DataSettings

QUESTION_SPELLINGS = {
    "video": (*VIDEO_SPELLINGS, "q_uid"),
    "id": ("question_id", "qid", "uid"),
    "question": ("q", "question_text"),
    "options": ("choices", "candidates"),
    "start": ("start_time", "starttime", "start_s", "start_sec", "start_seconds", "begin"),
    "end": ("end_time", "endtime", "end_s", "end_sec", "end_seconds", "stop"),
}
_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}

# What a dataset's reader knows and its tables do not say: cells to add to a row, or to replace.
Completion = Callable[[Path, Row], dict[str, str]]


def folder_files(root: Path, tables: Sequence[Path | None]) -> list[str]:
    cast = [folder / name for name in walk(folder)] if (folder := cast_folder(root)) else []
    media = media_files(root)
    boxes = [path for own in box_folders(root, media) for path in tables_named(own, "boxes")]
    return relative(root, [*tables, *boxes, *cast]) + media


def read_folder(
    root: Path,
    tables: Sequence[Path],
    settings: DataSettings,
    complete: Completion | None = None,
    frame_folders: Sequence[str] = (),
) -> Dataset:
    dataset, skipped = Dataset(), 0
    library = Library(root, [*media_files(root), *frame_folders], settings, dataset)
    with dataset.collecting_faults():
        library.use_boxes()
    with dataset.collecting_faults():
        library.use_cast()
    for path in tables:
        with dataset.collecting_faults():
            rows = read_table(path, ("video", "question"), dataset, QUESTION_SPELLINGS)
            if complete:
                rows = [row._replace(cells=row.cells | complete(path, row)) for row in rows]
            kept = [row for row in rows if not library.skips(row)]
            skipped += len(rows) - len(kept)
            if kept:
                _read_questions(kept, library, dataset)
    if skipped:
        dataset.notes.append(f"{skipped:,} questions are left out, since their videos are missing.")
        dataset.notices += dataset.notes
    library.finish()
    return dataset


def right_answers(rows: Sequence[Row]) -> Callable[[Row], int | None]:
    """Reads a row's answer in the one way that fits all the rows."""
    column, ways = answer_column(rows)
    answers = []
    for row in rows:
        with suppress(FaultError):  # reported where the row is read
            answers.append((row(column), row_options(row)))
    read = answer_reader(answers, rows[0].file, ways)
    return lambda row: read(row._replace(cells={"answer": row(column)}), row_options(row))


def row_level(row: Row) -> Label:
    number = re.fullmatch(r"(\d{1,9})(?:[.,]0+)?", row("level") or "1")
    return int(number[1]) if number else row("level").casefold()


def _read_questions(rows: Sequence[Row], library: Library, dataset: Dataset) -> None:
    column, _ = answer_column(rows)
    read = {*QUESTION_SPELLINGS, column, "level", "split"}
    for row in rows:
        if not row("options"):
            read.update(option_columns(row).values())
    name_unread_columns(rows, read, dataset)
    labelled = set()
    read_answer = right_answers(rows)
    for row in rows:
        with suppress(FaultError):  # reported below
            if row(column):
                labelled.add(library.source(row))
    first_seen: dict[tuple[str, str], str] = {}
    for row in rows:
        with dataset.collecting_faults():
            source = library.source(row)
            options = row_options(row)
            scene, seconds = library.scene(source)
            span = checked_span(
                row.seconds("start"), row.seconds("end"), seconds, row.file, row.record
            )
            split = _split(row, source, source in labelled)
            # Not the row's number, so that adding or sorting rows renames no question.
            wording = [text.split() for text in (row("question"), *options)]
            key = row("id") or f"{source}#{fingerprint(wording, span)[:8]}"
            first = first_seen.setdefault((split, key), row.record)
            if first != row.record:
                raise row.fault(f"it repeats {first}", "Remove one, or give it an id")
            question = Question(
                id=key,
                split=split,
                text=row("question"),
                options=options,
                answer=read_answer(row),
                level=row_level(row),
                clip=source,
                scene=source,
                shots=scene.during(span),
                span=span,
            )
            dataset.add(checked(question, row.file, row.record), row.file, row.others(read))


def _split(row: Row, source: str, is_labelled: bool) -> str:
    """Without a stated one, it follows from the video's name, so new videos move no other."""
    if given := row("split"):
        if given.casefold() not in _SPLIT_NAMES:
            raise row.fault(f"there is no split {given!r}", "Use train, val or test")
        return _SPLIT_NAMES[given.casefold()]
    if "split" in row.cells:
        raise row.fault("the split is empty", "Fill it in, or remove the column")
    draw = int(fingerprint(PurePosixPath(source).stem.casefold()), 16) % 100
    return "test" if draw >= 85 or not is_labelled else "val" if draw >= 70 else "train"

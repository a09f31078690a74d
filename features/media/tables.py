"""A table in CSV, JSON, Parquet or a workbook, read the same however it was saved."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import time, timedelta
from functools import cache
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile
from zlib import error as DecompressionError

from storyqa.features.faults import FaultError
from storyqa.features.media.parsing import (
    json_records,
    parse_json,
    parse_number,
    parse_seconds,
    read_text,
)
from storyqa.features.records import Dataset

Spellings = Mapping[str, Sequence[str]]

AS_GIVEN = "_given"  # a cell in which a reader keeps a whole row; no column's name starts like it

_COPIED = "not read as input, and only copied to the results"
_SEPARATORS = ",;\t|"
_ROWS_ABOVE_HEADER = 20


class Row(NamedTuple):
    file: str
    record: str
    cells: dict[str, str]  # as text, by the columns' plain names
    # The row as it came, cell by cell. Only a workbook has number formats.
    titles: Sequence[str] = ()
    values: Sequence[Any] = ()
    formats: Sequence[str] = ()
    times_of_day: Collection[str] = ()  # the columns that a workbook holds as hours and minutes

    def __call__(self, column: str) -> str:
        return self.cells.get(column, "")

    def others(self, read: Collection[str]) -> dict[str, str]:
        """The filled cells of the columns that are not `read`."""
        return {key: cell for key, cell in self.cells.items() if key and cell and key not in read}

    def as_given(self) -> dict[str, str]:
        """A cell that carries the row through the shards, for a submission that repeats it."""
        record = dict(zip(self.titles, self.values, strict=True))
        return {AS_GIVEN: json.dumps([int(self.record.split()[-1]), record], default=str)}

    def fault(self, problem: str, remedy: str) -> FaultError:
        return FaultError(self.file, self.record, problem, remedy)

    def number(self, column: str) -> float:
        return parse_number(self(column), column, self.file, self.record)

    def seconds(self, column: str) -> float | None:
        if column in self.times_of_day:
            problem = f"the {column} is stored as hours:minutes, and may mean minutes:seconds"
            remedy = "Write it as seconds or in full, such as 0:01:15, in a cell formatted as text"
            raise self.fault(problem, remedy)
        return parse_seconds(self(column), column, self.file, self.record)


def read_table(
    path: Path,
    required: Collection[str],
    dataset: Dataset,
    spellings: Spellings | None = None,
    limit: int | None = None,
) -> list[Row]:
    """Column names are in lower case with underscores. Faulty rows go to `dataset.faults`.

    A column is known by the first of its `spellings` that the table has. Reading stops with a fault
    at the first row past the `limit`.
    """
    layout = _Layout(path.name, required, spellings or {}, limit, dataset)
    match path.suffix.lower():
        case ".xlsx":
            return _sheet_rows(path, layout)
        case ".parquet":
            return list(layout.record_rows(_parquet_records(path)))
        case ".json" | ".jsonl":
            return list(layout.record_rows(json_records(path)))
    return list(_csv_rows(read_text(path), layout))


def name_unread_columns(
    rows: Sequence[Row], read: Collection[str], dataset: Dataset, fate: str = _COPIED
) -> None:
    names = dict.fromkeys(name for row in rows for name in row.others(read) if name != AS_GIVEN)
    if names:
        dataset.notices.append(f"{rows[0].file}: these columns are {fate}: {', '.join(names)}.")


def column_name(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


class _Line(NamedTuple):
    number: int
    values: Sequence[Any]
    formats: Sequence[str] = ()


class _Layout(NamedTuple):
    file: str
    required: Collection[str]
    spellings: Spellings
    limit: int | None
    dataset: Dataset

    def names(self, written: Iterable[object]) -> list[str]:
        names = [column_name(_cell(name)) for name in written]
        for name, others in self.spellings.items():
            if first := next((other for other in (name, *others) if other in names), None):
                names = [name if own == first else own for own in names]
        return names

    def header[T](self, candidates: Iterable[tuple[T, Sequence[object]]]) -> tuple[T, list[str]]:
        """The first of the candidates that names the required columns, with its titles."""
        closest: set[str] = set()
        for place, written in candidates:
            closest = max(closest, set(self.names(written)) & set(self.required), key=len)
            if len(closest) == len(self.required):
                return place, ["" if title is None else str(title) for title in written]
        missing = ", ".join(name for name in self.required if name not in closest)
        remedy = f"Name the columns {', '.join(self.required)}, each in a cell of the first row"
        raise FaultError(self.file, "the header", f"there is no column {missing}", remedy)

    def distinct_names(self, titles: Sequence[str], record: str) -> list[str]:
        names = self.names(titles)
        if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
            raise FaultError(self.file, record, f"{repeated[0]} appears twice", "Rename one")
        return names

    def limited[T](self, rows: Iterable[T]) -> Iterator[T]:
        for count, row in enumerate(rows):
            if count == self.limit:
                problem = f"it has more than {count:,} rows"
                raise FaultError(self.file, "", problem, "Split it into several tables")
            yield row

    def grid_rows(self, titles: list[str], grid: Iterable[_Line]) -> Iterator[Row]:
        names = self.distinct_names(titles, "the header")
        plain = list(map(column_name, titles))
        filled = (line for line in grid if any(map(_cell, line.values)))
        for number, values, formats in self.limited(filled):
            texts = list(map(_cell, values))
            if all(column_name(a) == b for a, b in zip_longest(texts, plain, fillvalue="")):
                continue  # the header again, where two tables were joined
            cells = dict(zip_longest(names, texts[: len(names)], fillvalue=""))
            formatted = zip(names, values, formats, strict=False)
            times = [name for name, *cell in formatted if _is_time_of_day(*cell)]
            yield Row(self.file, f"row {number}", cells, titles, values, formats, times)

    def record_rows(self, records: Iterable[tuple[str, Any]]) -> Iterator[Row]:
        names = cache(lambda titles: self.distinct_names(titles, "the keys"))
        for record, given in self.limited(records):
            with self.dataset.collecting_faults():
                if not isinstance(given, dict):
                    given = parse_json(given, dict[str, Any], self.file, record)
                titles, values = tuple(given), tuple(given.values())
                cells = dict(zip(names(titles), map(_cell, values), strict=True))
                row = Row(self.file, record, cells, titles, values)
                if missing := [name for name in self.required if name not in cells]:
                    raise row.fault(f"it has no {' or '.join(missing)}", "Add it; see docs/data.md")
                yield row


def _is_time_of_day(value: object, number_format: str) -> bool:
    """Excel makes five minutes of a typed 0:05, and shows them without seconds."""
    if isinstance(value, time):
        value = timedelta(hours=value.hour, minutes=value.minute, seconds=value.second)
    if not (isinstance(value, timedelta) and value) or value % timedelta(minutes=1):
        return False
    return not re.search(r"(?i):s|\[s", number_format)


def _cell(value: object) -> str:
    """As a person would have typed it. A list stays one cell, as JSON."""
    if value is None or value != value:  # NaN, as pandas writes an empty cell
        return ""
    if isinstance(value, list | tuple):
        return json.dumps(list(map(_cell, value)), ensure_ascii=False)
    if isinstance(value, timedelta):
        return str(value.total_seconds())
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).strip()


def _csv_rows(text: str, layout: _Layout) -> Iterator[Row]:
    lines = io.StringIO(text).readlines()
    top = lines[: 2 * _ROWS_ABOVE_HEADER]  # a title may span lines
    (above, separator), titles = layout.header(_csv_headers(top))
    grid = csv.reader(lines[above:], delimiter=separator, skipinitialspace=True, strict=True)
    try:
        next(grid)
        body = (_Line(*line) for line in enumerate(grid, above + 2))
        for row in layout.grid_rows(titles, body):
            with layout.dataset.collecting_faults():
                if any(map(_cell, row.values[len(titles) :])):
                    remedy = "Put quotes around text that holds the separator"
                    raise row.fault("it has more cells than the header", remedy)
                yield row
    except csv.Error as error:
        record = f"line {above + grid.line_num}"
        remedy = "Look for a quote that is not closed"
        raise FaultError(layout.file, record, str(error), remedy) from None


def _csv_headers(lines: Sequence[str]) -> Iterator[tuple[tuple[int, str], list[str]]]:
    for above in range(min(len(lines), _ROWS_ABOVE_HEADER)):
        ways = []
        for separator in _SEPARATORS:
            with suppress(csv.Error):
                titles = next(csv.reader(lines[above:], delimiter=separator, skipinitialspace=True))
                ways.append(((above, separator), titles))
        # A wrong separator leaves quotes in the cells, or makes fewer cells.
        yield from sorted(ways, key=lambda way: ("".join(way[1]).count('"'), -len(way[1])))


def _sheet_rows(path: Path, layout: _Layout) -> list[Row]:
    with _sheets(path, data_only=True) as sheets:  # an error cell is its text, such as "#DIV/0!"
        tops = {name: list(islice(_lines(one), _ROWS_ABOVE_HEADER)) for name, one in sheets.items()}
        (name, above), titles = layout.header(
            ((name, line.number), line.values) for name, top in tops.items() for line in top
        )
        rows = list(layout.grid_rows(titles, _lines(sheets[name], above + 1)))
    if others := ", ".join(other for other, top in tops.items() if top and other != name):
        layout.dataset.notices.append(f"{path.name}: these sheets are not read: {others}.")
    values = {row.record: dict(enumerate(row.values)) for row in rows}
    with _sheets(path, data_only=False) as sheets:
        results = [
            values.get(f"row {number}", {}).get(place)
            for number, written, _ in _lines(sheets[name], above + 1)
            for place, cell in enumerate(written)
            if str(cell).startswith("=")
        ]
    if results and all(result is None for result in results):
        remedy = "Open and save it in a spreadsheet program"
        raise FaultError(path.name, "", "its formulas have never been calculated", remedy)
    return rows


@contextmanager
def _sheets(path: Path, data_only: bool) -> Iterator[dict[str, Any]]:
    """They are parsed as they are read, so damage can show at any time."""
    from openpyxl import load_workbook

    try:
        with closing(load_workbook(path, read_only=True, data_only=data_only)) as book:
            yield {sheet.title: sheet for sheet in book.worksheets}
    except (BadZipFile, DecompressionError, LookupError, ValueError, SyntaxError) as error:
        problem = f"it is not a workbook that can be opened ({error})"
        raise FaultError(path.name, "", problem, "Save it as .xlsx, without a password") from None


def _lines(sheet: Any, first: int = 1) -> Iterator[_Line]:
    """The rows that hold anything, each up to its last value."""
    sheet.reset_dimensions()  # the stated size counts cells that are only coloured, or is wrong
    for number, cells in enumerate(sheet.iter_rows(min_row=first), first):
        if filled := [cell.column for cell in cells if cell.value is not None]:
            own = cells[: filled[-1]]
            yield _Line(number, [cell.value for cell in own], [cell.number_format for cell in own])


def _parquet_records(path: Path) -> Iterator[tuple[str, Any]]:
    from pyarrow import ArrowException, parquet

    try:
        batches = parquet.ParquetFile(path).iter_batches(batch_size=4096)
        for number, record in enumerate(chain.from_iterable(b.to_pylist() for b in batches), 1):
            yield f"row {number}", record
    except ArrowException as error:
        problem = f"it is not a whole Parquet file ({error})"
        raise FaultError(path.name, "", problem, "Download or export it again") from None

"""The reader that every table goes through."""

import csv
import json
import tracemalloc
from datetime import time, timedelta

import pyarrow.parquet
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from openpyxl import Workbook
from openpyxl.styles import PatternFill

from storyqa.features.faults import FaultError
from storyqa.features.media.tables import read_table
from storyqa.features.records import Dataset

TEXT = st.text(",;\t|\"'\n #%xy7", max_size=8)


def read(path, **options):
    dataset = Dataset()
    rows = read_table(path, ("question",), dataset, **options)
    assert dataset.faults == []
    return rows


def sheet_of(*rows):
    sheet = Workbook().active
    for row in rows:
        sheet.append(row)
    return sheet


@settings(max_examples=300)
@given(
    titles=st.lists(TEXT, min_size=2, max_size=4),
    place=st.integers(0, 4),
    cells=st.lists(st.lists(TEXT, min_size=4, max_size=4), min_size=1, max_size=3),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
@example(["Notes, if any", "x"], 0, [["easy", "y", "", ""]], ",", csv.QUOTE_MINIMAL)
@example(["a,question,b,c,d", "x"], 2, [["easy", "y", "", ""]], ";", csv.QUOTE_ALL)
def test_any_table_that_csv_writes_reads_back(
    tmp_path_factory, titles, place, cells, separator, quoting
):
    table = [[f"c{n}{title}z" for n, title in enumerate(titles)]]
    table += [row[: len(titles)] for row in cells]
    for number, row in enumerate(table):
        row.insert(place, "Who?" if number else "question")
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=separator, quoting=quoting).writerows(table)
    rows = read(path)
    assert [row.titles for row in rows] == [table[0]] * len(cells)
    assert [list(row.cells.values()) for row in rows] == [
        [cell.strip() for cell in row] for row in table[1:]
    ]


def test_two_keys_of_one_meaning_are_refused(tmp_path):
    (path := tmp_path / "t.jsonl").write_text('{"question": "Who?", "Question #": 3}')
    assert read_table(path, ("question",), dataset := Dataset()) == []
    assert "question appears twice" in str(dataset.faults[0])


@pytest.mark.parametrize(
    ("value", "number_format", "seconds"),
    [
        (time(0, 5), "h:mm", None),
        (time(1, 15), "hh:mm AM/PM", None),
        (timedelta(minutes=5), "[h]:mm", None),
        (time(0, 0), "h:mm", 0),
        (time(0, 5, 30), "h:mm", 330),
        (time(0, 5), "h:mm:ss", 300),
        (timedelta(minutes=5), "[h]:mm:ss", 300),
        (time(0, 1, 15, 500_000), "mm:ss.0", 75.5),
        ("0:05", "@", 5),
    ],
)
def test_hours_and_minutes_in_a_workbook_are_no_time(tmp_path, value, number_format, seconds):
    sheet = sheet_of(["question", "start"], ["Who?", value])
    sheet["B2"].number_format = number_format
    sheet.parent.save(path := tmp_path / "t.xlsx")
    [row] = read(path)
    if seconds is None:
        with pytest.raises(FaultError, match=r"t.xlsx, row 2: the start .* Write it as seconds"):
            row.seconds("start")
    else:
        assert row.seconds("start") == seconds


def test_a_coloured_cell_far_below_takes_no_memory(tmp_path):
    sheet = sheet_of(["question", "level"], ["Who?"], [], ["Why?", 2])
    sheet["Z100000"].fill = PatternFill("solid", fgColor="FFFF00")
    sheet.parent.save(path := tmp_path / "t.xlsx")
    tracemalloc.start()
    rows = read(path, limit=2)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert [(row.record, row("level")) for row in rows] == [("row 2", ""), ("row 4", "2")]
    assert peak < 10e6


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "jsonl", "json", "parquet"])
def test_reading_stops_at_the_limit(tmp_path, suffix):
    path, records = tmp_path / f"t.{suffix}", [{"question": "Who?"}] * 3
    if suffix == "xlsx":
        sheet_of(["question"], *[["Who?"]] * 3).parent.save(path)
    elif suffix == "parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path)
    else:
        lines = "\n".join(map(json.dumps, records))
        texts = {"csv": "question\n" + "Who?\n" * 3, "jsonl": lines, "json": json.dumps(records)}
        path.write_text(texts[suffix])
    assert len(read(path, limit=3)) == 3
    if suffix == "csv":  # this would be a fault of its own, if it were reached
        path.write_text(path.read_text() + '"Who')
    with pytest.raises(FaultError, match="more than 2 rows"):
        read(path, limit=2)

"""`storyqa ask --questions`."""

import csv
import json

import pytest
from openpyxl import load_workbook

from storyqa.pipeline.ask import Answerer
from tests.support import invoke, plain_pictures, write_video

TABLE = """Video;Question;A;B;Start;Shelf
b;=1+1 or what?;dark;bright;0:02.5;007
a.mp4;How is it?;@dark;bright;;
b;And then?;up;down;;x
"""


@pytest.fixture
def ask(tmp_path, ready):
    for name, count in (("a", 4), ("b", 6)):
        write_video(tmp_path / f"{name}.mp4", plain_pictures(count), rate=1)
    (tmp_path / "asked.csv").write_text(TABLE)
    return lambda *words: invoke(
        "ask", "--questions", tmp_path / "asked.csv", "--config", ready, "--work", tmp_path, *words
    )


def test_each_row_gets_the_answer_that_it_would_get_alone(ask, tmp_path, ready):
    rows = list(csv.DictReader(ask().stdout.splitlines()))
    assert [row["question"] for row in rows] == ["'=1+1 or what?", "How is it?", "And then?"]
    alone = Answerer(configs=[str(ready)]).ask(
        tmp_path / "b.mp4", "=1+1 or what?", ["dark", "bright"], start=2.5
    )
    assert rows[0]["predicted_answer"] == alone.options[alone.prediction]
    assert float(rows[0]["probability"]) == pytest.approx(max(alone.probabilities), abs=2e-3)
    assert sorted(rows[0]["evidence_times"].split(", ")) == [f"at 0:0{n}.0" for n in (3, 4, 5)]


def test_text_stays_text_and_no_file_is_replaced(ask, tmp_path):
    for name in ("out.xlsx", "out.jsonl"):
        assert ask("--output", tmp_path / name).exit_code == 0
    row = load_workbook(tmp_path / "out.xlsx").active[2]
    assert [(c.value, c.data_type) for c in (row[1], row[5])] == [
        ("=1+1 or what?", "s"),
        ("007", "s"),
    ]
    assert json.loads((tmp_path / "out.jsonl").read_text().splitlines()[1])["a"] == "@dark"
    for option in ("--output", "--report"):
        assert "would be replaced" in ask(option, tmp_path / "asked.csv").stderr
    assert (tmp_path / "asked.csv").read_text() == TABLE


def test_faulty_rows_are_listed_before_anything_is_encoded(ask, tmp_path):
    assert "row 3: it is about a.mp4, and not b.mp4" in ask(tmp_path / "b.mp4").stderr
    (tmp_path / "asked.csv").write_text(TABLE + "a;Late?;x;y;1:00;\nb;;x;y;;\n")
    refusal = ask().stderr
    assert "row 5: it starts at 60 s" in refusal and "row 6: the question is empty" in refusal
    assert not list(tmp_path.rglob("*.h5"))

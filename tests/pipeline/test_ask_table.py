"""`storyqa ask --questions`."""

import csv
import json
from datetime import datetime

import pytest
from openpyxl import Workbook, load_workbook

from storyqa.pipeline.ask import Answerer
from storyqa.pipeline.asking import table
from storyqa.pipeline.scoring import predict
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
    assert [row["Question"] for row in rows] == ["'=1+1 or what?", "How is it?", "And then?"]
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
    assert json.loads((tmp_path / "out.jsonl").read_text().splitlines()[1])["A"] == "@dark"
    for option in ("--output", "--report"):
        assert "would be replaced" in ask(option, tmp_path / "asked.csv").stderr
    assert (tmp_path / "asked.csv").read_text() == TABLE


def test_faulty_rows_are_listed_before_anything_is_encoded(ask, tmp_path):
    assert "row 3: it is about a.mp4, and not b.mp4" in ask(tmp_path / "b.mp4").stderr
    (tmp_path / "asked.csv").write_text(TABLE + "a;Late?;x;y;1:00;\nb;;x;y;;\n")
    refusal = ask().stderr
    assert "row 5: it starts at 60 s" in refusal and "row 6: the question is empty" in refusal
    assert not list(tmp_path.rglob("*.h5"))


def test_a_workbook_comes_back_as_it_came(ask, tmp_path, ready):
    titles = ["#", "Video", "The Day", None, "Question", "A", "B", "%", None, "Said"]
    cells = [
        1,
        "a",
        datetime(2024, 2, 1),
        "x",
        "How many?",
        2,
        3.5,
        0.25,
        True,
        "one\ntwo  ",
        "far",
    ]
    sheet = (book := Workbook()).active
    sheet.append(titles)
    sheet.append(cells)
    sheet["H2"].number_format = "0%"
    book.save(tmp_path / "asked.xlsx")
    answered = Answerer(configs=[str(ready)]).ask_table(tmp_path / "asked.xlsx")
    for name in ("out.xlsx", "out.jsonl", "out.csv"):
        answered.write(tmp_path / name)
    sheet = load_workbook(tmp_path / "out.xlsx").active
    header, row = sheet.values
    assert (list(header[:12]), list(row[:11])) == ([*titles, None, "predicted_answer"], cells)
    assert sheet["H2"].number_format == "0%" and answered.scores is None
    record = json.loads((tmp_path / "out.jsonl").read_text())
    assert list(record.values())[:11] == [*cells[:2], "2024-02-01T00:00:00", *cells[3:]]
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        header, row = csv.reader(file)
    assert (header[:4], row[:11]) == (["#", "Video", "The Day", ""], list(map(str, cells)))


def test_an_answer_column_gives_the_accuracy_by_level(ask, tmp_path):
    # One question with each answer in turn, so that the model gets half of them right.
    rows = [f"a,Which?,dark,bright,{end}" for end in ("A,1", "B,1", "A,Hard", "B,Hard", ",1")]
    text = "\n".join(["video,question,A,B,answer,level", *rows])
    (tmp_path / "asked.csv").write_text(text)
    expected = "Accuracy: 50.0% of 4\n  Level 1: 50.0% of 2\n  hard: 50.0% of 2"
    printed = ask()
    assert expected in printed.stderr and len(printed.stdout.splitlines()) == 6
    assert expected in ask("--output", tmp_path / "out.csv").stdout
    assert json.loads(ask("--json").stdout)["scores"]["levels"]["hard"]["correct"] == 1
    (tmp_path / "asked.csv").write_text(text.replace("B,Hard", "dim,Hard"))
    printed = ask()
    assert printed.exit_code == 0 and "Accuracy" not in printed.stderr
    assert "will not be given. asked.csv, row 5: the answer 'dim'" in printed.stderr


def test_what_would_fail_later_fails_before_anything_is_encoded(ask, tmp_path, monkeypatch):
    for option in ("--output", "--report"):
        for folder in ("missing", "a.mp4"):
            assert "cannot be written" in ask(option, tmp_path / folder / "out.csv").stderr
    same = tmp_path / "out.csv"
    assert "different files" in ask("--output", same, "--report", same).stderr
    (tmp_path / "asked.csv").write_text(TABLE + f"a;Long?;{'dark ' * 300};y;;\n")
    assert "asked.csv, row 5: it or an option has" in ask().stderr
    monkeypatch.setattr(table, "MAX_QUESTIONS", 3)
    assert "more than 3 rows" in ask().stderr
    assert not list(tmp_path.rglob("*.h5"))


def test_ctrl_c_keeps_the_answers_that_are_done(ask, tmp_path, monkeypatch):
    score = predict.answer_alone

    def score_once(model, question, *others):
        if question.id:
            raise KeyboardInterrupt
        return score(model, question, *others)

    monkeypatch.setattr(predict, "answer_alone", score_once)
    stopped = ask("--output", tmp_path / "out.jsonl")
    assert stopped.exit_code == 130 and "answers to 1 of 3 rows" in stopped.stderr
    assert "out.partial1.jsonl" in stopped.stdout
    rows = map(json.loads, (tmp_path / "out.partial1.jsonl").read_text().splitlines())
    assert [row["predicted_answer"] is not None for row in rows] == [True, False, False]
    monkeypatch.setattr(predict, "answer_alone", score)
    assert ask("--output", tmp_path / "out.jsonl").exit_code == 0


def test_a_row_whose_video_is_skipped_stays_in_the_table(ask, tmp_path):
    (tmp_path / "asked.csv").write_text(TABLE.replace("a.mp4", "gone"))
    rows = list(csv.DictReader(ask("--set", "data.skip_missing_videos=true").stdout.splitlines()))
    assert [row["notes"] == "Not answered." for row in rows] == [False, True, False]


def test_the_faults_of_all_videos_are_listed_together(ask, tmp_path):
    for name in ("a", "b"):
        (tmp_path / f"{name}.srt").write_text("")
    said = ask().stderr
    assert "has 2 faults" in said and "a.srt" in said and "b.srt" in said

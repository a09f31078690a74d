import json
import shutil

import pytest

from storyqa.features.datasets import read_dataset
from storyqa.features.records import Box
from storyqa.features.settings import DataSettings
from tests.support import plain_pictures, write_video

CLEAN = """video,question,option_a,option_b,option_c,answer,start,end
film.mp4,"Who, then?",Zoë,Bo,Cy,B,1.5,12
film.mp4,Where?,in,out,,in,,
"""
HEADER = "video,question,option_a,option_b,option_c,answer\n"


@pytest.fixture
def read(tmp_path):
    write_video(tmp_path / "film.mp4", plain_pictures(125))

    def read(text, encoding="utf-8", name="questions.csv"):
        for old in tmp_path.glob("[qQ]uestions.*"):
            old.unlink()
        (tmp_path / name).write_bytes(text.encode(encoding))
        return read_dataset(tmp_path, "videos", DataSettings())

    return read


def test_a_question_needs_only_the_shots_in_its_span(read):
    dataset = read(CLEAN)
    first, second = sorted(dataset.questions, key=lambda question: question.text, reverse=True)
    assert (first.options, first.answer, first.span) == (("Zoë", "Bo", "Cy"), 1, (1.5, 12))
    assert (second.options, second.answer, second.span) == (("in", "out"), 0, None)
    assert (len(first.shots), len(second.shots), dataset.boxes_from_detector) == (2, 3, True)


@pytest.mark.parametrize(
    "form",
    [
        (CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN, "cp1252"),
        (CLEAN.replace("ë", "e\N{COMBINING DIAERESIS}"),),
        (CLEAN.replace(",", "\t").replace("\t ", ", "), "utf-16"),
        ("sep=;\n" + CLEAN.replace(",", ";").replace("; ", ", ").replace("1.5", "1,5"),),
        (
            "My quiz,,\n\n"
            + CLEAN.replace("option_", " Option ").replace("video", "VIDEO")
            + ",,,\n",
        ),
        (
            CLEAN.replace("film.mp4", "Film")
            .replace("1.5,12", "0:01.5,00:00:12")
            .replace(",B,", ",bo,"),
        ),
        (CLEAN, "utf-8", "Questions.CSV"),
    ],
)
def test_the_table_reads_the_same_however_it_was_saved(read, form):
    assert read(*form) == read(CLEAN)


def test_json_lines_read_like_the_table(read):
    common = {"video": "film.mp4", "option_c": None}
    rows = [
        {"question": "Who, then?", "option_a": "Zoë", "option_b": "Bo", "option_c": "Cy"}
        | {"answer": "b", "start": 1.5, "end": 12},
        {"question": "Where?", "option_a": "in", "option_b": "out", "answer": "A"},
    ]
    text = "\n\n".join(json.dumps(common | row) for row in rows)
    assert read(text, name="questions.jsonl") == read(CLEAN)


@pytest.mark.parametrize(
    ("options", "answers", "expected"),
    [
        ("x,y,z", ["0", "2"], [0, 2]),
        ("x,y,z", ["1", "3.0"], [0, 2]),
        ("x,y,z", ["option_b", "(c)"], [1, 2]),
        ("10,20,30", ["20", "30"], [1, 2]),
        ("x,y,z", ["1", "2"], "counted from 0 or numbers counted from 1"),
        ("x,y,z", ["0", "3"], "is no option's text or letter"),
        ("3,2,1", ["3", "1"], "options' texts or numbers counted from 1"),
        ("B,A,C", ["A", "B"], "options' texts or letters"),
    ],
)
def test_an_answer_is_never_guessed(read, options, answers, expected):
    dataset = read(HEADER + "".join(f"film,Q{n},{options},{a}\n" for n, a in enumerate(answers)))
    if isinstance(expected, str):
        assert expected in str(dataset.faults[0])
    else:
        assert [q.answer for q in sorted(dataset.questions, key=lambda q: q.text)] == expected


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (CLEAN.replace('"', ""), "row 2: it has more cells than the header"),
        (CLEAN.replace('?"', "?"), "a quote that is not closed"),
        (CLEAN.replace("question", "query"), "there is no column question"),
        (CLEAN.replace("film.mp4,W", "../flim.mp4,W"), "The nearest is film.mp4"),
        (CLEAN.replace("1.5,12", "01:30:00,"), "outside the video's 25.0 s"),
        (CLEAN.replace("1.5,12", '"1,500",'), "could mark decimals or thousands"),
        (CLEAN.replace("Zoë,Bo", ",Bo"), "option_a is empty"),
        (CLEAN + CLEAN.splitlines()[2], "row 4: it repeats row 3"),
    ],
)
def test_what_is_ambiguous_gets_its_cause(read, text, problem):
    assert problem in str(read(text).faults[0])


def test_splits_go_by_video_and_stay_as_videos_are_added(read, tmp_path):
    def splits(count):
        for n in range(count):
            shutil.copy(tmp_path / "film.mp4", tmp_path / f"v{n}.mp4")
        rows = "".join(f"v{n},Q{k},x,y,z,x\n" for n in range(count) for k in range(3))
        return {(question.clip, question.split) for question in read(HEADER + rows).questions}

    few, many = splits(10), splits(30)
    assert len(many) == 30 and few < many
    assert {split for _, split in many} == {"train", "val", "test"}


def test_boxes_and_subtitles_beside_the_video_are_used(read, tmp_path):
    (tmp_path / "film.en.srt").write_text("1\n00:00:09,000 --> 00:00:11,000\nBo: Hello\n")
    boxes = "video;time;left;top;right;bottom;Name;Behavior\nfilm;2;1;2;30;40;bo;Walk\n"
    (tmp_path / "boxes.csv").write_text(boxes)
    dataset = read(CLEAN)
    first, second = dataset.shots.values()
    assert first.frames[0].boxes == (Box((1, 2, 30, 40), "Bo", "walk"),)
    assert first.lines == second.lines != () and not dataset.boxes_from_detector

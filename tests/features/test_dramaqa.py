import json

import pytest

from storyqa.features.datasets import dramaqa, read_dataset
from storyqa.features.records import Box, Line
from storyqa.features.settings import DataSettings
from storyqa.features.tokens import meta_lines, sentence

ONE, THREE = "Show01_002_0011", "Show01_002_0013"


def person(name, corners, behavior="none", emotion="Neutral"):
    rect = dict(zip(("min_x", "min_y", "max_x", "max_y"), corners, strict=True))
    return {
        "person_id": name,
        "person_info": {"full_rect": rect, "behavior": behavior, "emotion": emotion},
    }


def question(qid, vid, shots, **changes):
    asked = {
        "que": " Who  is it? ",
        "answers": ["a", "b", "a"],
        "correct_idx": 2,
        "q_level_logic": 3,
    }
    return {"qid": qid, "vid": vid, "shot_contained": shots, **asked, **changes}


SPANNING = {"st": "10.5", "et": "12", "speaker": "None", "utter": "I(Ann) am\nhere."}
SCRIPT = {
    ONE: {"contained_subs": [SPANNING, {"st": "9", "et": "10", "speaker": "Bo", "utter": "Hi"}]},
    "Show01_002_0012": ".",
    THREE: {"contained_subs": [SPANNING]},
}
VISUAL = {
    ONE: [
        {"frame_id": f"{ONE}_IMAGE_0000000258", "persons": [person("ann", [""] * 4, "", "")]},
        {
            "frame_id": f"{ONE}_IMAGE_0000000250",
            "persons": [person("ANN", [-1, 0, 2000, 9], "sit down")],
        },
        {"frame_id": f"{ONE}_IMAGE_0000000266", "persons": [], "objects": [1]},
    ]
}
QUESTIONS = [
    question(1, "Show01_002_0000", [10, 13]),
    question(2, "Show01_002_0000", [11, 11]),
    question(3, "Show01_002_0099", [99]),
]


def read(folder, questions=QUESTIONS, visual=VISUAL, encoding="utf-8", within=dramaqa.QUESTIONS):
    (folder / within).mkdir(parents=True, exist_ok=True)
    for name, content in {
        f"{within}/{dramaqa.QUESTION_FILE.format('train')}": questions,
        dramaqa.SCRIPT: SCRIPT,
        dramaqa.VISUAL: visual,
    }.items():
        (folder / name).write_text(json.dumps(content, indent=1), encoding, newline="\r\n")
    return read_dataset(folder, "dramaqa", DataSettings())


def test_every_quirk_is_ordinary(tmp_path):
    dataset = read(tmp_path)
    assert dataset.faults == []
    assert [q.shots for q in dataset.questions] == [(ONE, "Show01_002_0012", THREE), (ONE,), ()]
    assert dataset.questions[0].text == "Who is it?"
    shot = dataset.shots[ONE]
    assert shot.lines == (Line(9, 10, "Bo", "Hi"), Line(10.5, 12, "", "I(Ann) am here."))
    assert [(frame.time, frame.boxes) for frame in shot.frames] == [
        (10, (Box((-1, 0, 2000, 9), "Ann", "sit down", "neutral"),)),
        (10.32, (Box(None, "Ann"),)),
        (10.64, ()),
    ]
    assert shot.frames[0].source == f"{dramaqa.IMAGES}/Show01/002/0011/IMAGE_0000000250.jpg"
    assert [line.text for line in meta_lines(shot)] == ["Ann is sitting down and feeling neutral."]


@pytest.mark.parametrize(
    "form",
    [
        {"visual": {"visual_results": [{"vid": ONE, "image_info": VISUAL[ONE]}]}},
        {"encoding": "utf-8-sig"},
        {"encoding": "utf-16"},
        {"within": "."},
        {"questions": [one | {"qid": str(one["qid"]), "correct_idx": "2"} for one in QUESTIONS]},
        {"questions": QUESTIONS[::-1]},
    ],
)
def test_other_forms_read_the_same(tmp_path, form):
    assert read(tmp_path / "other", **form) == read(tmp_path / "usual")


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"correct_idx": 3}, "qid 9: the answer index 3 is out of range"),
        ({"correct_idx": None}, "qid 9: a training question has no answer"),
        ({"answers": "abc"}, "record 4: Expected `array`"),
        ({"que": "x" * 10_001}, "over the limit of 10,000"),
        ({"qid": 1}, "id 1: it is used 2 times"),
    ],
)
def test_a_faulty_question_is_named(tmp_path, changes, problem):
    (fault,) = read(tmp_path, [*QUESTIONS, question(9, ONE, [11]) | changes]).faults
    assert problem in str(fault)


@pytest.mark.parametrize(
    ("behaviour", "expected"),
    [
        ("stand up", "standing up"),
        ("dance", "dancing"),
        ("hug", "hugging"),
        ("sing", "singing"),
        ("open", "opening"),
        ("eat", "eating"),
        ("destroy", "destroying"),
        ("high-five", "high-fiving"),
        ("play instruments", "playing instruments"),
        ("look at/back on", "looking at or back on"),
        ("put arms around each other's shoulder", "putting arms around each other's shoulder"),
        ("walking", "walking"),
    ],
)
def test_meta_sentences_are_grammatical(behaviour, expected):
    assert sentence("Doegi", behaviour, "sadness") == f"Doegi is {expected} and feeling sadness."
    assert sentence("", behaviour, "") == f"Someone is {expected}."

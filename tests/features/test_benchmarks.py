"""Each benchmark's layout, with made-up questions under its authors' column names."""

import json
import shutil

import pyarrow.parquet
import pytest
from PIL import Image

from storyqa.features.datasets import read_dataset, recognise
from storyqa.features.settings import DataSettings
from storyqa.pipeline.evaluation.results import Metrics, write_results
from storyqa.pipeline.scoring.metrics import Prediction
from tests.support import plain_pictures, write_video

VTT = "WEBVTT\n\n00:00:01.000 --> 00:00:02.000\nHello.\n"


@pytest.fixture
def read(tmp_path):
    film = write_video(tmp_path / ".film.mp4", plain_pictures(50))

    def read(expected_format, files, **settings):
        for name, content in files.items():
            (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                shutil.copy(film, path)
            elif path.suffix == ".jpg":
                Image.new("RGB", (32, 32)).save(path)
            elif path.suffix == ".parquet":
                pyarrow.parquet.write_table(pyarrow.Table.from_pylist(content), path)
            else:
                path.write_text(content if isinstance(content, str) else json.dumps(content))
        assert recognise(tmp_path, DataSettings()) == expected_format
        dataset = read_dataset(tmp_path, expected_format, DataSettings(**settings))
        assert dataset.faults == []
        return dataset

    return read


@pytest.fixture
def submit(tmp_path_factory):
    """The text of answers.json, for a model that always takes the second option."""

    def submit(format_name, dataset, split="test"):
        predictions = [Prediction.of(q, [], 1) for q in dataset.questions if q.split == split]
        for one in predictions:
            one.columns = dataset.columns.get(split, {}).get(one.id, {})
        folder = tmp_path_factory.mktemp("results")
        metrics = Metrics("run", split, format_name, None, 0, "", 0, {}, None, None, [])
        write_results(folder, metrics, predictions)
        return (folder / "answers.json").read_text()

    return submit


def facts(dataset):
    return [(q.id, q.split, q.level, q.options, q.answer, q.span) for q in dataset.questions]


def lines(dataset):
    return [line.text for shot in dataset.shots.values() for line in shot.lines]


def test_video_mme(read):
    row = {"video_id": "001", "duration": "short", "videoID": "-aB_c", "question_id": "001-1"}
    row |= {"task_type": "OCR", "question": "Which?", "options": ["A. B.", "B. A."], "answer": "B"}
    files = {"data/-aB_c.mp4": None, "subtitle/-aB_c.srt": "1\n0:0:1,0 --> 0:0:2,0\nHello."}
    dataset = read("videomme", files | {"videomme/test-00000-of-00001.parquet": [row]})
    assert facts(dataset) == [("001-1", "test", "short", ("B.", "A."), 1, None)]
    assert lines(dataset) == ["Hello."] and dataset.columns["test"]["001-1"]["task_type"] == "OCR"


def test_video_mme_is_submitted_by_video(read, submit):
    video = {"video_id": "001", "duration": "long", "domain": "Life", "sub_category": "Food"}
    asked = {"task_type": "OCR", "question": "Which?", "options": ["A. x", "B. y"], "answer": "A"}
    questions = [{"question_id": f"001-{n}", **asked} for n in (1, 2)]
    rows = [video | {"videoID": "v", "url": "u"} | one for one in questions]
    dataset = read("videomme", {"v.mp4": None, "videomme/test-0.parquet": rows})
    assert json.loads(submit("videomme", dataset)) == [
        video | {"questions": [one | {"response": "B"} for one in questions]}
    ]


def test_egoschema(read, submit):
    rows = [{"q_uid": n, "question": "Why?", "option 0": "x", "option 1": "y"} for n in ("u", "v")]
    files = {"questions.json": rows, "subset_answers.json": {"v": 1}}
    dataset = read("egoschema", files | {"videos/u.mp4": None, "videos/v.mp4": None})
    assert facts(dataset) == [
        ("u", "test", 1, ("x", "y"), None, None),
        ("v", "test", 1, ("x", "y"), None, None),
        ("v", "val", 1, ("x", "y"), 1, None),
    ]
    assert json.loads(submit("egoschema", dataset)) == {"u": 1, "v": 1}


def test_mvbench(read):
    row = {"video": "AB.mp4", "question": "How many?", "candidates": ["2", "1"], "answer": "1"}
    files = {"json/action_count.json": [row], "json/order.json": [row | {"start": 1, "end": 4.5}]}
    assert facts(read("mvbench", files | {"video/perception/videos/AB.mp4": None})) == [
        ("action_count/1", "test", "action_count", ("2", "1"), 1, None),
        ("order/1", "test", "order", ("2", "1"), 1, (1, 4.5)),
    ]


def test_mvbench_as_it_unpacks(read, submit):
    places = {
        "action_count": ("v_1.mp4", "perception/videos/v_1.mp4"),
        "action_sequence": ("AB.mp4", "data0613/star/Charades_v1_480/AB.mp4"),
        "egocentric_navigation": ("stop/2.mp4", "vlnqa/stop/2.mp4"),
        "fine_grained_action": ("run/2.mp4", "Moments_in_Time_Raw/videos/run/2.mp4"),
        "moving_count": ("v_1.mp4", "clevrer/video_validation/v_1.mp4"),
    }
    files = {f"video/{path}": None for _, path in places.values()}
    files["video/star/Charades_v1_480/AB.mp4"] = None
    files |= {f"video/tvqa/frames_fps3_hq/clip/0000{n}.jpg": "" for n in range(1, 5)}
    places["episodic_reasoning"] = ("clip", "tvqa/frames_fps3_hq/clip")
    for task, (cell, _) in (places | {"fine_grained_pose": ("S1.avi", "")}).items():
        answer = "y" if task in ("action_count", "fine_grained_action", "moving_count") else "x"
        row = {"video": cell, "question": "Which?", "candidates": ["x", "y"], "answer": answer}
        files[f"json/{task}.json"] = [row]
    dataset = read("mvbench", files)
    clips = {question.level: question.clip for question in dataset.questions}
    assert clips == {task: f"video/{path}" for task, (_, path) in places.items()}
    frames = dataset.shots["video/tvqa/frames_fps3_hq/clip@0000"].frames
    assert (frames[3].source, frames[3].time) == ("video/tvqa/frames_fps3_hq/clip/00004.jpg", 1)
    assert "fine_grained_pose is left out" in dataset.notes[0]
    assert json.loads(submit("mvbench", dataset)) == {
        **dict.fromkeys(["Action Count", "Fine-grained Action", "Moving Count"], 100),
        **dict.fromkeys(["Action Sequence", "Egocentric Navigation", "Episodic Reasoning"], 0),
        "Avg": 50,
    }


def test_social_iq_with_a_reused_qid_and_a_clip_without_captions(read, submit):
    rows = [
        {"qid": qid, "q": text, "vid_name": "v", "ts": "0.00-60.0", "a0": " x  x", "a1": "y"}
        for qid, text in (("v_q5", "Why?"), ("v_q1", "Who?"), ("v_q5", "How?"))
    ]
    files = {"video/v.mp4": None, "transcript/v.vtt": "WEBVTT\nKind: captions\n\n"}
    dataset = read("socialiq", files | {"qa/qa_test.json": "\n".join(map(json.dumps, rows))})
    assert [question.id for question in dataset.questions] == ["v_q1", "v_q5", "v_q5#2"]
    assert lines(dataset) == [] and "v.vtt has no lines" in " ".join(dataset.notices)
    submitted = map(json.loads, submit("socialiq", dataset).splitlines())
    assert list(submitted) == [row | {"answer_idx": 1} for row in rows]


def test_social_iq_with_a_video_that_is_no_longer_online(read):
    row = {
        "q": "Why?",
        "ts": "0.00-60.0",
        "answer_idx": 1,
        "idx_types": ["a"],
        "a0": "x",
        "a1": "y",
    }
    rows = (json.dumps(row | {"qid": f"{n}_q1", "vid_name": n}) for n in ("here", "gone"))
    files = {"qa/qa_val.json": "\n".join(rows), "video/here.mp4": None, "transcript/here.vtt": VTT}
    dataset = read("socialiq", files, skip_missing_videos=True)
    assert facts(dataset) == [("here_q1", "val", 1, ("x", "y"), 1, None)]
    assert lines(dataset) == ["Hello."] and "1 questions are left out" in dataset.notes[0]


def test_tvqa_plus_with_its_own_subtitles(read, tmp_path):
    options = {f"a{n}": letter for n, letter in enumerate("abcde")}
    rows = [{"qid": 1, "q": "Who?", "vid_name": "c", "answer_idx": 0, **options}]
    said = {"c": {"sub_text": "Bo : Hello <eos> UNKNAME : Hi", "sub_time": [0.5, 2.0]}}
    dataset = read("tvqa", {"tvqa_plus_val.json": rows, "tvqa_plus_subtitles.json": said})
    found = [(x.start, x.speaker, x.text) for x in dataset.shots["c@0000"].lines]
    assert found == [(0.5, "Bo", "Hello"), (2, "", "Hi")] and "no submission" in dataset.notes[0]
    (tmp_path / "tvqa_plus_subtitles.json").unlink()
    for name, problem in (("c.srt", "c.srt: it has no lines"), ("d.srt", "c has no subtitles")):
        (tmp_path / name).touch()
        assert problem in str(read_dataset(tmp_path, "tvqa", DataSettings()).faults[-1])
        (tmp_path / name).unlink()


def test_intentqa(read):
    table = "video_id,frame_count,question,answer,qid,type,a0,a1,a2,a3,a4,lemma\n"
    table += "7,9,Why?,2,1,CW,a,b,c,d,e,go"
    dataset = read("nextqa", {"val.csv": table})
    assert facts(dataset) == [("7_1", "val", "causal", tuple("abcde"), 2, None)]
    assert dataset.columns == {"val": {"7_1": {"type": "CW", "lemma": "go"}}}

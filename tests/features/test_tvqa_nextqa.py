import json

from PIL import Image

from storyqa.features.datasets import read_dataset, reader, recognise, submission
from storyqa.features.settings import DataSettings
from tests.support import plain_pictures, write_video

ASKED = {"q": "Why?", "vid_name": "clip", **{f"a{n}": f"option {n}" for n in range(5)}}


def read(root, **settings):
    settings = DataSettings(**settings)
    dataset = read_dataset(root, recognise(root, settings), settings)
    assert dataset.faults == []
    return dataset


def test_tvqa_uses_timestamps_only_when_asked(tmp_path):
    stamps = ["1.5-3", "NaN-NaN", "9-2"]
    rows = [{**ASKED, "qid": n, "ts": ts, "show_name": "Castle"} for n, ts in enumerate(stamps)]
    (tmp_path / "tvqa_test_public.jsonl").write_text("\n".join(map(json.dumps, rows)))
    subtitles = {"vid_name": "clip", "sub": [{"start": 1, "end": 2, "text": " Beckett : Go."}]}
    (tmp_path / "tvqa_preprocessed_subtitles.jsonl").write_text(json.dumps(subtitles))
    dataset = read(tmp_path)
    assert {(q.split, q.level, q.span, q.answer) for q in dataset.questions} == {
        ("test", "Castle", None, None)
    }
    assert [(x.speaker, x.text) for x in dataset.shots["clip@0000"].lines] == [("Beckett", "Go.")]
    assert [q.span for q in read(tmp_path, use_timestamps=True).questions] == [
        (1.5, 3),
        None,
        (2, 9),
    ]
    assert submission("tvqa", {7: 2}, {}, {}) == {"7": 2}


def test_tvqa_plus_boxes_are_never_an_input(tmp_path):
    (frames := tmp_path / "frames_hq" / "bbt_frames" / "clip").mkdir(parents=True)
    for number in range(1, 8):
        Image.new("RGB", (8, 8)).save(frames / f"{number:05d}.jpg")
    (tmp_path / "tvqa_subtitles").mkdir()
    (tmp_path / "tvqa_subtitles/clip.srt").write_text("1\n00:00:01,0 --> 00:00:02,0\n(Raj:)Hi\n")
    datasets = []
    for bbox in ({}, {"1": [{"label": "option 3", "left": 1, "top": 1, "width": 4, "height": 4}]}):
        row = {**ASKED, "qid": 1, "answer_idx": "3", "ts": [0, 5], "bbox": bbox}
        (tmp_path / "tvqa_plus_val.json").write_text(json.dumps([row]))
        datasets.append(read(tmp_path))
    assert datasets[0] == datasets[1] and datasets[0].questions[0].answer == 3
    (shot,) = datasets[0].shots.values()
    assert [frame.time for frame in shot.frames] == [0, 1, 2] and shot.lines[0].speaker == "Raj"
    assert "frames_hq/bbt_frames/clip" in reader("tvqa").files(tmp_path)


def test_nextqa_groups_by_type_and_finds_videos_through_its_map(tmp_path):
    (tmp_path / "val.csv").write_text(
        "video,frame_count,width,height,question,answer,qid,type,a0,a1,a2,a3,a4\n"
        + "".join(f"{v},9,64,48,why,2,0,{t},a,b,None,d,e\n" for v, t in ((11, "TP"), (12, "CW")))
    )
    questions = read(tmp_path).questions
    assert [(q.id, q.level, q.shots) for q in questions] == [
        ("11_0", "temporal", ()),
        ("12_0", "causal", ()),
    ]
    (tmp_path / "map_vid_vidorID.json").write_text('{"11": "0001/11", "12": "0001/77"}')
    (tmp_path / "NExTVideo/0001").mkdir(parents=True)
    for name in ("11", "77"):
        write_video(tmp_path / f"NExTVideo/0001/{name}.mp4", plain_pictures(10))
    assert [f.source for f in read(tmp_path).shots["12@0000"].frames] == [
        "NExTVideo/0001/77.mp4"
    ] * 2
    assert reader("nextqa").submission({"11_0": 1}, {"11_0": 2}) == {
        "11_0": {"prediction": 1, "answer": 2}
    }

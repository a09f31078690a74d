"""Your own footage, from the folder to an answer."""

import shutil

import pytest
from msgspec.structs import replace

from storyqa.pipeline.ask import Answerer
from tests import tiny
from tests.support import Project, plain_pictures, write_video

OPTIONS = ["dark", "bright", "neither"]
CUES = "1\n00:00:01,000 --> 00:00:03,000\nAda: Early.\n\n2\n00:00:11,000 --> 00:00:12,000\nLate.\n"


@pytest.fixture
def footage(tmp_path, config):
    (data := tmp_path / "footage").mkdir()
    rows = ["video,question,option_a,option_b,option_c,answer,start,end,split"]
    for number, split in enumerate(["train", "train", "val", "test"]):
        write_video(data / f"v{number}.mp4", plain_pictures(30 + number)[::-1], rate=2)
        (data / f"v{number}.srt").write_text(CUES)
        rows += [
            f"v{number},How is it?,{','.join(OPTIONS)},{a},{split}" for a in ("A,10.5,14", "B,,")
        ]
    (data / "questions.csv").write_text("\n".join(rows))
    project = Project(data, tmp_path / "footage-work", config)
    project.outcome = project.build("streams.meta=false")
    return project


def test_detection_is_a_cached_stage_of_its_own(footage, tmp_path):
    assert footage.outcome["frames_searched"] == footage.outcome["crops_encoded"] == 64
    outcome = footage.run(
        "features", f"encoders.image={tiny.write_resnet(tmp_path / 'b.safetensors', 1)}"
    )
    assert (outcome["frames_searched"], outcome["crops_encoded"]) == (0, 64)
    write_video(footage.data / "v0.mp4", plain_pictures(30), rate=2)
    assert footage.run("features")["frames_searched"] == 15
    outcome = footage.run("features", "data.boxes=frame")
    assert (outcome["frames_searched"], outcome["crops_encoded"]) == (0, 64)


@pytest.mark.parametrize("preset", [[], ["--config", "story"]])
def test_ask_gives_evals_scores_and_reuses_a_videos_features(footage, preset):
    footage.run("train", *preset)
    footage.run("eval", "--split", "test")
    expected = {one["answer"]: one["probabilities"] for one in footage.results(split="test")}
    words = ["ask", footage.data / "v3.mp4", "--question", "How is it?"]
    words += [part for option in OPTIONS for part in ("--option", option)]
    span = ["--start", 10.5, "--end", 14]
    for extra, answer, crops in ((span, 0, 7), ([], 1, 10), (span, 0, 0), ([], 1, 0)):
        asked = footage.run(*words, *extra)
        assert asked["probabilities"] == pytest.approx(expected[answer], abs=1e-4)
        assert asked["crops_encoded"] == crops
    assert "Ada: Early." in footage.prints(*words)
    assert "outside the video" in footage.fails(*words, "--start", 99)


def test_an_export_answers_elsewhere_and_starts_another_run(footage, built, encoders, tmp_path):
    own = shutil.copytree(encoders, tmp_path / "own")
    paths = {"text": "text", "image": "resnet.safetensors", "detector": "detector"}
    footage.run(
        "train", "--update-features", *(f"encoders.{k}={own / v}" for k, v in paths.items())
    )
    video = shutil.copy(footage.data / "v3.mp4", tmp_path / "silent.mp4")
    before = Answerer(footage.work / "runs/default", tmp_path / "a").ask(video, "How?", OPTIONS)
    footage.run("export", tmp_path / "export")
    assert "not empty" in footage.fails("export", tmp_path / "export")
    for folder in (own, footage.work, footage.data):
        shutil.rmtree(folder)
    moved = (tmp_path / "export").rename(tmp_path / "moved")
    after = Answerer(moved).ask(video, "How?", OPTIONS)
    assert (
        replace(after, model=before.model) == before and "trained with subtitles" in after.notes[0]
    )

    frozen = "train.learning_rate=0", "train.encoder_learning_rate=0", f"train.start_from={moved}"
    built.run("train", *frozen, "streams.meta=false")
    continued = Answerer(built.work / "runs/default").ask(video, "How?", OPTIONS)
    assert continued.probabilities == pytest.approx(before.probabilities, abs=1e-5)
    assert "another shape" in built.fails("train", "--run", "wide", *frozen, "model.width=96")


def test_the_answer_says_how_much_the_limits_dropped(footage):
    footage.run("train", "model.max_tokens=40", "model.max_boxes=4")
    cues = [f"{n}\n00:00:{n:02d},000 --> 00:00:{n:02d},900\nI lost {n} keys.\n" for n in range(14)]
    (footage.data / "v3.srt").write_text("\n".join(cues))
    words = "ask", footage.data / "v3.mp4", "--question", "How?", "--option", "a", "--option", "b"
    said = footage.prints(*words, "data.boxes=frame")
    assert "% of the subtitles" in said and "4 of 17" in said
    assert "of 14 lines, from 0:00.0" in said
    assert "limits" not in footage.prints(*words, "--start", "0:01", "--end", "0:02.5")

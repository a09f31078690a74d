"""The ready model through the commands, with tiny parts. Accuracy needs the real ones."""

import shutil

import numpy as np
import pytest

from storyqa.pipeline.api import UserError, load_split
from storyqa.pipeline.ask import Answerer
from storyqa.pipeline.store.log import read_log
from tests import tiny
from tests.support import Project, invoke, plain_pictures, write_video

OPTIONS = ["dark", "bright", "neither"]
CUES = "1\n00:00:01,000 --> 00:00:03,000\nAda: It is dark. Very.\n"


@pytest.fixture
def films(tmp_path, ready):
    """With no training split."""
    (data := tmp_path / "films").mkdir()
    rows = ["video,question,option_a,option_b,option_c,answer,split"]
    for number in range(3):
        write_video(data / f"v{number}.mp4", plain_pictures(12 + number), rate=1)
        rows.append(f"v{number},How is it after the door?,{','.join(OPTIONS)},A,val")
    (data / "questions.csv").write_text("\n".join(rows))
    return Project(data, tmp_path / "work", ready)


def build(project, ready, *words, preset="ready"):
    words = "--data", project.data, "--config", preset, "--config", ready, *words
    return invoke(*project.arguments("features", *words))


@pytest.mark.parametrize("preset", ["ready", "thorough"])
def test_every_command_works_with_no_training_split_and_no_run(films, ready, preset):
    (films.data / "v0.srt").write_text(CUES)
    built = build(films, ready, preset=preset)
    assert built.stderr.count("has no meta") == 1 and "39 frames" in built.stdout
    assert "Faults: 0" in films.prints("audit")
    scored = films.run("eval", "--controls")
    assert scored["streams"] == ["subtitles", "video"] and "Untrained." in scored["notes"]
    assert "another clip's video" in scored["controls"]
    assert films.run("eval", "--run", "dot", "--config", "dot")["questions"] == 3
    assert list(films.run("compare")["variants"]) == ["default", "dot"]
    assert "It is dark." in (films.work / films.run("report")["report"]).read_text()
    assert "make val-eval" in films.fails("train")


@pytest.mark.parametrize("preset", ["ready", "thorough"])
def test_ask_needs_no_run_and_gives_evals_scores(films, ready, preset):
    (films.data / "v0.srt").write_text(CUES)
    build(films, ready, preset=preset)
    answerer = Answerer(work=films.work, configs=[preset, str(ready)])
    films.run("eval")
    for number, expected in enumerate(films.results()):
        answer = answerer.ask(films.data / f"v{number}.mp4", "How is it after the door?", OPTIONS)
        assert answer.probabilities == pytest.approx(expected["probabilities"], abs=1e-4)
        assert answer.moments and ("no subtitles" in str(answer)) == (number > 0)
        assert f"Answered by the untrained {preset} model." in str(answer)
    again = answerer.ask(films.data / "v0.mp4", "Another?", OPTIONS)
    assert again.crops_encoded == 0
    words = "ask", films.data / "v0.mp4", "--question", "Another?"
    asked = films.run(*words, *(part for option in OPTIONS for part in ("--option", option)))
    assert asked["model"] == f"the untrained {preset} model"
    assert asked["probabilities"] == pytest.approx(again.probabilities, abs=1e-4)


def test_a_span_between_two_samples_sees_the_nearer(films, ready):
    answerer = Answerer(configs=[str(ready)])
    answer = answerer.ask(films.data / "v0.mp4", "How is it?", OPTIONS, start=3.6, end=3.9)
    assert [(moment.stream, moment.start) for moment in answer.moments] == [("video", 4)]


def test_only_a_stream_without_any_source_is_switched_off(films, ready):
    assert "has no subtitles or meta" in build(films, ready).stderr
    assert "subtitles stream is on" in build(films, ready, "streams.subtitles=true").stderr
    (films.data / "misnamed.srt").write_text(CUES)
    assert "subtitles stream is on" in build(films, ready).stderr
    (films.data / "misnamed.srt").rename(films.data / "v1.srt")
    build(films, ready)
    assert load_split(films.work, "val")[1].example.subtitles
    (films.data / "boxes.csv").write_text("video,time,left,top,right,bottom,emotion\nv0,1,0,0,9,9,")
    assert "meta stream is on" in build(films, ready).stderr


def test_the_untrained_default_follows_the_dataset_and_the_recorded_settings(films, ready):
    build(films, ready)
    assert films.run("eval")["streams"] == films.run("eval")["streams"] == ["video"]
    (films.data / "v0.srt").write_text(CUES)
    films.run("features")
    assert films.run("eval")["streams"] == ["subtitles", "video"]
    assert [one["run"] for one in films.run("runs")] == ["default", "default.untrained"]
    deaf = Answerer(films.work / "runs/default.untrained")
    assert "does not read the clip's subtitles" in str(
        deaf.ask(films.data / "v0.mp4", "?", OPTIONS)
    )


def test_whole_frames_and_given_boxes_are_both_seen(films, ready):
    (films.data / "boxes.csv").write_text(
        "video,time,left,top,right,bottom,name\nv0,1.5,0,0,9,9,Al"
    )
    build(films, ready)
    boxes = load_split(films.work, "val")[0].example.boxes
    assert [(b.start, b.character) for b in boxes[:4]] == [(0, ""), (1, ""), (1.5, "Al"), (2, "")]
    assert [len(box.vectors.get("regions", ())) for box in boxes[:4]] == [5, 5, 0, 5]


def test_the_questions_on_a_film_share_its_regions_and_a_new_film_has_its_own(films, ready):
    def regions():
        return load_split(films.work, "val")[0].example.boxes[0].vectors["regions"]

    build(films, ready)
    held = regions()
    assert np.shares_memory(held, regions())
    write_video(films.data / "v0.mp4", plain_pictures(12, 200), rate=1)
    build(films, ready)
    assert not np.allclose(held, regions())


def test_it_trains_from_its_untrained_score_and_is_exported_whole(raw, ready, tmp_path):
    own = shutil.copytree(ready.parent / "reader", tmp_path / "reader")
    assert build(raw, ready, f"encoders.reader={own}").exit_code == 0
    untrained = raw.run("eval")
    raw.run("train", "train.epochs=2")
    log = [line for line in read_log(raw.work / "runs/default/log.jsonl") if "overall" in line]
    assert [line["step"] for line in log] == [0, 4, 8] and log[0]["overall"] == untrained["overall"]
    trained = raw.run("eval")
    raw.run("export", tmp_path / "export")
    tiny.reader_network(seed=1).save_pretrained(own)
    assert "another reader" in raw.fails("eval")
    assert raw.run("eval", "--run", tmp_path / "export")["levels"] == trained["levels"]

    with raw.editing("script") as script:
        script["Sample01_001_0001"]["contained_subs"][0]["utter"] += " Something new."
    outcome = raw.run("features")
    assert (outcome["texts_encoded"], outcome["frames_encoded"]) == (1, 0)


def test_a_part_of_the_wrong_kind_is_refused(films, ready, encoders):
    refused = build(films, ready, f"encoders.image={encoders / 'resnet.safetensors'}")
    assert "shares no space with text" in refused.stderr
    assert (
        "no sentence encoder"
        in build(films, ready, f"encoders.sentences={ready.parent / 'reader'}").stderr
    )


def test_the_thorough_model_trains_and_its_export_brings_its_viewer(raw, ready, tmp_path):
    own = shutil.copytree(ready.parent / "viewer", tmp_path / "viewer")
    build(raw, ready, f"encoders.viewer={own}", preset="thorough")
    raw.run("train")
    trained = raw.run("eval")
    raw.run("export", tmp_path / "export")
    tiny.write_viewer(own, "qwen3_vl")
    assert "another viewer" in raw.fails("eval")
    assert raw.run("eval", "--run", tmp_path / "export")["levels"] == trained["levels"]


def test_text_in_a_script_that_a_part_cannot_read_is_refused_before_any_work(films, ready, capsys):
    answerer, video = Answerer(configs=[str(ready)]), films.data / "v0.mp4"
    with pytest.raises(UserError, match=r"Thai script.*encoders\.viewer=Qwen"):
        answerer.ask(video, "ใครมา", OPTIONS)
    russian = "\n2\n00:00:04,000 --> 00:00:05,000\nТемно.\n"  # noqa: RUF001
    video.with_suffix(".srt").write_text(CUES + russian)
    with pytest.raises(UserError, match=r"Cyrillic script.*encoders\.reader=bigscience"):
        answerer.ask(video, "How is it?", OPTIONS)
    build(films, ready)
    assert "Cyrillic script" in films.fails("eval")

    english = "".join(f"\n3\n00:00:{n:02},000 --> 00:00:{n:02},500\nWord {n}.\n" for n in range(12))
    video.with_suffix(".srt").write_text(CUES + russian + english)
    answer = answerer.ask(video, "What does she say?", OPTIONS)
    assert answer.crops_encoded > 0 and "passes over" in capsys.readouterr().err
    assert all(moment.text.isascii() for moment in answer.moments)

"""The stages rebuild what changed, and only that."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace

import pytest
import torch
from PIL import Image

from storyqa.features import files, shards
from storyqa.features.datasets import videos
from storyqa.features.encoders.image import ImageEncoder
from storyqa.features.media import footage, video
from storyqa.features.sample import write_sample
from storyqa.pipeline.api import load_split
from storyqa.pipeline.stages import encoders as encoder_files
from storyqa.pipeline.stages.table.pictures import ImageEncoderSpec
from tests import tiny
from tests.films import sound_track, write_film
from tests.support import Project, assert_same_shards, plain_pictures, write_video


@pytest.fixture(autouse=True)
def trusting_fresh_stamps(monkeypatch):
    """Otherwise these young files would all be hashed, and the stamps would go untested."""
    monkeypatch.setattr(files, "_SETTLING_NANOSECONDS", 20_000_000)


def from_scratch(project):
    other = replace(project, work=project.work.with_name("scratch"))
    shutil.rmtree(other.work, ignore_errors=True)
    other.build()
    return other


def rebuilt(outcome):
    return {stage: len(stale) for stage, stale in outcome["rebuilt"].items()}


def person(visual, pick=lambda shots: shots[0]):
    return pick(list(visual.values()))[0]["persons"][0]


def test_each_stage_runs_alone_and_a_second_run_does_nothing(raw):
    assert rebuilt(raw.build("--stage", "index")) == {"index": 1}
    assert raw.run("features", "--stage", "boxes")["crops_encoded"] == 12
    assert raw.shards("tokens") == []
    assert "tokens: 12 shards stale (not built yet)" in raw.fails("train")
    raw.run("features", "--stage", "tokens")
    assert rebuilt(raw.run("features")) == {"index": 0, "tokens": 0, "boxes": 0}


def test_looking_loads_no_model(built):
    code = "import sys, storyqa.pipeline.cli as c; c.storyqa(standalone_mode=False);"
    code += "assert not {'torch', 'transformers'} & set(sys.modules)"
    for words in (["--help"], built.arguments("features"), built.arguments("status")):
        subprocess.run([sys.executable, "-c", code, *words], check=True, capture_output=True)


def test_editing_text_or_labels_encodes_no_crop(built):
    with built.editing("train") as questions:
        questions[0]["que"] = "Another question?"
    stale = built.run("status")["stale"]
    assert list(stale["tokens"].values()) == [["questions changed"]] and stale["boxes"] == {}
    assert "questions changed" in (refusal := built.fails("train")) and "make features" in refusal
    assert rebuilt(built.run("features")) == {"index": 1, "tokens": 1, "boxes": 0}
    with built.editing("visual") as visual:
        person(visual)["person_id"] = "Renamed"
    assert built.run("features")["crops_encoded"] == 0
    assert_same_shards(built, from_scratch(built))


def test_editing_a_box_or_replacing_a_frame_encodes_that_shot_alone(built):
    with built.editing("visual") as visual:
        person(visual)["person_info"]["full_rect"]["min_x"] += 9
    assert built.run("features")["crops_encoded"] == 1
    frame = built.frames()[3]
    before, content = frame.stat(), bytearray(frame.read_bytes())
    content[15] ^= 1  # the same size and, below, the same time
    frame.write_bytes(content)
    os.utime(frame, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "frames changed" in built.prints("status")
    assert built.run("features")["crops_encoded"] == 1


def test_reordering_or_moving_rewrites_no_shard(built, encoders):
    for name in ("train", "script", "visual"):
        content = json.loads(built.path(name).read_text())
        turned = content[::-1] if name == "train" else dict(reversed(content.items()))
        built.path(name).write_text(json.dumps(turned, indent=4))
    moved = shutil.copytree(built.data, built.data.with_name("moved"))
    weights = shutil.copy(encoders / "resnet.safetensors", moved / "renamed.safetensors")
    outcome = built.run("features", "--data", moved, f"encoders.image={weights}")
    assert rebuilt(outcome) == {"index": 1, "tokens": 0, "boxes": 0}


def test_new_weights_preprocessing_or_format_rebuild(built, tmp_path, monkeypatch):
    weights = tiny.write_resnet(tmp_path / "own.safetensors", seed=1)
    assert built.run("features", f"encoders.image={weights}")["crops_encoded"] == 12
    tiny.write_resnet(weights, seed=2)
    assert "boxes: 12 shards stale (not built yet)" in built.prints("status")
    assert rebuilt(built.run("features"))["tokens"] == 0
    assert built.run("features", "encoders.resnet_size=48")["crops_encoded"] == 12
    monkeypatch.setitem(ImageEncoderSpec.versions, "image preprocessing", "next")
    assert built.run("features")["crops_encoded"] == 12
    other = tiny.write_text_encoder(tmp_path / "text", vocabulary=400)
    outcome = built.run("features", f"encoders.text={other}")
    assert outcome["crops_encoded"] == 0 and len(outcome["rebuilt"]["tokens"]) == 12
    monkeypatch.setattr(shards, "FORMAT_VERSION", 2)
    assert built.run("features")["crops_encoded"] == 12


def edit_at_random(project, chance):
    kind = chance.choice(["question", "drop", "move", "line", "box", "person", "frame", "damage"])
    if kind in ("question", "drop", "move"):
        with project.editing("train") as questions:
            one = chance.choice(questions)
            if kind == "question":
                one["answers"][0] = f"option {chance.random()}"
            elif kind == "drop":
                questions[:] = [
                    q for q in questions if q["shot_contained"][0] != one["shot_contained"][0]
                ]
            else:
                scene = chance.randint(1, 8)
                one["vid"] = f"Sample01_{scene:03d}_{scene:04d}"
    elif kind == "line":
        with project.editing("script") as script:
            chance.choice(list(script.values()))["contained_subs"][0]["utter"] += " More."
    elif kind == "box":
        with project.editing("visual") as visual:
            person(visual, chance.choice)["person_info"]["full_rect"]["max_y"] -= 20
    elif kind == "person":
        with project.editing("visual") as visual:
            extra = {"person_id": "Extra", "person_info": {"full_rect": None, "emotion": "Fear"}}
            chance.choice(list(visual.values()))[0]["persons"].append(extra)
    elif kind == "frame":
        Image.new("RGB", (320, 240), chance.randrange(2**24)).save(chance.choice(project.frames()))
    else:
        shard = chance.choice(list((project.work / "shards").rglob("*.h5")))
        shard.write_bytes(shard.read_bytes()[:-7] + bytes(range(7)))


@pytest.mark.parametrize("seed", range(4))
def test_any_series_of_edits_ends_as_a_build_from_scratch(built, seed):
    chance = random.Random(seed)
    for _ in range(10):
        edit_at_random(built, chance)
        if chance.random() < 0.6:
            built.run("features", *chance.choice([[], ["--stage", "tokens"], ["--stage", "boxes"]]))
    built.run("features")
    assert_same_shards(built, from_scratch(built))


def test_bit_rot_is_noticed_when_read_and_then_rebuilt(built):
    shard = built.shards("boxes")[0]
    with shards.Shard(shard) as opened:
        row = opened.rows(key := next(iter(opened))).tobytes()
    shard.write_bytes(shard.read_bytes().replace(row, bytes(len(row))))
    before = shard.stat().st_mtime_ns
    time.sleep(0.02)
    with (
        shards.Shard(shard) as opened,
        pytest.raises(shards.DamagedShardError, match="make features"),
    ):
        opened.rows(key)
    assert shard.stat().st_mtime_ns > before  # which is what makes `features` look inside
    assert built.run("features")["rebuilt"]["boxes"] == {shard.stem: ["damaged"]}


def test_a_bad_frame_holds_back_its_own_shard_alone(raw):
    broken, missing = raw.frames()[:2]
    whole = broken.read_bytes()
    broken.write_bytes(whole[: len(whole) // 2])
    missing.rename(hidden := missing.with_suffix(".moved"))
    message = raw.fails("features", "--data", raw.data, "--config", raw.config)
    assert "2 faults" in message and "truncated" in message and missing.name in message
    broken.write_bytes(whole)
    hidden.rename(missing)
    assert raw.run("features")["crops_encoded"] == 2


def test_a_stream_that_is_on_must_be_there(raw):
    raw.path("visual").unlink()
    message = raw.fails("features", "--data", raw.data, "--config", raw.config)
    assert 'SET="streams.meta=false streams.video=false"' in message
    raw.build("streams.meta=false", "streams.video=false", "encoders.image=nobody/nothing")
    assert raw.run("train")["steps"] == 8
    assert "video stream is on" in raw.fails("train", "--run", "other", "streams.video=true")


def test_an_encoder_that_cannot_be_had_or_cannot_work_changes_nothing(built, encoders, tmp_path):
    assert "SET=encoders.image=FOLDER" in built.fails("features", "encoders.image=nobody/nothing")
    bare = shutil.copytree(
        encoders / "text", tmp_path / "bare", ignore=shutil.ignore_patterns("tok*", "voc*")
    )
    assert "Cannot get the tokenizer" in built.fails("features", f"encoders.text={bare}")
    decoder = shutil.copytree(encoders / "text", tmp_path / "decoder")
    (decoder / "config.json").write_text('{"model_type": "bart"}')
    assert "not a bidirectional" in built.fails("features", f"encoders.text={decoder}")
    assert built.run("status")["fresh"]


def test_weights_that_arrive_later_are_not_taken_for_the_recorded_ones(raw, tmp_path, monkeypatch):
    weights = tiny.write_resnet(tmp_path / "hub.safetensors")
    raw.build(f"encoders.image={weights}")
    weights.unlink()
    assert raw.run("features")["crops_encoded"] == 0
    Image.new("RGB", (320, 240)).save(raw.frames()[0])
    monkeypatch.setattr(
        encoder_files,
        "fetch",
        lambda *_: weights if weights.exists() else tiny.write_resnet(weights, 1),
    )
    assert raw.run("features", "--stage", "boxes")["crops_encoded"] == 12


def test_a_killed_build_goes_on_even_with_two_commands_at_once(raw):
    write_sample(raw.data, scenes=60, brief=True)
    build = "features", "--data", raw.data, "--config", raw.config
    process = raw.start(*build)
    while len(raw.shards("boxes")) < 3:
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.002)
    process.send_signal(signal.SIGKILL)
    process.communicate()
    rivals = [raw.start(*build, "--json") for _ in range(2)]
    outcomes = [json.loads(rival.communicate()[0].splitlines()[-1]) for rival in rivals]
    idle, busy = sorted(outcome["crops_encoded"] for outcome in outcomes)
    assert idle == 0 and busy < 90
    assert not list(raw.work.rglob("*.partial"))
    assert_same_shards(raw, from_scratch(raw))


def test_a_cluster_gives_the_same_shards_though_a_worker_is_killed(raw):
    distributed = pytest.importorskip("distributed")

    class DiesAtItsFirstTask(distributed.WorkerPlugin):
        def transition(self, key, start, finish, **_):
            if finish == "executing" and not raw.data.with_name("killed").exists():
                raw.data.with_name("killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)

    write_sample(raw.data, scenes=40, brief=True)
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        client.register_plugin(DiesAtItsFirstTask())
        assert raw.build(f"runtime.cluster={cluster.scheduler_address}")["crops_encoded"] == 60
    assert raw.data.with_name("killed").exists()
    assert_same_shards(raw, from_scratch(raw))


def test_only_a_video_that_is_now_read_otherwise_is_encoded_again(tmp_path, config, monkeypatch):
    for name, colour in (("plain", 50), ("odd", 90)):
        write_video(tmp_path / f"{name}.mp4", plain_pictures(20, colour))
    (tmp_path / "questions.csv").write_text("video,question,A,B\nplain,Who?,x,y\nodd,Who?,x,y")
    project, probe = Project(tmp_path, tmp_path / ".work", config), video.probe
    assert project.build("data.boxes=frame")["crops_encoded"] == 8
    monkeypatch.setattr(videos, "VERSION", "next")
    monkeypatch.setattr(
        footage, "probe", lambda root, name: probe(root, name)._replace(is_corrected="odd" in name)
    )
    assert project.run("features")["crops_encoded"] == 4


def test_worker_threads_share_the_cores_between_them(raw, monkeypatch):
    """oneDNN asks OpenMP itself, whose count `torch.get_num_threads` would first correct."""
    events = []

    def noting(name, function):
        def noted(*arguments, **options):
            events.append((threading.get_ident(), name, arguments[0] if name == "set" else None))
            return function(*arguments, **options)

        return noted

    monkeypatch.setattr(torch, "set_num_threads", noting("set", torch.set_num_threads))
    monkeypatch.setattr(ImageEncoder, "__call__", noting("encode", ImageEncoder.__call__))
    raw.build("runtime.jobs=2")
    working = {thread for thread, name, _ in events if name == "encode"}
    assert working and all((thread, "set", 1) in events for thread in working)


def test_a_renamed_or_copied_film_or_another_language_encodes_nothing(tmp_path, ready):
    def build(*names, sets=()):
        rows = [f"{name},Who?,x,y,A,val" for name in names]
        (data / "questions.csv").write_text("\n".join(["video,question,A,B,answer,split", *rows]))
        words = "--data", data, "--config", "ready", "--config", ready, "data.boxes=detector", *sets
        outcome = project.run("features", *words)
        return sum(count for count in outcome.values() if isinstance(count, int))

    (data := tmp_path / "films").mkdir()
    project = Project(data, tmp_path / "work", ready)
    write_film(data / "a.mkv", 25, sound_track(25, [3]))
    assert build("a") > 75
    before = load_split(project.work, "val")[0].example
    shutil.copy((data / "a.mkv").rename(data / "b.mkv"), data / "c.mkv")
    assert build("b", "c") == build("b", "c", sets=["data.language=en"]) == 0
    for question, example in load_split(project.work, "val"):
        assert {box.origin.source for box in example.boxes} == {question.clip}
        assert (example.vectors == before.vectors).all() and example.subtitles[0].text == "hello"

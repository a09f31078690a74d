"""No default command loses features, runs, results or a user's files."""

import json
import shutil

import pytest

from storyqa.features.encoders.image import ImageEncoder
from storyqa.features.sample import write_sample
from storyqa.pipeline.config import Settings
from storyqa.pipeline.stages import reuse
from storyqa.pipeline.store import sets
from storyqa.pipeline.store.checkpoint import Checkpoint
from storyqa.pipeline.store.runs import Run
from storyqa.pipeline.store.workdir import WorkFolder
from tests import tiny
from tests.support import Project, invoke, plain_pictures, write_video, zero_out


def contents(paths):
    return {path.name: path.read_bytes() for path in paths}


def test_each_encoders_features_are_kept_and_each_run_finds_its_own(trained, other_image):
    first, scored = contents(trained.shards("boxes")), trained.run("eval")
    trained.run("train", "--update-features", "--run", "b", other_image)
    assert contents(trained.shards("boxes")) == first and trained.run("eval") == scored
    scored_b = trained.run("eval", "--run", "b")
    assert trained.run("features", other_image)["crops_encoded"] == 0
    assert contents(trained.shards("boxes")) != first
    assert (trained.run("eval"), trained.run("eval", "--run", "b")) == (scored, scored_b)
    assert trained.build()["crops_encoded"] == 0 and contents(trained.shards("boxes")) == first

    listed = [one for one in trained.run("status")["sets"] if one["name"].startswith("boxes")]
    assert {(*one["runs"], one["recorded"]) for one in listed} == {("default", True), ("b", False)}
    (own,) = (one for one in listed if one["recorded"])
    assert own["bytes"] == sum(map(len, first.values())) and own["name"] in trained.prints("status")
    assert "There is no feature set" in trained.fails("sets", "--remove", "boxes*")
    trained.run("sets", "--remove", own["name"])
    assert not trained.shards("boxes") and trained.run("eval", "--run", "b") == scored_b


def test_a_run_finds_its_features_after_its_weights_file_is_overwritten(raw, tmp_path):
    raw.build(f"encoders.image={tiny.write_resnet(tmp_path / 'own.safetensors')}")
    raw.run("train")
    scored = raw.run("eval")
    tiny.write_resnet(tmp_path / "own.safetensors", seed=1)
    assert raw.run("features")["crops_encoded"] == 12 and raw.run("eval") == scored
    with raw.editing("visual") as visual:
        visual["Sample01_001_0001"][0]["persons"][0]["person_info"]["full_rect"] = None
    raw.run("features")
    assert "another image encoder" in raw.fails("eval")


def test_other_data_settings_are_kept_apart_and_encode_nothing_twice(trained, monkeypatch):
    scored = trained.run("eval")
    monkeypatch.setattr(ImageEncoder, "__call__", lambda *_: pytest.fail("it encoded a crop"))
    trained.run("features", "data.frame_rate=5")
    shutil.rmtree(trained.data)
    assert trained.run("eval") == scored


@pytest.mark.parametrize("moves", range(2))
def test_a_switch_of_encoders_may_be_cut_short_anywhere(trained, other_image, monkeypatch, moves):
    trained.run("train", "--update-features", "--run", "b", other_image)
    scored, move, done = [trained.run("eval", "--run", r) for r in ("default", "b")], sets._move, []

    def dying(source, target):
        if source.exists() and len(done) == moves:
            raise KeyboardInterrupt
        done.extend([source] * source.exists())
        move(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(sets, "_move", dying)
        assert invoke(*trained.arguments("features", other_image)).exit_code == 130
    assert [trained.run("eval", "--run", run) for run in ("default", "b")] == scored
    assert trained.run("features")["crops_encoded"] == 0 and len(trained.shards("boxes")) == 12


def test_another_dataset_does_not_take_the_place_of_the_first(built, tmp_path):
    write_sample(tmp_path / "other", scenes=4, seed=5)
    first = contents(built.shards("boxes"))
    for command in ("features", "train"):
        assert "WORK=FOLDER" in built.fails(command, "--data", tmp_path / "other")
    assert contents(built.shards("boxes")) == first
    assert built.run("features", "--data", tmp_path / "other", "--replace")["crops_encoded"]


def test_a_killed_encoding_of_one_long_video_goes_on_where_it_was(tmp_path, config, monkeypatch):
    (data := tmp_path / "film").mkdir()
    write_video(data / "film.mp4", plain_pictures(100), rate=1)
    (data / "questions.csv").write_text("video,question,option_a,option_b\nfilm,Who?,Ann,Bo\n")
    project, add, left = Project(data, tmp_path / "work", config), reuse.Store.__setitem__, []
    words = "data.boxes=frame", "streams.meta=false", "streams.subtitles=false"

    def add_and_copy(self, key, record):
        """The copy is what a kill at this moment would leave."""
        add(self, key, record)
        if record.notes.rows[0].time == 60:
            left.append(shutil.copytree(project.work, tmp_path / "killed"))

    with monkeypatch.context() as patch:
        patch.setattr(reuse, "_SAVE_EVERY_SECONDS", 0)
        patch.setattr(reuse.Store, "__setitem__", add_and_copy)
        project.build(*words)
    killed = Project(data, left[0], config)
    assert killed.run("features")["crops_encoded"] == 30
    assert contents(killed.shards("boxes")).keys() == contents(project.shards("boxes")).keys()


def test_no_setting_passes_from_one_run_to_the_next(raw):
    raw.run("train", "--data", raw.data, "--config", raw.config, "--config", "story")
    assert WorkFolder(raw.work).manifest().settings == Settings()
    raw.run("train", "--update-features", "--run", "b", "--config", raw.config)
    assert [one["model"] for one in raw.run("runs")] == ["paper", "story"]


@pytest.mark.parametrize("linked", [False, True])
def test_only_storyqas_own_files_are_ever_removed(built, tmp_path, linked):
    folder = tmp_path / "elsewhere" if linked else built.work / "runs/exp1"
    own = [folder / name for name in ("notes.txt", "val/plot.png", "tensorboard/mine")]
    for path in own:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    if linked:
        (built.work / "runs").mkdir()
        (built.work / "runs/exp1").symlink_to(folder)
    (folder / "settings.toml").write_text("mine")
    assert "would replace" in built.fails("train", "--run", "exp1", "--restart")
    assert (folder / "settings.toml").rename(tmp_path / "moved").read_text() == "mine"
    for command in (["train"], ["report"], ["train", "--restart", "train.seed=1"], ["eval"]):
        built.run(*command, "--run", "exp1")
    assert "Name each run" in built.fails("runs", "--remove")
    assert "did not write stay" in built.prints("runs", "--remove", "exp1")
    assert sorted(path for path in folder.rglob("*") if path.is_file()) == sorted(own)


@pytest.mark.parametrize("harm", [lambda path: path.unlink(), lambda path: path.write_text("x")])
def test_without_a_sound_last_checkpoint_the_best_one_stays_and_is_scored(trained, harm):
    run, scored = Run(trained.work / "runs/default"), trained.run("eval")
    best = run.best.read_bytes()
    harm(run.last)
    assert trained.run("train")["steps"] == 8 and trained.run("eval") == scored
    record = json.loads((run.path / "run.json").read_text())
    (run.path / "run.json").write_text(json.dumps(record | {"finished": False}))
    assert "FROM=default" in trained.fails("train")
    assert run.best.read_bytes() == best


@pytest.mark.parametrize("harm", [lambda path: path.unlink(), zero_out])
def test_a_lost_best_checkpoint_has_one_remedy_that_works(trained, harm):
    harm(trained.work / "runs/default/best.safetensors")
    assert "RESTART=1" in trained.fails("eval") and "RESTART=1" in trained.fails("train")
    trained.run("train", "--restart")
    assert trained.run("eval")["questions"] == 8


def test_a_finished_run_keeps_one_copy_of_identical_weights(trained):
    run = Run(trained.work / "runs/default")
    assert Checkpoint(run.best).has_weights and not Checkpoint(run.last).has_weights
    (listed,) = trained.run("runs")
    assert run.best.stat().st_size < listed["bytes"] < 1.5 * run.best.stat().st_size


def test_the_report_keeps_the_stored_controls(trained):
    controls = trained.run("eval", "--controls")["controls"]
    trained.run("report", "--no-controls")
    stored = json.loads((trained.work / "runs/default/val/metrics.json").read_text())
    assert stored["controls"] == controls == trained.run("eval")["controls"] != {}


def test_an_untrained_models_results_survive_training_under_its_name(built):
    scored = built.run("eval", "--config", "dot")
    built.run("train")
    assert [(one["run"], one["state"]) for one in built.run("runs")] == [
        ("default", "finished"),
        ("default.untrained", "untrained"),
    ]
    assert built.run("eval", "--run", "default.untrained")["overall"] == scored["overall"]


@pytest.mark.parametrize("preset", ["story", "dmm"])
def test_what_is_shared_holds_no_path_and_says_what_it_holds(trained, encoders, tmp_path, preset):
    start = ["--from", "default"] * (preset == "story")
    words = ["story.one_pass=true"] if start else ["--config", preset, "train.epochs=1"]
    trained.run("train", "--run", "b", *start, *words)
    exported = trained.run("export", "--run", "b", tmp_path / "export")
    trained.run("report", "--run", "b", "--no-data", "--no-controls")
    run = Run(trained.work / "runs/b")
    for path in [run.best, run.last, run.report, *(tmp_path / "export").rglob("*.*")]:
        assert str(encoders.parent).encode() not in path.read_bytes(), path
    assert any("names" in part for part in exported["holds"]) == (preset == "dmm")
    moved = (tmp_path / "export").rename(tmp_path / "moved")
    fresh = Project(trained.data, tmp_path / "fresh", None)
    own = "--config", moved / "settings.toml", f"train.start_from={moved}"
    assert fresh.run("train", "--data", fresh.data, *own)["steps"] > 0

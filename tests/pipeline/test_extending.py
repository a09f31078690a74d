"""What a researcher adds: a model, a loop, a stage, vectors, columns and other datasets."""

import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from storyqa.features.records import Line
from storyqa.features.sample import write_sample
from storyqa.features.shards import Record
from storyqa.pipeline.api import UserError, load_run, load_split
from storyqa.pipeline.stages.reuse import ShotStage
from storyqa.pipeline.stages.stage import all_stages
from storyqa.pipeline.stages.table.people import DetectorSpec
from tests.support import Project, plain_pictures, write_video

EXAMPLES = Path(__file__).parents[2] / "examples"
SILENT = "streams.meta=false", "streams.subtitles=false"


@pytest.fixture
def own(tmp_path, monkeypatch):
    shutil.copy(EXAMPLES / "own_model.py", tmp_path / "mine.py")
    monkeypatch.chdir(tmp_path)
    yield "model.kind=mine:Model"
    sys.modules.pop("mine", None)


def test_an_own_model_trains_resumes_and_is_compared(trained, own, monkeypatch):
    from storyqa.pipeline.training.trainer import Trainer

    words = own, "train.epochs=3", "custom.hidden=7"
    trained.run("train", "--run", "whole", *words)
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_validate", lambda _: sys.exit(1))
        trained.fails("train", "--run", "mine", *words)
    assert trained.run("runs", "mine")[0]["state"] == "stopped at step 8"
    assert trained.run("train", "--run", "mine", own)["steps"] == 24
    assert list(trained.run("compare", own)["variants"]) == ["default", "mine", "whole"]
    assert trained.results("mine") == trained.results("whole")
    assert load_run(trained.work / "runs/mine", kind="mine:Model").context[0].out_features == 7
    Path("mine.py").write_text(Path("mine.py").read_text() + "\n# edited")
    assert "source file has changed" in trained.prints("compare", "mine", own)


def test_a_stored_file_never_imports_a_module(built, own, tmp_path):
    built.run("train", own)
    built.run("export", export := tmp_path / "export")
    with (export / "settings.toml").open("a") as file:
        file.write('\n[runtime]\ntrusted_models = ["mine:Model"]\n')
    del sys.modules["mine"]
    for words in (
        ["eval"],
        ["report"],
        ["compare", "default"],
        ["eval", "--run", export],
        ["train", "--run", "b", "--from", export],
        ["train", "--run", "b", "--config", export / "settings.toml"],
    ):
        assert f"SET={own}" in built.fails(*words)
    with pytest.raises(UserError, match="only a module that you name"):
        load_run(export)
    assert built.run("runs")[0]["model"] == "mine:Model" and "mine" not in sys.modules
    assert "no class Other" in built.fails("train", "--run", "b", "model.kind=mine:Other")
    assert "must be one of" in built.fails("features", "model.kind=mine")


def test_the_example_loop_learns_and_gives_evals_figure(trained, capsys):
    runpy.run_path(EXAMPLES / "own_loop.py")["main"](trained.work)
    *epochs, stored = capsys.readouterr().out.splitlines()
    assert len(epochs) == 3 and stored.endswith(f"{trained.run('eval')['overall']:.1%}")


def test_importing_changes_nothing_in_the_host():
    code = """if True:
        import ctypes, os, pkgutil, importlib, torch, transformers, timm, torchvision
        before = dict(os.environ), torch.get_num_threads(), torch.random.get_rng_state().tolist()
        import storyqa.features, storyqa.model, storyqa.pipeline
        for package in (storyqa.features, storyqa.model, storyqa.pipeline):
            for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
                importlib.import_module(module.name)
        after = dict(os.environ), torch.get_num_threads(), torch.random.get_rng_state().tolist()
        assert after == before
    """
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.fixture
def films(tmp_path, config):
    (data := tmp_path / "films").mkdir()
    rows = ["id,video,question,option_a,option_b,answer,split,Asked By,start"]
    for n, split in enumerate(["train"] * 4 + ["val"] * 2):
        write_video(data / f"v{n}.mp4", plain_pictures(4, 20 * n), rate=1)
        rows.append(
            f"q{n},v{n},Which?,dark,light,{'AB'[n % 2]},{split},{'Ann Bo'.split()[n % 2]},1"
        )
    (data / "questions.csv").write_text("\n".join(rows))
    return Project(data, tmp_path / "films-work", config)


def test_a_stage_may_produce_text(films, request):
    class Speech(ShotStage):
        name, gives, counted_as = "speech", "subtitles", "heard"
        encoder, label = DetectorSpec(), "Listening"

        def covers(self, coverage):
            return coverage.questions

        def record(self, shot, pixels, results):
            return Record({"pixels": pixels, "said": f"I hear {len(results)} frames."})

        def revise_text(self, text, shard):
            return replace(text, subtitles=[Line(1, 2, "", shard.notes(text.id, dict)["said"])])

    def said():
        return load_split(films.work)[0].example.subtitles[0].text

    table = all_stages()
    request.addfinalizer(all_stages.cache_clear)
    table["speech"] = Speech()  # in the place of the one that ships
    assert films.build("model.stages=speech", "streams.meta=false")["heard"] == 24
    assert said() == "I hear 4 frames." and films.run("status")["fresh"]
    write_video(films.data / "v0.mp4", plain_pictures(6), rate=1)  # so its span grows too
    assert list(films.run("status")["stale"]["tokens"].values()) == [
        ["boxes changed", "frames changed", "questions changed"]
    ]
    assert films.run("features", "--stage", "tokens")["heard"] == 6
    films.run("features")
    assert said() == "I hear 6 frames."


def test_vectors_from_elsewhere_are_learned_from_even_without_the_videos(films):
    for n in range(6):
        vectors, times = np.full((3, 5), n % 2 * 2.0 - 1) * [[9], [1], [2]], [0.5, 3, 2]
        if n % 2:
            np.savez(films.data / f"v{n}.npz", vectors=vectors, times=times)
        else:
            np.save(films.data / f"v{n}.npy", vectors)
            np.save(films.data / f"v{n}.times.npy", times)
        (films.data / f"v{n}.mp4").unlink()
    films.build(f"encoders.imported={films.data}", "encoders.image=nobody/nothing", *SILENT)
    example = load_split(films.work)[1].example
    assert [box.start for box in example.boxes] == [2, 3] and example.vectors[:, 0].tolist() == [
        2,
        1,
    ]
    films.run("train", "train.epochs=30", "model.dropout=0")
    assert films.run("eval")["overall"] == 1

    for arrays, message in (
        ({"vectors": np.ones((3, 5))}, "v5.npz: it has no times"),
        ({"vectors": np.ones((3, 5)), "times": [1]}, "Give N rows"),
        ({"vectors": np.ones((1, 4)), "times": [1]}, "4 wide"),
        ({"vectors": np.array([[print]]), "times": [1]}, "plain arrays"),
    ):
        np.savez(films.data / "v5.npz", **arrays)
        assert "make features" in films.fails("eval") and message in films.fails("features")


def test_further_columns_reach_the_predictions_and_group_the_results(films):
    films.build("data.boxes=frame", *SILENT)
    films.run("train")
    levels = films.run("eval", "--by", "Asked By")["levels"]
    assert [one["columns"] for one in films.results()] == [{"asked_by": n} for n in ("Ann", "Bo")]
    marks = [one["prediction"] == one["answer"] for one in films.results()]
    assert [tally["correct"] for tally in levels.values()] == marks
    table = films.data / "questions.csv"
    table.write_text(table.read_text().replace("Bo", "Cy"))
    assert "asked_by Cy" in films.prints("compare", "--by", "asked_by")
    assert "Use asked_by, clip" in films.fails("compare", "--by", "mood")


def test_a_run_or_export_is_scored_on_another_dataset(trained, films, tmp_path):
    own = trained.run("eval")
    found = trained.run("eval", "--data", films.data, "data.boxes=frame")
    assert found["questions"] == 2 and found["streams"] == ["video"]
    assert "The model uses subtitles and meta, which this split lacks." in found["notes"]
    assert trained.run("status")["fresh"] and len(trained.results()) == 8

    trained.run("export", tmp_path / "export")
    write_sample(tmp_path / "copy", scenes=8, brief=True)
    elsewhere = Project(tmp_path / "copy", tmp_path / "elsewhere", None)
    exported = elsewhere.run("eval", "--run", tmp_path / "export", "--data", elsewhere.data)
    assert (exported["levels"], exported["checkpoint"]) == (own["levels"], own["checkpoint"])

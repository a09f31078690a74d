"""tests/released/N holds files as they were written in format N. They open in every later one."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from storyqa.features.shards import Shard
from storyqa.pipeline.api import load_run, load_split
from storyqa.pipeline.models.construction import load_model
from storyqa.pipeline.runtime.world import World
from storyqa.pipeline.scoring.predict import score_questions
from storyqa.pipeline.stages.index import Summary
from storyqa.pipeline.stages.splits import Split
from storyqa.pipeline.store.checkpoint import Checkpoint
from storyqa.pipeline.store.sets import feature_sets
from storyqa.pipeline.store.workdir import WorkFolder
from tests.support import Project

RELEASED = Path(__file__).parents[1] / "released"


def probabilities(results):
    return [pytest.approx(one["probabilities"], abs=1e-4) for one in results]


@pytest.fixture(params=sorted(RELEASED.iterdir()), ids=lambda folder: folder.name)
def released(request, tmp_path):
    """A copy, whose raw data and encoders are nowhere to be found."""
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    for name in ("features.json", "runs/default/run.json"):
        path = tmp_path / "work" / name
        path.write_text(path.read_text().replace("/tmp/fixture", str(tmp_path / "gone")))
    return Project(None, tmp_path / "work", None)


def test_bare_shards_and_a_bare_checkpoint_give_the_scores_that_they_gave():
    work, checkpoint = WorkFolder(RELEASED / "1"), Checkpoint(RELEASED / "1/best.safetensors")
    assert Shard(work.index).notes("summary", Summary).coverage["train"].questions == 4
    settings = checkpoint.config.settings
    split, model = Split(feature_sets(work), "train", settings), load_model(checkpoint, settings)
    scored = score_questions(model, split, settings, World(torch.device("cpu")), "")
    stored = map(json.loads, (work.path / "predictions.jsonl").read_text().splitlines())
    assert [one.probabilities for one in scored.predictions] == probabilities(stored)


def test_a_work_folder_gives_the_same_results_and_keeps_its_controls(released):
    before = probabilities(released.results())
    assert released.run("status")["fresh"]
    assert released.run("runs")[0]["state"] == "finished"
    assert "shuffled time" in released.run("eval")["controls"]
    assert [one["probabilities"] for one in released.results()] == before
    assert released.run("train")["steps"] > 0
    assert list(released.run("compare")["variants"]) == ["default"]


def test_an_export_gives_the_same_probabilities(released):
    model = load_run(released.work.with_name("export"))
    split = load_split(released.work, "val", model=model)
    scores = model(split.collate([split[number] for number in range(len(split))]).inputs)
    assert scores.softmax(1).tolist() == probabilities(released.results())


def test_a_trained_ready_run_keeps_all_its_weights_and_is_scored_anew(tmp_path):
    shutil.copytree(RELEASED / "2/ready", tmp_path, dirs_exist_ok=True)
    for name in ("features.json", "runs/default/run.json"):
        path = tmp_path / "work" / name
        path.write_text(path.read_text().replace("/tmp/fixture", str(tmp_path)))
    project, run = Project(None, tmp_path / "work", None), tmp_path / "work/runs/default"
    checkpoint, before = Checkpoint(run / "best.safetensors"), probabilities(project.results())
    stored = checkpoint.tensors("model")
    assert checkpoint.state.step > 0 and stored["steering.weight"].any()
    torch.testing.assert_close(load_run(run).state_dict(), stored, atol=0, rtol=0)
    assert not project.run("status")["fresh"]
    assert project.run("features")["frames_encoded"] == 0
    assert list(project.run("compare")["variants"]) == ["default"]
    assert [one["probabilities"] for one in project.results()] != before

"""tests/released/N holds shards and a checkpoint in format N. They must open in every later one."""

import json
from pathlib import Path

import pytest
import torch

from storyqa.features.shards import Shard
from storyqa.pipeline.checkpoint import read_checkpoint
from storyqa.pipeline.examples import Split
from storyqa.pipeline.models import load_model
from storyqa.pipeline.scoring import score_questions
from storyqa.pipeline.stages.index import indexed_summary
from storyqa.pipeline.team import Team
from storyqa.pipeline.workdir import WorkFolder


@pytest.mark.parametrize("folder", sorted((Path(__file__).parents[1] / "released").iterdir()))
def test_released_files_give_the_scores_that_they_gave(folder):
    work, path = WorkFolder(folder), folder / "best.safetensors"
    with Shard(work.index) as index:
        assert indexed_summary(index).coverage["train"].questions == 4
    blueprint = read_checkpoint(path).blueprint
    split, team = Split(work, "train", blueprint.settings), Team(torch.device("cpu"))
    scored = score_questions(load_model(path, blueprint), split, blueprint.settings, team, "")
    stored = map(json.loads, (folder / "predictions.jsonl").read_text().splitlines())
    for now, then in zip(scored.predictions, stored, strict=True):
        assert now.probabilities == pytest.approx(then["probabilities"], abs=1e-4)

"""These run where there is a GPU."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from storyqa.features.shards import Shard
from storyqa.pipeline.config import Settings
from storyqa.pipeline.runtime.world import World
from storyqa.pipeline.scoring.loader import MicroBatch
from storyqa.pipeline.training.learner import Learner
from tests.model.examples import PAPER, STORY, random_example, scores, tiny_model

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

GPU = torch.device("cuda")
EXAMPLES = [random_example(seed) for seed in range(8)]


@pytest.mark.parametrize("story", [PAPER, STORY])
def test_fused_kernels_take_head_size_50_and_give_the_cpus_scores(story):
    model = tiny_model(story, width=300, heads=6)
    expected, batch = scores(model, *EXAMPLES), model.collate(EXAMPLES).to(GPU)
    with torch.no_grad(), torch.profiler.profile() as profile:
        torch.testing.assert_close(model.to(GPU)(batch).cpu(), expected, atol=5e-3, rtol=5e-3)
    kernels = {event.name for event in profile.events() if "::_scaled_dot_product" in event.name}
    assert kernels == {"aten::_scaled_dot_product_efficient_attention"}


@pytest.mark.parametrize("story", [PAPER, STORY])
def test_a_step_never_waits_for_the_gpu(story):
    model = tiny_model(story).to(GPU)
    learner = Learner(model, Settings(), World(GPU))
    batches = [MicroBatch(model.collate(EXAMPLES), torch.zeros(8).long(), []).to(GPU)]
    learner(batches, 8, 1.0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = learner(batches, 8, 1.0)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


@pytest.mark.parametrize("setting", ["precision=auto", "precision=fp16", "compile=true"])
def test_a_run_trained_on_the_gpu_scores_alike_on_the_cpu(built, setting):
    built.run("train", "--config", "story", "runtime.device=cuda", f"runtime.{setting}")
    found = []
    for device in ("cuda", "cpu"):
        built.run("eval", f"runtime.device={device}")
        found.append([one["probabilities"] for one in built.results()])
    np.testing.assert_allclose(*found, atol=0.05)


@pytest.mark.parametrize("preset", ["ready", "thorough"])
def test_the_ready_models_train_on_the_gpu_and_score_alike_on_the_cpu(raw, ready, preset):
    raw.run("features", "--data", raw.data, "--config", preset, "--config", ready)
    raw.run("train", "runtime.device=cuda")
    found = []
    for device in ("cuda", "cpu"):
        raw.run("eval", f"runtime.device={device}")
        found.append([one["probabilities"] for one in raw.results()])
    np.testing.assert_allclose(*found, atol=0.05)


def test_the_gpus_vectors_are_the_cpus(raw):
    other = replace(raw, work=raw.work.with_name("other"))
    raw.build("runtime.device=cuda")
    other.build("runtime.device=cpu")
    for paths in zip(raw.shards("boxes"), other.shards("boxes"), strict=True):
        with Shard(paths[0]) as first, Shard(paths[1]) as second:
            ours, theirs = (
                np.vstack([s.rows(key) for key in s]).astype(float) for s in (first, second)
            )
        assert np.linalg.norm(ours - theirs) < 0.015 * np.linalg.norm(theirs)

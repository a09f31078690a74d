import json
import resource
import shutil
import signal
import sys
import time

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from storyqa.pipeline.config import TrainSettings
from storyqa.pipeline.store.checkpoint import Checkpoint
from storyqa.pipeline.store.log import read_log
from storyqa.pipeline.store.runs import Run
from storyqa.pipeline.training.schedule import Schedule
from storyqa.pipeline.training.trainer import Trainer
from tests import tiny

TWO_PROCESSES = [
    "-m",
    "torch.distributed.run",
    "--nproc-per-node=2",
    "--standalone",
    "--local-addr=127.0.0.1",
]


def weights(project, run, name="last"):
    """A finished run's last weights are stored only if they are not its best."""
    folder = project.work / "runs" / run
    own = Checkpoint(folder / f"{name}.safetensors")
    return (own if own.has_weights else Checkpoint(folder / "best.safetensors")).tensors("model")


def log(project, run):
    return [line | {"seconds": 0} for line in read_log(project.work / "runs" / run / "log.jsonl")]


def test_evaluation_writes_the_table_and_the_leaderboards_file(trained):
    table = trained.prints("eval", "--split", "test")
    assert "Level 1  Level 2  Level 3  Level 4  Overall  Difficulty avg." in table
    folder, predictions = trained.work / "runs/default/test", trained.results(split="test")
    answers = json.loads((folder / "answers.json").read_text())
    assert answers == [{"qid": p["id"], "correct_idx": p["prediction"]} for p in predictions]
    assert [answer["qid"] for answer in answers] == list(range(300_000, 300_008))
    right = sum(p["prediction"] == p["answer"] for p in predictions)
    assert json.loads((folder / "metrics.json").read_text())["overall"] == right / 8


def test_new_unlabelled_test_questions_need_no_retraining(trained):
    with trained.editing("test") as questions:
        questions.append(questions[0] | {"qid": 1, "vid": "Sample01_001_0001"})
        for question in questions:
            del question["correct_idx"]
    assert "make features" in trained.fails("eval", "--split", "test")
    before = (trained.work / "runs/default/last.safetensors").stat().st_mtime_ns
    trained.run("train", "--update-features")
    assert (trained.work / "runs/default/last.safetensors").stat().st_mtime_ns == before
    assert "nothing to score" in trained.prints("eval", "--split", "test")
    assert len(trained.results(split="test")) == 9


def test_the_best_checkpoint_has_the_highest_difficulty_average(built):
    summary = built.run("train", "train.epochs=4")
    by_step = {x["step"]: x["difficulty_average"] for x in log(built, "default") if "levels" in x}
    assert list(by_step) == [8, 16, 24, 32]
    scored = built.run("eval")
    assert scored["difficulty_average"] == max(by_step.values()) == by_step[summary["best_step"]]


def test_a_run_is_never_overwritten_or_passed_off_as_another(trained):
    before = weights(trained, "default")
    message = trained.fails("train", "train.seed=1")
    assert (
        "train.seed was 0, and is now 1" in message and "RUN=" in message and "RESTART=1" in message
    )
    with trained.editing("script") as script:
        script["Sample01_001_0001"]["contained_subs"][0]["utter"] = "Changed."
    assert "the training data changed" in trained.fails("train", "--update-features")
    torch.testing.assert_close(weights(trained, "default"), before, atol=0, rtol=0)
    trained.run("eval")
    assert trained.run("train", "--restart", "train.epochs=2")["steps"] == 16
    assert not (trained.work / "runs/default/val").exists()


def test_a_checkpoint_refuses_other_settings(trained):
    assert "model.max_tokens was 300" in trained.fails("eval", "model.max_tokens=50")


def test_a_moved_work_folder_trains_without_the_raw_data_or_the_image_weights(raw, tmp_path):
    own = tiny.write_resnet(tmp_path / "own.safetensors")
    raw.build(f"encoders.image={own}")
    shutil.rmtree(raw.data)
    own.unlink()
    raw.work = raw.work.rename(tmp_path / "elsewhere")
    raw.run("train", "--update-features")
    assert raw.run("eval")["questions"] == 8
    raw.shards("boxes")[0].unlink()
    assert "not built yet" in raw.fails("eval")


def test_a_loss_that_is_not_finite_stops_the_run(built):
    assert "not finite at step" in built.fails("train", "train.learning_rate=1e30")
    assert not list(built.work.rglob("*.safetensors"))


def test_a_run_has_one_writer(built):
    with Run(built.work / "runs/default").training():
        assert "Another command is training" in built.fails("train")
    assert "letters, digits" in built.fails("train", "--run", "../shards", "--restart")


def test_interrupted_training_ends_bit_for_bit_as_an_unbroken_run(built):
    words = "train", "--config", "story", "train.epochs=6", "train.batch_size=1"
    built.run(*words, "--run", "unbroken")
    last, steps = built.work / "runs/default/last.safetensors", [0]
    for number in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT):
        process = built.start(*words, "runtime.checkpoint_minutes=0")
        while not last.exists() or Checkpoint(last).state.step < steps[-1] + 13:
            assert process.poll() is None, process.stdout.read()
            time.sleep(0.01)
        process.send_signal(number)
        assert "Traceback" not in process.communicate()[0] and process.returncode != 0
        steps.append(Checkpoint(last).state.step)
    assert any(step % 32 for step in steps) and steps[-1] < 192
    built.run(*words)
    for name in ("last", "best"):
        torch.testing.assert_close(
            weights(built, "default", name), weights(built, "unbroken", name), atol=0, rtol=0
        )
    assert log(built, "default") == log(built, "unbroken")


def test_a_full_disk_leaves_nothing_half_written(raw):
    def with_files_of_at_most(size, *words):
        process = raw.start(
            *words, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
        )
        output = process.communicate()[0]
        assert process.returncode == 1 and "File too large" in output and "Traceback" not in output
        assert not list(raw.work.rglob("*.partial"))

    with_files_of_at_most(4000, "features", "--data", raw.data, "--config", raw.config)
    raw.build()
    with_files_of_at_most(500_000, "train")
    assert not list(raw.work.rglob("*.safetensors"))
    assert raw.run("train")["steps"] == 8


def test_two_processes_take_the_steps_of_one_and_score_each_question_once(
    built, encoders, tmp_path
):
    text = shutil.copytree(encoders / "text", tmp_path / "text")
    tiny.text_network(hidden_dropout_prob=0, attention_probs_dropout_prob=0).save_pretrained(text)
    # Steps of 3, 3, 3 and 1 questions: unequal shares, several passes, and a process with none.
    words = [
        "train",
        "--config",
        "story",
        f"encoders.text={text}",
        "model.dropout=0",
        "subset.train=10",
    ]
    words += [
        "train.batch_size=1",
        "train.accumulation=3",
        "subset.val=7",
        "runtime.precision=fp32",
    ]
    # With no learning and no clipping, Adam's moments are plain functions of the gradients.
    words += ["train.learning_rate=0", "train.encoder_learning_rate=0", "train.clip_norm=0"]
    (keeper := tmp_path / "keeper.py").write_text(
        "from storyqa.pipeline.training import trainer\n"
        "from storyqa.pipeline.cli import main\n"
        "save = trainer.Trainer._save_last\n"
        "trainer.Trainer._save_last = lambda self, step: step and save(self, step)\n"
        "main()\n"
    )
    for run, launcher in (("one", []), ("two", TWO_PROCESSES)):
        process = built.start(*words, "--run", run, launcher=launcher, program=["--", keeper])
        assert process.wait() == 0, process.stdout.read()
    one, two = (
        Checkpoint(built.work / f"runs/{run}/last.safetensors").tensors("optimizer")
        for run in ("one", "two")
    )
    assert max(moment.abs().max() for name, moment in one.items() if name.endswith("avg")) > 1e-3
    torch.testing.assert_close(two, one, atol=1e-6, rtol=1e-3)

    built.run("eval", "--run", "one")
    process = built.start(
        "eval", "--run", "two", launcher=TWO_PROCESSES, program=["-m", "--", "storyqa.pipeline"]
    )
    assert process.wait() == 0, process.stdout.read()
    assert len(built.results("two")) == 7
    for alone, shared in zip(built.results("one"), built.results("two"), strict=True):
        assert shared == alone | {"probabilities": pytest.approx(alone["probabilities"], abs=1e-5)}


@given(st.integers(1, 60), st.integers(1, 9), st.integers(1, 4), st.integers(0, 5))
def test_each_epoch_shows_each_question_once_however_it_is_shared(count, size, processes, resume):
    schedule = Schedule(TrainSettings(epochs=2, batch_size=size), count)
    shares = [list(schedule.shares(0, rank, processes)) for rank in range(processes)]
    seen = [
        n
        for step in range(schedule.steps)
        for own in shares[: schedule.size(step)]
        for n in own[step]
    ]
    assert sorted(seen[:count]) == sorted(seen[count:]) == list(range(count))
    assert list(schedule.shares(resume, 0, processes)) == shares[0][resume:]


def test_the_rate_warms_up_and_decays():
    schedule = Schedule(TrainSettings(epochs=1, batch_size=1, warm_up=0.2, decay="linear"), 10)
    assert [schedule.rate(step) for step in (0, 1, 2, 6, 9)] == [0.5, 1, 1, 0.5, 0.125]


def test_a_short_run_has_lower_rates():
    settings = TrainSettings(epochs=1, batch_size=1, warm_up=0, short_run=100)
    assert [Schedule(settings, steps).rate(0) for steps in (25, 100, 400)] == [0.25, 1, 1]


def test_curves_reach_tensorboard(trained):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    curves = events.EventAccumulator(str(trained.work / "runs/default/tensorboard")).Reload()
    assert curves.Scalars("train/loss")[0].value == pytest.approx(
        log(trained, "default")[0]["loss"]
    )


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        ("os.kill(os.getpid(), 9)", "DataLoader worker"),
        ("open('/no/such/shard')", "/no/such/shard"),
    ],
)
def test_training_ends_when_a_loader_worker_fails(built, tmp_path, harm, message):
    (program := tmp_path / "failing.py").write_text(
        "import os, torch\n"
        "from storyqa.pipeline.stages.splits import Split\n"
        "from storyqa.pipeline.cli import main\n"
        "read = Split.__getitem__\n"
        f"Split.__getitem__ = lambda self, n: {harm} if n == 9 else read(self, n)\n"
        "if __name__ == '__main__': main()\n"
    )
    process = built.start("train", "runtime.loader_workers=2", program=[program])
    try:
        output = process.communicate(timeout=120)[0]
    finally:
        process.kill()
    assert process.returncode == 1 and message in output and "Traceback" not in output


def test_loader_workers_change_no_weight(trained):
    trained.run("train", "--run", "b", "runtime.loader_workers=2")
    torch.testing.assert_close(weights(trained, "b"), weights(trained, "default"), atol=0, rtol=0)


def test_a_tie_leaves_the_untrained_model_the_best(raw, ready):
    raw.build("--config", "ready", "--config", ready)
    summary = raw.run("train", "train.learning_rate=0", "train.encoder_learning_rate=0")
    assert summary["best_step"] == 0 < summary["steps"]


def test_a_run_resumes_after_the_one_that_it_began_at_is_trained_again(trained, monkeypatch):
    words = "train", "--run", "b", "--from", "default", "train.epochs=2"
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_validate", lambda _: sys.exit(1))
        trained.fails(*words)
    trained.run("train", "--restart", "train.seed=1")
    trained.run("train", "--run", "other", "train.seed=2")
    assert "starting checkpoint changed" in trained.fails("train", "--run", "b", "--from", "other")
    assert trained.run(*words)["steps"] == trained.run("train", "--run", "b")["steps"] == 16

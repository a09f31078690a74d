import csv
import io

import numpy as np
import pytest

from storyqa.features.datasets import dramaqa
from storyqa.pipeline.config import Settings
from storyqa.pipeline.layers import layered
from storyqa.pipeline.runtime import tables
from storyqa.pipeline.scoring.metrics import tally
from storyqa.pipeline.store.runs import Run
from storyqa.pipeline.store.workdir import WorkFolder
from storyqa.pipeline.study.intervals import Resampler
from storyqa.pipeline.study.study import Study

STUDY = """
seeds = [0, 1]
reference = "full"
[variants]
blind = { streams.video = false }
full = { config = ["story"] }
"""


def test_the_papers_counts_give_the_papers_row():
    counts = {1: (1437, 1782), 2: (669, 853), 3: (280, 409), 4: (281, 409)}
    scores = tally((level, n < right) for level, (right, of) in counts.items() for n in range(of))
    row = [tables.percent(value) for value in scores.columns().values()]
    assert row == ["80.64", "78.43", "68.46", "68.70", "77.24", "74.06"]


@pytest.mark.parametrize("scenes", [20, 100])
def test_intervals_cover_as_they_claim_when_scenes_differ(scenes):
    random, trials, covered = np.random.default_rng(0), 300, np.zeros((2, 4))
    for _ in range(trials):
        scene = np.arange(scenes).repeat(random.integers(6, 20, scenes))
        ease, gain = random.beta(2.1, 0.9, scenes), random.uniform(0.6, 1, scenes)
        ours = random.random(len(scene)) < ease[scene]  # 0.7 on average
        theirs = ours & (random.random(len(scene)) < gain[scene])  # 0.14 less
        resampler = Resampler(scene.astype(str), random.choice([1, 2], len(scene), p=[0.7, 0.3]))
        covered[0] += [i.low <= 0.7 <= i.high for i in resampler.accuracy(1.0 * ours)]
        covered[1] += [i.low <= 0.14 <= i.high for i in resampler.difference(1.0 * ours - theirs)]
    assert covered.min() / trials > 0.91 and covered.max() / trials < 0.99
    assert covered.mean() / trials == pytest.approx(0.95, abs=0.015)


def test_a_perfect_score_still_has_an_interval():
    (level, *_) = Resampler(list("abcdefghij"), [1] * 10).accuracy(np.ones(10))
    assert level == pytest.approx((1, 0.7225, 1), abs=1e-3)


def test_a_study_runs_once_resumes_and_is_tabulated(built, tmp_path, monkeypatch):
    (study := tmp_path / "own.toml").write_text(STUDY)
    built.run("ablate", study, "--seed", "0")
    first = built.work / "runs/own.blind.seed0/val/metrics.json"
    written = first.stat().st_mtime_ns
    found = built.run("ablate", study)["variants"]
    assert first.stat().st_mtime_ns == written

    def overall(variant):
        runs = (built.results(f"own.{variant}.seed{seed}") for seed in (0, 1))
        return [np.mean([p["prediction"] == p["answer"] for p in run]) for run in runs]

    blind = found["blind"]["figures"]["Overall"]
    assert blind["mean"] == pytest.approx(np.mean(overall("blind")))
    assert blind["deviation"] == pytest.approx(np.std(overall("blind"), ddof=1))
    assert blind["difference"][0] == pytest.approx(blind["mean"] - np.mean(overall("full")))
    again = built.run("compare", "own.*", "--reference", "own.full")
    assert again["variants"]["own.blind"] == found["blind"] and again["published"] == {}
    rows = list(csv.DictReader(io.StringIO(built.prints("compare", "--format", "csv"))))
    assert float(rows[4]["mean"]) == pytest.approx(100 * blind["mean"], abs=0.01)

    for release, warned in ((dramaqa.PAPER_RELEASE, False), ("the later one", True)):
        monkeypatch.setattr(dramaqa, "RELEASES", {(32, 8, 8): release})
        built.run("eval", "--run", "own.full.seed0")
        table = built.prints("compare", "own.full.seed0", "--format", "markdown")
        assert "| paper (published) " in table and "77.11" in table
        assert ("not the paper's release" in table) == warned

    with built.editing("val") as questions:
        questions[0]["que"] = "The same id, and another question?"
    built.run("features")
    built.run("eval", "--run", "own.full.seed0", "subset.val=5")
    assert "scored on different questions" in built.fails("compare")
    assert "on 8 questions" in built.prints("compare", "subset.val=0")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("model.layer = 2", "Did you mean 'model.layers'"),
        ("model.max_tokens = 900", "at most 512 tokens"),
        ("model.kind = 'dmn'", "must be one of"),
        ("model = { kind = 'dmm', word_vectors = 'absent.txt' }", "no such file"),
        ("encoders.image = 'nobody/nothing'", "Cannot get the weights"),
        ("subset.levels = [9]", "no training questions"),
        ("subset.val = 2", "other questions"),
    ],
)
def test_a_mistake_in_a_late_variant_is_found_before_any_training(built, tmp_path, change, message):
    (study := tmp_path / "own.toml").write_text(f"{STUDY}last = {{ {change} }}")
    assert message in built.fails("ablate", study)
    assert not (built.work / "runs").exists()


def test_a_study_sweeps_values_and_encoders(built, tmp_path, encoders, other_image):
    images = [str(encoders / "resnet.safetensors"), other_image.partition("=")[2]]
    (study := tmp_path / "own.toml").write_text(
        f"[sweep]\nmodel.layers = [0, 1]\nencoders.image = {images}"
    )
    names = list(built.run("ablate", study, "subset.train=4")["variants"])
    assert names == [f"layers={n}+image={i}.safetensors" for n in "01" for i in ("resnet", "other")]
    records = [Run(built.work / f"runs/own.{name}.seed0").record() for name in names]
    assert [one.settings.model.layers for one in records] == [0, 0, 1, 1]
    assert len({one.inputs["the image encoder"] for one in records}) == 2


@pytest.mark.parametrize("recorded", ["qa", "dmm", "dot", "mlp", "discriminative", "story"])
@pytest.mark.parametrize("study", ["tables", "story"])
def test_a_shipped_studys_variants_are_what_their_names_say(study, recorded):
    work = WorkFolder("work")
    found = Study(study, work, layered(Settings(), [recorded])).runs
    assert found == Study(study, work, Settings()).runs
    assert found["paper"][f"{study}.paper.seed0"] == Settings()


def test_two_runs_that_agree_on_three_questions_may_still_differ():
    for marks in (np.zeros(3), np.ones(3)):
        (estimate, low, high), *_ = Resampler(list("abc"), [1] * 3).difference(marks)
        assert low <= estimate <= high and high - low > 0.9


@pytest.mark.parametrize("name", ["tables", "streams", "story"])
def test_the_shipped_studies_have_distinct_runs(name):
    runs = Study(name, WorkFolder("work"), Settings()).runs
    assert (
        len({settings.as_toml() for own in runs.values() for settings in own.values()})
        == 3 * len(runs)
        > 15
    )


def test_text_stays_text_in_every_format():
    rows = [["=1+1", "a|b <i>\x1b"], [r"\input{x}_%", "-2.5"]]
    assert tables.comma_separated(rows).splitlines() == ["'=1+1,a|b <i> ", r"\input{x}_%,-2.5"]
    assert r"a\|b \<i\>" in tables.markdown(rows)
    assert r"\textbackslash{}input\{x\}\_\% & -2.5 \\" in " ".join(tables.latex(rows).split())
    assert "\x1b" not in tables.terminal(rows)

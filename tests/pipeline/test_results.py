"""Every figure is of the checkpoint and the data that it is printed under."""

import json
import random
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image

from storyqa.pipeline.evaluation.evaluation import Evaluation
from storyqa.pipeline.store.checkpoint import Checkpoint
from storyqa.pipeline.store.runs import Run
from tests.support import invoke, zero_out


def overall(project, *words):
    variants = project.run("compare", *words)["variants"]
    return {name: variant["figures"]["Overall"]["mean"] for name, variant in variants.items()}


def relabel(project, answers):
    with project.editing("val") as questions:
        for question in questions:
            question["correct_idx"] = answers[question["qid"]]


def test_compare_refuses_stale_shards_and_then_scores_the_new_labels(trained):
    assert overall(trained)["default"] == trained.run("eval")["overall"] < 1
    relabel(trained, {one["id"]: one["prediction"] for one in trained.results()})
    assert "make features" in trained.fails("compare")
    assert trained.run("runs")[0]["difficulty_average"] is None
    trained.run("features")
    assert trained.run("runs")[0]["difficulty_average"] is None
    assert overall(trained) == {"default": 1} and trained.run("runs")[0]["difficulty_average"] == 1


def test_compare_scores_again_after_a_picture_changes(trained):
    trained.run("eval")
    before = trained.results()
    for frame in trained.frames():
        Image.new("RGB", (320, 240), "teal").save(frame)
    trained.run("features")
    assert "training data has changed" in trained.prints("compare")
    assert trained.results()[0]["probabilities"] != before[0]["probabilities"]


@pytest.mark.parametrize("name", ["predictions.jsonl", "metrics.json"])
def test_cut_or_edited_results_are_noticed_and_made_again(trained, name):
    expected, path = overall(trained), trained.work / "runs/default/val" / name
    whole = path.read_text()
    cut = "".join(whole.splitlines(keepends=True)[:3])
    path.write_text(cut if name.endswith("l") else whole.replace('"accuracy": ', '"accuracy": -'))
    assert "damaged or incomplete" in invoke(*trained.arguments("compare")).stderr
    assert overall(trained) == expected and path.read_text() == whole


def test_zeros_in_a_checkpoint_are_noticed(trained, tmp_path):
    zero_out(trained.work / "runs/default/best.safetensors")
    for command in (
        ["eval"],
        ["export", tmp_path / "x"],
        ["train", "--run", "b", "--from", "default"],
    ):
        assert "does not match its checksum" in trained.fails(*command)


def test_an_evaluation_that_a_restart_overtakes_files_nothing(trained, monkeypatch):
    score = Evaluation._score

    def overtaken(*arguments):
        trained.run("train", "--restart", "train.seed=1")
        return score(*arguments)

    monkeypatch.setattr(Evaluation, "_score", overtaken)
    assert "Training replaced" in trained.fails("eval")
    assert not (trained.work / "runs/default/val").exists()


def test_results_copied_from_another_run_are_not_taken_for_its_own(trained):
    trained.run("train", "--run", "b", "train.seed=1")
    trained.run("eval")
    shutil.copytree(trained.work / "runs/default/val", trained.work / "runs/b/val")
    trained.run("compare", "b")
    assert trained.results("b") != trained.results()


def test_a_run_resumes_is_scored_whole_and_goes_further_without_its_settings(built):
    built.run("train", "--config", "story", "subset.val=3", "subset.train=8")
    assert built.run("train")["steps"] == 2 and built.run("eval")["questions"] == 3
    assert built.run("eval", "subset.val=0")["questions"] == 8
    assert "on 8 questions" in built.prints("compare")
    frozen = "train.learning_rate=0", "train.encoder_learning_rate=0", "train.epochs=2"
    assert built.run("train", "--run", "more", "--from", "default", *frozen)["steps"] == 4
    built.run("eval", "--run", "more", "subset.val=0")
    assert built.results("more") == built.results()


def test_another_tools_answers_are_compared_in_any_form(trained, tmp_path):
    own = overall(trained)["default"]
    rows = [f"{one['id']};{'ABCDE'[one['answer']]}" for one in trained.results()]
    (table := tmp_path / "theirs.csv").write_text("\r\n".join(["ID;Answer", *rows, "7;A"]))
    lines = shutil.copy(trained.work / "runs/default/val/predictions.jsonl", tmp_path)
    assert overall(trained, "default", table, lines) == {"default": own, str(table): 1, lines: own}
    assert "1 row on other questions" in trained.prints("compare", table)
    table.write_text("\n".join(["id;answer", *rows[1:]]))
    assert "lacks 1 of the 8 val questions" in trained.fails("compare", "default", table)


class Killed(BaseException):
    pass


def killed_at_a_write(project, words, number, monkeypatch):
    """Every change to a work folder is a rename or a removal. From one of them on, none happens."""
    count = iter(range(number))

    def dying(change):
        def unless_dead(path, *arguments, **options):
            if project.work in path.parents and next(count, None) is None:
                raise Killed
            return change(path, *arguments, **options)

        return unless_dead

    with monkeypatch.context() as patch, suppress(Killed):
        for name in ("replace", "unlink"):
            patch.setattr(Path, name, dying(getattr(Path, name)))
        invoke(*project.arguments(*words))


def edit(project, chance):
    kind = chance.choice(["label", "line", "frame"])
    if kind == "label":
        with project.editing("val") as questions:
            for question in questions:
                question["correct_idx"] = chance.randrange(5)
    elif kind == "line":
        with project.editing("script") as script:
            chance.choice(list(script.values()))["contained_subs"][0]["utter"] += " More."
    else:
        Image.new("RGB", (320, 240), chance.randrange(2**24)).save(chance.choice(project.frames()))


def afresh(project, run, cache):
    """The run's weights on the data as it is now, through shards that are built for the purpose."""
    best = project.work / "runs" / run
    state = [path.read_bytes() for path in sorted(project.data.rglob("*.*"))]
    if (key := (Checkpoint(best / "best.safetensors").id, *state)) not in cache:
        other = replace(project, work=project.work.with_name(f"fresh{len(cache)}"))
        cache[key] = other.run("eval", "--run", best, "--data", project.data)
    return cache[key]


@pytest.mark.parametrize("seed", range(4))
def test_no_series_of_commands_loses_work_or_prints_a_stale_figure(
    built, encoders, other_image, monkeypatch, seed
):
    chance, finished, kept, fresh, checked = random.Random(seed), {}, set(), {}, 0
    images = [other_image, f"encoders.image={encoders / 'resnet.safetensors'}"]
    presets = [[], ["--config", "story"], ["--config", "qa"], ["model.kind=mlp"]]
    for step in range(36):
        run, image = chance.choice("abc"), chance.choice(images)
        train = ["train", "--update-features", "--run", run]
        commands = [
            [*train, image, *chance.choice(presets), "subset.train=8"],
            train,
            ["features", *chance.choice([[], [image]])],
            ["eval", "--run", run],
            ["compare"],
            ["runs"],
            ["edit"],
        ]
        words = chance.choices(commands, [4, 1, 4, 3, 3, 2, 2])[0] if step else commands[0]
        if words == ["edit"]:
            edit(built, chance)
        elif chance.random() < 0.25:
            killed_at_a_write(built, words, chance.randrange(12), monkeypatch)
        elif (result := invoke(*built.arguments(*words, "--json"))).exit_code == 0:
            printed, figures = json.loads(result.stdout), {}
            if words[0] == "eval":
                figures = {run: printed["difficulty_average"]}
            elif words[0] == "train":
                figures = {run: printed["best_difficulty_average"]}
                finished.setdefault(run, Run(built.work / "runs" / run).best.read_bytes())
            elif words[0] == "runs":
                figures = {one["run"]: one["difficulty_average"] for one in printed}
            elif words[0] == "compare":
                figures = {
                    variant["runs"][0]: variant["figures"]["Difficulty avg."]["mean"]
                    for variant in printed["variants"].values()
                }
            for name, figure in figures.items():
                if figure is not None:
                    assert figure == pytest.approx(afresh(built, name, fresh)["difficulty_average"])
                    checked += 1
        now = {one["name"] for one in built.run("sets")}
        assert kept <= now, words
        kept = now
        for name, weights in finished.items():
            assert Run(built.work / "runs" / name).best.read_bytes() == weights, words
    built.run("features")
    for name in finished:
        assert built.run("eval", "--run", name)["levels"] == afresh(built, name, fresh)["levels"]
    assert finished and checked >= 3


def test_results_do_not_outlive_the_code_of_their_model(trained, tmp_path):
    """On a copy of the source, in which the paper's model has its scores turned round."""
    for part in ("features", "model", "pipeline"):
        shutil.copytree(Path(__file__).parents[2] / part, tmp_path / "edited/storyqa" / part)
    source = tmp_path / "edited/storyqa/model/two_stream.py"
    source.write_text(source.read_text().replace("return scores.masked", "return (-scores).masked"))

    def edited(*words):
        process = trained.start(*words, "--json", cwd=tmp_path / "edited")
        return json.loads(process.communicate()[0].splitlines()[-1])

    trained.run("eval", "--controls")
    before = [one["prediction"] for one in trained.results()]
    assert edited("runs")[0]["difficulty_average"] is None
    edited("compare")
    assert all(one["prediction"] != old for one, old in zip(trained.results(), before, strict=True))
    assert not json.loads((trained.work / "runs/default/val/metrics.json").read_text())["controls"]

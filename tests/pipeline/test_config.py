import re
from pathlib import Path

import pytest

from storyqa.features.faults import UserError
from storyqa.pipeline.cli import COMMANDS, storyqa
from storyqa.pipeline.config import Settings
from storyqa.pipeline.layers import layered, model_name
from tests.support import invoke

ROOT = Path(__file__).parents[2]


def test_later_layers_win_and_values_keep_their_types(tmp_path):
    (path := tmp_path / "own.toml").write_text("[train]\r\nseed = 7\r\nepochs = 9\r\n", "utf-8-sig")
    sets = [
        "train.epochs=4",
        "streams.meta=False",
        "subset.levels=1,causal",
        "train.learning_rate=1e-3",
    ]
    settings = layered(Settings(), ["small", "story", str(path)], sets)
    assert (settings.train.seed, settings.train.epochs, settings.train.learning_rate) == (
        7,
        4,
        1e-3,
    )
    assert (
        settings.subset.levels == (1, "causal")
        and settings.story.time
        and not settings.streams.meta
    )
    path.write_bytes(settings.as_toml())
    assert layered(Settings(), [str(path)]).recorded() == settings.recorded()


PRESETS = sorted(path.stem for path in (ROOT / "pipeline/presets").iterdir())


@pytest.mark.parametrize("recorded", PRESETS)
@pytest.mark.parametrize("named", sorted({*PRESETS} - {"small"}))
def test_a_preset_that_names_a_model_gives_that_model_whatever_was_recorded(recorded, named):
    found, alone = layered(layered(Settings(), [recorded]), [named]), layered(Settings(), [named])
    assert model_name(found) == named and layered(Settings(), ["paper"]) == Settings()
    if recorded == "small" and named not in ("paper", "ready", "thorough"):
        assert found.encoders == layered(Settings(), ["small"]).encoders
        assert (found.model, found.story, found.streams) == (
            alone.model,
            alone.story,
            alone.streams,
        )
    else:
        assert found == alone


@pytest.mark.parametrize("recorded", PRESETS)
def test_small_changes_no_model(recorded):
    before, after = (layered(Settings(), [recorded, *more]) for more in ([], ["small"]))
    assert (after.model, after.story, after.streams) == (before.model, before.story, before.streams)


def test_another_model_keeps_what_the_user_chose_beside_the_first():
    own = ["streams.video=false", "train.seed=3", "train.epochs=9"]
    recorded = layered(Settings(), ["ready"], [*own, "model.layers=0"])
    assert layered(recorded, ["story"]) == layered(Settings(), ["story"], own)


@pytest.mark.parametrize(
    ("configs", "sets", "message"),
    [
        ([], ["train.epoch=2"], "Did you mean 'train.epochs'"),
        ([], ["train.lr=2"], "Did you mean 'train.learning_rate'"),
        ([], ["model.seed=2"], "Did you mean 'train.seed'"),
        (["smal"], [], "Did you mean 'small'"),
        ([], ["train.epochs=two"], "Expected `int`, got `str` - at `train.epochs`"),
        ([], ["train.learning_rate=inf"], "finite"),
        ([], ["model.heads=7"], "multiple of heads"),
        ([], ["epochs"], "section.key=value"),
    ],
)
def test_a_mistake_is_explained(configs, sets, message):
    with pytest.raises(UserError, match=message):
        layered(Settings(), configs, sets)


def test_paths_that_make_has_split_at_their_spaces_are_put_together(tmp_path):
    (path := tmp_path / "my own settings.toml").write_text("train.seed = 7")
    configs, sets = f"small {path} story".split(), f"model.word_vectors={path} train.epochs=1"
    settings = layered(Settings(), configs, sets.split())
    assert (settings.train.seed, settings.story.time) == (7, True)
    assert (settings.model.word_vectors, settings.train.epochs) == (str(path), 1)


def test_the_manual_lists_exactly_the_settings():
    listed = re.findall(
        r"^\| `(\w+\.\w+)` \|", (ROOT / "docs/settings.md").read_text(), re.MULTILINE
    )
    assert sorted(listed) == sorted([*Settings().flat(), "custom.NAME"])


def test_the_paper_preset_keeps_what_no_preset_set():
    own = Settings().updated({"data.boxes": "frame", "model.max_tokens": 50})
    assert layered(own, ["paper"]) == own


@pytest.mark.parametrize("name", COMMANDS)
def test_each_commands_help_has_examples_with_its_own_options(name):
    examples = re.findall(rf"^ +storyqa {name}\b(.*)", invoke(name, "--help").stdout, re.MULTILINE)
    known = {
        option for parameter in storyqa.get_command(None, name).params for option in parameter.opts
    }
    assert examples and set(re.findall(r"--[\w-]+", " ".join(examples))) <= known

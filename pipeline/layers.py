"""Settings, layered from presets, TOML files and `section.key=value`."""

import os
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from storyqa.features.faults import UserError
from storyqa.model.example import STREAMS
from storyqa.pipeline.config import (
    INPUT_MAKERS,
    PATH_SETTINGS,
    Settings,
    changed,
    differences,
    flatten,
    suggestion,
)

BEST = "best.safetensors"  # beside a TOML file, it shows that storyqa wrote that file
FOLDER = "{folder}"  # in a TOML file, the folder that holds the file
_DEFINING = ("model.kind", "model.layers", "story.")  # they make a model the one that it is

# These choose the questions and their input. All others are the checkpoint's.
MAY_CHANGE = ("data.", "subset.", "encoders.imported", *INPUT_MAKERS)


def layered(base: Settings, configs: Sequence[str] = (), sets: Sequence[str] = ()) -> Settings:
    """`base`, then each preset or file, then each `section.key=value`. Later ones win."""
    for config in _rejoined(configs):
        table, folder = read_toml(config, "presets"), Path(config).expanduser().parent
        changes = {
            name: value.replace(FOLDER, str(folder.absolute())) if isinstance(value, str) else value
            for name, value in flatten(table)
        }
        if config in _shipped("presets") and "model.kind" in changes:
            base = without_model(base)
        # A preset is storyqa's word, and a run's settings.toml may be a stranger's.
        if config in _shipped("presets") or (folder / BEST).exists():
            changes.pop("runtime.trusted_models", None)
            base = base.updated(changes, config)
        else:
            base = named_by_the_user(base, changes, config)
    changes = dict(_assignment(text, base) for text in _assignments(sets))
    return named_by_the_user(base, changes, "--set")


def named_by_the_user(base: Settings, changes: Mapping[str, Any], source: str) -> Settings:
    """A model that the user names may be imported, and a stream that they name must be there."""
    settings = base.updated(changes, source)
    trusted, required = settings.runtime.trusted_models, settings.runtime.required_streams
    if "model.kind" in changes and ":" in settings.model.kind:
        trusted += (settings.model.kind,)
    required += tuple(stream for stream in STREAMS if changes.get(f"streams.{stream}"))
    runtime = replace(settings.runtime, trusted_models=trusted, required_streams=required)
    return replace(settings, runtime=runtime)


def read_toml(name: str, shipped_in: str) -> dict[str, Any]:
    """A TOML file: one that ships in the folder `shipped_in`, or the user's own."""
    shipped = _shipped(shipped_in)
    file = shipped.get(name) or Path(name).expanduser()
    if not file.is_file():
        raise UserError(
            f"{name!r} is neither a file nor one of the {Path(shipped_in).name} "
            f"({', '.join(sorted(shipped))}).{suggestion(name, shipped)}"
        )
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise UserError(f"{name} is not UTF-8, as TOML must be. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{name} is not valid TOML: {error}.") from None


def model_name(settings: Settings) -> str:
    """That of the preset whose model these settings give, or of the user's own class."""
    if settings.model.kind != Settings().model.kind:
        return settings.model.kind
    if settings.model.layers == 0:
        return "qa"
    return "story" if settings.story.grounded else "paper"


def without_model(settings: Settings) -> Settings:
    """The paper's model in its place. What the user or `small` chose beside it stays."""
    own, usual, name = settings.flat(), Settings().flat(), model_name(settings)
    undone = [key for key in usual if key.startswith(_DEFINING)]
    if name in _shipped("presets"):
        preset = Settings().updated(dict(flatten(read_toml(name, "presets"))))
        undone += [key for key, value in changed(Settings(), preset).items() if own[key] == value]
    return settings.updated({key: usual[key] for key in undone})


def _rejoined(configs: Sequence[str]) -> Iterator[str]:
    """Make splits CONFIG at spaces, even those inside a path."""
    while configs:
        count = len(configs)
        while count > 1 and not _is_file(" ".join(configs[:count])):
            count -= 1
        yield " ".join(configs[:count])
        configs = configs[count:]


def _is_file(name: str) -> bool:
    """Path.is_file would raise an error for a name that is too long to be one."""
    return os.path.isfile(Path(name).expanduser())  # noqa: PTH113


def _assignments(sets: Sequence[str]) -> list[str]:
    """It splits SET likewise. A word without "=" belongs to the path before it."""
    joined: list[str] = []
    for word in sets:
        if "=" not in word and joined and joined[-1].startswith(PATH_SETTINGS):
            joined[-1] += f" {word}"
        else:
            joined.append(word)
    return joined


def _shipped(folder: str) -> dict[str, Path]:
    return {file.stem: file for file in (Path(__file__).parent / folder).iterdir()}


def _assignment(text: str, settings: Settings) -> tuple[str, Any]:
    name, equals, written = (part.strip() for part in text.partition("="))
    if not equals:
        raise UserError(f"--set takes section.key=value, such as train.epochs=2, not {text!r}.")
    current = settings.flat().get(name)
    if isinstance(current, tuple | list):
        items = [item.strip(" \"'") for item in written.strip("[]").split(",")]
        return name, [int(item) if item.isdecimal() else item for item in items if item]
    literal = written.lower() if isinstance(current, bool) else written
    try:
        value = tomllib.loads(f"value = {literal}")["value"]
    except tomllib.TOMLDecodeError:
        return name, written
    is_bare_text = isinstance(current, str) and not isinstance(value, str)
    return name, written if is_bare_text else value


def scoring_settings(
    trained: Settings, run: Path, configs: Sequence[str], sets: Sequence[str]
) -> Settings:
    """Refuses what contradicts the checkpoint, and ignores what only training reads."""
    asked = replace(layered(trained, configs, sets), train=trained.train)
    if changes := differences(trained, asked, ignoring=MAY_CHANGE):
        raise UserError(
            "\n  ".join([f"{run} is scored with the settings that trained it:", *changes])
            + "\nLeave those out of CONFIG and SET, or train a new RUN with them."
        )
    return asked

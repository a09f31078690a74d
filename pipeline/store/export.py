"""`storyqa export`: a run as a folder that answers elsewhere, and that training can start from."""

import shutil
from pathlib import Path

from msgspec.structs import replace

from storyqa.features.encoders.families import (
    PROMPTS,
    config_path,
    copy_without_paths,
    sentence_prefix,
    without_paths,
)
from storyqa.features.encoders.hub import VIEWER_MODEL
from storyqa.features.faults import UserError
from storyqa.features.files import replacing, write_json
from storyqa.pipeline.layers import FOLDER
from storyqa.pipeline.store.checkpoint import save_checkpoint
from storyqa.pipeline.store.runs import Run, exported_name


def export_run(run: Run, folder: Path) -> list[str]:
    """Returns what the export holds of the dataset, besides what its weights have learned."""
    checkpoint = run.best_checkpoint()
    settings, config = run.settings(checkpoint), checkpoint.config
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} is not empty. Name a new folder.")
    with replacing(folder.absolute()) as partial:
        exported = Run(partial)
        shutil.copytree(run.tokenizer, exported.tokenizer, copy_function=copy_without_paths)
        config = replace(config, text_config=without_paths(config.text_config))
        save_checkpoint(exported.best, config, checkpoint.state, model=checkpoint.arrays("model"))
        places = {"train.start_from": ""}
        kinds = {*config.encoders, "speech"}
        if settings.streams.video:
            kinds |= {"detector", "cast"}
        # A hub name works on any machine, and a path does not.
        for kind in kinds:
            location = Path(getattr(settings.encoders, kind))
            if location.is_absolute():
                copy = exported.tokenizer if kind == "text" else _copy(kind, location, partial)
                places[f"encoders.{kind}"] = f"{FOLDER}/{copy.name}"
        exported.settings_file.write_bytes(config.settings.updated(places).as_toml())
    held = []
    if config.cast:
        held.append(f"the names of the {len(config.cast):,} characters in the training set")
    if config.vocabulary:
        held.append("a vocabulary that includes the dataset's rare words")
    return held


def _copy(kind: str, location: Path, export: Path) -> Path:
    if not location.exists():
        raise UserError(f"The run's {kind} encoder is no longer at {location}. Put it back.")
    copy = export / exported_name(kind)
    if location.is_file() and not config_path(location):
        return Path(shutil.copy(location, copy.with_suffix(location.suffix)))
    source = location if location.is_dir() else location.parent
    copy.mkdir()
    for file in VIEWER_MODEL.files(source):  # which has the files of every other kind
        target = copy / file.relative_to(source)
        target.parent.mkdir(exist_ok=True)
        copy_without_paths(file, target)
    if kind == "sentences" and (prefix := sentence_prefix(source)):
        # The name or the card that told of it stays behind.
        write_json(copy / PROMPTS, {"prompts": {"query": prefix}, "default_prompt_name": "query"})
    return copy

"""`storyqa export`: a run as a folder that answers elsewhere, and that training can start from."""

import shutil
from pathlib import Path

from storyqa.features.encoders.hub import WEIGHTS
from storyqa.features.faults import UserError
from storyqa.features.files import replacing
from storyqa.pipeline.checkpoint import read_checkpoint
from storyqa.pipeline.runs import Run

EXPORTED_ENCODERS = {"image": "image_encoder", "detector": "detector"}


def export_run(run: Run, folder: Path) -> None:
    settings = read_checkpoint(run.best).blueprint.settings
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} is not empty. Name a new folder.")
    with replacing(folder.absolute()) as partial:
        exported = Run(partial)
        shutil.copytree(run.tokenizer, exported.tokenizer)
        shutil.copy(run.best, exported.best)
        (partial / "settings.toml").write_bytes(settings.as_toml())
        # A hub name works on any machine, and a path does not.
        for kind, name in EXPORTED_ENCODERS.items() if settings.streams.video else ():
            location = Path(getattr(settings.encoders, kind))
            if location.is_dir():
                (partial / name).mkdir()
                for file in WEIGHTS.files(location):
                    shutil.copy(file, partial / name)
            elif location.is_absolute():
                shutil.copy(location, partial / f"{name}{location.suffix}")

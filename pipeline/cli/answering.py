"""The commands that put a trained run to use."""

from pathlib import Path
from typing import Any

import click

from storyqa.pipeline.cli.common import Common, common_options, run_option

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@common_options
@click.argument("video", type=_FILE)
@click.option("--question", required=True)
@click.option("--option", "options", multiple=True, required=True, help="Give two or more.")
@click.option("--subtitles", type=_FILE, help="SRT or WebVTT. Default: those beside the video.")
@click.option("--boxes", type=_FILE, help="A table of boxes, in place of the detector.")
@click.option("--start", type=float, help="In seconds.")
@click.option("--end", type=float, help="In seconds.")
@click.option("--run", default="default", show_default=True, help="A run's name, or a folder.")
@click.option("--cache", type=click.Path(path_type=Path), help="Default: ~/.cache/storyqa.")
def ask(common: Common, run: str, cache: Path | None, **request: Any) -> None:
    """Answer one question on a video."""
    from storyqa.pipeline.ask import Answerer
    from storyqa.pipeline.evaluate import runtime_for
    from storyqa.pipeline.runs import Run

    folder = Run(Path(run))
    if folder.path.name == run and (
        Run(common.work.runs / run).best.exists() or not folder.best.exists()
    ):
        folder = Run(common.work.run(run))
    answerer = Answerer(folder.path, cache, runtime_for(folder, common.configs, common.sets))
    answer = answerer.ask(**request)
    common.show(answer, str(answer))


@click.command()
@common_options
@click.argument("folder", type=click.Path(path_type=Path))
@run_option
def export(common: Common, folder: Path, run: str) -> None:
    """Write a run as a folder that answers elsewhere."""
    from storyqa.pipeline.export import export_run
    from storyqa.pipeline.runs import Run

    export_run(Run(common.work.run(run)), folder)
    common.show({"export": str(folder)}, f"Exported. Use it with: storyqa ask --run {folder} ...")

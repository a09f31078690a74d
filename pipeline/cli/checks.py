"""The commands that make or look at a dataset, and encode nothing."""

from pathlib import Path

import click

from storyqa.features.faults import raise_together
from storyqa.features.sample import write_sample
from storyqa.pipeline.checks.audit import audit_dataset
from storyqa.pipeline.checks.inspection import shown_questions, write_frames
from storyqa.pipeline.cli.common import PATH, Common, command, data_option
from storyqa.pipeline.runtime.progress import say
from storyqa.pipeline.stages.index import DataSource


@click.command()
@click.argument("folder", type=PATH)
@click.option("--story", is_flag=True, help="Add scene questions on order, characters and detail.")
@click.option("--seed", default=0, show_default=True)
def sample(folder: Path, story: bool, seed: int) -> None:
    """Write a small generated drama, in DramaQA's layout.

    \b
    Example:
      storyqa sample demo-data
    """
    write_sample(folder, story=story, seed=seed)
    click.echo(f"The sample drama is in {folder}.")


@command
@data_option
def audit(common: Common, data: Path | None) -> None:
    """Check a dataset before any compute is spent.

    \b
    Example:
      storyqa audit --data films --config ready
    """
    found = audit_dataset(common.plan(data))
    common.show(found, str(found))
    raise_together(found.faults)


@command
@data_option
@click.option("--question", "ids", multiple=True, metavar="ID", help="Repeatable. Default: all.")
@click.option("--frames", type=PATH, help="A folder for the sampled frames.")
def inspect(common: Common, data: Path | None, ids: tuple[str, ...], frames: Path | None) -> None:
    """Show questions as a model will get them.

    \b
    Example:
      storyqa inspect --data films --question q17 --frames frames
    """
    source = DataSource(common.work, data)
    _, dataset = source.read(common.settings().data)
    questions = shown_questions(dataset, ids)
    faults = write_frames(source.root, questions, frames.expanduser()) if frames else []
    common.show(questions, "\n\n".join(map(str, questions)))
    for notice in dataset.notices:
        say(notice)
    raise_together(dataset.faults + faults)

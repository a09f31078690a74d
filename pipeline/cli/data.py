"""The commands that work on datasets and shards."""

from pathlib import Path

import click

from storyqa.pipeline.cli.common import Common, common_options, data_option


@click.command()
@click.argument("folder", type=click.Path(path_type=Path))
@click.option("--story", is_flag=True, help="Add scene questions on order, characters and detail.")
@click.option("--seed", default=0, show_default=True)
def sample(folder: Path, story: bool, seed: int) -> None:
    """Write a small generated drama, in DramaQA's layout.

    \b
    Example:
      storyqa sample demo-data
    """
    from storyqa.features.sample import write_sample

    write_sample(folder, story=story, seed=seed)
    click.echo(f"The sample drama is in {folder}.")


@click.command()
@common_options
@data_option
def audit(common: Common, data: Path | None) -> None:
    """Check a dataset before any compute is spent.

    \b
    Example:
      storyqa audit --data films --config ready
    """
    from storyqa.features.faults import raise_together
    from storyqa.pipeline.checks.audit import audit_dataset

    found = audit_dataset(common.plan(data))
    common.show(found, found.describe())
    raise_together(found.faults)


@click.command()
@common_options
@data_option
@click.option("--question", "ids", multiple=True, metavar="ID", help="Repeatable. Default: all.")
@click.option("--frames", type=click.Path(path_type=Path), help="A folder for the sampled frames.")
def inspect(common: Common, data: Path | None, ids: tuple[str, ...], frames: Path | None) -> None:
    """Show questions as a model will get them.

    \b
    Example:
      storyqa inspect --data films --question q17 --frames frames
    """
    from storyqa.features.datasets import read_dataset
    from storyqa.features.faults import raise_together
    from storyqa.pipeline.checks.inspection import shown_questions, write_frames
    from storyqa.pipeline.runtime.progress import say
    from storyqa.pipeline.stages.source import DataSource

    source, settings = DataSource(common.work, data), common.settings().data
    dataset = read_dataset(source.root, source.format(settings), settings)
    questions = shown_questions(dataset, ids)
    faults = write_frames(source.root, questions, frames.expanduser()) if frames else []
    common.show(questions, "\n\n".join(map(str, questions)))
    for notice in dataset.notices:
        say(notice)
    raise_together(dataset.faults + faults)


@click.command()
@common_options
@data_option
@click.option(
    "--stage",
    "stages",
    multiple=True,
    help="Run this stage alone, with any that it needs: index, tokens, detections, boxes ...",
)
@click.option("--replace", is_flag=True, help="Let DATA take the place of another dataset.")
def features(common: Common, data: Path | None, stages: tuple[str, ...], replace: bool) -> None:
    """Bring the shards up to date, and record the settings for new runs.

    \b
    Examples:
      storyqa features --data dramaqa
      storyqa features --stage tokens
    """
    from storyqa.pipeline.runtime.progress import counted
    from storyqa.pipeline.stages.update import update_features

    outcome = update_features(common.work, common.settings(), data, stages, replace)
    sizes = ", ".join(f"{count:,} {split}" for split, count in outcome.questions.items())
    nouns = {"crops_encoded": "crop", "frames_encoded": "frame", "texts_encoded": "text"}
    encoded = [counted(n, noun) for key, noun in nouns.items() if (n := outcome.counts[key])]
    common.show(
        {"questions": outcome.questions, "rebuilt": outcome.rebuilt, **outcome.counts},
        f"Questions: {sizes}. Encoded {', '.join(encoded) or 'nothing new'}.",
    )


@click.command()
@common_options
@data_option
def status(common: Common, data: Path | None) -> None:
    """Say what is stale and why, and list the feature sets.

    \b
    Example:
      storyqa status --work work
    """
    from storyqa.pipeline.checks.listing import list_sets, sets_table
    from storyqa.pipeline.stages.plan import describe
    from storyqa.pipeline.stages.update import status as stale_shards

    plan = common.plan(data)
    stale, sets = stale_shards(plan), list_sets(common.work)
    fresh = not any(stale.values())
    lines = [describe(stage, shards) for stage, shards in stale.items()]
    if not plan.source.is_present:
        lines.append(f"The raw data is not in {plan.source.root}, so it was not compared.")
    if not fresh:
        lines.append("Run `make features` to bring them up to date.")
    lines += ["", sets_table(sets)] if sets else []
    common.show({"fresh": fresh, "stale": stale, "sets": sets}, "\n".join(lines))

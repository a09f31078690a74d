"""The commands that work on datasets and shards."""

from pathlib import Path

import click

from storyqa.pipeline.cli.common import Common, common_options, data_option


@click.command()
@click.argument("folder", type=click.Path(path_type=Path))
@click.option("--story", is_flag=True, help="Add scene questions on order, characters and detail.")
@click.option("--seed", default=0, show_default=True)
def sample(folder: Path, story: bool, seed: int) -> None:
    """Write a small generated drama, in DramaQA's layout."""
    from storyqa.features.datasets.sample import write_sample

    write_sample(folder, story=story, seed=seed)
    click.echo(f"The sample drama is in {folder}.")


@click.command()
@common_options
@data_option
def audit(common: Common, data: Path | None) -> None:
    """Check a dataset before any compute is spent."""
    from storyqa.features.faults import raise_together
    from storyqa.pipeline.audit import audit_dataset
    from storyqa.pipeline.stages.sources import Sources

    found = audit_dataset(Sources(common.work, common.settings(), data))
    common.show(found, found.describe())
    raise_together(found.faults)


@click.command()
@common_options
@data_option
@click.option(
    "--stage",
    "stages",
    multiple=True,
    type=click.Choice(["index", "tokens", "detections", "boxes"]),
    help="Run this stage alone, with any that it needs.",
)
def features(common: Common, data: Path | None, stages: tuple[str, ...]) -> None:
    """Bring the shards up to date."""
    from storyqa.pipeline.progress import counted
    from storyqa.pipeline.stages.update import update_features

    outcome = update_features(common.work, common.settings(), data, stages)
    counts = ", ".join(f"{count:,} {split}" for split, count in outcome.questions.items())
    common.show(outcome, f"Questions: {counts}. Encoded {counted(outcome.crops_encoded, 'crop')}.")


@click.command()
@common_options
@data_option
def status(common: Common, data: Path | None) -> None:
    """Say what is stale, and why."""
    from storyqa.pipeline.stages import staleness
    from storyqa.pipeline.stages.sources import Sources

    sources = Sources(common.work, common.settings(), data)
    stale = staleness.status(sources).stale
    fresh = not any(stale.values())
    lines = [staleness.describe(stage, shards) for stage, shards in stale.items()]
    if not sources.has_raw_data:
        lines.append(f"The raw data is not in {sources.root}, so it was not compared.")
    if not fresh:
        lines.append("Run `make features` to bring them up to date.")
    common.show({"fresh": fresh, "stale": stale}, "\n".join(lines))

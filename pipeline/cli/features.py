"""The command that makes the shards."""

from pathlib import Path

import click

from storyqa.pipeline.cli.common import Common, common_options, data_option
from storyqa.pipeline.runtime.progress import counted
from storyqa.pipeline.stages.stage import all_stages
from storyqa.pipeline.stages.update import update_features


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

    plan = common.plan(data)
    rebuilt, questions = update_features(plan, stages, replace), plan.inventory.split_sizes()
    counts = {
        s.counted_as: plan.counts[s.counted_as] for s in all_stages().values() if s.counted_as
    }
    sizes = ", ".join(f"{count:,} {split}" for split, count in questions.items())
    nouns = {"crops_encoded": "crop", "frames_encoded": "frame", "texts_encoded": "text"}
    encoded = [counted(counts[key], noun) for key, noun in nouns.items() if counts[key]]
    common.show(
        {"questions": questions, "rebuilt": rebuilt, **counts},
        f"Questions: {sizes}. Encoded {', '.join(encoded) or 'nothing new'}.",
    )

"""The commands that fill a work folder, list what it holds, and remove what is named."""

from fnmatch import filter as matching
from glob import escape
from pathlib import Path

import click

from storyqa.features.faults import UserError
from storyqa.pipeline.checks.listing import list_run, list_sets, runs_table, sets_table
from storyqa.pipeline.cli.common import Common, command, data_option
from storyqa.pipeline.runtime.progress import counted
from storyqa.pipeline.stages.stage import all_stages
from storyqa.pipeline.stages.update import describe, status, update_features
from storyqa.pipeline.store.runs import Run
from storyqa.pipeline.store.sets import feature_sets
from storyqa.pipeline.store.workdir import writing_shards

_names = click.argument("names", nargs=-1)
_remove = click.option("--remove", is_flag=True, help="Remove those that NAMES give.")


@command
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
    kinds = [stage.counted_as for stage in all_stages().values() if stage.counted_as]
    counts = {kind: plan.counts[kind] for kind in kinds}
    sizes = ", ".join(f"{count:,} {split}" for split, count in questions.items())
    nouns = {"crops_encoded": "crop", "frames_encoded": "frame", "texts_encoded": "text"}
    encoded = [counted(counts[key], noun) for key, noun in nouns.items() if counts[key]]
    common.show(
        {"questions": questions, "rebuilt": rebuilt, **counts},
        f"Questions: {sizes}. Encoded {', '.join(encoded) or 'nothing new'}.",
    )


@command
@data_option
def status_command(common: Common, data: Path | None) -> None:
    """Say what is stale and why, and list the feature sets.

    \b
    Example:
      storyqa status --work work
    """
    plan = common.plan(data)
    stale, sets = status(plan), list_sets(common.work)
    fresh = not any(stale.values())
    lines = [describe(stage, shards) for stage, shards in stale.items()]
    if not plan.source.is_present:
        lines.append(f"The raw data is not in {plan.source.root}, so it was not compared.")
    if not fresh:
        lines.append("Run `make features` to bring them up to date.")
    if sets:
        lines += ["", sets_table(sets)]
    common.show({"fresh": fresh, "stale": stale, "sets": sets}, "\n".join(lines))


@command
@_names
@_remove
def runs(common: Common, names: tuple[str, ...], remove: bool) -> None:
    """List the runs, or remove those named.

    \b
    Examples:
      storyqa runs
      storyqa runs --remove longer
    """
    chosen = _chosen(names, common.work.run_names(), remove, "run")
    if not remove:
        finder = common.finder()
        listed = [list_run(finder, name) for name in chosen]
        common.show(listed, runs_table(listed) if listed else f"{common.work.path} has no runs.")
        return
    lines = []
    for run in (Run(common.work.run(name)) for name in chosen):
        with run.training():
            run.discard()
        lines.append(f"Removed {run.path}.")
        if run.path.is_dir() and any(run.path.iterdir()):
            lines.append("Files that storyqa did not write stay.")
    common.show({"removed": chosen}, "\n".join(lines))


@command
@_names
@_remove
def sets(common: Common, names: tuple[str, ...], remove: bool) -> None:
    """List the feature sets, or remove those named.

    \b
    Examples:
      storyqa sets
      storyqa sets --remove boxes.1a2b3c4d5e
    """
    found = list_sets(common.work)
    chosen = _chosen(names, [one.name for one in found], remove, "feature set")
    listed = [one for one in found if one.name in chosen]
    if not remove:
        common.show(listed, sets_table(listed) if listed else f"{common.work.path} has no shards.")
        return
    with writing_shards(common.work.shards):
        for one in feature_sets(common.work):
            if one.name in chosen:
                one.remove()
    lines = [f"Removed {one.name}." for one in listed]
    if readers := sorted({run for one in listed for run in one.runs}):
        lines.append(f"Using {', '.join(readers)} will build its sets again.")
    common.show({"removed": chosen}, "\n".join(lines))


def _chosen(names: tuple[str, ...], known: list[str], remove: bool, noun: str) -> list[str]:
    """What is removed must be named in full: a pattern only lists."""
    if remove and not names:
        raise UserError(f"Name each {noun} to remove.")
    chosen = []
    for name in names:
        if not (found := matching(known, escape(name) if remove else name)):
            raise UserError(f"There is no {noun} {name!r}. There are: {', '.join(known)}.")
        chosen += found
    return list(dict.fromkeys(chosen)) or known

"""The commands that list what a work folder holds, and remove what is named."""

import click

from storyqa.features.faults import UserError
from storyqa.pipeline.cli.common import Common, common_options

_names = click.argument("names", nargs=-1)
_remove = click.option("--remove", is_flag=True, help="Remove those that NAMES give.")


@click.command()
@common_options
@_names
@_remove
def runs(common: Common, names: tuple[str, ...], remove: bool) -> None:
    """List the runs, or remove those named.

    \b
    Examples:
      storyqa runs
      storyqa runs --remove longer
    """
    from storyqa.pipeline.checks.listing import list_run, runs_table
    from storyqa.pipeline.store.runs import Run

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
        stays = run.path.is_dir() and any(run.path.iterdir())
        lines.append(f"Removed {run.path}." + " Files that storyqa did not write stay." * stays)
    common.show({"removed": chosen}, "\n".join(lines))


@click.command()
@common_options
@_names
@_remove
def sets(common: Common, names: tuple[str, ...], remove: bool) -> None:
    """List the feature sets, or remove those named.

    \b
    Examples:
      storyqa sets
      storyqa sets --remove boxes.1a2b3c4d5e
    """
    from storyqa.pipeline.checks.listing import list_sets, sets_table
    from storyqa.pipeline.store.sets import feature_sets

    found = list_sets(common.work)
    chosen = _chosen(names, [one.name for one in found], remove, "feature set")
    listed = [one for one in found if one.name in chosen]
    if not remove:
        common.show(listed, sets_table(listed) if listed else f"{common.work.path} has no shards.")
        return
    with common.work.writing_shards():
        for one in feature_sets(common.work):
            if one.name in chosen:
                one.remove()
    lines = [
        f"Removed {one.name}."
        + f" Using {', '.join(one.runs)} will build it again." * bool(one.runs)
        for one in listed
    ]
    common.show({"removed": chosen}, "\n".join(lines))


def _chosen(names: tuple[str, ...], known: list[str], remove: bool, noun: str) -> list[str]:
    """What is removed must be named in full: a pattern only lists."""
    from fnmatch import filter as matching

    if remove and not names:
        raise UserError(f"Name each {noun} to remove.")
    found = {n: [n] * (n in known) if remove else matching(known, n) for n in names}
    if unknown := [name for name, own in found.items() if not own]:
        raise UserError(f"There is no {noun} {unknown[0]!r}. There are: {', '.join(known)}.")
    return list(dict.fromkeys(one for own in found.values() for one in own)) if names else known

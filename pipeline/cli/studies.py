"""The commands that set runs side by side, or one run before the eye."""

from pathlib import Path

import click

from storyqa.features.faults import UserError
from storyqa.pipeline.cli.common import (
    Common,
    common_options,
    data_option,
    run_option,
    split_option,
)

format_option = click.option(
    "--format",
    "style",
    type=click.Choice(["terminal", "markdown", "csv", "latex"]),
    default="terminal",
    show_default=True,
)


@click.command()
@common_options
@click.argument("study", default="tables")
@click.option(
    "--seed", "seeds", type=int, multiple=True, help="In place of the study's; repeatable."
)
@click.option("--restart", is_flag=True, help="Discard the study's runs, and train them again.")
@data_option
@split_option("val")
@format_option
def ablate(
    common: Common,
    study: str,
    seeds: tuple[int, ...],
    restart: bool,
    data: Path | None,
    split: str,
    style: str,
) -> None:
    """Run a study: tables, streams, story, or a TOML file."""
    from storyqa.pipeline.config import layered
    from storyqa.pipeline.stages.update import update_for_training
    from storyqa.pipeline.study.ablate import Study
    from storyqa.pipeline.study.compare import compare as compare_runs
    from storyqa.pipeline.team import join_team

    work, settings = common.work, common.settings()
    planned = Study(
        study, work, layered(work.recipe().settings, common.configs), common.sets, seeds
    )
    update_for_training(work, settings, data)
    with join_team(settings.runtime) as team:
        planned.carry_out(split, team, restart)
    if team.leads:
        variants = {variant: list(runs) for variant, runs in planned.runs.items()}
        comparison = compare_runs(work, variants, split, planned.reference)
        common.show(comparison, comparison.render(style))


@click.command()
@common_options
@click.argument("runs", nargs=-1)
@click.option("--reference", default="", help="The run that others are subtracted from.")
@click.option("--published", is_flag=True, help="Show the paper's figures, whatever the release.")
@split_option("val")
@format_option
def compare(
    common: Common, runs: tuple[str, ...], reference: str, published: bool, split: str, style: str
) -> None:
    """Tabulate evaluated runs: all, or those that match RUNS."""
    from fnmatch import filter as matching

    from storyqa.pipeline.study.compare import compare as compare_runs
    from storyqa.pipeline.study.compare import group_by_seed

    work = common.work
    evaluated = sorted(
        path.parent.parent.name for path in work.runs.glob(f"*/{split}/metrics.json")
    )
    names = []
    for pattern in runs or ["*"]:
        if not (found := matching(evaluated, pattern)):
            raise UserError(
                f"No run in {work.runs} that matches {pattern!r} has {split} results. "
                f"Run `make {split}-eval RUN=NAME`."
            )
        names += found
    comparison = compare_runs(work, group_by_seed(work, names), split, reference, published)
    common.show(comparison, comparison.render(style))


@click.command()
@common_options
@run_option
@split_option("val")
@click.option("--controls/--no-controls", default=True, help="Each takes one more evaluation.")
@click.option("--no-data", is_flag=True, help="Leave out the dataset's text and pictures.")
def report(common: Common, run: str, split: str, controls: bool, no_data: bool) -> None:
    """Write a run's report, as one HTML file."""
    from storyqa.pipeline.evaluate import Evaluation, runtime_for
    from storyqa.pipeline.report.content import gather
    from storyqa.pipeline.report.page import write_page
    from storyqa.pipeline.runs import Run
    from storyqa.pipeline.team import join_team

    folder = Run(common.work.run(run))
    runtime = runtime_for(folder, common.configs, common.sets)
    with join_team(runtime) as team:
        content = gather(Evaluation(common.work, run, split, runtime, team), controls, not no_data)
    if team.leads:
        write_page(folder.report, content)
        common.show({"report": str(folder.report)}, f"Report: {folder.report}")

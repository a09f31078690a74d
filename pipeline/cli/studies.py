"""The commands that set runs side by side, or one run before the eye."""

from pathlib import Path

import click

from storyqa.pipeline.cli.common import (
    Common,
    by_option,
    common_options,
    data_option,
    run_option,
    split_option,
)
from storyqa.pipeline.layers import layered
from storyqa.pipeline.report.page import write_page
from storyqa.pipeline.study.compare import compare as compare_entries
from storyqa.pipeline.study.entries import gather_entries
from storyqa.pipeline.study.study import Study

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
    """Run a study: tables, streams, story, or a TOML file.

    \b
    Example:
      storyqa ablate streams --seed 0 --seed 1 --format markdown
    """
    from storyqa.pipeline.runtime.world import init_world

    work, runtime = common.work, common.settings().runtime
    base = layered(work.manifest().settings, common.configs)
    planned = Study(study, work, base, common.sets, seeds)

    from storyqa.pipeline.study.ablate import Ablation

    ablation = Ablation(planned, work, data, split, restart)
    with init_world(runtime) as world:
        comparison = ablation.carry_out(world)
    if world.is_main:
        common.show(comparison, comparison.render(style))


@click.command()
@common_options
@click.argument("runs", nargs=-1)
@click.option("--reference", default="", help="The run that others are subtracted from.")
@click.option("--published", is_flag=True, help="Show the paper's figures, whatever the release.")
@split_option("val")
@format_option
@by_option
def compare(
    common: Common,
    runs: tuple[str, ...],
    reference: str,
    published: bool,
    split: str,
    style: str,
    by: str,
) -> None:
    """Tabulate all runs, or those that match RUNS, scoring any whose results are not current.

    One of RUNS may be a table of another tool's answers, with the columns id and answer.

    \b
    Example:
      storyqa compare default longer --reference default
    """

    entries, variants, about = gather_entries(common.finder(), runs, split, common.settings())
    comparison = compare_entries(entries, variants, split, about, reference, published, by)
    common.show(comparison, comparison.render(style))


@click.command()
@common_options
@run_option
@split_option("val")
@click.option("--controls/--no-controls", default=True, help="Each takes one more evaluation.")
@click.option("--no-data", is_flag=True, help="Leave out the dataset's text and pictures.")
@click.option("--against", metavar="RUN", help="Set this run beside it, question by question.")
def report(
    common: Common, run: str, split: str, controls: bool, no_data: bool, against: str | None
) -> None:
    """Write a run's report, as one HTML file.

    \b
    Example:
      storyqa report --run longer --against default
    """
    finder = common.finder()
    evaluation = finder.open(run, split)
    other = finder.open(against, split) if against else None

    from storyqa.pipeline.report.content import gather
    from storyqa.pipeline.runtime.world import init_world

    with init_world(evaluation.settings.runtime) as world:
        content = gather(evaluation, other, world, controls, not no_data)
    if world.is_main:
        page = evaluation.folder.with_name(evaluation.run.report.name)
        with evaluation.filing():
            write_page(page, content)
        common.show({"report": str(page)}, f"Report: {page}")

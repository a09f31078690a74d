"""The commands that train runs, score them, and set them side by side."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from storyqa.features.records import SPLITS
from storyqa.pipeline.cli.common import PATH, Common, command, data_option, run_option
from storyqa.pipeline.config import RuntimeSettings
from storyqa.pipeline.layers import layered
from storyqa.pipeline.models.builder import require_known_kind
from storyqa.pipeline.report.page import write_page
from storyqa.pipeline.runtime.tables import FORMATS, percent
from storyqa.pipeline.stages.index import DataSource
from storyqa.pipeline.stages.update import update_for_run
from storyqa.pipeline.store.runs import Run
from storyqa.pipeline.study.compare import compare
from storyqa.pipeline.study.entries import gather_entries
from storyqa.pipeline.study.study import Study
from storyqa.pipeline.training.settings import training_plan, training_settings

if TYPE_CHECKING:
    from storyqa.pipeline.runtime.world import World

_split_option = click.option("--split", type=click.Choice(SPLITS), default="val", show_default=True)
_format_option = click.option(
    "--format", "style", type=click.Choice(FORMATS), default="terminal", show_default=True
)
_by_option = click.option("--by", default="", metavar="COLUMN", help="Group by it, not by level.")


@contextmanager
def _processes(runtime: RuntimeSettings) -> Iterator[World]:
    """Those that torchrun started. Only the main one goes on afterwards."""
    from storyqa.pipeline.runtime.world import init_world

    with init_world(runtime) as world:
        yield world
    if not world.is_main:
        sys.exit(0)


@command
@run_option
@click.option("--restart", is_flag=True, help="Discard the run, and train it again.")
@click.option(
    "--update-features", is_flag=True, help="First run `features`, if the raw data is present."
)
@click.option(
    "--from", "start_from", default="", metavar="RUN", help="Start from its weights and settings."
)
@data_option
def train(
    common: Common,
    run: str,
    restart: bool,
    update_features: bool,
    start_from: str,
    data: Path | None,
) -> None:
    """Train a run, or resume it.

    \b
    Example:
      storyqa train --run longer --config story --set train.epochs=8
    """
    work, folder = common.work, Run(common.work.run(run))
    settings = training_settings(work, folder, common.configs, common.sets, restart, start_from)
    require_known_kind(settings)
    plan = training_plan(work, folder, settings, DataSource(work, data), restart)
    if update_features or data:
        update_for_run(plan)

    from storyqa.pipeline.training.setup import RunSetup

    with _processes(settings.runtime) as world:
        state = RunSetup(plan, folder, restart).fit(world)
    summary = {
        "run": str(folder.path),
        "steps": state.step,
        "seconds": round(state.seconds, 1),
        "best_step": state.best_step,
        "best_difficulty_average": state.best,
    }
    text = f"{folder.path}: the best checkpoint is at step {state.best_step} of {state.step}"
    if state.best is not None:
        text += f", with a difficulty average of {percent(state.best)} on validation"
    common.show(summary, f"{text}.")


@command
@click.option("--run", default="default", show_default=True, help="A run's name, or a folder.")
@_split_option
@click.option("--controls", is_flag=True, help="Also score with swapped streams and shuffled time.")
@click.option("--data", type=PATH, help="Another dataset to score it on.")
@_by_option
def eval_command(
    common: Common, run: str, split: str, controls: bool, data: Path | None, by: str
) -> None:
    """Score a run's best checkpoint, or an export.

    \b
    Example:
      storyqa eval --run longer --split val --controls
    """
    evaluation = common.finder().open(run, split, data and data.expanduser())
    with _processes(evaluation.settings.runtime) as world:
        results, _ = evaluation.evaluate(world, controls)
    metrics = results.grouped_by(by)
    common.show(metrics, f"{metrics.table()}\nAnswers: {evaluation.folder / 'answers.json'}")


@command
@click.argument("study", default="tables")
@click.option(
    "--seed", "seeds", type=int, multiple=True, help="In place of the study's; repeatable."
)
@click.option("--restart", is_flag=True, help="Discard the study's runs, and train them again.")
@data_option
@_split_option
@_format_option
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
    work, runtime = common.work, common.settings().runtime
    base = layered(work.manifest().settings, common.configs)
    planned = Study(study, work, base, common.sets, seeds)

    from storyqa.pipeline.study.ablate import Ablation

    ablation = Ablation(planned, work, data, split, restart)
    with _processes(runtime) as world:
        comparison = ablation.carry_out(world)
    common.show(comparison, comparison.render(style))


@command
@click.argument("runs", nargs=-1)
@click.option("--reference", default="", help="The run that others are subtracted from.")
@click.option("--published", is_flag=True, help="Show the paper's figures, whatever the release.")
@_split_option
@_format_option
@_by_option
def compare_command(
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
    comparison = compare(entries, variants, split, about, reference, published, by)
    common.show(comparison, comparison.render(style))


@command
@run_option
@_split_option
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

    with _processes(evaluation.settings.runtime) as world:
        content = gather(evaluation, other, world, controls, not no_data)
    page = evaluation.folder.with_name(evaluation.run.report.name)
    with evaluation.filing():
        write_page(page, content)
    common.show({"report": str(page)}, f"Report: {page}")

"""The commands that train and score one run."""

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
from storyqa.pipeline.models.builder import require_known_kind
from storyqa.pipeline.runtime.tables import percent
from storyqa.pipeline.stages.index import DataSource
from storyqa.pipeline.stages.update import update_for_run
from storyqa.pipeline.store.runs import Run
from storyqa.pipeline.training.settings import training_plan, training_settings


@click.command()
@common_options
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

    work, path = common.work, common.work.run(run)
    settings = training_settings(work, Run(path), common.configs, common.sets, restart, start_from)
    require_known_kind(settings)
    plan = training_plan(work, Run(path), settings, DataSource(work, data), restart)
    if update_features or data:
        update_for_run(plan)

    from storyqa.pipeline.runtime.world import init_world
    from storyqa.pipeline.training.setup import RunSetup

    with init_world(settings.runtime) as world:
        state = RunSetup(plan, Run(path), restart).fit(world)
    if world.is_main:
        summary = {
            "run": str(path),
            "steps": state.step,
            "seconds": round(state.seconds, 1),
            "best_step": state.best_step,
            "best_difficulty_average": state.best,
        }
        text = f"{path}: the best checkpoint is at step {state.best_step} of {state.step}"
        if state.best is not None:
            text += f", with a difficulty average of {percent(state.best)} on validation"
        common.show(summary, f"{text}.")


@click.command("eval")
@common_options
@click.option("--run", default="default", show_default=True, help="A run's name, or a folder.")
@split_option("val")
@click.option("--controls", is_flag=True, help="Also score with swapped streams and shuffled time.")
@click.option("--data", type=click.Path(path_type=Path), help="Another dataset to score it on.")
@by_option
def evaluate(
    common: Common, run: str, split: str, controls: bool, data: Path | None, by: str
) -> None:
    """Score a run's best checkpoint, or an export.

    \b
    Example:
      storyqa eval --run longer --split val --controls
    """
    evaluation = common.finder().open(run, split, data and data.expanduser())

    from storyqa.pipeline.runtime.world import init_world

    with init_world(evaluation.settings.runtime) as world:
        results, _ = evaluation.evaluate(world, controls)
    if world.is_main:
        metrics = results.grouped_by(by)
        common.show(metrics, f"{metrics.table()}\nAnswers: {evaluation.folder / 'answers.json'}")

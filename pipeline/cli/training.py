"""The commands that train and score one run."""

from pathlib import Path

import click

from storyqa.pipeline.cli.common import (
    Common,
    common_options,
    data_option,
    run_option,
    split_option,
)


@click.command()
@common_options
@run_option
@click.option("--restart", is_flag=True, help="Discard the run, and train it again.")
@click.option(
    "--update-features", is_flag=True, help="First run `features`, if the raw data is present."
)
@data_option
def train(
    common: Common, run: str, restart: bool, update_features: bool, data: Path | None
) -> None:
    """Train a run, or resume it."""
    from storyqa.pipeline.runs import Run, RunRecord
    from storyqa.pipeline.stages.update import update_for_training

    settings, path = common.settings(), common.work.run(run)
    if update_features or data:
        if Run(path).has_checkpoint and not restart:  # before any shard is rebuilt in vain
            Run(path).require_same(RunRecord(settings, inputs={}))
        update_for_training(common.work, settings, data)

    from storyqa.pipeline.tables import percent
    from storyqa.pipeline.team import join_team
    from storyqa.pipeline.training.train import train as train_run

    with join_team(settings.runtime) as team:
        progress = train_run(common.work, settings, team, run, restart)
    if team.leads:
        summary = {
            "run": str(path),
            "steps": progress.step,
            "seconds": round(progress.seconds, 1),
            "best_step": progress.best_step,
            "best_difficulty_average": progress.best,
        }
        text = f"{path}: the best checkpoint is at step {progress.best_step} of {progress.step}"
        if progress.best is not None:
            text += f", with a difficulty average of {percent(progress.best)} on validation"
        common.show(summary, f"{text}.")


@click.command("eval")
@common_options
@run_option
@split_option("val")
@click.option("--controls", is_flag=True, help="Also score with swapped streams and shuffled time.")
def evaluate(common: Common, run: str, split: str, controls: bool) -> None:
    """Score a run's best checkpoint."""
    from storyqa.pipeline.evaluate import Evaluation, runtime_for
    from storyqa.pipeline.runs import Run
    from storyqa.pipeline.team import join_team

    path = common.work.run(run)
    runtime = runtime_for(Run(path), common.configs, common.sets)
    with join_team(runtime) as team:
        metrics, _ = Evaluation(common.work, run, split, runtime, team).evaluate(controls)
    if team.leads:
        common.show(metrics, f"{metrics.table()}\nAnswers: {path / split / 'answers.json'}")

"""`storyqa runs`: what each run is, how far it got, and what it scores today."""

from contextlib import suppress

from msgspec import Struct

from storyqa.features.faults import UserError
from storyqa.features.files import file_size
from storyqa.pipeline.evaluation.evaluator import Evaluator
from storyqa.pipeline.layers import model_name
from storyqa.pipeline.models.registry import code_version
from storyqa.pipeline.runtime import tables
from storyqa.pipeline.store.checkpoint import Checkpoint
from storyqa.pipeline.store.runs import Run


class Listed(Struct):
    run: str
    model: str
    state: str
    difficulty_average: float | None  # on validation; null unless it is known to be current
    questions: int  # that the score is of
    bytes: int


def list_run(evaluator: Evaluator, name: str) -> Listed:
    """Scores and encodes nothing."""
    run = Run(evaluator.work.run(name))
    listed = Listed(name, "", "damaged", None, 0, file_size(run.files()))
    with suppress(UserError):
        listed.model, listed.state = model_name(run.record().settings), _state(run)
        evaluation = evaluator.as_last_scored(name, "val", builds=False)
        validated = run.record().inputs["the validation data"], run.record().code
        if results := evaluation.stored():
            listed.difficulty_average = results.metrics.difficulty_average
        elif validated == (evaluation.split.fingerprint(), code_version()):
            listed.difficulty_average = evaluation.checkpoint.state.best
        listed.questions = len(evaluation.split) * (listed.difficulty_average is not None)
    return listed


def runs_table(runs: list[Listed]) -> str:
    rows = [["Run", "Model", "State", "Validation", "Questions", "Size"]]
    for one in runs:
        score = one.difficulty_average
        figures = ["", ""] if score is None else [tables.percent(score), f"{one.questions:,}"]
        rows.append([one.run, one.model, one.state, *figures, tables.megabytes(one.bytes)])
    note = "Validation is the difficulty average. It is blank unless it is still current."
    return tables.terminal(rows, [note])


def _state(run: Run) -> str:
    if run.is_training:
        return "training"
    if not run.is_finished:
        return f"stopped at step {Checkpoint(run.last).state.step if run.last.exists() else 0}"
    with suppress(UserError):
        Checkpoint(run.best)
        return "untrained" if run.record().untrained else "finished"
    return "damaged"

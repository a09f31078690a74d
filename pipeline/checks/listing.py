"""`storyqa runs` and `storyqa sets`: what a work folder holds, and what it scores today."""

from contextlib import suppress

from msgspec import Struct

from storyqa.features.faults import UserError
from storyqa.features.files import file_size
from storyqa.pipeline.evaluation.finder import RunFinder
from storyqa.pipeline.layers import model_name
from storyqa.pipeline.models.builder import code_version
from storyqa.pipeline.runtime import tables
from storyqa.pipeline.stages.plan import Plan
from storyqa.pipeline.store.checkpoint import Checkpoint
from storyqa.pipeline.store.runs import Run
from storyqa.pipeline.store.sets import feature_sets
from storyqa.pipeline.store.workdir import WorkFolder


class ListedSet(Struct):
    name: str
    made_with: str
    recorded: bool
    runs: list[str]
    bytes: int


def list_sets(work: WorkFolder) -> list[ListedSet]:
    readers, described = {}, work.manifest().sets
    for name in work.run_names():
        with suppress(UserError):
            readers[name] = _sets_of(work, Run(work.run(name)))
    return [
        ListedSet(
            one.name,
            described.get(one.name, ""),
            one.is_home,
            [run for run, sets in readers.items() if one.name in sets],
            file_size(one.files()),
        )
        for one in feature_sets(work)
    ]


def _sets_of(work: WorkFolder, run: Run) -> list[str]:
    if (record := run.record()).sets:
        return record.sets
    plan = Plan(work, record.settings, pinned=run.pinned_encoders(record.settings))
    return [plan.feature_set(stage).name for stage in plan.stages]


def sets_table(sets: list[ListedSet]) -> str:
    rows = [
        [
            f"{s.name} *" if s.recorded else s.name,
            s.made_with,
            str(len(s.runs)),
            tables.megabytes(s.bytes),
        ]
        for s in sets
    ]
    note = "* Recorded by `features`. `storyqa sets --remove NAME` removes a set."
    return tables.terminal([["Feature set", "Made with", "Runs", "Size"], *rows], [note])


class Listed(Struct):
    run: str
    model: str
    state: str
    difficulty_average: float | None  # on validation; null unless it is known to be current
    questions: int  # that the score is of
    bytes: int


def list_run(finder: RunFinder, name: str) -> Listed:
    """Scores and encodes nothing."""
    run = Run(finder.work.run(name))
    listed = Listed(name, "", "damaged", None, 0, file_size(run.files()))
    with suppress(UserError):
        listed.model, listed.state = model_name(run.record().settings), _state(run)
        evaluation = finder.as_last_scored(name, "val", builds=False)
        validated = run.record().inputs["the validation data"], run.record().code
        if results := evaluation.stored():
            listed.difficulty_average = results.metrics.difficulty_average
        elif validated == (evaluation.split.fingerprint(), code_version()):
            listed.difficulty_average = evaluation.checkpoint.state.best
        if listed.difficulty_average is not None:
            listed.questions = len(evaluation.split)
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

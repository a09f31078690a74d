"""Gathers what a run's report shows. Drawing it is the page's job."""

from collections.abc import Sequence
from itertools import groupby
from statistics import fmean
from typing import Any

from storyqa.model.example import STREAMS
from storyqa.pipeline.config import changed
from storyqa.pipeline.evaluation.controls import REFERENCES, SHUFFLED, SWAPPED
from storyqa.pipeline.evaluation.evaluation import Evaluation
from storyqa.pipeline.evaluation.results import Metrics
from storyqa.pipeline.report.cards import Cards, choice
from storyqa.pipeline.report.page import describe_model
from storyqa.pipeline.runtime.world import World
from storyqa.pipeline.scoring.metrics import Prediction, Scores, level_title
from storyqa.pipeline.store.log import read_log
from storyqa.pipeline.study.compare import marks_of, require_same_questions
from storyqa.pipeline.study.intervals import Resampler

_BINS = 10
_SPLITS = {"train": "training", "val": "validation", "test": "test"}
_ANY_TERMS = "Share it only if the dataset's terms allow that."


def gather(
    evaluation: Evaluation, other: Evaluation | None, world: World, controls: bool, with_data: bool
) -> dict[str, Any]:
    """`other` is a second run, to be set beside the first."""
    (metrics, predictions), scored = evaluation.evaluate(world, controls, explain=with_data)
    about, cards = evaluation.plan.about, Cards()
    if with_data:
        choices = [(one.probabilities, one.prediction) for one in predictions]
        cards.add(evaluation.plan.source.root, evaluation.split, choices, scored.evidence)
    content: dict[str, Any] = {
        "title": metrics.run,
        "facts": [("Model", _model(evaluation)), ("Data", _data(evaluation, metrics))],
        "notes": metrics.notes,
        "terms": "" if evaluation.plan.inventory.is_sample else about.terms or _ANY_TERMS,
        "levels": {level_title(level): meaning for level, meaning in about.levels.items()},
        "settings": evaluation.settings.portable().as_toml().decode(),
        "log": read_log(evaluation.run.log),
        "controls": _controls(evaluation, metrics),
        "references": _columns({n: own for n, own in metrics.controls.items() if n in REFERENCES}),
        "calibration": calibration([one for one in predictions if one.answer is not None]),
        "weighing": evaluation.model.evidence_meaning,
        **cards.content(),
    }
    theirs = None
    if other:
        their_metrics, theirs = other.stored() or other.evaluate(world)[0]
        require_same_questions(metrics.run, predictions, their_metrics.run, theirs)
        for card, prediction in zip(cards.questions, theirs, strict=False):
            card["other"] = choice(prediction.probabilities, prediction.prediction)
        own_notes = [note for note in their_metrics.notes if note not in metrics.notes]
        unlike = changed(evaluation.settings.portable(), other.settings.portable())
        if changes := [f"{key}={value}" for key, value in unlike.items()]:
            own_notes.insert(0, f"It differs in {', '.join(changes)}.")
        content["other"] = name = their_metrics.run
        content["facts"].append(("Beside it", " ".join([f"{name}. {_model(other)}", *own_notes])))
    return content | {"accuracy": _accuracy(metrics.scores, predictions, theirs)}


def calibration(labelled: Sequence[Prediction]) -> list[tuple[float, float, int]]:
    """For each band of confidence that occurs: its mean, the accuracy, and the questions in it."""
    marks = sorted((max(one.probabilities), one.prediction == one.answer) for one in labelled)
    bands = groupby(marks, key=lambda mark: min(int(mark[0] * _BINS), _BINS - 1))
    columns = [list(zip(*band, strict=True)) for _, band in bands]
    return [(fmean(confidence), fmean(right), len(right)) for confidence, right in columns]


def _model(evaluation: Evaluation) -> str:
    step = evaluation.checkpoint.state.step
    trained = f"This is its best checkpoint, from step {step:,}." if step else "It is untrained."
    return f"{describe_model(evaluation.settings)}. {trained}"


def _data(evaluation: Evaluation, metrics: Metrics) -> str:
    source = evaluation.plan.about.title or f"the folder “{evaluation.plan.source.root.name}”"
    return f"{metrics.questions:,} {_SPLITS[metrics.split]} questions from {source}."


def _accuracy(
    scores: Scores | None, ours: Sequence[Prediction], theirs: Sequence[Prediction] | None
) -> list[dict[str, Any]]:
    """A row for each level, then for all questions, then for the mean of the levels."""
    if not scores:
        return []
    labelled = [one for one in ours if one.answer is not None]
    resampler = Resampler([one.scene for one in labelled], [one.level for one in labelled])
    columns: dict[str, Sequence[Any]] = {
        "name": list(scores.columns()),
        "count": [*(tally.questions for tally in scores.levels.values()), *[len(labelled)] * 2],
        "own": resampler.accuracy(marks_of(ours)),
    }
    if theirs:
        columns["other"] = resampler.accuracy(marks_of(theirs))
        columns["difference"] = resampler.difference(marks_of(ours) - marks_of(theirs))
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _controls(evaluation: Evaluation, metrics: Metrics) -> list[tuple[str, list[float | None]]]:
    """A cell is None where the control found nothing to change."""
    altered = {name: own for name, own in metrics.controls.items() if name not in REFERENCES}
    if not altered:
        return []
    touched = set()
    for question, example in evaluation.split:
        streams = dict(zip(STREAMS, example.streams, strict=True))
        names = [SWAPPED.format(stream) for stream, own in streams.items() if own]
        if any(len({one.start for one in own}) > 1 for own in streams.values()):
            names.append(SHUFFLED)
        touched |= {(name, level) for name in names for level in (str(question.level), None)}
    rows = []
    for name, values in _columns(altered):
        levels = [*altered[name].levels, None, None]
        cells = zip(values, levels, strict=True)
        rows.append((name, [value if (name, level) in touched else None for value, level in cells]))
    return rows


def _columns(scores: dict[str, Scores]) -> list[tuple[str, list[float]]]:
    return [(name, list(own.columns().values())) for name, own in scores.items()]

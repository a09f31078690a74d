"""The paper's measures, from counts over questions."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

from msgspec import Struct
from msgspec.structs import replace

from storyqa.features.faults import UserError
from storyqa.features.files import fingerprint
from storyqa.features.media.tables import column_name
from storyqa.features.records import Label, Question, label_order


class Prediction(Struct, omit_defaults=True):
    """A line of predictions.jsonl."""

    id: Label
    clip: str
    scene: str
    level: Label
    content: str  # a fingerprint of the question, since releases reuse ids
    probabilities: list[float]
    prediction: int
    answer: int | None = None
    columns: dict[str, str] = {}  # what else the dataset says of the question

    @classmethod
    def of(cls, question: Question, probabilities: list[float], choice: int) -> Prediction:
        content = fingerprint(question.clip, question.text, question.options)[:12]
        places = question.id, question.clip, question.scene, question.level
        return cls(*places, content, probabilities, choice, question.answer)


class Tally(Struct):
    questions: int
    correct: int | float
    accuracy: float


class Scores(Struct):
    levels: dict[str, Tally]
    overall: float
    difficulty_average: float  # the unweighted mean of the levels

    def columns(self) -> dict[str, float]:
        by_level = {level_title(level): tally.accuracy for level, tally in self.levels.items()}
        return {**by_level, "Overall": self.overall, "Difficulty avg.": self.difficulty_average}


def score(predictions: Iterable[Prediction]) -> Scores | None:
    """Over the questions that have answers; None if none has."""
    marks = [(p.level, int(p.prediction == p.answer)) for p in predictions if p.answer is not None]
    return tally(marks) if marks else None


def tally(marks: Iterable[tuple[Label, float]]) -> Scores:
    """From each question's level and mark: 1, 0, or a guess's chance of being right."""
    by_level: dict[Label, list[float]] = defaultdict(list)
    for level, mark in marks:
        by_level[level].append(mark)
    levels = {}
    for level in sorted(by_level, key=label_order):
        own = by_level[level]
        levels[str(level)] = Tally(len(own), sum(own), fmean(own))
    correct = sum(one.correct for one in levels.values())
    overall = correct / sum(one.questions for one in levels.values())
    return Scores(levels, overall, fmean(t.accuracy for t in levels.values()))


def grouped_by(predictions: Sequence[Prediction], column: str) -> list[Prediction]:
    """With each question's value in `column` as its level."""
    if (name := column_name(column)) in ("", "level"):
        return list(predictions)
    rows = [{"clip": one.clip, "scene": one.scene, **one.columns} for one in predictions]
    if name not in (known := {"level"}.union(*rows)):
        raise UserError(f"The questions have no column {column!r}. Use {', '.join(sorted(known))}.")
    return [
        replace(one, level=f"{name} {row.get(name, '(empty)')}")
        for one, row in zip(predictions, rows, strict=True)
    ]


def level_title(level: Label) -> str:
    return f"Level {level}" if str(level).isdecimal() else str(level)

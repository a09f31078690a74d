"""What an evaluation leaves in RUN/SPLIT/: answers.json, predictions.jsonl and metrics.json."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from storyqa.features import datasets
from storyqa.features.files import file_digest, fingerprint, write_file, write_json
from storyqa.pipeline.runtime import tables
from storyqa.pipeline.runtime.progress import say
from storyqa.pipeline.scoring.metrics import Prediction, Scores, Tally, grouped_by, score
from storyqa.pipeline.store.migrations import predates_digests


class Metrics(msgspec.Struct):
    run: str
    split: str
    format: str
    release: str | None  # of the dataset, if its reader can tell
    step: int
    data: str  # a fingerprint of the questions and their clips
    questions: int
    # Without labels there are no levels, and the two figures are null.
    levels: dict[str, Tally]
    overall: float | None
    difficulty_average: float | None
    notes: list[str]  # what a reader must know to compare these figures with others
    controls: dict[str, Scores] = {}
    checkpoint: str = ""  # its id
    columns: str = ""  # a fingerprint of the questions' further columns
    source: str = ""  # a fingerprint of the source file of a user's own model
    code: str = ""  # the `code_version` that scored them
    overrides: dict[str, Any] = {}  # settings that differ from the run's
    streams: list[str] = []  # those that the model was given
    precision: str = ""
    digest: str = ""  # of these results

    @property
    def scores(self) -> Scores | None:
        if self.overall is None or self.difficulty_average is None:
            return None
        return Scores(self.levels, self.overall, self.difficulty_average)

    def table(self) -> str:
        if not (scores := self.scores):
            nothing = f"The {self.split} split has no labels, so there is nothing to score."
            return "\n".join([nothing, *self.notes])
        own, counts = scores.columns(), [tally.questions for tally in self.levels.values()]
        rows = [[self.split, *own], [self.run, *map(tables.percent, own.values())]]
        for name, control in self.controls.items():
            cells = [
                f"{tables.percent(value)} ({100 * (value - own[column]):+.1f})"
                for column, value in control.columns().items()
            ]
            rows.append([name, *cells])
        rows.append(["questions", *map(str, counts), str(sum(counts)), ""])
        return tables.terminal(rows, self.notes)


class Results(NamedTuple):
    metrics: Metrics
    predictions: list[Prediction]

    def grouped_by(self, column: str) -> Metrics:
        """The controls are stored by level, so they are left out."""
        if not column or not (scores := score(grouped_by(self.predictions, column))):
            return self.metrics
        average = scores.difficulty_average
        return replace(self.metrics, levels=scores.levels, difficulty_average=average, controls={})


def write_results(folder: Path, metrics: Metrics, predictions: Sequence[Prediction]) -> None:
    """metrics.json goes last, and vouches for the other two."""
    submission = datasets.submission(
        metrics.format,
        {one.id: one.prediction for one in predictions},
        {one.id: one.answer for one in predictions if one.answer is not None},
        {one.id: one.columns for one in predictions},
    )
    if isinstance(submission, bytes):
        write_file(folder / "answers.json", submission)
    else:
        write_json(folder / "answers.json", submission)
    write_file(folder / "predictions.jsonl", msgspec.json.Encoder().encode_lines(predictions))
    metrics.digest = _digest(folder, metrics)
    write_json(folder / "metrics.json", metrics)


def read_results(folder: Path, quietly: bool = False) -> Results | None:
    """None if there are none, or if they are not as they were written."""
    with suppress(FileNotFoundError, msgspec.DecodeError, UnicodeError):
        metrics = msgspec.json.decode((folder / "metrics.json").read_bytes(), type=Metrics)
        lines = (folder / "predictions.jsonl").read_bytes()
        predictions = msgspec.json.Decoder(Prediction).decode_lines(lines)
        if predates_digests(metrics.checkpoint) or metrics.digest == _digest(folder, metrics):
            return Results(metrics, predictions)
    if not quietly and (folder / "metrics.json").exists():
        say(f"The results in {folder} are damaged or incomplete, so they are not used.")
    return None


def _digest(folder: Path, metrics: Metrics) -> str:
    files = [file_digest(folder / name) for name in ("predictions.jsonl", "answers.json")]
    return fingerprint(files, metrics.checkpoint, metrics.data, metrics.levels, metrics.controls)

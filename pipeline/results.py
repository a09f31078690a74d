"""What an evaluation leaves in RUN/SPLIT/: answers.json, predictions.jsonl and metrics.json."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from storyqa.features.datasets import reader
from storyqa.features.faults import UserError
from storyqa.features.files import write_file, write_json
from storyqa.pipeline import tables
from storyqa.pipeline.metrics import Prediction, Scores, Tally
from storyqa.pipeline.workdir import read_json


class Metrics(msgspec.Struct):
    run: str
    split: str
    format: str
    release: str | None  # DramaQA's, if the counts of questions match one
    step: int
    data: str  # a fingerprint of the questions and their clips
    questions: int
    # Without labels there are no levels, and the two figures are null.
    levels: dict[str, Tally]
    overall: float | None
    difficulty_average: float | None
    notes: list[str]  # what a reader must know to compare these figures with others
    controls: dict[str, Scores] = {}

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


def write_results(folder: Path, metrics: Metrics, predictions: Sequence[Prediction]) -> None:
    """metrics.json goes last, so that a folder which has it is whole."""
    (folder / "metrics.json").unlink(missing_ok=True)
    submission = reader(metrics.format).submission(
        {one.id: one.prediction for one in predictions},
        {one.id: one.answer for one in predictions if one.answer is not None},
    )
    write_json(folder / "answers.json", submission)
    write_file(folder / "predictions.jsonl", msgspec.json.Encoder().encode_lines(predictions))
    write_json(folder / "metrics.json", metrics)


def read_results(folder: Path) -> tuple[Metrics, list[Prediction]]:
    remedy = f"Run `make {folder.name}-eval RUN={folder.parent.name}`"
    if not (folder / "metrics.json").exists():
        raise UserError(f"There are no results in {folder}. {remedy}.")
    lines = folder / "predictions.jsonl"
    try:
        predictions = msgspec.json.Decoder(Prediction).decode_lines(lines.read_bytes())
    except msgspec.DecodeError as error:
        raise UserError(f"{lines} is damaged ({error}). {remedy}.") from None
    return read_json(folder / "metrics.json", Metrics, remedy), predictions

"""Gathers what `compare` sets side by side: runs' current results, and other tools' answers."""

from collections.abc import Sequence
from contextlib import suppress
from fnmatch import filter as matching
from pathlib import Path

from msgspec.structs import replace

from storyqa.features.faults import UserError, raise_together
from storyqa.features.media.options import answer_reader
from storyqa.features.media.tables import Row, read_table
from storyqa.features.records import About, Dataset, Question
from storyqa.pipeline.config import Settings, unusual
from storyqa.pipeline.evaluation.evaluation import Evaluation
from storyqa.pipeline.evaluation.finder import RunFinder
from storyqa.pipeline.evaluation.results import Results
from storyqa.pipeline.runtime.progress import counted, say
from storyqa.pipeline.scoring.metrics import Prediction
from storyqa.pipeline.stages.splits import Split
from storyqa.pipeline.study.compare import Entry, group_by_seed


def gather_entries(
    finder: RunFinder, patterns: Sequence[str], split: str, settings: Settings
) -> tuple[dict[str, Entry], dict[str, list[str]], About]:
    """The entries by name, their variants, and what is known of the dataset."""
    work, names, files = finder.work, [], []
    for pattern in patterns or ["*"]:
        if found := matching(work.run_names(), pattern):
            names += found
        elif Path(pattern).expanduser().is_file():
            files.append(pattern)
        else:
            raise UserError(f"{pattern!r} is no file, and matches no run in {work.runs}.")
    entries: dict[str, Entry] = {}
    errors, evaluation = [], None
    for name in dict.fromkeys(names):
        try:
            own = finder.as_last_scored(name, split)
            entries[name] = entry_of(own, _current_results(own))
            evaluation = own
        except UserError as error:
            if patterns:
                raise
            errors.append((name, error))
    if errors and not entries:
        raise errors[0][1]
    for name, cause in errors:
        say(f"{name} is left out. {cause}")
    variants = group_by_seed(work, entries)
    plan = evaluation.plan if evaluation else finder.plan(settings)
    for file in files:
        questions = evaluation.split if evaluation else Split.of(plan, split)
        entries[file] = _table(Path(file).expanduser(), questions, plan.columns(split))
        variants[file] = [file]
    return entries, variants, plan.about


def _current_results(evaluation: Evaluation) -> Results:
    if results := evaluation.stored():
        return results
    from storyqa.pipeline.runtime.world import init_world

    say(f"Scoring {evaluation.run.path}, which has no current {evaluation.split.name} results.")
    with init_world(evaluation.settings.runtime) as world:
        return evaluation.evaluate(world)[0]


def entry_of(evaluation: Evaluation, results: Results) -> Entry:
    notes = list(results.metrics.notes)
    for name, value in unusual(evaluation.settings.data).items():
        if name != "format":
            notes.append(f"With data.{name}={value}.")
    return Entry(results.predictions, notes)


def _table(path: Path, split: Split, columns: dict[str, dict[str, str]]) -> Entry:
    """A table of `id` and `prediction` or `answer`, which must cover the whole split."""
    questions = {str(q.id): q for q in split.questions()}
    faults = Dataset()
    rows: dict[str, Row] = {}
    given = read_table(path, ("id",), faults)
    for row in given:
        answer = row("prediction" if "prediction" in row.cells else "answer")
        with faults.collecting_faults():
            if row("id") in rows:
                raise row.fault(f"it repeats the id of {rows[row('id')].record}", "Keep one")
            if row("id") in questions and not answer:
                raise row.fault("it has no answer", "Give it in a column named answer")
            rows[row("id")] = row._replace(cells={**row.cells, "answer": answer})
    if missing := [key for key in questions if key not in rows]:
        raise UserError(
            f"{path} lacks {len(missing):,} of the {len(questions):,} {split.name} questions, such "
            f"as the id {missing[0]}. Add their answers, or choose the SPLIT that it answers."
        )
    raise_together(faults.faults, subject=str(path))
    answers = [(_written(rows[key], one), one.options) for key, one in questions.items()]
    read, predictions = answer_reader(answers, path.name), []
    for (key, one), (answer, options) in zip(questions.items(), answers, strict=True):
        with faults.collecting_faults():
            choice = read(rows[key]._replace(cells={"answer": answer}), options) or 0
            prediction = Prediction.of(one, [], choice)
            predictions.append(replace(prediction, columns=columns.get(key, {})))
    raise_together(faults.faults, subject=str(path))
    notes = ["Answers from a table, which storyqa did not produce."]
    if unused := len(given) - len(questions):
        notes.append(f"{counted(unused, 'row')} on other questions left out.")
    return Entry(predictions, notes)


def _written(row: Row, question: Question) -> str:
    """In a predictions.jsonl, which has `probabilities`, numbers are known to count from 0."""
    with suppress(ValueError):
        if row("probabilities") and 0 <= (index := int(row("answer"))) < len(question.options):
            return f"option_{chr(ord('a') + index)}"
    return row("answer")

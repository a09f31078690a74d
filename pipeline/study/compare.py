"""`storyqa compare`: runs side by side, with their spread over seeds, intervals and differences."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import stdev
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from storyqa.features.faults import UserError
from storyqa.features.files import fingerprint
from storyqa.features.records import About
from storyqa.pipeline.runtime import tables
from storyqa.pipeline.scoring.metrics import Prediction, grouped_by, score
from storyqa.pipeline.store.runs import Run
from storyqa.pipeline.store.workdir import WorkFolder
from storyqa.pipeline.study.intervals import Floats, Interval, Resampler


class Entry(NamedTuple):
    """One run's answers, or another tool's."""

    predictions: list[Prediction]
    notes: list[str]


class Figure(Struct):
    mean: float
    deviation: float | None  # over seeds
    low: float
    high: float
    difference: Interval | None  # from the reference, on the same questions


class Variant(Struct):
    runs: list[str]
    figures: dict[str, Figure]


class Comparison(Struct):
    split: str
    reference: str
    variants: dict[str, Variant]
    published: dict[str, dict[str, float]]
    notes: list[str]

    def render(self, style: str) -> str:
        return tables.FORMATS[style](self._long() if style == "csv" else self._wide(), self.notes)

    def _wide(self) -> list[list[str]]:
        columns = list(self.variants[self.reference].figures)
        rows = [[self.split, "Seeds", *columns]]
        for name, variant in self.variants.items():
            figures = variant.figures.values()
            rows.append([name, str(len(variant.runs)), *map(_mean_and_deviation, figures)])
            spans = [f"{100 * one.low:.1f} to {100 * one.high:.1f}" for one in figures]
            rows.append(["  95% interval", "", *spans])
            if differences := [_signed(one.difference) for one in figures if one.difference]:
                rows.append([f"  less {self.reference}", "", *differences])
        for name, known in self.published.items():
            cells = [tables.percent(known[c]) if c in known else "" for c in columns]
            rows.append([f"{name} (published)", "", *cells])
        return rows

    def _long(self) -> list[list[str]]:
        """One number to a cell, for a spreadsheet."""
        measured = "mean deviation low high difference difference_low difference_high".split()
        rows = [["variant", "seeds", "measure", *measured]]
        for name, variant in self.variants.items():
            for column, f in variant.figures.items():
                numbers = [f.mean, f.deviation, f.low, f.high, *(f.difference or [None] * 3)]
                cells = ["" if number is None else tables.percent(number) for number in numbers]
                rows.append([name, str(len(variant.runs)), column, *cells])
        for name, known in self.published.items():
            for column, mean in known.items():
                rows.append([f"{name} (published)", "", column, tables.percent(mean), *[""] * 6])
        return rows


def _mean_and_deviation(figure: Figure) -> str:
    mean = f"{100 * figure.mean:.1f}"
    return mean if figure.deviation is None else f"{mean} ± {100 * figure.deviation:.1f}"


def _signed(interval: Interval) -> str:
    return "{:+.1f} ({:+.1f} to {:+.1f})".format(*(100 * share for share in interval))


def group_by_seed(work: WorkFolder, names: Iterable[str]) -> dict[str, list[str]]:
    """Runs that differ in their seed alone are one variant."""
    groups: dict[tuple[str, int], list[str]] = defaultdict(list)
    repeats: Counter[tuple[str, int]] = Counter()
    for name in names:
        record = Run(work.run(name)).record()
        key = fingerprint(record.settings.updated({"train.seed": 0}), record.inputs)
        seed = record.settings.train.seed
        repeats[key, seed] += 1  # the same seed again belongs to another variant
        groups[key, repeats[key, seed]].append(name)
    variants: dict[str, list[str]] = {}
    for runs in groups.values():
        stems = {re.sub(r"[._-]?(seed)?\d+$", "", name) for name in runs}
        label = stems.pop() if len(stems) == 1 < len(runs) else ""
        variants[label if label and label not in variants else "+".join(runs)] = runs
    return variants


def compare(
    results: Mapping[str, Entry],
    variants: Mapping[str, Sequence[str]],
    split: str,
    about: About,
    reference: str = "",
    published: bool = False,
    by: str = "",
) -> Comparison:
    """`reference` is a variant, or one of its runs. It is the first variant by default."""
    chosen = [name for name, runs in variants.items() if reference in ("", name, *runs)]
    if not chosen:
        raise UserError(f"The reference {reference!r} is not among {', '.join(variants)}.")
    reference = reference if reference in variants else chosen[0]
    first = variants[reference][0]
    for run, entry in results.items():
        require_same_questions(first, results[first].predictions, run, entry.predictions)
    grouped = {run: grouped_by(entry.predictions, by) for run, entry in results.items()}
    if not (labelled := [p for p in grouped[first] if p.answer is not None]):
        raise UserError(f"The {split} split has no labels, so there is nothing to compare.")

    resampler = Resampler([p.scene for p in labelled], [p.level for p in labelled])
    marks = {}
    for name, runs in variants.items():
        marks[name] = np.mean([marks_of(grouped[run]) for run in runs], 0)
    table = {}
    for name, runs in variants.items():
        by_seed = [scores.columns() for run in runs if (scores := score(grouped[run]))]
        own = resampler.accuracy(marks[name])
        less = resampler.difference(marks[name] - marks[reference])
        figures = {}
        for column, (mean, low, high), difference in zip(by_seed[0], own, less, strict=True):
            deviation = stdev(seed[column] for seed in by_seed) if len(runs) > 1 else None
            shown = None if name == reference else difference
            figures[column] = Figure(mean, deviation, low, high, shown)
        table[name] = Variant(list(runs), figures)

    published = bool(about.published) and (published or about.release is not None)
    notes = [
        f"Accuracy in percent on {len(labelled):,} questions: the mean and deviation over seeds. "
        f"Intervals resample the {len({p.scene for p in labelled}):,} scenes, not the seeds.",
        *_notes(results, variants),
    ]
    if about.unlike_published:
        verdict = "comparable" if published else "shown"
        notes.append(f"{about.unlike_published}, so the published figures are not {verdict}.")
    known = about.published.get(split, {}) if published else {}
    return Comparison(split, reference, table, known, notes)


def _notes(results: Mapping[str, Entry], variants: Mapping[str, Sequence[str]]) -> list[str]:
    """Each once, after the variants that it holds for."""
    holders: dict[str, list[str]] = defaultdict(list)
    for name, runs in variants.items():
        for note in dict.fromkeys(note for run in runs for note in results[run].notes):
            holders[note].append(name)
    return [f"{', '.join(names)}: {note}" for note, names in holders.items()]


def marks_of(predictions: Sequence[Prediction]) -> Floats:
    return np.array([p.prediction == p.answer for p in predictions if p.answer is not None], float)


def require_same_questions(
    first: str, expected: Sequence[Prediction], run: str, found: Sequence[Prediction]
) -> None:
    one, other = ({(p.id, p.content, p.level, p.answer) for p in own} for own in (expected, found))
    if unlike := sorted({str(question[0]) for question in one ^ other}):
        raise UserError(
            f"{first} ({len(one):,} questions) and {run} ({len(other):,}) were scored on different "
            f"questions: {len(unlike):,} differ, such as {unlike[0]}. "
            'Score both on the whole split: SET="subset.val=0 subset.train=0 subset.levels=".'
        )

"""The accuracy of `ready` and `thorough` on the validation questions of the user's datasets."""

import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from datetime import timedelta
from itertools import cycle, islice
from pathlib import Path
from statistics import fmean

import srt

from storyqa.features.datasets import read_dataset, recognise
from storyqa.features.media.frames import is_video
from storyqa.features.media.video import probe
from storyqa.features.records import Dataset
from storyqa.features.settings import DataSettings
from storyqa.model.example import Evidence
from storyqa.pipeline.evaluation.finder import RunFinder
from storyqa.pipeline.report.content import calibration
from storyqa.pipeline.runtime import tables
from storyqa.pipeline.runtime.world import init_world
from storyqa.pipeline.scoring.metrics import Prediction
from storyqa.pipeline.store.workdir import WorkFolder

_TEXT_ALONE = "streams.video=false", "streams.meta=false"
_UNRELATED_LINES = 100


def accuracy(work: Path, datasets: Sequence[Path], sets: Sequence[str], trains: bool) -> str:
    """A dataset without videos is read as text alone, and lends its lines to any silent one."""
    filmed = [root for root in datasets if any(map(is_video, map(str, root.rglob("*"))))]
    written = [root for root in datasets if root not in filmed]
    for root in list(filmed):
        if written and not _lines(root):
            filmed.append(_with_lines(root, _lines(written[0]), work / f"{root.name}+unrelated"))
    figures: dict[str, dict[str, str]] = {}
    for root in filmed + written:
        folder, own = work / f"{root.name}.work", [*sets, *(_TEXT_ALONE if root in written else ())]
        _storyqa(["features", "--data", str(root), "--config", "ready"], folder, own)
        runs = {"ready": ["ready"], "thorough": ["thorough"]}
        if root in written:  # the viewer would have nothing to look at
            del runs["thorough"]
        if trains and any(one.split == "train" for one in _dataset(root).questions):
            _storyqa(["train", "--run", "trained"], folder, own)
            runs["trained"] = []
        for run, configs in runs.items():
            evaluation = RunFinder(WorkFolder(folder), configs, own).open(run, "val")
            with init_world(evaluation.settings.runtime) as world:
                _, scored = evaluation.evaluate(world, explain=True)
            for measure, share in _measures(*scored):
                figures.setdefault(f"{root.name}{measure}", {})[run] = f"{100 * share:.1f}"
    runs_seen = list(dict.fromkeys(run for own in figures.values() for run in own))
    rows = [[name, *(own.get(run, "") for run in runs_seen)] for name, own in figures.items()]
    return tables.terminal([["Validation, in percent", *runs_seen], *rows])


def _measures(
    predictions: list[Prediction], evidence: list[list[Evidence]]
) -> Iterator[tuple[str, float]]:
    """Further rows come from the table's columns `wrong_options`, `level` and `evidence`."""
    groups = {
        "": predictions,
        ": wrong options elsewhere": [
            one for one in predictions if one.columns.get("wrong_options") == "elsewhere"
        ],
        ": `both` and `not`": [one for one in predictions if one.level in ("both", "not")],
    }
    for name, own in groups.items():
        if own:
            yield name, fmean(one.prediction == one.answer for one in own)
    hits = [
        bool(found) and _is_near(found[0], one.columns["evidence"])
        for one, found in zip(predictions, evidence, strict=True)
        if "evidence" in one.columns
    ]
    if hits:
        yield ": first evidence within 1 s", fmean(hits)
    bins = calibration(predictions)
    gaps = [abs(confidence - right) for confidence, right, _ in bins]
    yield ": calibration gap", fmean(gaps, [count for *_, count in bins])


def _is_near(found: Evidence, spans: str) -> bool:
    """`spans` are seconds, such as 12-15;40-42."""
    pairs = (map(float, span.split("-")) for span in spans.split(";"))
    return any(a - 1 <= found.segment.end and found.segment.start <= b + 1 for a, b in pairs)


def _storyqa(words: list[str], work: Path, sets: Sequence[str]) -> None:
    options = ["--work", str(work), *(f"--set={one}" for one in sets)]
    subprocess.run([sys.executable, "-m", "storyqa.pipeline", *words, *options], check=True)


def _dataset(root: Path) -> Dataset:
    return read_dataset(root, recognise(root, DataSettings()), DataSettings())


def _lines(root: Path) -> list[str]:
    return [line.text for shot in _dataset(root).shots.values() for line in shot.lines]


def _with_lines(root: Path, lines: list[str], copy: Path) -> Path:
    """Each video gets the next hundred of them, spread evenly over its length."""
    shutil.copytree(root, copy, dirs_exist_ok=True)
    talk = cycle(lines)
    for video in sorted(path for path in copy.rglob("*") if is_video(path.name)):
        step = timedelta(seconds=probe(video.parent, video.name).end / _UNRELATED_LINES)
        own = enumerate(islice(talk, _UNRELATED_LINES))
        cues = [srt.Subtitle(n + 1, n * step, (n + 1) * step, text) for n, text in own]
        video.with_suffix(".srt").write_text(srt.compose(cues))
    return copy

"""Vectors that another tool made: one .npy or .npz file for each video, with their times."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from storyqa.features.faults import FaultError
from storyqa.features.media.frames import TIMES_SUFFIX
from storyqa.features.records import MAX_SECONDS

_FORMS = f"Save NAME.npz with the arrays `vectors` and `times`, or NAME.npy and NAME{TIMES_SUFFIX}"


def times_path(path: Path) -> Path:
    return path.with_name(path.stem + TIMES_SUFFIX)


def read_vectors(path: Path) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
    """Vectors [N, D], and for each the second of the video that it shows, in time order."""
    arrays = _load(path, "vectors")
    if path.suffix.lower() == ".npy" and times_path(path).is_file():
        arrays |= _load(times_path(path), "times")
    if missing := [name for name in ("vectors", "times") if name not in arrays]:
        raise FaultError(path.name, "", f"it has no {' or '.join(missing)}", _FORMS)
    vectors, times = arrays["vectors"], arrays["times"]
    if vectors.ndim != 2 or not vectors.size or times.shape != vectors.shape[:1]:
        problem = f"the vectors have the shape {vectors.shape}, and the times {times.shape}"
        raise FaultError(path.name, "", problem, "Give N rows of D numbers, and N times")
    if not all(own.dtype.kind in "fiu" and np.isfinite(own).all() for own in (vectors, times)):
        raise FaultError(path.name, "", "it holds something other than finite numbers", _FORMS)
    if times.min() < 0 or times.max() > MAX_SECONDS:
        problem = f"its times run from {times.min():g} to {times.max():g}"
        raise FaultError(path.name, "", problem, "Give seconds from the video's start")
    order = np.argsort(times, kind="stable")
    return vectors[order].astype(np.float32), times[order].astype(np.float64)


def _load(path: Path, name_if_bare: str) -> dict[str, NDArray[Any]]:
    try:
        with path.open("rb") as file:
            content = np.load(file, allow_pickle=False)
            if isinstance(content, np.ndarray):
                return {name_if_bare: content}
            return {name: content[name] for name in ("vectors", "times") if name in content}
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        problem = "it is damaged, or is not a NumPy file of plain arrays"
        raise FaultError(path.name, "", problem, _FORMS) from error

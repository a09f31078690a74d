"""95% intervals that resample whole scenes, since a scene's questions are not independent."""

import math
import warnings
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from storyqa.features.records import Label, label_order

Floats = NDArray[np.float64]

_DRAWS = 2000
_Z = NormalDist().inv_cdf(0.975)


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float


class Resampler:
    """Gives each level's accuracy, the overall one and the difficulty average, in that order."""

    def __init__(self, scenes: Sequence[str], levels: Sequence[Label]) -> None:
        names, self._scene = np.unique(scenes, return_inverse=True)
        place = {level: n for n, level in enumerate(sorted(set(levels), key=label_order))}
        self._level = np.array([place[level] for level in levels])
        self._shape = len(names), len(place)
        self._counts = self._by_scene(np.ones(len(scenes)))
        per_level = self._counts.sum(0)
        # The number of independent questions that would give each measure its variance.
        self._sizes = [*per_level, per_level.sum(), len(per_level) ** 2 / (1 / per_level).sum()]
        chances = np.full(len(names), 1 / len(names))
        draws = np.random.default_rng(0).multinomial(len(names), chances, _DRAWS)
        self._draws = draws.astype(np.float64)  # [draws, scenes]: how often each is drawn

    def accuracy(self, marks: Floats) -> list[Interval]:
        """Never narrower than Wilson's interval: resampling sees no doubt in a score of 100%."""
        intervals = []
        for own, size in zip(self._resampled(marks), self._sizes, strict=True):
            estimate = own.estimate
            centre = (estimate + _Z**2 / (2 * size)) / (1 + _Z**2 / size)
            spread = math.sqrt(max(0, estimate * (1 - estimate)) * size + _Z**2 / 4)
            half = _Z * spread / (size + _Z**2)
            intervals.append(_widened(own, centre, half, least=0.0))
        return intervals

    def difference(self, marks: Floats) -> list[Interval]:
        """For one run's marks less another's. Never narrower than Bonett and Price's interval.

        That adds one imagined win to each side: resampling sees no doubt where two runs agree.
        """
        squares = _measures(self._by_scene(marks**2).sum(0), self._counts.sum(0))
        intervals = []
        for own, square, size in zip(self._resampled(marks), squares, self._sizes, strict=True):
            centre = own.estimate * size / (size + 2)
            half = _Z * math.sqrt(((square * size + 2) / (size + 2) - centre**2) / (size + 2))
            intervals.append(_widened(own, centre, half, least=-1.0))
        return intervals

    def _resampled(self, marks: Floats) -> list[Interval]:
        """One scene alone says nothing of the others."""
        sums = self._by_scene(marks)
        estimates = _measures(sums.sum(0), self._counts.sum(0))
        resampled = _measures(self._draws @ sums, self._draws @ self._counts)
        scenes = [*np.count_nonzero(self._counts, axis=0), len(sums), len(sums)]
        return list(map(_interval, estimates.tolist(), resampled.T, scenes, strict=True))

    def _by_scene(self, marks: Floats) -> Floats:
        sums = np.zeros(self._shape)
        np.add.at(sums, (self._scene, self._level), marks)
        return sums


def _widened(interval: Interval, centre: float, half: float, least: float) -> Interval:
    low, high = min(interval.low, centre - half), max(interval.high, centre + half)
    return Interval(interval.estimate, max(least, float(low)), min(1.0, float(high)))


def _measures(sums: Floats, counts: Floats) -> Floats:
    with warnings.catch_warnings(action="ignore"):  # a draw may miss a level, which gives NaN
        levels = sums / counts
    overall = sums.sum(-1, keepdims=True) / counts.sum(-1, keepdims=True)
    return np.concatenate([levels, overall, np.nanmean(levels, -1, keepdims=True)], -1)


def _interval(estimate: float, resampled: Floats, scenes: int) -> Interval:
    """With few scenes, plain percentiles are too narrow, as z is beside t; these are widened."""
    if scenes < 2:
        return Interval(estimate, -1.0, 1.0)
    freedom = scenes - 1
    reach = float(stdtrit(freedom, 0.975)) * math.sqrt(scenes / freedom)  # Student's t
    tail, half = NormalDist().cdf(-reach), reach * float(np.nanstd(resampled))
    low, high = np.nanquantile(resampled, [tail, 1 - tail]).tolist()
    return _widened(Interval(estimate, low, high), estimate, half, least=-1.0)

"""Of all the moments that were searched, the few that a reader or a viewer has room for."""

from collections.abc import Iterator

import numpy as np

from storyqa.model.ready.sources import Floats
from storyqa.model.ready.timing import Logits

_NEIGHBOURS = 0.3 ** abs(np.arange(-3, 4))


def with_neighbours(chances: Logits) -> Logits:
    """A sentence is hard to follow alone, so those around it are wanted too."""
    return np.convolve(chances, _NEIGHBOURS)[len(_NEIGHBOURS) // 2 :][: len(chances)]


def likely_and_unlike(chances: Logits, vectors: Floats, penalty: float) -> Iterator[int]:
    """The likeliest first. One that repeats an earlier one loses `penalty` logits."""
    logits, likeness = np.log(chances + 1e-30), np.zeros(len(chances))
    for _ in chances:
        best = int((logits - penalty * likeness**4).argmax())
        yield best
        logits[best], likeness = -np.inf, np.maximum(likeness, vectors @ vectors[best])


def best_for_each_option(match: Logits, most: int) -> list[int]:
    if match.shape[1] <= most:
        return list(range(match.shape[1]))
    best = np.argsort(-match, axis=1, kind="stable")[:, : max(1, most // len(match))]
    return sorted(set(best.flatten().tolist()))

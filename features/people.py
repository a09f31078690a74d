"""Follows people from frame to frame, and names those who look like a picture of the cast."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby, pairwise, product

import numpy as np
from numpy.typing import NDArray

from storyqa.features.pictures import Picture
from storyqa.features.records import Rect

LONGEST_GAP = 2.5  # seconds for which the detector may miss someone
FURTHEST_STEP = 0.75  # how far a box's corners may move, as a share of its diagonal

Floats = NDArray[np.float32]
IsCut = Callable[[Picture, Picture], bool]  # whether the film cuts between two boxes

_CHANGE_BY_MOVING = 0.25  # how much less alike two boxes may be, for a step of their whole size


def track_names(rows: Sequence[Picture]) -> list[str]:
    """Each row's own name, or else "#1", "#2" ... for its track. The rows are in time order."""
    names = [row.name for row in rows]
    unnamed = [(i, row.time, row.rect) for i, row in enumerate(rows) if row.rect and not row.name]
    last_seen: dict[str, tuple[float, Rect]] = {}
    tracks = 0
    for now, frame in groupby(unnamed, key=lambda box: box[1]):
        rects = {index: rect for index, _, rect in frame}
        last_seen = {name: seen for name, seen in last_seen.items() if now - seen[0] <= LONGEST_GAP}
        free = set(last_seen)
        for moved, index, name in sorted(
            (step(before, rect), index, name)
            for index, rect in rects.items()
            for name, (_, before) in last_seen.items()
        ):
            if moved <= FURTHEST_STEP and name in free and not names[index]:
                names[index] = name
                free.remove(name)
        for index, rect in rects.items():
            if not names[index]:
                tracks += 1
                names[index] = f"#{tracks}"
            last_seen[names[index]] = now, rect
    return names


def step(before: Rect, after: Rect) -> float:
    moved = (math.dist(before[:2], after[:2]) + math.dist(before[2:], after[2:])) / 2
    return moved / max(math.dist(before[:2], before[2:]), math.dist(after[:2], after[2:]), 1)


def name_people(
    rows: Sequence[Picture],
    vectors: Floats,
    cast: Mapping[str, Floats],
    likeness: float,
    is_cut: IsCut,
) -> list[str]:
    """A name for each of one video's rows, or nothing. The rows are in time order.

    An appearance takes a name if any of its boxes has a cosine of `likeness` with a picture of it.
    """
    vectors, names = _unit(vectors), list(cast)
    alike = np.stack([(vectors @ _unit(own).T).max(1) for own in cast.values()], 1)  # [rows, names]
    appearance, best = _appearances(rows, vectors, likeness, is_cut), np.full_like(alike, -1)
    np.maximum.at(best, appearance, alike)
    best = np.where(alike.max(1, keepdims=True) >= likeness, alike, best[appearance])
    # Nobody is twice in one frame: the box that is most like the pictures keeps the name.
    result, taken = [""] * len(rows), set()
    for index in np.argsort(-alike.max(1), kind="stable").tolist():
        name, time = names[best[index].argmax()], rows[index].time
        if best[index].max() >= likeness and (name, time) not in taken:
            taken.add((name, time))
            result[index] = name
    return result


def _appearances(
    rows: Sequence[Picture], vectors: Floats, likeness: float, is_cut: IsCut
) -> NDArray[np.int64]:
    """Numbers the stretches over which one person stays in view.

    Someone who enters or turns looks different for a moment. But a box that has hardly moved must
    look the same, and so must one across a cut, or it shows someone else.
    """
    frames = [list(own) for _, own in groupby(range(len(rows)), key=lambda n: rows[n].time)]
    numbers = np.arange(len(rows))
    for earlier, later in pairwise(frames):
        pairs = [(float(vectors[a] @ vectors[b]), a, b) for a, b in product(earlier, later)]
        free = {*earlier, *later}
        for cosine, a, b in sorted(pairs, reverse=True):
            is_alike = {a, b} <= free and cosine >= likeness - _leeway(rows[a], rows[b])
            if is_alike and (cosine >= likeness or not is_cut(rows[a], rows[b])):
                numbers[b] = numbers[a]
                free -= {a, b}
    return numbers


def _leeway(first: Picture, second: Picture) -> float:
    """How much less alike two boxes of one person may be. It grows as the box moves."""
    moved = step(first.rect, second.rect) if first.rect and second.rect else 0.0
    is_near = second.time - first.time <= LONGEST_GAP and moved <= FURTHEST_STEP
    return _CHANGE_BY_MOVING * moved if is_near else -np.inf


def _unit(vectors: Floats) -> Floats:
    unit: Floats = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
    return unit

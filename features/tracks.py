"""Links boxes that have no name into tracks, so that a model can follow a person."""

import math
from collections.abc import Sequence
from itertools import groupby

from storyqa.features.boxes import BoxRow
from storyqa.features.records import Rect

LONGEST_GAP = 2.5  # seconds for which the detector may miss someone
FURTHEST_STEP = 0.75  # how far a box's corners may move, as a share of its diagonal


def track_names(rows: Sequence[BoxRow]) -> list[str]:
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

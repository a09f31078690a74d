"""Which moments a question points to, going by time. A *focus* is a logit for each moment."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp, softmax

from storyqa.model.ready.wording import AFTER, DURING

Logits = NDArray[np.floating]

FOCUS = 9.0  # the logits between the moments that are asked about and those that are not
# The seconds over which attention falls to an eighth. What is seen at an event is seen right then,
# but talk about it goes on for a while, and so does what leads up to it or follows it.
GLANCE, SCENE = 2.0, 15.0

_MOST_PLACES = 32  # at which one event is thought to be; the others are too unlikely to matter


class Times(NamedTuple):
    """Of a film's lines, or of its pictures, in time order."""

    starts: NDArray[np.float64]
    ends: NDArray[np.float64]


def nearness(moments: Times, places: Times, logits: Logits, side: int, reach: float) -> Logits:
    """From 0 to 1: how near each moment is to one `side` of an event, which is at some place."""
    likely = np.argsort(-logits, kind="stable")[:_MOST_PLACES]
    starts, ends = places.starts[likely, None], places.ends[likely, None]
    gap = np.maximum(starts - moments.ends, moments.starts - ends).clip(0)  # [places, moments]
    fits = (1 + gap / reach) ** -3
    if side != DURING:
        is_later = (moments.starts >= ends) & (moments.starts > starts)
        is_earlier = (moments.ends <= starts) & (moments.ends < ends)
        steps_aside = 1 - side * (is_later.astype(int) - is_earlier)  # 1 is during the event
        fits = fits * np.exp(-FOCUS / 4 * steps_aside)
    near: Logits = softmax(logits[likely]) @ fits
    return near / near.max()


def as_focus(near: Logits) -> Logits:
    return np.log(near / near.max() + np.exp(-FOCUS))


def toward(moments: Times, place: float) -> Logits:
    """`place` goes from 0, the start of the clip, to 1, its end."""
    position = (moments.starts - moments.starts.min()) / (np.ptp(moments.starts) or 1)
    focus: Logits = -FOCUS * abs(position - place)
    return focus


def in_turn(match: Logits, direction: int, rank: int) -> Logits:
    """[options, moments]: the log-chance that just `rank` of the other options come earlier.

    An option that fits far worse than the best probably never happens, and so is in nobody's way.
    """
    forward = slice(None, None, 1 if direction == AFTER else -1)
    totals = logsumexp(match, axis=1, keepdims=True)
    happens = softmax(match, axis=1)[:, forward] * np.exp((totals - totals.max()) / 2)
    has_happened = happens.cumsum(1) - happens
    chances = []
    for option in range(len(match)):
        counts = np.eye(rank + 1, 1) * np.ones(match.shape[1])  # of 0, 1 ... `rank` others so far
        for other in np.delete(has_happened, option, axis=0):
            one_more = np.pad(counts[:-1], ((1, 0), (0, 0)))
            counts = counts * (1 - other) + one_more * other
        chances.append(counts[rank, forward])
    focus: Logits = np.log(np.clip(chances, np.exp(-FOCUS), 1))
    return focus


def in_sequence(steps: Logits) -> float:
    """The log-chance that events, each with its match [steps, moments], come in that order."""
    happens = softmax(steps, axis=1)
    has_happened = happens.cumsum(1) - happens / 2
    in_order = (has_happened[:-1] * happens[1:]).sum(1)
    return float(np.log(in_order + np.exp(-FOCUS)).sum())

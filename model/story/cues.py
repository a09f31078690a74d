"""What the story model knows of each moment besides its content: when it is, and whose it is.

Every cue is relative to the clip or the question. None holds a name or a time as such, so what is
learned from them carries over to another cast and another film.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from storyqa.model.example import Example, Segment
from storyqa.model.settings import StorySettings
from storyqa.model.words import Overlap, named_in, stems, words

Floats = NDArray[np.float32]

_CLOCK_MARKS = np.linspace(0, 1, 5)
_RANKS = np.arange(5)
_NEARBY_SECONDS = 2.0

OPTION_CUE_COUNT = 3


class Cues(NamedTuple):
    of_moments: Floats  # [E, cue_count]: what the question may pick a moment by
    of_options: Floats  # [K, E, OPTION_CUE_COUNT]: what ties an option to a moment


def cue_count(story: StorySettings) -> int:
    count = 1
    if story.time:
        count += len(_CLOCK_MARKS) + 2 * len(_RANKS) + 3
    if story.characters:
        count += 3
    return count


def cues(example: Example, whole: Example, story: StorySettings) -> Cues:
    """For the moments that the limits kept in `example`, placed within the `whole` clip."""
    moments = example.moments
    of_options = np.zeros((len(example.options), len(moments), OPTION_CUE_COUNT), np.float32)
    if not moments:
        return Cues(np.zeros((0, cue_count(story)), np.float32), of_options)
    cast = example.cast
    # Names are the business of the character cues, so they do not count as shared words.
    overlap = Overlap([moment.text for moment in moments], stems(" ".join(cast)))
    quoted = overlap(example.question.text)
    of_options[..., 0] = [overlap(option.text) for option in example.options]

    # The anchor is the line or sentence that the question quotes, as in "... when she said X?".
    anchor, strength = moments[int(quoted.argmax())], quoted.max() ** 0.5
    columns: list[NDArray[Any]] = [quoted[:, None] / (strength or 1)]
    if story.time:
        columns += [_clock(moments, whole.moments), _ranks(example, whole)]
        columns.append(strength * _around(anchor, moments))
    if story.characters:
        with_anchor = [strength * (m.character == anchor.character != "") for m in moments]
        columns += [
            _ties(example.question.text, moments, cast),
            np.array(with_anchor)[:, None],
        ]
        of_options[..., 1:] = [_ties(option.text, moments, cast) for option in example.options]
    return Cues(np.hstack(columns, dtype=np.float32), of_options)


def _clock(moments: Sequence[Segment], clip: Sequence[Segment]) -> NDArray[np.float64]:
    """[E, marks]: nearness to marks spread over the clip. All streams share them."""
    times, extent = (np.array([moment.start for moment in own]) for own in (moments, clip))
    position = (times - extent.min()) / (np.ptp(extent) or 1)
    nearness: NDArray[np.float64] = 1 - abs(position[:, None] - _CLOCK_MARKS) / _CLOCK_MARKS[1]
    return nearness.clip(0)


def _ranks(example: Example, whole: Example) -> NDArray[np.bool_]:
    """[E, 2 * ranks]: first, second ... and last, last but one ... within the moment's stream.

    A box has the rank of its person's entrance or exit, however many frames each one fills.
    """
    ranks = []
    for kept, turns in zip(_turns(example), _turns(whole), strict=True):
        forward, backward = _order_of_appearance(turns), _order_of_appearance(reversed(turns))
        ranks += [(forward[turn], backward[turn]) for turn in kept]
    is_rank: NDArray[np.bool_] = np.array(ranks)[..., None] == _RANKS
    return is_rank.reshape(len(ranks), -1)


def _turns(example: Example) -> list[Sequence[object]]:
    """For each stream, what tells one of its turns from another."""
    return [
        [(line.start, line.end, line.text) for line in example.subtitles],
        [(line.start, line.end, line.text) for line in example.meta],
        [box.character or box.start for box in example.boxes],
    ]


def _order_of_appearance(turns: Iterable[object]) -> dict[object, int]:
    return {turn: rank for rank, turn in enumerate(dict.fromkeys(turns))}


def _around(anchor: Segment, moments: Sequence[Segment]) -> NDArray[np.float64]:
    """[E, 3]: during the anchor, soon after it, and shortly before it."""
    start, end = np.array([(moment.start, moment.end) for moment in moments]).T
    during = (start == anchor.start) | ((start < anchor.end) & (end > anchor.start))
    after = np.exp(-abs(start - anchor.end) / _NEARBY_SECONDS) * (~during & (start > anchor.start))
    before = np.exp(-abs(anchor.start - end) / _NEARBY_SECONDS) * (~during & (start < anchor.start))
    return np.stack([during, after, before], axis=1)


def _ties(text: str, moments: Sequence[Segment], cast: set[str]) -> NDArray[np.float64]:
    """[E, 2]: someone whom `text` names is the one seen or speaking; or is spoken of by another."""
    named = {words(name) for name in named_in(text, cast)}
    ties = np.zeros((len(moments), 2))
    for index, moment in enumerate(moments if named else ()):
        own = words(moment.character)
        ties[index] = own in named, any(name[0] in words(moment.text) for name in named - {own})
    return ties

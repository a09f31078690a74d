"""Finds the sentences and pictures that bear on a question. Nothing here is trained.

A *match* says how well an option fits a moment. A *focus* says, on the same scale of logits, how
likely a moment is to be the one asked about, going by time and by whose it is.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from storyqa.model.example import REGIONS, Example, Segment
from storyqa.model.settings import ReadySettings
from storyqa.model.words import Overlap, named_in, stems

WORDING_VERSION = "1"  # change it whenever the same question or line would give other texts

_SENTENCE_END = re.compile(
    r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b[A-Z][a-z]\.)(?<!\bMrs\.)\s+|(?<=。)(?=.)"
)
_PLACES = {
    0.0: re.compile(r"\b(first|initially|beginning|at the start|starts? with|opening)\b"),
    0.5: re.compile(r"\b(in the middle|halfway|midway)\b"),
    1.0: re.compile(r"\b(last|final|finally|ending|the end|ends? with)\b"),
}
_RELATIVE = re.compile(r"\b(before|prior to|after|while|(?<=\w )when)\s+([^,?]+)")
_SIDES = {"before": -1, "prior to": -1, "after": 1, "while": 0, "when": 0}

Floats = NDArray[np.float32]

# The stages that give a text its `Segment.vectors`: to be matched with lines, and with pictures.
AS_SENTENCE, AS_PICTURE = "sentences", "captions"

_SHARPNESS = 40.0  # turns a cosine between sentences into a logit
_REDUNDANCY = 0.3  # how much a sentence loses for being like one that is already chosen
_QUOTED = 0.6  # the cosine from which an event is taken to be a line, rather than a sight
_FOCUS = 8.0  # the logits between the moments that are asked about and those that are not
_FOCUS_ON_LINES = 0.25  # as a share of that: what is said is often about another time or person


class When(NamedTuple):
    """Where a question points: to a place in the clip, or to one side of an event, or nowhere."""

    place: float | None = None  # from 0, the start, to 1, the end
    event: str = ""
    side: int = 0  # -1 is before the event, 0 during it, and 1 after it


def when(question: str) -> When:
    """The words for time are English. In another language the model does without them."""
    text = question.casefold()
    if relative := _RELATIVE.search(text):
        return When(None, relative[2].strip(), _SIDES[relative[1]])
    places = [place for place, words in _PLACES.items() if words.search(text)]
    return When(places[0] if len(places) == 1 else None)  # "from first to last" is all of it


def sentences(line: str) -> list[str]:
    return _SENTENCE_END.split(line)


def question_for_lines(question: str) -> list[str]:
    """The question, and then the event that it refers to, if there is one."""
    return [question, *question_for_frames(question)]


def option_for_lines(question: str, option: str) -> list[str]:
    return [f"{question} {option}", option]


def question_for_frames(question: str) -> list[str]:
    return [event] if (event := when(question).event) else []


def option_for_frames(question: str, option: str) -> list[str]:
    """The second is the caption that SigLIP's makers use for zero-shot classification."""
    return [f"{question} {option}", f"This is a photo of {option}."]


class Passage(NamedTuple):
    """One sentence of a subtitle or of the meta stream."""

    stream: str
    segment: Segment  # with the sentence's text, and its line's time and speaker
    vector: Floats


class Found(NamedTuple):
    passages: list[Passage]  # those for the reader, in time order
    passage_match: Floats  # [K, passages], with the focus
    line_score: Floats  # [K]: each option's best match in the whole clip
    line_support: float  # the best cosine between an option and a sentence that may give it
    pictures: list[int]  # places in `example.boxes`, in time order
    picture_match: Floats  # [K, pictures], with the focus


def passages_of(example: Example) -> list[Passage]:
    found = []
    for stream, lines in (("subtitles", example.subtitles), ("meta", example.meta)):
        for line in lines:
            for text, vector in zip(sentences(line.text), line.vectors[AS_SENTENCE], strict=True):
                found.append(Passage(stream, Segment(text, line.ids[:0], *line[2:5]), vector))
    return sorted(found, key=lambda passage: passage.segment.start)


def search(
    example: Example,
    settings: ReadySettings,
    most_tokens: int,
    most_pictures: int,
    count_tokens: Callable[[str], int],
) -> Found:
    """Without options, the question's own text is what is searched for."""
    if not example.options:
        example = replace(example, options=[_as_option(example.question)])
    passages, count = passages_of(example), len(example.options)
    line_focus, picture_focus = _focus(example, passages, settings)
    kept: list[int] = []
    match, line_score, support = np.zeros((count, 0), np.float32), np.zeros(count, np.float32), 0.0
    if passages:
        vectors = np.stack([passage.vector for passage in passages])
        # Option by option: a matrix product would round differently in another order.
        cosines = [option.vectors[AS_SENTENCE] @ vectors.T for option in example.options]
        asked, alone = np.stack(cosines, axis=1)
        match = _SHARPNESS * asked + _FOCUS_ON_LINES * line_focus
        mentions = _mentions(example, passages)
        line_score, support = match.max(1), float(np.maximum(alone, asked * mentions).max())
        overlap = Overlap([passage.segment.text for passage in passages])
        shared = [overlap(f"{example.question.text} {option.text}") for option in example.options]
        relevance = (match / _SHARPNESS + shared).max(0)
        kept = _within_tokens(passages, vectors, relevance, most_tokens, count_tokens)
    seen = np.zeros((count, 0), np.float32)
    if example.boxes:
        seen = _seen(example) + picture_focus
        if settings.names:
            seen += _FOCUS * _whose(example)
    shown = _best_for_each_option(seen, most_pictures)
    chosen = [passages[number] for number in kept]
    return Found(chosen, match[:, kept], line_score, support, shown, seen[:, shown])


def _as_option(question: Segment) -> Segment:
    """In each space, its last vector is that of its whole text."""
    return question._replace(vectors={k: rows[[-1, -1]] for k, rows in question.vectors.items()})


def _seen(example: Example) -> Floats:
    """[K, pictures]. Small things are lost in a whole frame, so its best region counts too."""
    pictures = _unit(example.vectors)
    options = [option.vectors[AS_PICTURE].mean(0) for option in example.options]
    seen = np.stack([pictures @ option for option in options])
    if frames := [number for number, box in enumerate(example.boxes) if REGIONS in box.vectors]:
        regions = _unit(np.stack([example.boxes[number].vectors[REGIONS] for number in frames]))
        seen[:, frames] = (seen[:, frames] + [(regions @ one).max(1) for one in options]) / 2
    return seen


def _mentions(example: Example, passages: Sequence[Passage]) -> NDArray[np.bool_]:
    """[K, passages]: which have all of an option's own words, apart from names.

    An option such as "blue" resembles no sentence by itself, so there the question counts too.
    """
    known = stems(example.question.text).union(*map(stems, example.cast))
    options = [stems(option.text) - known for option in example.options]
    said = [stems(passage.segment.text) for passage in passages]
    common = frozenset.intersection(*options)
    return np.array([[own > common and own - common <= one for one in said] for own in options])


def _within_tokens(
    passages: Sequence[Passage],
    vectors: Floats,
    relevance: Floats,
    room: int,
    count_tokens: Callable[[str], int],
) -> list[int]:
    """The most relevant first, and of sentences that say the same only one."""
    kept: list[int] = []
    likeness = np.zeros(len(passages))
    while room > 0 and len(kept) < len(passages):
        best = int((relevance - _REDUNDANCY * likeness).argmax())
        kept.append(best)
        room -= count_tokens(passages[best].segment.text)
        likeness = np.maximum(likeness, vectors @ vectors[best])
        likeness[best] = np.inf
    return sorted(kept)


def _best_for_each_option(match: Floats, most: int) -> list[int]:
    if match.shape[1] <= most:
        return list(range(match.shape[1]))
    best = np.argsort(-match, axis=1, kind="stable")[:, : max(1, most // len(match))]
    return sorted(set(best.flatten().tolist()))


def _focus(
    example: Example, passages: Sequence[Passage], settings: ReadySettings
) -> tuple[Floats, Floats]:
    """For the passages, and for the pictures."""
    moments = [*(passage.segment for passage in passages), *example.boxes]
    focus = np.zeros(len(moments))
    if moments and settings.time:
        focus += _by_time(when(example.question.text), example, passages, moments)
    if settings.names and (named := named_in(example.question.text, example.cast)):
        focus += [moment.character in named for moment in moments]
    lines, pictures = np.split((_FOCUS * focus).astype(np.float32), [len(passages)])
    return lines, pictures


def _whose(example: Example) -> Floats:
    """[K, pictures]. Where the options are people, each is judged by that person's own boxes."""
    in_view = {box.character for box in example.boxes} & example.cast
    named = [named_in(option.text, in_view) for option in example.options]
    are_people = len(set(map(frozenset, filter(None, named)))) >= max(2, len(named) / 2)
    own = [[are_people and box.character in names for box in example.boxes] for names in named]
    return np.array(own, np.float32)


def _by_time(
    asked: When, example: Example, passages: Sequence[Passage], moments: Sequence[Segment]
) -> NDArray[np.float64]:
    starts = np.array([moment.start for moment in moments])
    if asked.place is not None:
        position = (starts - starts.min()) / (np.ptp(starts) or 1)
        nearness: NDArray[np.float64] = 1 - 2 * abs(position - asked.place)
        return nearness
    if not asked.event:
        return np.zeros(len(moments))
    # Where the event is: the lines if one of them says it, and else the pictures.
    said = np.array([one.vector @ example.question.vectors[AS_SENTENCE][1] for one in passages])
    if example.boxes and said.max(initial=0) < _QUOTED:
        events = example.boxes
        logits = _unit(example.vectors) @ example.question.vectors[AS_PICTURE][0]
    else:
        events, logits = [passage.segment for passage in passages], _SHARPNESS * said
    chance = np.exp(logits - logits.max())
    likely = np.flatnonzero(chance > 1e-3)
    first, last = np.array([(events[n].start, events[n].end) for n in likely]).T[..., None]
    ends = np.array([moment.end for moment in moments])
    side = (starts > np.maximum(first, last - 1e-3)).astype(int) - (ends < first)  # [events, E]
    fits = np.where(side == asked.side, 1.0, np.where(side == 0, 0.5, 0.0))
    expected: NDArray[np.float64] = chance[likely] @ fits / chance[likely].sum()
    return expected


def _unit(vectors: Floats) -> Floats:
    unit: Floats = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)
    return unit

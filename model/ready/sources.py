"""A clip's lines and its pictures, each of which can say how well a text matches its moments.

A *match* is a logit, so that matches and focuses can be added.
"""

import re
from collections import defaultdict
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from storyqa.model.example import REGIONS, Example, Segment
from storyqa.model.ready.timing import Logits, Times
from storyqa.model.ready.wording import AS_SENTENCE, sentences
from storyqa.model.words import stems, words

Floats = NDArray[np.float32]

SHARPNESS = 12.0  # turns a cosine between sentences into a logit
_USUAL_SENTENCES = 100  # are added to a clip's own, since a few cannot show that a word is rare
# Thai, Lao, Japanese and Chinese have no spaces, so pairs of letters stand for their words.
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]+")


class Passage(NamedTuple):
    """One sentence of a subtitle or of the meta stream."""

    stream: str
    segment: Segment  # with the sentence's text, and its line's time and speaker
    vector: Floats


class Lines:
    def __init__(self, example: Example) -> None:
        found = []
        for stream, lines in (("subtitles", example.subtitles), ("meta", example.meta)):
            for line in lines:
                own = zip(sentences(line.text), line.vectors[AS_SENTENCE], strict=True)
                for text, vector in own:
                    found.append(Passage(stream, Segment(text, line.ids[:0], *line[2:5]), vector))
        self.passages = sorted(found, key=lambda passage: passage.segment.start)
        self.moments = [passage.segment for passage in self.passages]
        self.times = _times(self.moments)
        self.vectors = np.array([passage.vector for passage in self.passages])
        self._holders: dict[str, list[int]] = defaultdict(list)
        for number, moment in enumerate(self.moments):
            for term in terms(moment.text):
                self._holders[term].append(number)

    def by_meaning(self, vector: Floats) -> Logits:
        match: Logits = SHARPNESS * (self.vectors @ vector)
        return match

    def by_words(self, wanted: frozenset[str]) -> Logits:
        """For each sentence, the surprise in nats that it should hold those terms that it does."""
        surprise = np.zeros(len(self.moments))
        for term in sorted(wanted):  # a set's order would change the rounding
            if holders := self._holders.get(term):
                surprise[holders] += np.log((len(self.moments) + _USUAL_SENTENCES) / len(holders))
        return surprise

    def match(self, text: str, vector: Floats) -> Logits:
        """Less the mean, since some encoders find all sentences alike."""
        meaning = self.by_meaning(vector)
        return meaning - meaning.mean() + self.by_words(terms(text))


class Pictures:
    def __init__(self, example: Example) -> None:
        self.moments, self.times = example.boxes, _times(example.boxes)
        self.vectors = _unit(example.vectors)
        self._frames = [n for n, box in enumerate(example.boxes) if REGIONS in box.vectors]
        self._regions = _unit(np.array([example.boxes[n].vectors[REGIONS] for n in self._frames]))

    def match(self, vector: Floats) -> Logits:
        """Small things are lost in a whole frame, so its best region counts too."""
        match: Logits = self.vectors @ vector
        if self._frames:
            match[self._frames] = (match[self._frames] + (self._regions @ vector).max(1)) / 2
        return match


@lru_cache(maxsize=16_384)
def terms(text: str) -> frozenset[str]:
    """Its stems, and its pairs of words, by which even "let me go" can be found."""
    pairs = set(map(" ".join, pairwise(words(text))))
    for letters in _UNSPACED.findall(text):
        pairs.update(map("".join, pairwise(letters)))
    return stems(text) | pairs


def _times(moments: list[Segment]) -> Times:
    return Times(np.array([one.start for one in moments]), np.array([one.end for one in moments]))


def _unit(vectors: Floats) -> Floats:
    unit: Floats = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)
    return unit

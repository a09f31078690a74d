"""Finds the moments that a question is about, and how well each option fits them.

Nothing here is trained. The question's event is looked for in the lines and in the pictures, and
wherever it is found, it draws the focus of both to its time.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logsumexp, softmax

from storyqa.model.example import Example, Segment
from storyqa.model.ready import choosing, timing, wording
from storyqa.model.ready.sources import SHARPNESS, Lines, Passage, Pictures, terms
from storyqa.model.ready.timing import FOCUS, Logits
from storyqa.model.ready.wording import AFTER, AS_PICTURE, AS_SENTENCE, DURING
from storyqa.model.settings import ReadySettings
from storyqa.model.words import addressed, named_in, stems, words

_QUOTED = SHARPNESS  # a line that matches as well as a cosine of 1 does so by more than luck
_DOUBT = 3.0  # so much more of a match makes the lines e times as likely to hold the answer


class Said(NamedTuple):
    """What the lines say of the K options."""

    passages: list[Passage]  # those for the reader, in time order
    match: Logits  # [K, passages], with the focus
    quoted: Logits  # [passages]: the chance that the question refers to each
    score: Logits  # [K], from the whole clip
    support: Logits  # [K]: that the option is so, whatever the others are
    relevance: float  # the logit that the answer is in the lines, rather than in the pictures


class Seen(NamedTuple):
    """What the pictures say of them."""

    places: list[int]  # in `example.boxes`, in time order
    match: Logits  # [K, places], with the focus
    support: Logits


class Search:
    def __init__(self, example: Example, settings: ReadySettings) -> None:
        self._example, self._settings = example, settings
        self._question, self._options = example.question, example.options
        self.lines, self.pictures = Lines(example), Pictures(example)
        self._asked = asked = wording.parse(example.question.text)
        if not settings.time:
            self._asked = asked._replace(direction=DURING, is_in_middle=False, is_sequence=False)
        self._named = named_in(asked.text, example.cast) if settings.names else set()

        # Where the event is, by each source. Without one, the whole question stands for it.
        self._in_lines: Logits = np.zeros(0)
        self._in_pictures: Logits = np.zeros(0)
        self._asked_in_pictures: list[Logits] = []  # the question's match, and its event's
        self._is_quoted = 0.0  # the chance that the event is a line, and not a sight
        if self.lines.moments:
            texts = wording.question_texts(self._question.text)
            matches = list(
                map(self.lines.match, texts, self._question.vectors[AS_SENTENCE], strict=True)
            )
            self._in_lines = self._of_event(matches)
            best = float(matches[-1].max())
            self._is_quoted = float(expit(best - _QUOTED)) if example.boxes else 1.0
        if example.boxes:
            vectors = self._question.vectors[AS_PICTURE]
            self._asked_in_pictures = list(map(self.pictures.match, vectors))
            self._in_pictures = self._of_event(self._asked_in_pictures)

    @cached_property
    def excludes(self) -> bool:
        """Whether the option that is *not* found is asked for.

        If the options or a line repeat the question's "not", it is part of what happened.
        """
        repeats = [wording.has_negation(option.text) for option in self._options]
        if not self._asked.excludes or 2 * sum(repeats) > len(repeats):
            return False
        if self._in_lines.max(initial=0) < _QUOTED:
            return True
        return not wording.has_negation(self.lines.moments[int(self._in_lines.argmax())].text)

    def said(self, most_tokens: int, count_tokens: Callable[[str], int]) -> Said:
        lines, nothing = self.lines, np.zeros((len(self._options), 0))
        if not lines.moments:
            return Said([], nothing, nothing[0], nothing.sum(1), nothing.sum(1), 0.0)
        known = terms(self._question.text)
        shared = np.stack([lines.by_words(terms(one.text) - known) for one in self._options])
        # Option by option: a matrix product would round differently in another order.
        meanings = [list(map(lines.by_meaning, o.vectors[AS_SENTENCE][:2])) for o in self._options]
        with_question, alone = np.stack(meanings, axis=1)
        # The line that the question quotes is like every option that is joined to the question.
        question = lines.by_meaning(self._question.vectors[AS_SENTENCE][0])
        match = with_question + (alone - question + shared) / 2
        if self._asked.wants_speaker and self._settings.names:
            match = match + FOCUS * self._speakers()
        match = self._focused(match, lines, timing.SCENE, self._line_steps)

        quoted, kept = self._is_quoted * softmax(self._in_lines), []
        wanted = choosing.with_neighbours(np.maximum(chances(match, self.excludes), quoted))
        for number in choosing.likely_and_unlike(wanted, lines.vectors, SHARPNESS):
            kept.append(number)
            most_tokens -= count_tokens(lines.moments[number].text)
            if most_tokens <= 0:
                break
        kept.sort()

        score = logsumexp(match, axis=1)
        best = [lines.moments[number].text for number in match.argmax(1)]
        support = np.array(list(map(self._support_by_words, self._options, best, strict=True)))
        # The lines count as far as they set the options apart, which unrelated talk hardly does.
        relevance = (np.ptp(score) + FOCUS * self._asked.is_about_speech - _QUOTED) / _DOUBT
        if not self._settings.gate:
            relevance = 0.0
        passages = [lines.passages[number] for number in kept]
        return Said(passages, match[:, kept], quoted[kept], score, support, float(relevance))

    def seen(self, most_pictures: int) -> Seen:
        pictures, nothing = self.pictures, np.zeros((len(self._options), 0))
        if not pictures.moments:
            return Seen([], nothing, nothing.sum(1))
        matches = [list(map(pictures.match, o.vectors[AS_PICTURE][:2])) for o in self._options]
        with_question, alone = np.stack(matches, axis=1)
        plain = (with_question + alone) / 2
        match = plain + FOCUS * self._whose() if self._settings.names else plain
        reach = timing.GLANCE if self._asked.direction == DURING else timing.SCENE
        match = self._focused(match, pictures, reach, self._picture_steps)
        # A true option makes the question fit some picture better than it did alone.
        question, focus = self._asked_in_pictures[0], match - plain
        support = logsumexp(with_question + focus, axis=1) - logsumexp(question + focus, axis=1)
        shown = choosing.best_for_each_option(match, most_pictures)
        return Seen(shown, match[:, shown], support)

    def _of_event(self, matches: Sequence[Logits]) -> Logits:
        """From the question's match and the event's. The rest of it may be about another time."""
        return np.mean(matches, axis=0) if self._asked.direction == DURING else matches[-1]

    def _focused(
        self,
        match: Logits,
        source: Lines | Pictures,
        reach: float,
        steps: Callable[[Segment], list[Logits]],
    ) -> Logits:
        if self._asked.is_sequence and all(listed := list(map(steps, self._options))):
            # The options share their events, so only the order can tell them apart.
            orders = np.array([timing.in_sequence(np.stack(own)) for own in listed])
            ordered: Logits = match - logsumexp(match, axis=1, keepdims=True) + 2 * orders[:, None]
            return ordered
        # What is said is often about someone else, so a speaker's name counts for less.
        by_name = FOCUS if source is self.pictures else FOCUS / 4
        is_named = np.array([one.character in self._named for one in source.moments])
        focused: Logits = match + by_name * is_named + self._by_time(source, reach)
        if self._asked.is_ranked:
            focused += timing.in_turn(focused, self._asked.direction, self._asked.rank)
        return focused

    def _by_time(self, source: Lines | Pictures, reach: float) -> Logits:
        asked = self._asked
        if asked.is_in_middle:
            return 2 * timing.toward(source.times, 0.5)
        if asked.is_ranked:
            if asked.rank > 0:  # the second of some events may be anywhere
                return np.zeros(len(source.moments))
            return timing.toward(source.times, 0 if asked.direction == AFTER else 1)
        near = np.zeros(len(source.moments))
        for places, logits, share in (
            (self.lines, self._in_lines, self._is_quoted),
            (self.pictures, self._in_pictures, 1 - self._is_quoted),
        ):
            if places.moments:
                own = timing.nearness(source.times, places.times, logits, asked.direction, reach)
                near = near + share * own
        return timing.as_focus(near)

    def _line_steps(self, option: Segment) -> list[Logits]:
        texts = wording.steps(self._question.text, option.text)
        return list(map(self.lines.match, texts, option.vectors[AS_SENTENCE][2:], strict=True))

    def _picture_steps(self, option: Segment) -> list[Logits]:
        return list(map(self.pictures.match, option.vectors[AS_PICTURE][2:]))

    def _support_by_words(self, option: Segment, sentence: str) -> float:
        """Above zero if the sentence has most of the option's own words."""
        own = stems(option.text) - stems(self._question.text)
        return FOCUS * (len(own & stems(sentence)) / max(1, len(own)) - 0.5)

    def _speakers(self) -> Logits:
        """[K, sentences]. A line speaks for its speaker, and against anyone whom it calls on."""
        fits, cast = [], self._example.cast
        called = [addressed(line.text) for line in self.lines.moments]
        for option in self._options:
            named, own = named_in(option.text, cast), set(words(option.text))
            is_speaker = [line.character in named for line in self.lines.moments]
            is_called = [bool(own & names) for names in called]
            fits.append(np.array(is_speaker, float) - 2 * np.array(is_called))
        return np.array(fits)

    def _whose(self) -> Logits:
        """[K, pictures]. Where the options are people, each is judged by that person's boxes."""
        boxes = self._example.boxes
        in_view = {box.character for box in boxes} & self._example.cast
        named = [named_in(option.text, in_view) for option in self._options]
        are_people = len(set(map(frozenset, filter(None, named)))) >= max(2, len(named) / 2)
        return are_people * np.array([[b.character in own for b in boxes] for own in named], float)


def chances(match: Logits, excludes: bool) -> Logits:
    """That each moment shows the answer. To exclude one option, each of them must be looked for."""
    joint: Logits = softmax(match, axis=1) / len(match) if excludes else softmax(match)
    return np.sort(joint, axis=0).sum(0)  # sorted, or the options' order would change the rounding

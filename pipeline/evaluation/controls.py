"""Does the model use the clip? Scores with a stream from another clip, or with time shuffled."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from storyqa.features.records import Label, Question
from storyqa.model.example import STREAMS, Example, Segment
from storyqa.pipeline.scoring.metrics import Scores, tally
from storyqa.pipeline.stages.examples import Item
from storyqa.pipeline.stages.splits import Items, Split

SWAPPED, SHUFFLED = "another clip's {}", "shuffled time"
REFERENCES = LONGEST, CHANCE = "longest answer", "chance"  # no model is involved in these


def altered_splits(split: Split) -> dict[str, Items]:
    used = split.settings.streams.on
    altered: dict[str, Items] = {}
    if donors := _donors(split.questions()):
        altered = {SWAPPED.format(stream): _Swapped(split, stream, donors) for stream in used}
    return altered | ({SHUFFLED: _Shuffled(split)} if used else {})


def reference_scores(split: Split) -> dict[str, Scores]:
    """What can be had without reading the question. Ties count as a fair draw."""
    questions = split.questions()

    def expected(candidates: Callable[[Question], Sequence[int]]) -> Scores:
        return tally(
            (q.level, fmean(index == q.answer for index in candidates(q)))
            for q in questions
            if q.answer is not None
        )

    def longest(question: Question) -> list[int]:
        lengths = [len(option) for option in question.options]
        return [index for index, length in enumerate(lengths) if length == max(lengths)]

    return {
        LONGEST: expected(longest),
        CHANCE: expected(lambda q: range(len(q.options))),
    }


def _donors(questions: Sequence[Question]) -> list[int]:
    """For each question, one on another scene, and of the same level where there is one."""
    if len({question.scene for question in questions}) < 2:
        return []
    by_level: dict[Label, list[int]] = defaultdict(list)
    for number, question in enumerate(questions):
        by_level[question.level].append(number)
    random, everyone = np.random.default_rng(0), list(range(len(questions)))
    donors = list(everyone)
    for numbers in by_level.values():
        pool = numbers if len({questions[n].scene for n in numbers}) > 1 else everyone
        for number in numbers:
            while questions[donors[number]].scene == questions[number].scene:
                donors[number] = pool[random.integers(len(pool))]
    return donors


@dataclass
class _Swapped:
    split: Split
    stream: str
    donors: list[int]

    def __len__(self) -> int:
        return len(self.split)

    def __getitem__(self, number: int) -> Item:
        question, own = self.split[number]
        other = self.split[self.donors[number]].example
        # Moved onto this clip's clock, so that the other streams keep their places on it.
        (start, end), (other_start, other_end) = _extent(own), _extent(other)
        stretch = (end - start) / (other_end - other_start or 1)
        segments = [
            segment._replace(
                start=start + (segment.start - other_start) * stretch,
                end=start + (segment.end - other_start) * stretch,
            )
            for segment in other.streams[STREAMS.index(self.stream)]
        ]
        if self.stream == "video":
            return Item(question, replace(own, boxes=segments, vectors=other.vectors))
        if self.stream == "meta":
            return Item(question, replace(own, meta=segments))
        return Item(question, replace(own, subtitles=segments))


@dataclass
class _Shuffled:
    split: Split

    def __len__(self) -> int:
        return len(self.split)

    def __getitem__(self, number: int) -> Item:
        question, example = self.split[number]
        random = np.random.default_rng(number)
        orders = [random.permutation(len(segments)) for segments in example.streams]
        subtitles, meta, boxes = map(_at_each_others_times, example.streams, orders)
        vectors = example.vectors[orders[-1]]
        shuffled = replace(example, subtitles=subtitles, meta=meta, boxes=boxes, vectors=vectors)
        return Item(question, shuffled)


def _at_each_others_times(segments: Sequence[Segment], order: Iterable[int]) -> list[Segment]:
    return [
        segments[index]._replace(start=place.start, end=place.end)
        for index, place in zip(order, segments, strict=True)
    ]


def _extent(example: Example) -> tuple[float, float]:
    times = [moment.start for moment in example.moments] or [0.0]
    return min(times), max(times)

"""Does the model use the clip? Scores with a stream from another clip, or with time shuffled."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from storyqa.features.records import Label, Question
from storyqa.model.example import STREAMS, Example, Segment
from storyqa.pipeline.scoring.metrics import Scores, tally
from storyqa.pipeline.stages.examples import Item
from storyqa.pipeline.stages.splits import Items, Split

SWAPPED, SHUFFLED = "another clip's {}", "shuffled time"
REFERENCES = LONGEST, CHANCE = "longest answer", "chance"  # no model is involved in these


@dataclass
class _Altered:
    split: Split
    alter: Callable[[Example, int], Example]  # given with its question's number

    def __len__(self) -> int:
        return len(self.split)

    def __getitem__(self, number: int) -> Item:
        question, example = self.split[number]
        return Item(question, self.alter(example, number))


def altered_splits(split: Split) -> dict[str, Items]:
    altered: dict[str, Items] = {}
    used = split.settings.streams.on
    if donors := _donors(split.questions()):
        for stream in used:
            swap = partial(_swapped, split, stream, donors)
            altered[SWAPPED.format(stream)] = _Altered(split, swap)
    if used:
        altered[SHUFFLED] = _Altered(split, _shuffled)
    return altered


def reference_scores(split: Split) -> dict[str, Scores]:
    """What can be had without reading the question. Ties count as a fair draw."""
    longest, chance = [], []
    for question in split.questions():
        if question.answer is not None:
            lengths = [len(option) for option in question.options]
            is_longest = lengths[question.answer] == max(lengths)
            longest.append((question.level, is_longest / lengths.count(max(lengths))))
            chance.append((question.level, 1 / len(lengths)))
    return {LONGEST: tally(longest), CHANCE: tally(chance)}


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


def _swapped(split: Split, stream: str, donors: list[int], own: Example, number: int) -> Example:
    other = split[donors[number]].example
    # Moved onto this clip's clock, so that the other streams keep their places on it.
    (start, end), (other_start, other_end) = _extent(own), _extent(other)
    stretch = (end - start) / (other_end - other_start or 1)
    segments = [
        segment._replace(
            start=start + (segment.start - other_start) * stretch,
            end=start + (segment.end - other_start) * stretch,
        )
        for segment in other.streams[STREAMS.index(stream)]
    ]
    if stream == "video":
        return replace(own, boxes=segments, vectors=other.vectors)
    if stream == "meta":
        return replace(own, meta=segments)
    return replace(own, subtitles=segments)


def _shuffled(example: Example, number: int) -> Example:
    random = np.random.default_rng(number)
    orders = [random.permutation(len(segments)) for segments in example.streams]
    subtitles, meta, boxes = map(_at_each_others_times, example.streams, orders, strict=True)
    vectors = example.vectors[orders[-1]]
    return replace(example, subtitles=subtitles, meta=meta, boxes=boxes, vectors=vectors)


def _at_each_others_times(segments: Sequence[Segment], order: Iterable[int]) -> list[Segment]:
    return [
        segments[index]._replace(start=place.start, end=place.end)
        for index, place in zip(order, segments, strict=True)
    ]


def _extent(example: Example) -> tuple[float, float]:
    times = [moment.start for moment in example.moments] or [0.0]
    return min(times), max(times)

"""Fits a clip into the limits on tokens and boxes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from storyqa.model.example import Example, Segment, token_count
from storyqa.model.settings import ModelSettings, StorySettings, StreamSettings
from storyqa.model.words import Overlap

_NEAR_IDENTICAL = 0.9  # the cosine between two boxes of a run
_NEIGHBOUR_SHARE = 0.4  # a reply often holds the answer, and none of the question's words


def select(
    example: Example, streams: StreamSettings, limits: ModelSettings, story: StorySettings
) -> Example:
    """The question and options stay whole; subtitles and meta share what is left."""
    markers = 2 * (2 + streams.subtitles + streams.meta)
    longest_option = max(len(option.ids) for option in example.options)
    room = max(0, limits.max_tokens - markers - len(example.question.ids) - longest_option)
    # With a clock, a sentence that comes back after another is news.
    subtitles, meta = example.subtitles, example.meta if story.time else distinct(example.meta)
    subtitle_room, meta_room = share(room, token_count(subtitles), token_count(meta))
    if story.relevant_lines:
        subtitles = _most_relevant(subtitles, subtitle_room, example)
        meta = _most_relevant(meta, meta_room, example)
    example = replace(
        example, subtitles=_earliest(subtitles, subtitle_room), meta=_earliest(meta, meta_room)
    )
    if story.merge_boxes:
        example = _merge_runs(example, limits.max_boxes)
    return spread_boxes(example, limits.max_boxes)


def distinct(segments: Sequence[Segment]) -> list[Segment]:
    first: dict[str, Segment] = {}
    for segment in segments:
        first.setdefault(segment.text, segment)
    return list(first.values())


def share(room: int, first: int, second: int) -> tuple[int, int]:
    """Each gets at least half of the room if it wants that much, and all that the other leaves."""
    for_second = min(second, max(room // 2, room - first))
    return min(first, room - for_second), for_second


def spread_boxes(example: Example, limit: int) -> Example:
    if len(example.boxes) <= limit:
        return example
    kept = np.linspace(0, len(example.boxes) - 1, limit).round().astype(int)
    return replace(example, boxes=[example.boxes[i] for i in kept], vectors=example.vectors[kept])


def _earliest(segments: Sequence[Segment], room: int) -> list[Segment]:
    kept = []
    for segment in segments:
        if room <= 0:
            break
        if len(segment.ids) > room:
            segment = segment._replace(ids=segment.ids[:room])
        kept.append(segment)
        room -= len(segment.ids)
    return kept


def _most_relevant(segments: list[Segment], room: int, example: Example) -> list[Segment]:
    """Whole lines that bear on the question or on any option, in time order."""
    if token_count(segments) <= room:
        return segments
    overlap = Overlap([segment.text for segment in segments])
    own = overlap(example.question.text)
    own += np.max([overlap(option.text) for option in example.options], axis=0)
    padded = np.pad(own, 1)
    relevance = own + _NEIGHBOUR_SHARE * np.maximum(padded[:-2], padded[2:])
    kept: dict[int, Segment] = {}
    for index in np.argsort(-relevance, kind="stable").tolist():
        if len(segments[index].ids) <= room or not kept:  # the best line may have to be cut
            kept[index] = segments[index]
            room -= len(segments[index].ids)
    return [kept[index] for index in sorted(kept)]


def _merge_runs(example: Example, limit: int) -> Example:
    """Average a character's consecutive near-identical boxes, most alike first, until they fit."""
    boxes, vectors = example.boxes, example.vectors
    if len(boxes) <= limit:
        return example
    latest: dict[str, int] = {}
    previous = np.empty(len(boxes), np.int64)  # each box's last one of the same character
    for index, box in enumerate(boxes):
        previous[index] = latest.get(box.character, -1)
        latest[box.character] = index
    norms = np.sqrt(np.vecdot(vectors, vectors)).clip(1e-12)
    cosines = np.vecdot(vectors, vectors[previous]) / (norms * norms[previous])
    likeness = np.where(previous >= 0, cosines, -1)
    closest = np.argsort(-likeness, kind="stable")[: len(boxes) - limit]

    first_of_run = np.arange(len(boxes))
    for index in np.sort(closest[likeness[closest] >= _NEAR_IDENTICAL]):
        first_of_run[index] = first_of_run[previous[index]]
    runs = [np.flatnonzero(first_of_run == first) for first in np.unique(first_of_run)]
    return replace(
        example,
        boxes=[boxes[run[0]]._replace(end=boxes[run[-1]].end) for run in runs],
        vectors=np.stack(
            [vectors[run].mean(0) if len(run) > 1 else vectors[run[0]] for run in runs]
        ),
    )

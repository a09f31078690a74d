"""A question's part of the stored text and vectors, as a model receives it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from storyqa.features.people import track_names
from storyqa.features.pictures import Picture, PictureNotes, stored_vectors, whole_vectors
from storyqa.features.records import Line, Question, Rect
from storyqa.features.shards import Shard
from storyqa.features.tokens import ShotText, spoken, without_repeats
from storyqa.model.example import REGIONS, Example, Segment
from storyqa.model.settings import StreamSettings

# The questions of a batch share these, since a film's take over 100 MB.
_regions_in_use = WeakValueDictionary[tuple[Path, str], NDArray[np.float32]]()


def with_video(example: Example, question: Question, shard: Shard, keys: Sequence[str]) -> Example:
    """Adds the rows of these records that fall within the question's span, in time order."""
    rows = [box.origin for box in example.boxes]
    vectors = [example.vectors] if rows else []
    for key in keys:
        notes = shard.notes(key, PictureNotes)
        rows += notes.rows
        vectors.append(whole_vectors(notes, shard.rows(key)))
    kept = [index for index, row in enumerate(rows) if question.covers(row.time)]
    if not kept:
        return example
    kept.sort(key=lambda index: rows[index].time)
    rows, joined = [rows[index] for index in kept], np.concatenate(vectors)
    is_whole = kept == list(range(len(joined)))
    return replace(example, boxes=_segments(rows), vectors=joined if is_whole else joined[kept])


def with_regions(example: Example, shard: Shard, keys: Sequence[str]) -> Example:
    """Gives each whole frame the vectors of its regions, if these records hold any."""
    found: dict[Picture, dict[str, NDArray[np.float32]]] = {}
    for key in keys:
        notes = shard.notes(key, PictureNotes)
        if (regions := _regions_in_use.get((shard.path, notes.pixels))) is None:
            if (rows := shard.rows(key)).ndim < 3:
                return example
            regions = _regions_in_use[shard.path, notes.pixels] = stored_vectors(notes, rows[:, 1:])
        found |= {row: {REGIONS: own} for row, own in zip(notes.rows, regions, strict=True)}
    boxes = [box._replace(vectors=found.get(box.origin, box.vectors)) for box in example.boxes]
    return replace(example, boxes=boxes)


def with_names(example: Example, names: Mapping[tuple[float, Rect | None], str]) -> Example:
    """Gives names to the boxes at these times and places."""
    rows = [
        Picture(row.time, names.get((row.time, row.rect), row.name), row.source, row.rect)
        for row in (box.origin for box in example.boxes)
    ]
    named = zip(_segments(rows), example.boxes, strict=True)
    return replace(example, boxes=[new._replace(vectors=old.vectors) for new, old in named])


def _segments(rows: Sequence[Picture]) -> list[Segment]:
    return [
        Segment(start=row.time, end=row.time, character=name, origin=row)
        for row, name in zip(rows, track_names(rows), strict=True)
    ]


def clip_text(
    question: Question,
    shots: Sequence[ShotText],
    ids: Mapping[str, NDArray[np.int32]],
    streams: StreamSettings,
) -> tuple[list[Segment], list[Segment]]:
    """The subtitles and the meta sentences, in time order. A line that spans shots comes once."""
    subtitles = {line for shot in shots for line in shot.subtitles if streams.subtitles}
    meta = [line for shot in shots for line in shot.meta if streams.meta]

    def segment(line: Line, text: str) -> Segment:
        return Segment(text, ids[text], line.start, line.end, line.speaker)

    return (
        [segment(line, spoken(line)) for line in question.during(subtitles)],
        [segment(line, line.text) for line in without_repeats(question.during(meta))],
    )

"""A question's part of the stored text and vectors, as a model receives it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from storyqa.features import tokens
from storyqa.features.media.frames import read_pixels
from storyqa.features.people import track_names
from storyqa.features.pictures import Picture, PictureNotes, stored_vectors, whole_vectors
from storyqa.features.records import Line, Question, Rect
from storyqa.features.shards import Records
from storyqa.model.example import REGIONS, Example, Segment
from storyqa.model.settings import StreamSettings
from storyqa.pipeline.stages.stage import Stage

Ids = NDArray[np.int32]

# The questions of a batch share these, since a film's take over 100 MB.
_regions_in_use = WeakValueDictionary[str, NDArray[np.float32]]()


class Item(NamedTuple):
    question: Question
    example: Example


def read_item(
    key: str,
    text: Records,
    others: Iterable[tuple[Stage, Records]],
    streams: StreamSettings,
    root: Path,
) -> Item:
    """From the records of the tokens stage, and of the others that a model reads."""
    notes = text.notes(key, tokens.QuestionNotes)
    question, shots = notes.question, []
    ids = dict(_cut((question.text, *question.options), text.rows(key), notes.lengths))
    if streams.subtitles or streams.meta:
        for shot in map(tokens.shot_key, question.shots):
            own = text.notes(shot, tokens.ShotNotes)
            if own.lengths:
                ids.update(_cut(own.text.pieces(), text.rows(shot), own.lengths))
                shots.append(own.text)
    example = text_example(question, shots, ids, streams)
    example = replace(example, decode=partial(read_pixels, root))
    for stage, records in others:
        example = stage.read(example, question, records)
    return Item(question, example)


def text_example(
    question: Question,
    shots: Sequence[tokens.ShotText],
    ids: Mapping[str, Ids],
    streams: StreamSettings,
) -> Example:
    """A line that spans shots comes once."""
    said = question.during({line for shot in shots for line in shot.subtitles if streams.subtitles})
    seen = question.during(line for shot in shots for line in shot.meta if streams.meta)

    def segment(line: Line, text: str) -> Segment:
        return Segment(text, ids[text], line.start, line.end, line.speaker)

    asked, *options = (Segment(text, ids[text]) for text in (question.text, *question.options))
    subtitles = [segment(line, tokens.spoken(line)) for line in said]
    meta = [segment(line, line.text) for line in tokens.without_repeats(seen)]
    return Example(asked, options, subtitles, meta, [], np.empty((0, 0), np.float32))


def with_pictures(
    example: Example, question: Question, records: Records, keys: Sequence[str]
) -> Example:
    """Adds the rows of these records that fall within the question's span, in time order."""
    pictures = [(box.origin, box.vectors) for box in example.boxes]
    vectors = [example.vectors] if pictures else []
    for key in keys:
        notes, rows = records.notes(key, PictureNotes), records.rows(key)
        vectors.append(whole_vectors(notes, rows))
        if rows.ndim == 2:
            pictures += [(picture, {}) for picture in notes.rows]
            continue
        if (regions := _regions_in_use.get(notes.content)) is None:
            regions = _regions_in_use[notes.content] = stored_vectors(notes, rows[:, 1:])
        pictures += [(one, {REGIONS: own}) for one, own in zip(notes.rows, regions, strict=True)]
    kept = [number for number, (one, _) in enumerate(pictures) if question.covers(one.time)]
    if not kept and question.span:  # it lies between two samples, so the nearer stands for it
        frames = [n for n, (one, _) in enumerate(pictures) if not (one.rect or one.name)]
        middle = sum(question.span) / 2
        kept = sorted(frames, key=lambda number: abs(pictures[number][0].time - middle))[:1]
    if not kept:
        return example
    kept.sort(key=lambda number: pictures[number][0].time)
    boxes, joined = _boxes([pictures[number] for number in kept]), np.concatenate(vectors)
    is_whole = kept == list(range(len(joined)))
    return replace(example, boxes=boxes, vectors=joined if is_whole else joined[kept])


def with_names(example: Example, names: Mapping[tuple[float, Rect | None], str]) -> Example:
    """Gives names to the boxes at these times and places."""
    pictures = []
    for box in example.boxes:
        name = names.get((box.origin.time, box.origin.rect), box.origin.name)
        pictures.append((Picture(box.start, name, box.origin.source, box.origin.rect), box.vectors))
    return replace(example, boxes=_boxes(pictures))


def _boxes(pictures: Sequence[tuple[Picture, Mapping[str, NDArray[np.float32]]]]) -> list[Segment]:
    names = track_names([picture for picture, _ in pictures])
    return [
        Segment(start=one.time, end=one.time, character=name, vectors=vectors, origin=one)
        for (one, vectors), name in zip(pictures, names, strict=True)
    ]


def _cut(texts: Sequence[str], ids: Ids, lengths: Sequence[int]) -> Iterable[tuple[str, Ids]]:
    parts = [ids[start:end] for start, end in pairwise(accumulate(lengths, initial=0))]
    return zip(texts, parts, strict=True)

"""The stages that find people, and name those who look like a picture in the `cast` folder."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from itertools import groupby
from typing import Any, ClassVar

import numpy as np
from msgspec.structs import replace

from storyqa.features.files import fingerprint
from storyqa.features.media.footage import WHOLE_FRAME
from storyqa.features.media.frames import is_cut
from storyqa.features.people import Floats, name_people
from storyqa.features.pictures import Picture, PictureNotes, stored_vectors
from storyqa.features.records import Box, Frame, Inventory, Question, Rect, Shot
from storyqa.features.shards import Held, Record, Records
from storyqa.features.tokens import question_key
from storyqa.model.example import Example
from storyqa.pipeline.config import Settings
from storyqa.pipeline.stages.encoders import EncoderSpec, Inputs
from storyqa.pipeline.stages.examples import with_names
from storyqa.pipeline.stages.reuse import ContentNotes, ShotStage, shot_inputs
from storyqa.pipeline.stages.stage import Built, Contents, Job, Stage
from storyqa.pipeline.stages.table.pictures import BOXES, Boxes, ImageEncoderSpec

PEOPLE = ("people", "names")  # what stages give that says who is where

_FOLLOWING = "2"  # change it whenever the same boxes and cast would give other names


class DetectorSpec(EncoderSpec):
    kind, title, tolerates_bf16 = "detector", "the detector", True
    loader = "storyqa.features.encoders.detector:PersonDetector"


class _Found(ContentNotes):
    rects: list[list[Rect]]  # for each of the shot's frames


class Detections(ShotStage):
    """Finds the people in footage that comes without boxes."""

    name, gives, counted_as = "detections", "people", "frames_searched"
    encoder, label, frame_cost = DetectorSpec(), "Finding people", 4

    def is_used(self, settings: Settings, inventory: Inventory) -> bool:
        return BOXES.is_used(settings, inventory) and inventory.boxes_from_detector

    def inputs(self, job: Job, group: str, contents: Contents) -> Inputs | None:
        return shot_inputs(job, contents.boxes, set(contents.sources) - set(job.inventory.boxed))

    def shots(self, job: Job, group: str) -> list[Shot]:
        boxed = set(job.inventory.boxed)
        return [shot for shot in job.shots(group) if shot.scene not in boxed]

    def record(self, shot: Shot, content: str, results: list[Any]) -> Record:
        return Record(_Found(content, results))

    def revise_shot(self, shot: Shot, records: Records) -> Shot:
        if shot.id not in records:
            return shot
        found = zip(shot.frames, records.notes(shot.id, _Found).rects, strict=True)
        frames = [replace(frame, boxes=tuple(map(Box, rects))) for frame, rects in found if rects]
        return replace(shot, frames=tuple(frames))


class CastEncoderSpec(ImageEncoderSpec):
    """It keeps the image encoder's title, so that a box is encoded once if both are one model."""

    kind, is_pinned = "cast", False


class Looks(Boxes):
    """A vector of each person's looks, for the cast stage to compare."""

    name, gives, label = "looks", "looks", "Looking at people"
    encoder, is_read = CastEncoderSpec(), False

    def is_used(self, settings: Settings, inventory: Inventory) -> bool:
        has_cast = bool(inventory.cast and settings.encoders.cast)
        return has_cast and super().is_used(settings, inventory)


class Cast(Stage):
    """A shot's record lists its pictures that were given a name.

    People are followed only through a question's own shots, so that no other question changes
    their names. Where that gives other names, the question has a record of its own.
    """

    name, gives, is_slow = "cast", "names", True
    needs: ClassVar[tuple[str, ...]] = ("looks",)

    def is_used(self, settings: Settings, inventory: Inventory) -> bool:
        return LOOKS.is_used(settings, inventory)

    def made_with(self, job: Job) -> Inputs:
        return {"the likeness": str(job.settings.encoders.cast_likeness)}

    def inputs(self, job: Job, group: str, contents: Contents) -> Inputs | None:
        if not contents.sources:
            return None
        inputs = {"the questions' spans": fingerprint(contents.questions, job.inventory.named)}
        if job.source.is_present:
            cast = {n: [*job.source.digests(own).values()] for n, own in job.inventory.cast.items()}
            inputs["the cast"] = fingerprint(cast, _FOLLOWING)
        return inputs

    def build(self, job: Job, groups: Sequence[str]) -> Built:
        cast, cuts = _cast_vectors(job), cache(partial(is_cut, job.source.root))
        naming = partial(
            name_people,
            cast=cast,
            likeness=job.settings.encoders.cast_likeness,
            is_cut=lambda first, second: cuts(first.source, first.time, second.time),
        )
        for group in groups:
            looks, records = job.records(LOOKS, group) or Held(), dict[str, list[Picture]]()
            for video, shots in groupby(LOOKS.shots(job, group), lambda shot: shot.scene):
                if video not in job.inventory.named:  # or else the table has the last word on all
                    records |= _named([shot.id for shot in shots], looks, naming)
            for question in (question for question in job.questions(group) if question.span):
                own = _named([s for s in question.shots if s in records], looks, naming)
                if any(named != records[shot] for shot, named in own.items()):
                    named = [picture for pictures in own.values() for picture in pictures]
                    records[question_key(question.split, question.id)] = named
            yield group, {key: Record(named) for key, named in records.items()}

    def notes(self, job: Job) -> list[str]:
        shots = [shot for group in job.groups for shot in job.shots(group, PEOPLE)]
        names = [box.name for shot in shots for frame in shot.frames for box in frame.boxes]
        note = f"With the cast, {sum(map(bool, names)):,} of {len(names):,} boxes have a name."
        if unseen := sorted(job.inventory.cast.keys() - set(names)):
            note += f" Not found: {', '.join(unseen)}."
        return [note]

    def revise_shot(self, shot: Shot, records: Records) -> Shot:
        names, frames = _names(records, self.keys(records, (), [shot.id])), []
        for frame in shot.frames:
            boxes = [replace(b, name=names.get((frame.time, b.rect), b.name)) for b in frame.boxes]
            frames.append(replace(frame, boxes=tuple(boxes)))
        return replace(shot, frames=tuple(frames))

    def keys(self, records: Records, questions: Sequence[str], shots: Sequence[str]) -> list[str]:
        return [key for key in (*questions, *shots) if key in records]

    def read(self, example: Example, question: Question, records: Records) -> Example:
        own = self.keys(records, [question_key(question.split, question.id)], ())
        return with_names(example, _names(records, own or self.keys(records, (), question.shots)))


def _names(records: Records, keys: Sequence[str]) -> dict[tuple[float, Rect | None], str]:
    named = (picture for key in keys for picture in records.notes(key, list[Picture]))
    return {(picture.time, picture.rect): picture.name for picture in named}


def _named(
    shots: Sequence[str], looks: Records, naming: Callable[[list[Picture], Floats], list[str]]
) -> dict[str, list[Picture]]:
    """Of one video."""
    notes = {shot: looks.notes(shot, PictureNotes) for shot in shots}
    rows = [row for own in notes.values() for row in own.rows]
    if not rows:
        return {}
    vectors = np.vstack([stored_vectors(own, looks.rows(shot)) for shot, own in notes.items()])
    names = iter(naming(rows, vectors))
    return {
        shot: [replace(row, name=name) for row in own.rows if (name := next(names))]
        for shot, own in notes.items()
    }


def _cast_vectors(job: Job) -> dict[str, Floats]:
    """For each name, the vectors of its pictures: of each one whole, and of its largest person."""

    def encoded(stage: ShotStage, boxes: Mapping[str, tuple[Box, ...]]) -> Held:
        shots = [Shot(file, "", (Frame(file, 0.0, own),)) for file, own in boxes.items()]
        return Held(dict(stage.encoded(job, {"cast": shots}))["cast"])

    cast = job.inventory.cast
    found = encoded(DETECTIONS, {file: WHOLE_FRAME for own in cast.values() for file in own})
    largest = {f: max(found.notes(f, _Found).rects[0], key=_area, default=None) for f in found}
    looks = encoded(LOOKS, {file: (Box(), Box(rect)) for file, rect in largest.items()})
    return {
        name: np.vstack([stored_vectors(looks.notes(f, PictureNotes), looks.rows(f)) for f in own])
        for name, own in cast.items()
    }


def _area(rect: Rect) -> float:
    return (rect[2] - rect[0]) * (rect[3] - rect[1])


DETECTIONS, LOOKS, CAST = Detections(), Looks(), Cast()

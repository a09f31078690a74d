"""The stages that make the video stream: people's boxes, whole frames, or imported vectors."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path, PurePosixPath
from pkgutil import resolve_name
from typing import Any, ClassVar

import msgspec
import numpy as np

from storyqa.features import pictures
from storyqa.features.encoders import families
from storyqa.features.encoders.hub import WEIGHTS
from storyqa.features.faults import Fault, FaultError, UserError, raise_together
from storyqa.features.files import fingerprint
from storyqa.features.media.footage import WHOLE_FRAME, walk
from storyqa.features.media.frames import is_vector_file, is_video
from storyqa.features.media.vectors import read_vectors, times_path
from storyqa.features.records import Frame, Inventory, Question, Shot, tidy
from storyqa.features.settings import EncoderSettings
from storyqa.features.shards import Record, Records
from storyqa.features.tokens import question_key
from storyqa.model.example import Example
from storyqa.pipeline.config import Settings
from storyqa.pipeline.stages.encoders import EncoderSpec, Inputs
from storyqa.pipeline.stages.examples import with_pictures
from storyqa.pipeline.stages.reuse import ShotStage, files_of, shot_inputs
from storyqa.pipeline.stages.stage import Built, Contents, Coverage, Job, Stage

_REGIONS = "1"  # change it whenever the same frame would have other regions


class ImageEncoderSpec(EncoderSpec):
    kind, title, tolerates_bf16 = "image", "the image encoder", True
    loader = "storyqa.features.encoders.image:ImageEncoder"
    versions: ClassVar[Inputs] = {"image preprocessing": pictures.PREPROCESSING}

    def size(self, settings: EncoderSettings) -> int:
        return settings.resnet_size

    def files(self, location: Path) -> list[Path]:
        if families.image_family(location) == "torchvision":  # its weights say all
            return WEIGHTS.files(location)[:1]
        return WEIGHTS.files((families.config_path(location) or location).parent)

    def reading(self, location: Path, size: int) -> object:
        if families.projects_pictures(location):
            return "projected"
        return size if families.takes_resnet_size(location) else None

    def load(self, location: Path, size: int, device: Any, dtype: Any) -> Any:
        return resolve_name(self.loader)(location, size, device, dtype)


class Boxes(ShotStage):
    """A vector for each person's box."""

    name, gives, counted_as, label = "boxes", "video", "crops_encoded", "Encoding boxes"
    needs: ClassVar[tuple[str, ...]] = ("people",)
    encoder, holds = ImageEncoderSpec(), "vectors"

    def is_used(self, settings: Settings, inventory: Inventory) -> bool:
        return settings.streams.video and not settings.encoders.imported

    def record(self, shot: Shot, content: str, results: list[Any]) -> Record:
        return pictures.picture_record(shot, content, np.concatenate(results))

    def relabelled(self, shot: Shot, record: Record) -> Record:
        notes = msgspec.convert(record.notes, pictures.PictureNotes)
        return Record(msgspec.structs.replace(notes, rows=pictures.pictures_of(shot)), record.rows)

    def keys(self, records: Records, questions: Sequence[str], shots: Sequence[str]) -> list[str]:
        return [shot for shot in shots if shot in records]

    def read(self, example: Example, question: Question, records: Records) -> Example:
        return with_pictures(example, question, records, self.keys(records, (), question.shots))


class Frames(Boxes):
    """Vectors for whole frames and their regions, so that objects and places are seen too."""

    name, needs, counted_as, label = "frames", (), "frames_encoded", "Encoding frames"
    holds = "regions"
    options: ClassVar[Mapping[str, Any]] = {"regions": True}

    def is_used(self, settings: Settings, inventory: Inventory) -> bool:
        return self.name in settings.model.stages and super().is_used(settings, inventory)

    def made_with(self, job: Job) -> Inputs:
        return super().made_with(job) | {"regions": _REGIONS}

    def covers(self, coverage: Coverage) -> int:
        return coverage.frames

    def inputs(self, job: Job, group: str, contents: Contents) -> Inputs | None:
        return shot_inputs(job, contents.frames, files_of(self.shots(job, group)))

    def shots(self, job: Job, group: str) -> list[Shot]:
        """Annotated frames may be far closer together than `data.samples_per_second`."""
        rate, thinned = job.settings.data.samples_per_second, []
        for shot in job.whole_frames(group):
            first: dict[int, Frame] = {}
            for frame in shot.frames:
                whole = Frame(frame.source, frame.time, WHOLE_FRAME)
                first.setdefault(math.floor(frame.time * rate + 1e-6), whole)
            thinned.append(Shot(shot.id, shot.scene, tuple(first.values())))
        return thinned


class Imported(Stage):
    """Vectors that were made elsewhere, in place of the boxes. See docs/extending.md."""

    name, gives = "imported", "video"

    def is_used(self, settings: Settings, inventory: Inventory) -> bool:
        return settings.streams.video and bool(settings.encoders.imported)

    def covers(self, coverage: Coverage) -> int:
        return coverage.questions

    def made_with(self, job: Job) -> Inputs:
        return {"the folder of vectors": fingerprint(job.settings.encoders.imported)}

    def inputs(self, job: Job, group: str, contents: Contents) -> Inputs:
        inputs = {"questions": contents.questions}
        if Path(job.settings.encoders.imported).is_dir():
            found = [_vector_files(job).get(_stem(q.clip), []) for q in job.questions(group)]
            inputs["frames"] = fingerprint([_digest(job, path) for own in found for path in own])
        return inputs

    def build(self, job: Job, groups: Sequence[str]) -> Built:
        if not Path(folder := job.settings.encoders.imported).is_dir():
            raise UserError(f"There is no folder {folder}. Correct encoders.imported.")
        # All must be as wide as the first, which is one that stays if there is any.
        first = job.questions(min(set(job.groups) - set(groups) or groups))[0].clip
        width = _imported(job, first).rows.shape[1]
        faults: list[Fault] = []
        for group in groups:
            clips = {question_key(q.split, q.id): q.clip for q in job.questions(group)}
            records = {key: Record(f"clip/{clip}") for key, clip in clips.items()}
            for clip in dict.fromkeys(clips.values()):
                try:
                    record = records[f"clip/{clip}"] = _imported(job, clip)
                except FaultError as error:
                    faults.append(error.fault)
                    continue
                if (own := record.rows.shape[1]) != width:
                    problem = f"its vectors are {own} wide, and those of {first} {width}"
                    faults.append(Fault(folder, clip, problem, "Make them all with one encoder"))
            if not faults:
                yield group, records
        raise_together(faults)

    def keys(self, records: Records, questions: Sequence[str], shots: Sequence[str]) -> list[str]:
        return sorted({records.notes(question, str) for question in questions})

    def read(self, example: Example, question: Question, records: Records) -> Example:
        return with_pictures(example, question, records, [f"clip/{question.clip}"])


def _imported(job: Job, clip: str) -> Record:
    paths, folder = _vector_files(job).get(_stem(clip), []), job.settings.encoders.imported
    exact = [path for path in paths if path.is_relative_to(Path(folder, clip).parent)]
    if len(paths := exact or paths) != 1:
        problem = f"there {'are several files' if paths else 'is no file'} of vectors for it"
        raise FaultError(folder, clip, problem, f"Keep one, named {_stem(clip)}.npz or .npy")
    vectors, times = read_vectors(paths[0])
    frames = tuple(Frame(clip, time, WHOLE_FRAME) for time in times.tolist())
    return pictures.picture_record(Shot(clip, clip, frames), _digest(job, paths[0]), vectors)


@lru_cache(maxsize=1)
def _vector_files(job: Job) -> dict[str, list[Path]]:
    """By the name of their video."""
    folder, found = Path(job.settings.encoders.imported), defaultdict(list)
    for name in filter(is_vector_file, walk(folder)):
        found[_stem(name)].append(folder / name)
    return found


def _stem(name: str) -> str:
    """ "film" for film.mp4, film.npz and film.mp4.npz."""
    while is_vector_file(name) or is_video(name):
        name = name.rpartition(".")[0]
    return tidy(PurePosixPath(name).name).casefold()


def _digest(job: Job, path: Path) -> str:
    return fingerprint(job.source.stamps.digests([path, times_path(path)]))


BOXES, FRAMES, IMPORTED = Boxes(), Frames(), Imported()

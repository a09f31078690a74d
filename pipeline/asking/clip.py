"""One video with some questions, as a dataset."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from storyqa.features.faults import UserError, raise_together
from storyqa.features.files import Stamps, fingerprint
from storyqa.features.media.footage import checked_span
from storyqa.features.media.library import Library, cast_folder, is_media
from storyqa.features.media.tables import Row
from storyqa.features.records import Dataset, Question, checked
from storyqa.features.settings import DataSettings
from storyqa.features.shards import DamagedShardError, shard_name
from storyqa.pipeline.runtime.progress import say
from storyqa.pipeline.stages.index import Index
from storyqa.pipeline.stages.source import DataSource, Inputs
from storyqa.pipeline.store.workdir import WorkFolder

Pathlike = str | os.PathLike[str]


class Companions(NamedTuple):
    """What the user names to go with a video, in place of what lies beside it."""

    subtitles: Pathlike | None = None
    boxes: Pathlike | None = None
    cast: Pathlike | None = None


class Query(NamedTuple):
    question: str
    options: tuple[str, ...]
    row: Row  # it gives the `start` and the `end`, and is blamed for any fault


class Clip(DataSource):
    """Making one checks the video and the questions. A question's id is its place in `queries`."""

    def __init__(
        self,
        work: WorkFolder,
        video: Path,
        companions: Companions,
        queries: Sequence[Query],
        settings: DataSettings,
        stamps: Stamps,
    ) -> None:
        super().__init__(work, video.parent)
        self.work, self.name, self.stamps = work, video.name, stamps
        self.dataset = dataset = Dataset()
        scene, seconds = self._library(companions, settings).scene(self.name)
        for number, (text, options, row) in enumerate(queries):
            with dataset.collecting_faults():
                place = row.file, row.record
                span = checked_span(row.seconds("start"), row.seconds("end"), seconds, *place)
                on_video = self.name, self.name, scene.during(span), span
                question = Question(number, "test", text, options, None, 1, *on_video)
                dataset.add(checked(question, *place), row.file)
        for notice in dataset.notices:
            say(notice)

    def format(self, settings: DataSettings) -> str:
        return "videos"

    def read(self, settings: DataSettings) -> Dataset:
        return self._needed

    def inputs(self, settings: DataSettings) -> Inputs:
        return {"the question": fingerprint(self._needed)}

    @cached_property
    def _needed(self) -> Dataset:
        """With the shots of earlier questions too, so that their features are kept."""
        raise_together(self.dataset.faults, subject="The input")
        kept = {shot for question in self.dataset.questions for shot in question.shots}
        with suppress(FileNotFoundError, DamagedShardError):
            kept |= {shot.id for shot in Index(lambda: self.work.index).text(shard_name(self.name))}
        shots = {key: shot for key, shot in self.dataset.shots.items() if key in kept}
        return replace(self.dataset, shots=shots)

    def _library(self, given: Companions, settings: DataSettings) -> Library:
        # Its neighbours too, so that it does not take their subtitles.
        beside = {path.name for path in self.root.iterdir() if is_media(path.name)}
        library = Library(self.root, sorted({self.name, *beside}), settings, self.dataset)
        if given.subtitles:
            library.use_subtitles(self.name, existing_file(given.subtitles))
        if given.boxes:
            library.use_boxes(existing_file(given.boxes), only=self.name)
        if given.cast and not Path(given.cast).expanduser().is_dir():
            raise UserError(f"There is no folder {given.cast}.")
        if cast := Path(given.cast).expanduser() if given.cast else cast_folder(self.root):
            library.use_cast(cast)
        return library


def existing_file(name: Pathlike) -> Path:
    path = Path(name).expanduser().absolute()
    if not path.is_file():
        raise UserError(f"There is no file {name}.")
    return path

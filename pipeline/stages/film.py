"""One film, whose features are made when first needed, and kept by content and encoder."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from storyqa.features.encoders.hub import announce_downloads
from storyqa.features.faults import Fault, FaultError, raise_together
from storyqa.features.files import Folder, Stamps, fingerprint
from storyqa.features.media.footage import checked_span
from storyqa.features.media.library import Library, cast_folder, media_files
from storyqa.features.media.parsing import tables_named
from storyqa.features.records import Dataset, Question, checked
from storyqa.features.shards import Held, Records
from storyqa.features.tokens import MAX_TOKENS, length_faults, question_key
from storyqa.pipeline.config import Settings
from storyqa.pipeline.runtime.progress import say
from storyqa.pipeline.stages.encoders import Encoders
from storyqa.pipeline.stages.examples import Item, read_item
from storyqa.pipeline.stages.reuse import join_parts
from storyqa.pipeline.stages.stage import Job, Stage, index_records
from storyqa.pipeline.stages.table.text import TOKENS, tokenizer
from storyqa.pipeline.store.workdir import writing_shards

_GROUP = "film"
_NEARBY = 2  # how many levels of folders are searched, above a film and below it


class Companions(NamedTuple):
    """What the user names to go with a film, in place of what lies near it."""

    subtitles: Path | None = None
    boxes: Path | None = None
    cast: Path | None = None


class Query(NamedTuple):
    text: str
    options: tuple[str, ...]
    start: float | None
    end: float | None
    file: str  # with the record, it is blamed for any fault
    record: str


class Film(Job):
    """Making one reads its subtitles and boxes, and encodes nothing."""

    groups = (_GROUP,)

    def __init__(self, name: str, library: Library, shelf: Shelf, encoders: Encoders) -> None:
        super().__init__(shelf.settings, Folder(library.root, encoders.stamps), encoders)
        self.name = name
        scene, self._seconds = library.scene(name)
        self._scene, self._cache, found = scene, shelf.cache, library.dataset
        self.lines = [line.text for shot in scene.shots.values() for line in shot.lines]
        self.inventory = replace(
            found,
            spoken=[name] if name in found.spoken else [],
            boxes_from_detector=found.boxes_from_detector and name not in found.boxed,
        )
        self.made: dict[str, Held] = {}

    def question(self, number: int, query: Query) -> Question:
        """Raises a fault if it cannot be asked."""
        place = query.file, query.record
        span = checked_span(query.start, query.end, self._seconds, *place)
        clip = self.name, self.name, self._scene.during(span), span
        question = checked(
            Question(number, "test", query.text, query.options, None, 1, *clip), *place
        )
        texts = [question.text, *question.options]
        if any(len(text.encode()) >= MAX_TOKENS for text in texts):  # a token has a byte or more
            for fault in length_faults(map(len, tokenizer(self)(texts)), *place):
                raise FaultError(*fault)
        return question

    def items(self, questions: Sequence[Question]) -> Iterator[Item]:
        """Each question with its clip. Only the shots that they are about are encoded."""
        shots = sorted({shot for question in questions for shot in question.shots})
        self._run(self.stages, questions, shots)
        made = [(stage, self.made[stage.name]) for stage in self.stages if stage.is_read]
        text, streams, root = self.made[TOKENS.name], self.settings.streams, self.source.root
        return (
            read_item(question_key(q.split, q.id), text, made, streams, root) for q in questions
        )

    def annotate(self) -> None:
        """Finds the speech and the people of the whole film, for `text` and `shots` to give."""
        annotations = "subtitles", "people", "looks", "names"
        makers = [stage for stage in self.stages if stage.gives in annotations]
        self._run(makers, [], list(self._scene.shots))

    def records(self, stage: Stage, group: str) -> Records | None:
        return self.made.get(stage.name)

    def folders(self, stage: Stage) -> list[Path]:
        encoder = fingerprint(stage.made_with(self))[:10]
        return [self._folder / f"{stage.holds or stage.name}.{encoder}"]

    @property
    def _folder(self) -> Path:
        return self._cache / self.source.digests([self.name])[self.name]

    def _run(
        self, stages: Sequence[Stage], questions: Sequence[Question], shots: Sequence[str]
    ) -> None:
        self.index = index_records(_GROUP, questions, [self._scene.shots[shot] for shot in shots])
        announce_downloads(self.encoders.downloads(one.encoder for one in stages if one.encoder))
        with writing_shards(self._folder):
            # An encoder that cannot be had, or cannot work, is refused before any work is done.
            for stage in stages:
                if stage.encoder:
                    self.encoders.location(stage.encoder)  # its digest names the folder
                    [folder] = self.folders(stage)
                    if not folder.exists():
                        self.load(stage.encoder)
                        folder.mkdir()
                    join_parts(folder)
            self.source.stamps.save()
            for stage in stages:
                self.made[stage.name] = Held(dict(stage.build(self, self.groups))[_GROUP])


class Shelf(NamedTuple):
    """Opens films for one model, whose encoders' work is kept in `cache`."""

    settings: Settings
    pinned: Mapping[str, str]  # the digests of a trained run's encoders
    cache: Path

    def open(self, videos: Sequence[Path], named: Companions, folder: Path | None) -> list[Film]:
        """Their subtitles, boxes and cast are found as a dataset in `folder` would find them."""
        neighbours: dict[tuple[Path, Path | None], dict[Path, str]] = defaultdict(dict)
        for beside, own in groupby(sorted(videos), lambda video: video.parent):
            root = folder if folder and beside.is_relative_to(folder) else _dataset_around(beside)
            cast = named.cast or cast_folder(root) or cast_folder(beside)
            neighbours[root, cast] |= {video: video.relative_to(root).as_posix() for video in own}
        # Looked at anew each time, since an encoder's files may have been replaced.
        stamps = Stamps(self.cache / "stamps.msgpack")
        encoders = Encoders(self.settings.encoders, [], stamps, self.pinned)
        films: dict[Path, Film] = {}
        faults: list[Fault] = []
        for (root, cast), names in neighbours.items():
            near = media_files(root, max(name.count("/") for name in names.values()) + _NEARBY)
            library = Library(root, sorted({*near, *names.values()}), self.settings.data, Dataset())
            if named.subtitles:
                library.use_subtitles(names[videos[0]], named.subtitles)
            library.use_boxes(named.boxes, set(names.values()))
            library.use_cast(cast)
            for video, name in names.items():
                with library.dataset.collecting_faults():
                    films[video] = Film(name, library, self, encoders)
            for notice in library.dataset.notices:
                say(notice)
            faults += library.dataset.faults
        raise_together(faults, subject="The input")
        return [films[video] for video in videos]


def _dataset_around(folder: Path) -> Path:
    """The nearest folder with a table of questions, or else `folder` itself."""
    for above in [folder, *folder.parents[:_NEARBY]]:
        if tables_named(above, "questions") and not Path.home().is_relative_to(above):
            return above
    return folder

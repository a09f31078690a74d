"""A dataset on disk, and its index: its records in groups, with a fingerprint of each group."""

from collections import defaultdict
from pathlib import Path

from storyqa.features.datasets import read_dataset, reader, recognise
from storyqa.features.faults import UserError
from storyqa.features.files import Folder, Stamps, fingerprint
from storyqa.features.records import Dataset, Inventory, Question, Shot
from storyqa.features.settings import DataSettings
from storyqa.features.shards import Held, Record, shard_name
from storyqa.features.tokens import ShotText
from storyqa.pipeline.stages.encoders import Inputs
from storyqa.pipeline.stages.reuse import files_of
from storyqa.pipeline.stages.stage import Contents, Coverage, index_records
from storyqa.pipeline.store.workdir import WorkFolder


class Summary(Inventory, kw_only=True):
    format: str
    coverage: dict[str, Coverage]
    groups: dict[str, Contents]

    def split_sizes(self) -> dict[str, int]:
        return {split: counts.questions for split, counts in self.coverage.items()}


class DataSource(Folder):
    def __init__(self, work: WorkFolder, data: str | Path | None = None) -> None:
        recorded = work.manifest().data
        if not (data or recorded):
            raise UserError(f"{work.path} has no features yet. Run `make features DATA=FOLDER`.")
        super().__init__(Path(data or recorded).expanduser().absolute(), Stamps(work.stamps))
        # A work folder trains without the raw data; a folder that the user names must exist.
        self.is_present = bool(data) or self.root.is_dir()

    def inputs(self, settings: DataSettings) -> Inputs:
        """All that the index depends on."""
        name = recognise(self.root, settings)
        return {
            **self.digests(reader(name).files(self.root)),
            "the data settings": fingerprint(settings),
            "the reader": f"{name} {reader(name).VERSION}",
        }

    def read(self, settings: DataSettings) -> tuple[str, Dataset]:
        """With the name of its format."""
        name = recognise(self.root, settings)
        return name, read_dataset(self.root, name, settings)


def build_index(format_name: str, dataset: Dataset) -> Held:
    questions: dict[str, list[Question]] = defaultdict(list)
    shots: dict[str, list[Shot]] = defaultdict(list)
    for question in dataset.questions:
        questions[shard_name(question.scene)].append(question)
    for shot in dataset.shots.values():
        shots[shard_name(shot.scene)].append(shot)

    index, groups, spoken = Held(), {}, set(dataset.spoken)
    coverage: dict[str, Coverage] = {question.split: Coverage() for question in dataset.questions}
    for name in sorted(questions):
        index |= index_records(name, questions[name], shots[name])
        text = index.notes(f"text/{name}", list[ShotText])
        pictured, filmed = (index.notes(f"{v}/{name}", list[Shot]) for v in ("pictured", "filmed"))
        boxes = [
            (s.id, [(f.source, f.time, [(b.rect, b.name) for b in f.boxes]) for f in s.frames])
            for s in pictured
        ]
        digests = fingerprint(questions[name]), fingerprint(text), fingerprint(boxes)
        groups[name] = Contents(*digests, files_of(pictured), fingerprint(filmed))

        with_lines = {shot.id for shot in text if shot.subtitles}
        with_meta = {shot.id for shot in text if shot.meta}
        with_boxes, with_frames = ({shot.id for shot in own} for own in (pictured, filmed))
        for question in questions[name]:
            counts = coverage[question.split]
            counts.questions += 1
            counts.subtitles += not with_lines.isdisjoint(question.shots)
            counts.meta += not with_meta.isdisjoint(question.shots)
            counts.video += not with_boxes.isdisjoint(question.shots)
            counts.frames += not with_frames.isdisjoint(question.shots)
            counts.sound += question.scene in spoken

    inventory = {name: getattr(dataset, name) for name in Inventory.__struct_fields__}
    summary = Summary(format=format_name, coverage=coverage, groups=groups, **inventory)
    index["summary"] = Record(summary)
    index |= {f"columns/{split}": Record(own) for split, own in dataset.columns.items()}
    return index

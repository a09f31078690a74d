"""What a stage declares, and the job that it works on: a dataset, or one film."""

from collections import Counter, defaultdict
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Any, ClassVar

from msgspec import Struct
from msgspec.structs import replace

from storyqa.features.faults import UserError
from storyqa.features.files import Folder, fingerprint
from storyqa.features.records import Frame, Inventory, Question, Shot
from storyqa.features.shards import Held, Record, Records
from storyqa.features.tokens import ShotText
from storyqa.model.example import Example
from storyqa.pipeline.config import Settings
from storyqa.pipeline.stages import table
from storyqa.pipeline.stages.encoders import Encoders, EncoderSpec, Inputs

Built = Generator[tuple[str, dict[str, Record]]]  # each group's name and records


class Coverage(Struct):
    """How many of a split's questions there are, and how many have anything in each stream."""

    questions: int = 0
    subtitles: int = 0
    meta: int = 0
    video: int = 0  # a box
    frames: int = 0  # a frame, with or without a box
    sound: int = 0  # a sound track in place of subtitles


class Contents(Struct, frozen=True):
    """Fingerprints of what a group holds."""

    questions: str
    text: str
    boxes: str
    sources: list[str]  # the images or videos that have boxes
    frames: str = ""


class Stage:
    """Makes records for a group of scenes. It holds no state, and imports torch late."""

    name: ClassVar[str]
    encoder: ClassVar[EncoderSpec | None] = None
    gives: ClassVar[str] = ""  # such as "subtitles" to later stages, or "video" to the model
    needs: ClassVar[tuple[str, ...]] = ()  # what it takes from any earlier stage that gives it
    holds: ClassVar[str] = ""  # stages that hold the same take over each other's records
    is_slow: ClassVar[bool] = False  # the others go first, so that their faults are found first
    counted_as: ClassVar[str] = ""  # the name of what it encodes, in the command's summary

    def is_used(self, settings: Settings, inventory: Inventory) -> bool:
        return self.name in settings.model.stages

    def covers(self, coverage: Coverage) -> int:
        """For how many of a split's questions it makes its stream out of something else."""
        return 0

    def made_with(self, job: Job) -> Inputs:
        """Records that differ in these are kept side by side."""
        return job.encoders.inputs(self.encoder) if self.encoder else {}

    def inputs(self, job: Job, group: str, contents: Contents) -> Inputs | None:
        """What a group's shard is made from, or None if the group needs none."""
        raise NotImplementedError

    def build(self, job: Job, groups: Sequence[str]) -> Built:
        raise NotImplementedError

    def notes(self, job: Job) -> list[str]:
        """What every result that rests on its records should say."""
        return []

    # How later stages see this one's work.

    def revise_text(self, text: ShotText, records: Records) -> ShotText:
        return text

    def revise_shot(self, shot: Shot, records: Records) -> Shot:
        return shot

    # How a model sees it.

    @property
    def is_read(self) -> bool:
        return type(self).read is not Stage.read

    def keys(self, records: Records, questions: Sequence[str], shots: Sequence[str]) -> list[str]:
        """The records that are read for the questions with these keys, on these shots."""
        return []

    def read(self, example: Example, question: Question, records: Records) -> Example:
        return example


@cache
def all_stages() -> dict[str, Stage]:
    """By name, each after those that give what it needs."""
    modules = [import_module(f"{table.__name__}.{m.name}") for m in iter_modules(table.__path__)]
    found = [one for module in modules for one in vars(module).values() if isinstance(one, Stage)]
    found.sort(key=lambda stage: (stage.is_slow, stage.name))
    ordered: dict[str, Stage] = {}

    def place(stage: Stage) -> None:
        for earlier in found:
            if earlier.gives in stage.needs:
                place(earlier)
        ordered.setdefault(stage.name, stage)

    for stage in found:
        place(stage)
    return ordered


class Job:
    """A dataset's scenes come in groups, one to a shard. A film is one group."""

    index: Records  # see `index_records`
    inventory: Inventory
    groups: Collection[str]

    def __init__(self, settings: Settings, source: Folder, encoders: Encoders) -> None:
        self.settings, self.source, self.encoders = settings, source, encoders
        self.counts: Counter[str] = Counter()  # of what was encoded
        self.precisions: dict[str, set[str]] = defaultdict(set)  # of each stage's encoder

    def records(self, stage: Stage, group: str) -> Records | None:
        """Those that a stage has made."""
        raise NotImplementedError

    def folders(self, stage: Stage) -> list[Path]:
        """Where its encoder's earlier work may be. New work goes into the first."""
        raise NotImplementedError

    @cached_property
    def stages(self) -> list[Stage]:
        if unknown := set(self.settings.model.stages) - set(all_stages()):
            raise UserError(f"There is no stage {min(unknown)!r}. Correct model.stages.")
        return [one for one in all_stages().values() if one.is_used(self.settings, self.inventory)]

    @property
    def pins(self) -> dict[str, str]:
        """The digests of the encoders that a run on these features is tied to."""
        specs = [s.encoder for s in self.stages if s.encoder and s.encoder.is_pinned]
        return {spec.kind: fingerprint(self.encoders.inputs(spec)) for spec in specs}

    def load(self, spec: EncoderSpec) -> Any:
        """Raises if the encoder cannot be had, or cannot work."""
        from storyqa.pipeline.stages.workers import load_encoder

        return load_encoder(spec, self)

    def frame_digests(self, files: Iterable[str]) -> dict[str, str]:
        """Records from before a video was corrected do not pass for its own."""
        digests = self.source.digests(files)
        corrected = digests.keys() & self.inventory.corrected
        return digests | {name: f"{digests[name]} as shown" for name in corrected}

    def questions(self, group: str) -> list[Question]:
        return self.index.notes(f"questions/{group}", list[Question])

    def text(self, group: str, given: Collection[str] = ("subtitles",)) -> list[ShotText]:
        """As revised by the stages that give these things."""
        texts = self.index.notes(f"text/{group}", list[ShotText])
        for stage, records in self._giving(given, group):
            texts = [stage.revise_text(text, records) for text in texts]
        return texts

    def shots(self, group: str, given: Collection[str] = ()) -> list[Shot]:
        """Those that show anyone, with only the frames that do, revised likewise."""
        shots = self.index.notes(f"pictured/{group}", list[Shot])
        for stage, records in self._giving(given, group):
            shots = [stage.revise_shot(shot, records) for shot in shots]
        return [shot for shot in shots if shot.frames]

    def whole_frames(self, group: str) -> list[Shot]:
        """The shots that have frames, with every frame and no box."""
        return self.index.notes(f"filmed/{group}", list[Shot])

    def stage_notes(self) -> list[str]:
        return [note for stage in self.stages for note in stage.notes(self)]

    def _giving(self, given: Collection[str], group: str) -> Iterator[tuple[Stage, Records]]:
        for stage in self.stages:
            if stage.gives in given and (records := self.records(stage, group)):
                yield stage, records


def index_records(group: str, questions: Sequence[Question], shots: Sequence[Shot]) -> Held:
    """A group in the four views that stages take of it, so that each reads only its own."""
    pictured, filmed = [], []
    for shot in shots:
        if frames := tuple(frame for frame in shot.frames if frame.boxes):
            pictured.append(replace(shot, frames=frames, lines=()))
        if frames := tuple(Frame(frame.source, frame.time, ()) for frame in shot.frames):
            filmed.append(replace(shot, frames=frames, lines=()))
    text = [ShotText.of(shot) for shot in shots]
    views = {"questions": questions, "text": text, "pictured": pictured, "filmed": filmed}
    return Held({f"{name}/{group}": Record(view) for name, view in views.items()})

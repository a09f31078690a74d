"""Everything that shards are made from, as fingerprints. Looking loads no model."""

from functools import cached_property
from pathlib import Path

from storyqa.features import boxes, tokens
from storyqa.features.datasets import read_dataset, reader, recognise
from storyqa.features.encoders.hub import TOKENIZER, WEIGHTS, fetch, find_offline, is_resnet
from storyqa.features.faults import UserError, raise_together
from storyqa.features.files import fingerprint
from storyqa.features.records import Dataset
from storyqa.pipeline.config import Settings
from storyqa.pipeline.progress import progress_bar
from storyqa.pipeline.stages.index import READERS, Summary, stream_faults
from storyqa.pipeline.stages.stamps import Stamps
from storyqa.pipeline.workdir import Identity, WorkFolder

Inputs = dict[str, str]  # the keys are the words in which a change is reported

_PARTS = {"text": TOKENIZER, "image": WEIGHTS, "detector": WEIGHTS}


class Sources:
    def __init__(
        self, work: WorkFolder, settings: Settings, data: str | Path | None = None
    ) -> None:
        self.work, self.settings = work, settings
        self.recipe = work.recipe()
        self.stamps = Stamps(work.stamps)
        self.encoders = dict(self.recipe.encoders)
        self._digests: dict[str, dict[str, str]] = {}
        if not (data or self.recipe.data):
            raise UserError(f"{work.path} has no features yet. Run `make features DATA=FOLDER`.")
        self.root = Path(data or self.recipe.data).expanduser().absolute()
        # A work folder trains without the raw data; a folder that the user names must exist.
        self.has_raw_data = bool(data) or self.root.is_dir()

    @cached_property
    def format(self) -> str:
        return recognise(self.root, self.settings.data)

    def read(self) -> Dataset:
        dataset = read_dataset(self.root, self.format, self.settings.data)
        raise_together(dataset.faults, "`make audit` checks the frames as well.")
        return dataset

    def index_inputs(self) -> Inputs:
        files = reader(self.format).files(self.root)
        return {
            **{name: self.stamps.get(name, f"{self.root}/{name}") for name in files},
            "the data settings": fingerprint(self.settings.data),
            "the reader": f"{self.format} {READERS}",
        }

    def require_streams(self, summary: Summary) -> None:
        raise_together(stream_faults(self.root, summary.coverage, self.settings.streams))

    def stages(self, summary: Summary) -> list[str]:
        """Those that write a shard for each group, in order."""
        if not self.settings.streams.video:
            return ["tokens"]
        return ["tokens", *["detections"] * summary.boxes_from_detector, "boxes"]

    def wanted(self, stage: str, summary: Summary) -> dict[str, Inputs]:
        """For each shard that the stage should have, the inputs that it should be made from."""
        if stage == "tokens":
            made_by = self.made_by("text")
            return {
                name: {"questions": group.questions, "subtitles or meta": group.text, **made_by}
                for name, group in summary.groups.items()
            }
        made_by = self.made_by("image") if stage == "boxes" else {}
        if summary.boxes_from_detector:
            made_by |= self.made_by("detector")
        groups = {name: group for name, group in summary.groups.items() if group.sources}
        wanted = {name: {"boxes": group.boxes, **made_by} for name, group in groups.items()}
        if self.has_raw_data:
            total = sum(len(group.sources) for group in groups.values())
            with progress_bar("Checking frames", total, "file", leave=False) as bar:
                for name, group in groups.items():
                    wanted[name]["frames"] = fingerprint(self.frame_digests(name, summary))
                    bar.update(len(group.sources))
        return wanted

    def frame_digests(self, name: str, summary: Summary) -> dict[str, str]:
        if name not in self._digests:
            root, get = self.root, self.stamps.get
            sources = summary.groups[name].sources
            self._digests[name] = {source: get(source, f"{root}/{source}") for source in sources}
        return self._digests[name]

    def made_by(self, kind: str) -> Inputs:
        """The inputs that an encoder contributes."""
        digest = self.identity(kind).digest
        if kind == "text":
            return {"the tokenizer": digest, "text preprocessing": tokens.PREPROCESSING}
        if kind == "detector":
            return {"the detector": digest}
        return {"the image encoder": digest, "image preprocessing": boxes.PREPROCESSING}

    def has(self, kind: str) -> bool:
        return find_offline(getattr(self.settings.encoders, kind), _PARTS[kind]) is not None

    def location(self, kind: str) -> Path:
        return fetch(getattr(self.settings.encoders, kind), _PARTS[kind], f"encoders.{kind}")

    def identity(self, kind: str) -> Identity:
        """Never downloads: an encoder that is not on this machine is the one that was recorded."""
        name, part = getattr(self.settings.encoders, kind), _PARTS[kind]
        location, recorded = find_offline(name, part), self.recipe.encoders.get(kind)
        if location is None:
            same_size = (
                self.settings.encoders.resnet_size == self.recipe.settings.encoders.resnet_size
            )
            if recorded and recorded.name == name and (same_size or kind != "image"):
                return recorded
            return Identity(name, f"absent: {name}")
        files, size = part.files(location), None
        if kind == "image" and is_resnet(location):
            files, size = files[:1], self.settings.encoders.resnet_size
        digest = fingerprint([self.stamps.get(str(file), file) for file in files], size)
        self.encoders[kind] = Identity(name, digest)
        return self.encoders[kind]

    def encoder_digests(self) -> dict[str, str]:
        """Of the encoders whose shards a model with these settings reads."""
        kinds = ["text", "image"] if self.settings.streams.video else ["text"]
        return {kind: fingerprint(self.made_by(kind)) for kind in kinds}

"""Typed settings. docs/settings.md describes each one."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import asdict

from storyqa.features.faults import UserError
from storyqa.features.files import fingerprint
from storyqa.features.settings import DataSettings, EncoderSettings
from storyqa.model.settings import (
    ModelSettings,
    Positive,
    ReadySettings,
    StorySettings,
    StreamSettings,
)

Count = Annotated[int, Meta(ge=0)]
Amount = Annotated[float, Meta(ge=0)]

LOCAL = "local:"  # with a file's name, it stands for a path on the machine that trained a run
PATH_SETTINGS = (
    "encoders.text",
    "encoders.image",
    "encoders.detector",
    "encoders.sentences",
    "encoders.reader",
    "encoders.viewer",
    "encoders.speech",
    "encoders.cast",
    "encoders.imported",
    "model.word_vectors",
    "train.start_from",
)
# These write lines and names, as a dataset's files do. A run is tied to what they wrote.
INPUT_MAKERS = ("encoders.speech", "encoders.cast")


class TrainSettings(Struct, frozen=True):
    epochs: Positive = 5
    max_steps: Count = 0
    batch_size: Positive = 4
    accumulation: Positive = 1
    learning_rate: Amount = 1e-4
    encoder_learning_rate: Amount = 1e-5
    warm_up: Annotated[float, Meta(ge=0, le=1)] = 0.05
    decay: Literal["none", "linear"] = "none"
    short_run: Count = 0
    weight_decay: Amount = 1e-5
    clip_norm: Amount = 1.0
    seed: Count = 0
    start_from: str = ""


class SubsetSettings(Struct, frozen=True):
    levels: tuple[int | str, ...] = ()
    train: Count = 0
    val: Count = 0


class RuntimeSettings(Struct, frozen=True):
    """How this machine does the work. These are never recorded, and make nothing stale."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    jobs: Count = 0
    cluster: str = ""
    pass_tokens: Count = 0
    gpu_pictures: Positive = 128
    compile: bool = False
    checkpoint_minutes: Amount = 10.0
    loader_workers: Annotated[int, Meta(ge=-1)] = -1
    trusted_models: tuple[str, ...] = ()
    required_streams: tuple[str, ...] = ()


class Settings(Struct, frozen=True):
    data: DataSettings = DataSettings()
    streams: StreamSettings = StreamSettings()
    encoders: EncoderSettings = EncoderSettings()
    model: ModelSettings = ModelSettings()
    story: StorySettings = StorySettings()
    ready: ReadySettings = ReadySettings()
    train: TrainSettings = TrainSettings()
    subset: SubsetSettings = SubsetSettings()
    custom: dict[str, Any] = {}
    runtime: RuntimeSettings = RuntimeSettings()

    def __post_init__(self) -> None:
        width, heads = self.model.width, self.model.heads
        if width % heads:
            raise ValueError(f"model.width {width} must be a multiple of heads {heads}")

    def flat(self) -> dict[str, Any]:
        return dict(flatten(msgspec.to_builtins(self)))

    def recorded(self) -> Settings:
        return msgspec.structs.replace(self, runtime=RuntimeSettings())

    def portable(self) -> Settings:
        """For files that leave this machine: a local path keeps only its last part."""
        paths = {
            name: LOCAL + Path(value).name
            for name, value in self.flat().items()
            if isinstance(value, str) and Path(value).is_absolute()
        }
        return self.recorded().updated(paths)

    def as_toml(self) -> bytes:
        sections = msgspec.to_builtins(self)
        del sections["runtime"]
        return msgspec.toml.encode(sections)

    def without(self, streams: Iterable[str]) -> Settings:
        return self.updated({f"streams.{stream}": False for stream in streams})

    def updated(self, changes: Mapping[str, Any], source: str = "the settings") -> Settings:
        """A copy with the values that `changes` gives by their dotted names."""
        known, sections = self.flat(), msgspec.to_builtins(self)
        for name, value in changes.items():
            if name not in known and not re.fullmatch(r"custom\.\w+", name):
                raise UserError(f"Unknown setting {name!r} in {source}.{suggestion(name, known)}")
            if isinstance(value, float) and not math.isfinite(value):
                raise UserError(f"Bad setting in {source}: {name} must be a finite number.")
            if name in PATH_SETTINGS and value and isinstance(value, str):
                path = Path(value).expanduser()
                value = str(path.absolute()) if path.exists() else value
            section, key = name.split(".")
            sections[section][key] = value
        try:
            return msgspec.convert(sections, Settings)
        except msgspec.ValidationError as error:
            problem = str(error).replace("$.", "")
            raise UserError(f"Bad setting in {source}: {problem}. See docs/settings.md.") from None


def flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def changed(old: Settings, new: Settings) -> dict[str, Any]:
    """The new value of each setting that differs, apart from `runtime`."""
    before, after = old.recorded().flat(), new.recorded().flat()
    return {name: after.get(name) for name in before | after if after.get(name) != before.get(name)}


def differences(old: Settings, new: Settings, ignoring: tuple[str, ...] = ()) -> list[str]:
    before = old.flat()
    return [
        f"{name} was {before.get(name)!r}, and is now {value!r}"
        for name, value in changed(old, new).items()
        if not name.startswith(ignoring)
    ]


def suggestion(name: str, known: Iterable[str]) -> str:
    """One with the same key in another section, or with those initials, or else the most alike."""
    keys = {other: other.rpartition(".")[2] for other in known}
    given = name.lower().rpartition(".")[2]
    nearest = [other for other, key in keys.items() if key == given]
    for other, key in keys.items():
        if given == "".join(word[0] for word in key.split("_")):
            nearest.append(other)
    nearest += get_close_matches(name.lower(), keys, 1, cutoff=0.4)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def set_key(data: DataSettings, made_with: Mapping[str, str]) -> str:
    return fingerprint(unusual(data), made_with)[:10]


def unusual(data: DataSettings) -> dict[str, object]:
    """Only what differs from the defaults, so that a new setting changes no set's key."""
    usual = asdict(DataSettings())
    return {name: value for name, value in asdict(data).items() if value != usual[name]}

"""Which encoder a setting means, and where its files are. Looking loads no model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar

from storyqa.features.encoders.families import original_digest
from storyqa.features.encoders.hub import WEIGHTS, Part, fetch, find_offline
from storyqa.features.faults import UserError
from storyqa.features.files import Stamps, fingerprint
from storyqa.features.settings import EncoderSettings
from storyqa.pipeline.store.workdir import Identity

if TYPE_CHECKING:
    import torch


Inputs = dict[str, str]  # fingerprints, under the words in which a change is reported


@dataclass(frozen=True)
class EncoderSpec:
    """A stage's pretrained model. A subclass says how to recognise it, and how to load it."""

    kind: ClassVar[str]  # the setting `encoders.KIND` names it
    title: ClassVar[str]  # in messages, such as "the detector"
    loader: ClassVar[str]  # `module:Class`, which waits to be imported since it needs torch
    part: ClassVar[Part] = WEIGHTS
    versions: ClassVar[Inputs] = {}  # of the code around it
    is_pinned: ClassVar[bool] = True  # a run works with no other, unlike what only writes its input
    tolerates_bf16: ClassVar[bool] = False  # if so, a CPU that has it uses it by default

    def size(self, settings: EncoderSettings) -> int:
        """Of its pictures, where that is a setting."""
        return 0

    def files(self, location: Path) -> list[Path]:
        return self.part.files(location)

    def reading(self, location: Path, size: int) -> object:
        """What its vectors depend on besides its files."""
        return None

    def load(self, location: Path, size: int, device: torch.device, dtype: torch.dtype) -> Any:
        return resolve_name(self.loader)(location, device, dtype)


class Encoders:
    """`pinned` holds a trained run's digests: the run means those, whatever the names mean now."""

    def __init__(
        self,
        settings: EncoderSettings,
        known: Sequence[Identity],
        stamps: Stamps,
        pinned: Mapping[str, str],
    ) -> None:
        self._settings, self._known, self.stamps, self._pinned = settings, known, stamps, pinned
        self._found: dict[tuple[EncoderSpec, str], tuple[Path, Identity] | None] = {}

    def name(self, spec: EncoderSpec) -> str:
        return str(getattr(self._settings, spec.kind))

    def inputs(self, spec: EncoderSpec, identity: Identity | None = None) -> Inputs:
        return {spec.title: (identity or self.identity(spec)).digest, **spec.versions}

    def identity(self, spec: EncoderSpec) -> Identity:
        """Never downloads: an encoder that is not here is the one last seen under its name."""
        name, size = self.name(spec), spec.size(self._settings)
        local = self._local(spec, name)
        known = [one for one in reversed(self._known) if one.kind == spec.kind]
        if spec.kind not in self._pinned:
            known = [one for one in known if (one.name, one.size) == (name, size)]
        for one in [local[1], *known] if local else known:
            if self._fits(spec, one):
                return one
        if local:
            raise self._another(spec)
        return Identity(name, f"absent: {name}", spec.kind, size)

    def is_new(self, spec: EncoderSpec) -> bool:
        return self.identity(spec) not in self._known

    def is_here(self, spec: EncoderSpec) -> bool:
        return self._here(spec) is not None

    def downloads(self, specs: Iterable[EncoderSpec]) -> list[tuple[str, Part]]:
        return [(self.name(spec), spec.part) for spec in specs if not self.is_here(spec)]

    def location(self, spec: EncoderSpec) -> Path:
        """Downloads it if need be."""
        if not self.is_here(spec):
            name = self.name(spec)
            self._look_at(spec, name, fetch(name, spec.part, f"encoders.{spec.kind}"))
        if not (location := self._here(spec)):
            raise self._another(spec)
        return location

    def _here(self, spec: EncoderSpec) -> Path | None:
        names = [self.name(spec)]
        if spec.kind in self._pinned:  # its files may have moved since the run was trained
            names += [n.name for n in self._known if n.kind == spec.kind and self._fits(spec, n)]
        found = (self._local(spec, name) for name in names)
        return next((one[0] for one in found if one and self._fits(spec, one[1])), None)

    def _local(self, spec: EncoderSpec, name: str) -> tuple[Path, Identity] | None:
        if (spec, name) not in self._found:
            self._found[spec, name] = None
            if location := find_offline(name, spec.part):
                self._look_at(spec, name, location)
        return self._found[spec, name]

    def _look_at(self, spec: EncoderSpec, name: str, location: Path) -> None:
        size = spec.size(self._settings)
        files = [self.stamps.get(str(f), f, original_digest) for f in spec.files(location)]
        digest = fingerprint(files, spec.reading(location, size))
        self._found[spec, name] = location, Identity(name, digest, spec.kind, size)

    def _fits(self, spec: EncoderSpec, identity: Identity) -> bool:
        own = fingerprint(self.inputs(spec, identity))
        return self._pinned.get(spec.kind, own) == own

    def _another(self, spec: EncoderSpec) -> UserError:
        return UserError(
            f"The run was trained with another {spec.kind} encoder than "
            f"{self.name(spec)} holds now, or an older storyqa read it otherwise. "
            "Put those weights back, or train a new RUN."
        )

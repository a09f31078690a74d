"""Feature sets: one stage's shards, as made with one encoder and one reading of the dataset.

The set that `features` recorded is at home, in shards/STAGE/. Any other is beside it, in
shards/STAGE.KEY/. A set is always looked for beside first, so a move may be cut short anywhere.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from storyqa.features.files import remove_files
from storyqa.features.settings import DataSettings
from storyqa.pipeline.config import set_key
from storyqa.pipeline.store.workdir import Manifest, WorkFolder

_SHARDS = "[0-9][0-9].h5"


@dataclass(frozen=True)
class FeatureSet:
    work: WorkFolder
    stage: str
    key: str

    @property
    def name(self) -> str:
        return f"{self.stage}.{self.key}"

    @property
    def beside(self) -> Path:
        return self.work.shards / self.name

    @property
    def is_home(self) -> bool:
        return self.work.manifest().homes.get(self.stage) == self.key

    @property
    def folder(self) -> Path:
        is_moved_in = not self.beside.exists() and self.is_home
        return self.work.shards / self.stage if is_moved_in else self.beside

    def shard(self, name: str) -> Path:
        return self.folder / f"{name}.h5"

    def shard_names(self) -> list[str]:
        return sorted(path.stem for path in self.folder.glob(_SHARDS))

    def parts(self) -> list[Path]:
        """What has been encoded so far for shards that are not finished."""
        return sorted(self.folder.glob("*part*.h5"))

    def files(self) -> list[Path]:
        return [*self.folder.glob(_SHARDS), *self.parts()]

    def remove(self) -> None:
        remove_files(self.files(), [self.folder])


def feature_sets(work: WorkFolder) -> list[FeatureSet]:
    found, homes = set(), work.manifest().homes
    for folder in work.shards.glob("[!.]*/"):
        stage, _, key = folder.name.partition(".")
        if key := key or homes.get(stage, ""):
            found.add((stage, key))
    sets = [FeatureSet(work, stage, key) for stage, key in sorted(found)]
    return [one for one in sets if one.files()]


def index_path(work: WorkFolder, data: DataSettings) -> Path:
    beside = _index_beside(work, data)
    return beside if beside.exists() or data != work.manifest().settings.data else work.index


def record(work: WorkFolder, manifest: Manifest, homes: Sequence[FeatureSet] = ()) -> None:
    """Writes the manifest, and moves `homes` in. The caller holds the lock."""
    old, new_data = work.manifest(), manifest.settings.data
    manifest = replace(manifest, homes=old.homes | {new.stage: new.key for new in homes})
    for new in homes:
        if old.homes.get(new.stage, new.key) != new.key:
            _move(work.shards / new.stage, FeatureSet(work, new.stage, old.homes[new.stage]).beside)
    if new_data != old.settings.data:
        _move(work.index, _index_beside(work, old.settings.data))
    if manifest != old:
        work.record(manifest)
    for new in homes:
        _move(new.beside, work.shards / new.stage)
    _move(_index_beside(work, new_data), work.index)


def _move(source: Path, target: Path) -> None:
    if source.exists():
        source.replace(target)


def _index_beside(work: WorkFolder, data: DataSettings) -> Path:
    return work.shards / f"index.{set_key(data, {})}.h5"

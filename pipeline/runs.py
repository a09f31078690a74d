"""A run's folder, and the record that keeps one run from passing for another."""

import shutil
from importlib.metadata import version
from pathlib import Path

import msgspec

from storyqa.features.encoders.hub import TOKENIZER
from storyqa.features.faults import UserError
from storyqa.features.files import write_file, write_json
from storyqa.features.records import SPLITS
from storyqa.pipeline.config import Settings, differences
from storyqa.pipeline.workdir import read_json

BEST = "best.safetensors"
LAST = "last.safetensors"

_LIBRARIES = ("storyqa", "torch", "torchvision", "transformers", "h5py", "numpy")
# Files may move. Their contents are among a run's inputs, and those are compared.
_LOCATIONS = ("encoders.image", "encoders.detector", "model.word_vectors", "train.start_from")


class RunRecord(msgspec.Struct, frozen=True):
    settings: Settings
    inputs: dict[str, str]  # fingerprints, under the words in which a change is reported
    versions: dict[str, str] = msgspec.field(
        default_factory=lambda: {name: version(name) for name in _LIBRARIES}
    )


class Run:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.best, self.last = path / BEST, path / LAST
        self.log, self.tokenizer = path / "log.jsonl", path / "tokenizer"
        self.report = path / "report.html"
        self._record = path / "run.json"

    @property
    def has_checkpoint(self) -> bool:
        return self.best.exists() or self.last.exists()

    def record(self) -> RunRecord:
        if not self._record.exists():
            raise UserError(f"There is no run in {self.path}. Run `make train`, or name another.")
        return read_json(self._record, RunRecord, "Restore it, or train again with RESTART=1")

    def require_same(self, new: RunRecord) -> None:
        old = self.record()
        before, after = old.settings.flat(), new.settings.flat()
        moved = tuple(name for name in _LOCATIONS if before[name] and after[name])
        changes = differences(old.settings, new.settings, ignoring=moved) + [
            f"{name} changed"
            for name, digest in new.inputs.items()
            if old.inputs.get(name, digest) != digest
        ]
        if changes:
            raise UserError(
                "\n  ".join([f"{self.path} holds a run with other settings or data:", *changes])
                + "\nKeep it, and train under a new name: RUN=NAME (--run NAME)."
                + "\nOr discard it, and start again: RESTART=1 (--restart)."
            )

    def begin(self, record: RunRecord, tokenizer: Path) -> None:
        """Discards whatever the folder held."""
        # In this order, so that no interruption leaves a finished run without its weights.
        self.last.unlink(missing_ok=True)
        self.best.unlink(missing_ok=True)
        if self.path.exists():
            shutil.rmtree(self.path)
        write_json(self._record, record)
        write_file(self.path / "settings.toml", record.settings.as_toml())
        for file in [*TOKENIZER.files(tokenizer), tokenizer / "config.json"]:
            write_file(self.tokenizer / file.name, file.read_bytes())

    def discard_results(self) -> None:
        """They describe a best checkpoint that is about to be replaced."""
        for split in SPLITS:
            shutil.rmtree(self.path / split, ignore_errors=True)
        self.report.unlink(missing_ok=True)


def checkpoint_path(place: Path) -> Path:
    """A checkpoint, given itself, a run's folder or an exported folder."""
    return place / BEST if place.is_dir() else place

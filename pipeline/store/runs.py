"""A run's folder, and the record that keeps one run from passing for another.

storyqa knows its own files there by name, and touches no others.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from itertools import count
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout
from msgspec.structs import replace

from storyqa.features.encoders.hub import TOKENIZER
from storyqa.features.faults import UserError
from storyqa.features.files import remove_files, sweep_partial_files, write_file, write_json
from storyqa.features.records import SPLITS
from storyqa.pipeline.config import INPUT_MAKERS, LOCAL, Settings, differences
from storyqa.pipeline.layers import BEST
from storyqa.pipeline.runtime.progress import say
from storyqa.pipeline.store.checkpoint import Checkpoint
from storyqa.pipeline.store.migrations import migrate_run
from storyqa.pipeline.store.workdir import WorkFolder, read_json

_RESULTS = ("metrics.json", "predictions.jsonl", "answers.json")
_LIBRARIES = ("storyqa", "torch", "torchvision", "transformers", "h5py", "numpy")
# Files may move. Their contents are among a run's inputs, and those are compared.
_LOCATIONS = ("encoders.image", "encoders.detector", "model.word_vectors", "train.start_from")


class RunRecord(msgspec.Struct, frozen=True):
    """The content of run.json."""

    settings: Settings
    inputs: dict[str, str]  # fingerprints, under the words in which a change is reported
    sets: list[str] = []  # the feature sets that it reads
    finished: bool = False
    untrained: bool = False  # `eval` made it, of a model that needs no training
    code: str = ""  # the `code_version` that began it
    versions: dict[str, str] = msgspec.field(
        default_factory=lambda: {name: version(name) for name in _LIBRARIES}
    )


class Run:
    """A run's folder, or an export's."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.best, self.last = path / BEST, path / "last.safetensors"
        self.log, self.tokenizer = path / "log.jsonl", path / "tokenizer"
        self.report, self.settings_file = path / "report.html", path / "settings.toml"
        self._record = path / "run.json"

    @classmethod
    def named(cls, work: WorkFolder, name: str) -> Run:
        """A name in the work folder wins over a folder of that name."""
        folder = cls(Path(name).expanduser())
        is_name = folder.path.name == name and (
            cls(work.runs / name).has_checkpoint or not folder.has_checkpoint
        )
        return cls(work.run(name)) if is_name else folder

    @property
    def has_checkpoint(self) -> bool:
        return self.best.exists() or self.last.exists()

    @property
    def has_record(self) -> bool:
        return self._record.exists()

    @property
    def is_finished(self) -> bool:
        """An export is."""
        if not self.has_record or self.record().finished:
            return True
        with suppress(UserError):
            return Checkpoint(self.last).state.finished
        return False

    @property
    def is_untrained(self) -> bool:
        return self.has_checkpoint and self.has_record and self.record().untrained

    def continues(self, restart: bool) -> bool:
        """Whether training goes on with this run, rather than begins one."""
        return not restart and self.has_checkpoint and not self.record().untrained

    def pinned_encoders(self, settings: Settings) -> dict[str, str]:
        """The digests of those of its encoders that `settings` still name."""
        record = self.record()
        return {
            kind: digest
            for kind in settings.encoders.__struct_fields__
            if (digest := record.inputs.get(f"the {kind} encoder"))
            and getattr(settings.encoders, kind) == getattr(record.settings.encoders, kind)
        }

    def record(self) -> RunRecord:
        if not self.has_record:
            raise UserError(
                f"{self._record} is missing. Restore it, or name another RUN."
                if self.has_checkpoint
                else f"There is no run in {self.path}. Run `make train`, or name another RUN."
            )
        remedy = "Restore it, or train again with RESTART=1"
        record = read_json(self._record, RunRecord, migrate_run, remedy)
        return replace(record, settings=record.settings.recorded())

    def best_checkpoint(self) -> Checkpoint:
        if self.best.exists():
            return Checkpoint(self.best)
        self.record()  # which says so, if there is no run
        if not self.is_finished:
            raise UserError(f"{self.path} has no best checkpoint yet. Run `make train` to go on.")
        raise UserError(f"{self.best} is missing. {self.remedy_for_best()}")

    def remedy_for_best(self) -> str:
        with suppress(UserError):
            if Checkpoint(self.last).has_weights:
                return (
                    "Restore it, train on from the last weights with "
                    f"`make train RUN=NAME FROM={self.last}`, or train again with RESTART=1."
                )
        return "Restore it, or train again with RESTART=1."

    def settings(self, checkpoint: Checkpoint) -> Settings:
        """The checkpoint's, with the places on this machine of the local files that they name."""
        settings = checkpoint.config.settings
        local = [name for name, value in settings.flat().items() if str(value).startswith(LOCAL)]
        if self.has_record:
            recorded = self.record().settings.flat()
            return settings.updated({name: recorded[name] for name in local if name in recorded})
        copies = {
            f"encoders.{kind}": str(path)
            for kind in settings.encoders.__struct_fields__
            for path in self.path.glob(f"{exported_name(kind)}*")
            if f"encoders.{kind}" in local
        }
        return settings.updated(copies | {"encoders.text": str(self.tokenizer)})

    def require_same(self, new: RunRecord) -> None:
        old = self.record()
        before, after = old.settings.flat(), new.settings.flat()
        moved = tuple(name for name in _LOCATIONS if before[name] and after[name])
        changes = differences(old.settings, new.settings, ignoring=moved + INPUT_MAKERS) + [
            f"{name} changed"
            for name, digest in new.inputs.items()
            if old.inputs.get(name, digest) != digest
        ]
        if changes:
            raise UserError(
                "\n  ".join([f"{self.path} holds a run with other settings or data:", *changes])
                + "\nKeep it, and train under a new name: RUN=NAME (--run NAME). "
                + f"To start that from this run's weights, add FROM={self.path.name} (--from)."
                + "\nOr discard it, and start again: RESTART=1 (--restart)."
            )

    def require_room(self) -> None:
        """In a folder that the user made, a file with one of our names is not ours to replace."""
        if not (self.has_record or self.has_checkpoint) and (taken := self.files()):
            raise UserError(
                f"{self.path} is not a run, and training would replace {taken[0]}. "
                "Move that file, or name another RUN."
            )

    def begin(self, record: RunRecord, tokenizer: Path) -> None:
        """Discards the run that the folder held. Its record goes last, by being replaced."""
        copies = [*TOKENIZER.files(tokenizer), tokenizer / "config.json"]
        contents = {file.name: file.read_bytes() for file in copies}  # they may be this run's own
        self.discard(keep_record=True)
        write_json(self._record, record)
        write_file(self.settings_file, record.settings.as_toml())
        for name, content in contents.items():
            write_file(self.tokenizer / name, content)

    def finish(self) -> None:
        write_json(self._record, replace(self.record(), finished=True))

    def files(self) -> list[Path]:
        """storyqa's own, in an order in which removing them leaves nothing that misleads."""
        tokenizer = ["config.json", *TOKENIZER.alternatives, *TOKENIZER.companions]
        own = [
            *self._result_files(),
            *(self.last, self.best, self.log, self.settings_file),
            *self.path.glob("tensorboard/events.out.tfevents.*"),
            *(path for pattern in tokenizer for path in self.tokenizer.glob(pattern)),
            self._record,
        ]
        return [path for path in dict.fromkeys(own) if path.is_file()]

    def discard(self, keep_record: bool = False) -> None:
        folders = [self.path / name for name in (*SPLITS, "tensorboard", "tokenizer")]
        with self.writing_results():
            files = [path for path in self.files() if not (keep_record and path == self._record)]
            remove_files(files, folders if keep_record else [*folders, self.path])

    def discard_results(self) -> None:
        """They describe a best checkpoint that is about to be replaced."""
        remove_files(self._result_files(), [self.path / split for split in SPLITS])

    def set_aside(self) -> None:
        """Gives an untrained run a free name, so that its results outlive the run that follows."""
        for number in count():
            aside = self.path.with_name(f"{self.path.name}.untrained{number or ''}")
            if not aside.exists():
                break
        for path in reversed(self.files()):
            write_file(aside / path.relative_to(self.path), path.read_bytes())
        self.discard()
        say(f"The untrained model and its results are now the run {aside.name}.")

    @contextmanager
    def training(self, patience: float = 0.5) -> Iterator[None]:
        """One command at a time may train or remove a run. The lock dies with its process."""
        try:
            held = self._lock("lock").acquire(timeout=patience)  # `runs` holds it for an instant
        except Timeout:
            raise UserError(
                f"Another command is training {self.path}. Wait, or use RUN=NAME."
            ) from None
        with held:
            with self.writing_results():
                sweep_partial_files(self.path)
            yield

    @property
    def is_training(self) -> bool:
        try:
            with self._lock("lock").acquire(blocking=False):
                return False
        except Timeout:
            return True
        except OSError:  # a folder that can only be read
            return False

    def writing_results(self) -> FileLock:
        """Held briefly, to replace the best checkpoint or to file results under it."""
        return self._lock("results.lock")

    def _lock(self, suffix: str) -> FileLock:
        return FileLock(self.path.parent / f".{self.path.name}.{suffix}")

    def _result_files(self) -> list[Path]:
        return [self.report, *(self.path / s / name for s in SPLITS for name in _RESULTS)]


def exported_name(kind: str) -> str:
    """Of the copy that an export keeps of a local encoder."""
    return kind if kind == "detector" else f"{kind}_encoder"


def checkpoint_path(place: Path) -> Path:
    """A checkpoint, given itself, a run's folder or an exported folder."""
    return place / BEST if place.is_dir() else place

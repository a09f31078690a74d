"""A dataset on disk, and the fingerprints of its files."""

from collections.abc import Iterable
from pathlib import Path

from storyqa.features.datasets import read_dataset, reader, recognise
from storyqa.features.faults import UserError, raise_together
from storyqa.features.files import Stamps, fingerprint
from storyqa.features.records import Dataset
from storyqa.features.settings import DataSettings
from storyqa.pipeline.runtime.progress import say
from storyqa.pipeline.store.workdir import WorkFolder

Inputs = dict[str, str]  # fingerprints, under the words in which a change is reported


class DataSource:
    def __init__(self, work: WorkFolder, data: str | Path | None = None) -> None:
        recorded = work.manifest().data
        if not (data or recorded):
            raise UserError(f"{work.path} has no features yet. Run `make features DATA=FOLDER`.")
        self.root = Path(data or recorded).expanduser().absolute()
        # A work folder trains without the raw data; a folder that the user names must exist.
        self.is_present = bool(data) or self.root.is_dir()
        self.stamps = Stamps(work.stamps)
        self.switched_off: set[str] = set()  # the streams that the user has been told of
        self._digests: dict[str, str] = {}

    def format(self, settings: DataSettings) -> str:
        return recognise(self.root, settings)

    def read(self, settings: DataSettings) -> Dataset:
        dataset = read_dataset(self.root, self.format(settings), settings)
        for notice in dataset.notices:
            say(notice)
        raise_together(dataset.faults, "`make audit` checks the frames as well.")
        return dataset

    def inputs(self, settings: DataSettings) -> Inputs:
        """All that `read` depends on."""
        name = self.format(settings)
        return {
            **self.digests(reader(name).files(self.root)),
            "the data settings": fingerprint(settings),
            "the reader": f"{name} {reader(name).VERSION}",
        }

    def digests(self, files: Iterable[str]) -> dict[str, str]:
        """Each file is looked at once in a command."""
        known, get, root = self._digests, self.stamps.get, self.root
        return {n: known.get(n) or known.setdefault(n, get(n, f"{root}/{n}")) for n in files}

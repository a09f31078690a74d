"""A dataset as a job: the feature sets that some settings need, and which shards are stale."""

from collections.abc import Collection, Mapping
from functools import cached_property
from itertools import product
from pathlib import Path

from msgspec.structs import replace

from storyqa.features import sample
from storyqa.features.datasets import about_dataset
from storyqa.features.faults import Fault, UserError, raise_together
from storyqa.features.records import About
from storyqa.features.shards import DamagedShardError, Records, Shard
from storyqa.model.example import STREAMS
from storyqa.pipeline.config import Settings, set_key
from storyqa.pipeline.runtime.progress import progress_bar, say, say_once
from storyqa.pipeline.stages.encoders import Encoders, Inputs
from storyqa.pipeline.stages.index import DataSource, Summary, build_index
from storyqa.pipeline.stages.stage import Coverage, Job, Stage, all_stages
from storyqa.pipeline.store.migrations import LATER_INPUTS
from storyqa.pipeline.store.sets import FeatureSet, feature_sets, index_path
from storyqa.pipeline.store.workdir import WorkFolder

_ENOUGH_QUESTIONS = 20  # a split this large cannot lack a stream by chance


class Plan(Job):
    """Making one writes nothing. `pinned` are the digests of a trained run's encoders."""

    source: DataSource

    def __init__(
        self,
        work: WorkFolder,
        settings: Settings,
        source: DataSource | None = None,
        pinned: Mapping[str, str] | None = None,
    ) -> None:
        self.work, source = work, source or DataSource(work)
        known = work.manifest().identities
        encoders = Encoders(settings.encoders, known, source.stamps, pinned or {})
        super().__init__(settings, source, encoders)

    @cached_property
    def index_inputs(self) -> Inputs:
        return self.source.inputs(self.settings.data) if self.source.is_present else {}

    def index_reasons(self) -> list[str]:
        """Why the stored index is stale; nothing if it is not."""
        path = index_path(self.work, self.settings.data)
        why = self._reasons(path, self.index_inputs)
        if not why and self.settings.model.stages:
            groups = Shard(path).notes("summary", Summary).groups.values()
            if not all(group.frames for group in groups):
                return ["without the whole frames"]
        return why

    @cached_property
    def index(self) -> Records:  # type: ignore[override]
        """A stale one is rebuilt in memory."""
        if not (why := self.index_reasons()):
            return Shard(index_path(self.work, self.settings.data))
        if not self.source.is_present:
            raise UserError(
                f"The index for these data settings is {why[0]}, and the raw data is not in "
                f"{self.source.root}. Run `make features DATA=FOLDER`."
            )
        format_name, dataset = self.source.read(self.settings.data)
        for notice in dataset.notices:
            say(notice)
        raise_together(dataset.faults, "`make audit` checks the frames as well.")
        return build_index(format_name, dataset)

    @cached_property
    def inventory(self) -> Summary:  # type: ignore[override]
        return self.index.notes("summary", Summary)

    @property
    def groups(self) -> Collection[str]:  # type: ignore[override]
        return self.inventory.groups

    @property
    def about(self) -> About:
        own = self.inventory
        about = about_dataset(own.format, own.split_sizes(), self.settings.data)
        about = sample.about(about) if own.is_sample else about
        return replace(about, notes=[*about.notes, *own.notes])

    def columns(self, split: str) -> dict[str, dict[str, str]]:
        """The further columns of each question, by its id."""
        key = f"columns/{split}"
        return self.index.notes(key, dict[str, dict[str, str]]) if key in self.index else {}

    def records(self, stage: Stage, group: str) -> Records | None:
        path = self.feature_set(stage).shard(group)
        return Shard(path) if path.exists() else None

    def folders(self, stage: Stage) -> list[Path]:
        holds = stage.holds or stage.name
        alike = [name for name, one in all_stages().items() if (one.holds or name) == holds]
        sets = [self.feature_set(stage), *(s for s in feature_sets(self.work) if s.stage in alike)]
        return list(dict.fromkeys(one.folder for one in sets))

    def upstream(self, stage: Stage) -> list[Stage]:
        return [earlier for earlier in self.stages if earlier.gives in stage.needs]

    def made_with(self, stage: Stage) -> Inputs:
        inputs: Inputs = {}
        for earlier in self.upstream(stage):
            inputs |= self.made_with(earlier)
        return inputs | stage.made_with(self)

    def feature_set(self, stage: Stage) -> FeatureSet:
        return FeatureSet(self.work, stage.name, set_key(self.settings.data, self.made_with(stage)))

    def wanted(self, stage: Stage) -> dict[str, Inputs]:
        """For each shard that the stage should have, the inputs that it should be made from."""
        wanted, made_with = {}, self.made_with(stage)
        earlier = [self.wanted(one) for one in self.upstream(stage)]
        with progress_bar("Checking files", len(self.groups), "shard", leave=False) as bar:
            for group, contents in self.inventory.groups.items():
                if (own := stage.inputs(self, group, contents)) is not None:
                    inherited: Inputs = {}
                    for one in earlier:
                        inherited |= one.get(group, {})
                    wanted[group] = inherited | own | made_with
                bar.update()
        return wanted

    def stale(self, stage: Stage, wanted: Mapping[str, Inputs]) -> dict[str, list[str]]:
        """For each stale shard, the reasons."""
        target = self.feature_set(stage)
        folder, unwanted = target.folder, set(target.shard_names()) - set(wanted)
        found = {group: self._reasons(folder / f"{group}.h5", wanted[group]) for group in wanted}
        found |= {group: ["no question needs it any more"] for group in sorted(unwanted)}
        return {group: why for group, why in found.items() if why}

    def coverage(self) -> dict[str, Coverage]:
        """What the dataset's files give, and what stages make from something else."""
        found = dict(self.inventory.coverage)
        for stage, (split, own) in product(self.stages, self.inventory.coverage.items()):
            if count := stage.covers(own):
                found[split] = replace(found[split], **{stage.gives: count})
        return found

    def empty_streams(self, split: str) -> list[str]:
        coverage = self.coverage()[split]
        return [stream for stream in self.settings.streams.on if not getattr(coverage, stream)]

    def stream_faults(self) -> list[Fault]:
        """A stream that is on but empty would only lower the accuracy, so it is a fault."""
        sizes, problems = self.inventory.split_sizes(), {}
        for stream in STREAMS:
            empty = [split for split in sizes if stream in self.empty_streams(split)]
            if len(empty) < len(sizes):
                empty = [split for split in empty if sizes[split] >= _ENOUGH_QUESTIONS]
            if empty:
                problems[stream] = f"the {stream} stream is on, but empty in {', '.join(empty)}"
        switches = " ".join(f"streams.{stream}=false" for stream in problems)
        remedy = f'Add its files (docs/data.md), or do without: SET="{switches}"'
        root, files = self.source.root, self.inventory.files
        return [Fault(str(root / files.get(s, "")), "", problems[s], remedy) for s in problems]

    def switch_off_absent_streams(self, but: Collection[str] = ()) -> Plan:
        """For a new run: those that have no source at all, unless the user asked for them."""
        keep = {*but, *self.settings.runtime.required_streams}
        made = product(self.stages, self.inventory.coverage.values())
        keep |= {stage.gives for stage, coverage in made if stage.covers(coverage)}
        on = set(self.settings.streams.on) - keep
        if absent := [stream for stream in self.inventory.absent if stream in on]:
            say_once(f"{self.source.root} has no {' or '.join(absent)}, so storyqa does without.")
        self.settings = self.settings.without(absent)
        del self.stages
        return self

    def _reasons(self, path: Path, wanted: Inputs) -> list[str]:
        """Without the raw data, `wanted` is not complete, and only what it has can be compared."""
        if not path.exists():
            return ["not built yet"]
        if self.source.stamps.get(f"/{path.parent.name}/{path.name}", path, _health) != "whole":
            return ["damaged"]
        try:
            with Shard(path) as shard:
                found = {k: v for k, v in wanted.items() if k in LATER_INPUTS} | shard.header.inputs
        except DamagedShardError:
            return ["damaged"]
        if not shard.is_current:
            return ["the format changed"]
        names = (found | wanted) if self.source.is_present else wanted
        return [f"{name} changed" for name in names if found.get(name) != wanted.get(name)]


def _health(path: str | Path) -> str:
    try:
        with Shard(Path(path)) as shard:
            shard.verify()
    except DamagedShardError:
        return "damaged"
    return "whole"

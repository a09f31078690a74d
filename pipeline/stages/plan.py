"""Which stages and feature sets some settings need, and what each shard should be made from."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import product
from pathlib import Path

from msgspec.structs import replace

from storyqa.features import sample
from storyqa.features.datasets import about_dataset
from storyqa.features.encoders.hub import Part
from storyqa.features.faults import Fault, UserError
from storyqa.features.files import Stamps, fingerprint
from storyqa.features.records import About, Shot
from storyqa.features.shards import DamagedShardError, Shard
from storyqa.features.tokens import ShotText
from storyqa.model.example import STREAMS
from storyqa.pipeline.config import Settings
from storyqa.pipeline.runtime.progress import counted, progress_bar, say
from storyqa.pipeline.stages.encoders import Encoders
from storyqa.pipeline.stages.index import Coverage, Index, Summary, build_index, stream_faults
from storyqa.pipeline.stages.source import DataSource, Inputs
from storyqa.pipeline.stages.stage import Stage
from storyqa.pipeline.stages.table import all_stages
from storyqa.pipeline.store.sets import FeatureSet, index_path, set_key
from storyqa.pipeline.store.workdir import WorkFolder

_REASONS_SHOWN = 6


class Plan:
    """Making one writes nothing. `pinned` are the digests of a trained run's encoders."""

    def __init__(
        self,
        work: WorkFolder,
        settings: Settings,
        source: DataSource | None = None,
        pinned: Mapping[str, str] | None = None,
    ) -> None:
        self.work, self.settings, self.source = work, settings, source or DataSource(work)
        known = work.manifest().identities
        self.encoders = Encoders(settings.encoders, known, self.source.stamps, pinned or {})

    @cached_property
    def index_inputs(self) -> Inputs:
        return self.source.inputs(self.settings.data) if self.source.is_present else {}

    def index_reasons(self) -> list[str]:
        """Why the stored index is stale; nothing if it is not."""
        path = index_path(self.work, self.settings.data)
        why = reasons(path, self.index_inputs, self.source.stamps, self.source.is_present)
        if not why and self.settings.model.stages:
            groups = Index(lambda: path).summary.groups.values()
            return ["made by an older storyqa"] * any(not group.frames for group in groups)
        return why

    @cached_property
    def index(self) -> Index:
        """A stale one is rebuilt in memory."""
        data, source = self.settings.data, self.source
        if not (why := self.index_reasons()):
            return Index(lambda: index_path(self.work, data))
        if not source.is_present:
            raise UserError(
                f"The index for these data settings is {why[0]}, and the raw data is not in "
                f"{source.root}. Run `make features DATA=FOLDER`."
            )
        return Index(build_index(source.read(data), source.format(data)))

    @property
    def summary(self) -> Summary:
        return self.index.summary

    @property
    def about(self) -> About:
        about = about_dataset(self.summary.format, self.summary.split_sizes(), self.settings.data)
        about = sample.about(about) if self.summary.is_sample else about
        return replace(about, notes=[*about.notes, *self.summary.notes])

    def frame_digests(self, files: Iterable[str]) -> dict[str, str]:
        """A video that is now read otherwise counts as changed, and no other."""
        digests = self.source.digests(files)
        return digests | {
            n: f"{digests[n]} as shown" for n in self.summary.corrected & digests.keys()
        }

    @cached_property
    def stages(self) -> list[Stage]:
        if unknown := set(self.settings.model.stages) - set(all_stages()):
            raise UserError(f"There is no stage {min(unknown)!r}. Correct model.stages.")
        return [one for one in all_stages().values() if one.is_used(self.settings, self.summary)]

    def upstream(self, stage: Stage) -> list[Stage]:
        return [earlier for earlier in self.stages if earlier.gives in stage.needs]

    def made_with(self, stage: Stage) -> Inputs:
        earlier = [self.made_with(one).items() for one in self.upstream(stage)]
        return {**dict(item for items in earlier for item in items), **stage.made_with(self)}

    def feature_set(self, stage: Stage) -> FeatureSet:
        return FeatureSet(self.work, stage.name, set_key(self.settings.data, self.made_with(stage)))

    def wanted(self, stage: Stage) -> dict[str, Inputs]:
        """For each shard that the stage should have, the inputs that it should be made from."""
        wanted, groups, made_with = {}, self.summary.groups, self.made_with(stage)
        earlier = [self.wanted(one) for one in self.upstream(stage)]
        with progress_bar("Checking files", len(groups), "shard", leave=False) as bar:
            for group in groups:
                if (own := stage.inputs(self, group)) is not None:
                    inherited = {k: v for one in earlier for k, v in one.get(group, {}).items()}
                    wanted[group] = inherited | own | made_with
                bar.update()
        return wanted

    def stale(self, stage: Stage, wanted: Mapping[str, Inputs]) -> dict[str, list[str]]:
        """For each stale shard, the reasons."""
        target, source = self.feature_set(stage), self.source
        folder = target.folder
        found = {
            group: reasons(folder / f"{group}.h5", inputs, source.stamps, source.is_present)
            for group, inputs in wanted.items()
        }
        unwanted = set(target.shard_names()) - set(wanted)
        found |= {group: ["no question needs it any more"] for group in sorted(unwanted)}
        return {group: why for group, why in found.items() if why}

    def stream_faults(self) -> list[Fault]:
        return stream_faults(self.source.root, self.coverage(), self._streams(), self.summary.files)

    def empty_streams(self, split: str) -> list[str]:
        return [stream for stream in self._streams() if not getattr(self.coverage()[split], stream)]

    def switch_off_absent_streams(self, but: Collection[str] = ()) -> "Plan":
        """For a new run: those that have no source at all, unless the user asked for them."""
        keep = {*but, *self.settings.runtime.required_streams}
        made = product(self.stages, self.summary.coverage.values())
        keep |= {stage.gives for stage, coverage in made if stage.covers(coverage)}
        absent = [s for s in self.summary.absent if s in self._streams() and s not in keep]
        self.settings = self.settings.without(absent)
        if unsaid := [stream for stream in absent if stream not in self.source.switched_off]:
            self.source.switched_off.update(unsaid)
            say(f"{self.source.root} has no {' or '.join(unsaid)}, so storyqa does without.")
        del self.stages
        return self

    def _streams(self) -> list[str]:
        return [stream for stream in STREAMS if getattr(self.settings.streams, stream)]

    def coverage(self) -> dict[str, Coverage]:
        """What the dataset's files give, and what stages make from something else."""
        found = dict(self.summary.coverage)
        for stage, (split, own) in product(self.stages, self.summary.coverage.items()):
            if count := stage.covers(own):
                found[split] = replace(found[split], **{stage.gives: count})
        return found

    def downloads(self) -> list[tuple[str, Part]]:
        """The encoders that are not on this machine, of the stages that have work to do."""
        return [
            (spec.name(self.settings.encoders), spec.part)
            for stage in self.stages
            if (spec := stage.encoder) and not self.encoders.is_here(spec)
            if self.stale(stage, self.wanted(stage))
        ]

    def encoder_digests(self) -> dict[str, str]:
        specs = [
            stage.encoder for stage in self.stages if stage.encoder and stage.encoder.is_pinned
        ]
        return {s.kind: fingerprint(s.inputs(self.encoders.identity(s).digest)) for s in specs}

    def stage_notes(self) -> list[str]:
        """The shards must be fresh."""
        return [note for stage in self.stages for note in stage.notes(self)]

    def text(self, group: str) -> list[ShotText]:
        """The group's text, with any subtitles that stages have made."""
        texts = self.index.text(group)
        for stage, shard in self._shards_giving(["subtitles"], group):
            texts = [stage.revise_text(text, shard) for text in texts]
        return texts

    def shots(self, group: str, given: Collection[str]) -> list[Shot]:
        """The group's shots that show anyone, as revised by the stages that give these things."""
        shots = self.index.shots(group)
        for stage, shard in self._shards_giving(given, group):
            shots = [stage.revise_shot(shot, shard) for shot in shots]
        return [shot for shot in shots if shot.frames]

    def _shards_giving(self, given: Collection[str], group: str) -> Iterator[tuple[Stage, Shard]]:
        for stage in self.stages:
            if stage.gives in given and (path := self.feature_set(stage).shard(group)).exists():
                with Shard(path) as shard:
                    yield stage, shard


def reasons(path: Path, wanted: Inputs, stamps: Stamps, is_complete: bool) -> list[str]:
    """Why the shard at `path` is not the one that `wanted` describes; nothing if it is.

    Without the raw data, `wanted` is not complete, and only what it has can be compared.
    """
    if not path.exists():
        return ["not built yet"]
    if stamps.get(f"/{path.parent.name}/{path.name}", path, _health) != "whole":
        return ["damaged"]
    try:
        with Shard(path) as shard:
            header = shard.header
    except DamagedShardError:
        return ["damaged"]
    if not shard.is_current:
        return ["the format changed"]
    names = (header.inputs | wanted) if is_complete else wanted
    return [f"{name} changed" for name in names if header.inputs.get(name) != wanted.get(name)]


def describe(stage: str, stale: Mapping[str, Sequence[str]]) -> str:
    if not stale:
        return f"{stage}: up to date"
    counts = Counter(reason for why in stale.values() for reason in why)
    shown = [
        reason if count == len(stale) else f"{reason} in {count}"
        for reason, count in counts.most_common(_REASONS_SHOWN)
    ]
    if len(counts) > _REASONS_SHOWN:
        shown.append(f"and {len(counts) - _REASONS_SHOWN} more")
    amount = "" if stage == "index" else f"{counted(len(stale), 'shard')} "
    return f"{stage}: {amount}stale ({'; '.join(shown)})"


def _health(path: str | Path) -> str:
    try:
        with Shard(Path(path)) as shard:
            shard.verify()
    except DamagedShardError:
        return "damaged"
    return "whole"

"""`storyqa features`: brings a dataset's shards up to date, and refuses to use stale ones."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path

from msgspec.structs import replace

from storyqa.features.encoders.hub import announce_downloads
from storyqa.features.faults import UserError, raise_together
from storyqa.features.files import remove_files
from storyqa.features.records import Question
from storyqa.features.shards import DamagedShardError, Held, Records, Shard, write_shard
from storyqa.pipeline.config import Settings, unusual
from storyqa.pipeline.runtime.progress import counted, say
from storyqa.pipeline.stages.plan import Plan
from storyqa.pipeline.stages.reuse import TextStage
from storyqa.pipeline.stages.stage import Stage, all_stages
from storyqa.pipeline.store import sets
from storyqa.pipeline.store.workdir import writing_shards

Stale = dict[str, dict[str, list[str]]]  # for each stage and stale shard, the reasons

_REASONS_SHOWN = 6


def update_features(plan: Plan, stages: Collection[str] = (), replace_data: bool = False) -> Stale:
    """Runs `stages` (all by default) and those that they need, and records the settings."""
    if unknown := set(stages) - {"index", *all_stages()}:
        known = ", ".join(all_stages())
        raise UserError(f"There is no stage {min(unknown)!r}. Use index, {known}.")
    given = plan.settings  # recorded so, in order that a stream is used once the dataset has it
    with writing_shards(plan.work.shards):
        if not replace_data:
            _require_same_dataset(plan)
        raise_together(plan.switch_off_absent_streams().stream_faults())
        return _update(plan, stages, given)


def update_for_run(plan: Plan, allow_empty_streams: bool = False) -> None:
    """Records no setting, so that nothing passes from one run to the next."""
    with writing_shards(plan.work.shards):
        if plan.source.is_present:
            _require_same_dataset(plan)
            raise_together([] if allow_empty_streams else plan.stream_faults())
            _update(plan, (), None)
    if plan.counts.total():
        from storyqa.pipeline.stages.workers import release_encoders

        release_encoders()


def status(plan: Plan) -> Stale:
    """Writes nothing."""
    stale = {stage.name: plan.stale(stage, plan.wanted(stage)) for stage in plan.stages}
    return _stale_index(plan) | stale


def require_fresh(plan: Plan, allow_empty_streams: bool = False, builds: bool = True) -> None:
    """The recorded sets wait for `features`. A run's own sets follow when the run is next used."""
    stale = status(plan)
    raise_together([] if allow_empty_streams else plan.stream_faults())
    # An index that is stale alone means that a file changed and its meaning did not.
    if not (behind := [plan.feature_set(stage) for stage in plan.stages if stale[stage.name]]):
        return
    if builds and plan.source.is_present and not any(one.is_home for one in behind):
        update_for_run(plan, allow_empty_streams)
        return
    lines = [describe(stage, shards) for stage, shards in stale.items() if shards]
    data = "" if _can_update(plan) else " DATA=FOLDER"
    raise UserError(
        "\n  ".join(["The shards are stale:", *lines])
        + f"\nRun `make features WORK={plan.work.path}{data}` (storyqa features)."
    )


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


def try_encoders(plan: Plan, stages: Sequence[Stage]) -> None:
    """An encoder that cannot be had, or cannot work, is refused before any work is done."""
    encoders, untried = plan.encoders, []
    for stage in stages:
        if not (spec := stage.encoder):
            continue
        is_new = encoders.is_new(spec)
        # What a download brings need not be what was recorded under that name.
        if not is_new and encoders.is_here(spec):
            continue
        wanted = plan.wanted(stage)
        if wanted and (is_new or plan.stale(stage, wanted)):
            untried.append(spec)
    announce_downloads(encoders.downloads(untried))
    for spec in untried:
        plan.load(spec)


def _update(plan: Plan, only: Collection[str], recorded: Settings | None) -> Stale:
    """The caller holds the lock."""
    if not _can_update(plan):
        raise UserError(f"The dataset is no longer in {plan.source.root}. Name it: DATA=FOLDER.")
    stages = _with_upstream(plan, only)
    try:
        try_encoders(plan, stages)
        rebuilt = _stale_index(plan)
        say(describe("index", rebuilt["index"]))
        if rebuilt["index"] and isinstance(plan.index, Held):
            path = sets.index_path(plan.work, plan.settings.data)
            write_shard(path, plan.index_inputs, plan.index)
            plan.index = Shard(path)  # what stages need, they read group by group
        _record(plan, stages, recorded)
        return rebuilt | {stage.name: _build(plan, stage) for stage in stages}
    finally:
        plan.source.stamps.save()


def _can_update(plan: Plan) -> bool:
    """Text is encoded from the index, so shards that came without their dataset can follow it."""
    if plan.source.is_present:
        return True
    stale = [all_stages().get(name) for name, shards in status(plan).items() if shards]
    return bool(stale) and all(isinstance(stage, TextStage) for stage in stale)


def _stale_index(plan: Plan) -> Stale:
    why = plan.index_reasons()
    return {"index": {"index": why} if why else {}}


def _build(plan: Plan, stage: Stage) -> dict[str, list[str]]:
    wanted, target = plan.wanted(stage), plan.feature_set(stage)
    plan.source.stamps.save()
    stale = plan.stale(stage, wanted)
    say(describe(stage.name, stale))
    if groups := [group for group in wanted if group in stale]:
        precision = plan.precisions[stage.name]
        with closing(stage.build(plan, groups)) as built:  # which saves what is not yet written
            for group, records in built:
                write_shard(target.shard(group), wanted[group], records, precision)
        remove_files(target.parts())
    # Only now, since a renamed video's records move from one shard to another.
    remove_files(target.shard(group) for group in stale if group not in wanted)
    return stale


def _require_same_dataset(plan: Plan) -> None:
    """Another dataset would take the place of the recorded one's features."""
    work, manifest = plan.work, plan.work.manifest()
    if Path(manifest.data or plan.source.root).resolve() == plan.source.root.resolve():
        return
    for path in work.shards.glob("index*.h5"):
        with suppress(DamagedShardError):
            old, new = _questions(Shard(path)), _questions(plan.index)
            if 2 * len(old & new) >= len(old):
                return
            raise UserError(
                f"{work.path} holds the features of {manifest.data}, and {plan.source.root} lacks "
                f"{len(old - new):,} of its {len(old):,} questions.\n"
                "Give another dataset a work folder of its own: WORK=FOLDER (--work FOLDER).\n"
                "Or replace the dataset here: `make features DATA=FOLDER REPLACE=1` (--replace)."
            )


def _questions(index: Records) -> set[tuple[str, str]]:
    keys = [key for key in index if key.startswith("questions/")]
    return {(one.clip, one.text) for key in keys for one in index.notes(key, list[Question])}


def _with_upstream(plan: Plan, only: Collection[str]) -> list[Stage]:
    chosen = [stage for stage in plan.stages if not only or stage.name in only]
    for stage in chosen:
        chosen += [earlier for earlier in plan.upstream(stage) if earlier not in chosen]
    return [stage for stage in plan.stages if stage in chosen]


def _record(plan: Plan, stages: Sequence[Stage], recorded: Settings | None) -> None:
    manifest = plan.work.manifest()
    found = list(dict.fromkeys(plan.encoders.identity(s.encoder) for s in stages if s.encoder))
    manifest = replace(
        manifest,
        data=str(plan.source.root),
        settings=recorded.recorded() if recorded else manifest.settings,
        identities=[*(one for one in manifest.identities if one not in found), *found],
        sets=manifest.sets | {plan.feature_set(s).name: _in_words(plan, s) for s in stages},
    )
    sets.record(plan.work, manifest, [plan.feature_set(s) for s in plan.stages if recorded])


def _in_words(plan: Plan, stage: Stage) -> str:
    """What the stage's set is made with."""
    words = [plan.settings.encoders.imported] if stage.name == "imported" else []
    for spec in filter(None, (one.encoder for one in (stage, *plan.upstream(stage)))):
        identity = plan.encoders.identity(spec)
        size = "" if identity.size in (0, 224) else f" at {identity.size} pixels"
        words.append(identity.name + size)
    words += [f"data.{name}={value}" for name, value in unusual(plan.settings.data).items()]
    return ", ".join(words)

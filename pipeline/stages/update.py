"""`storyqa features`: brings the shards up to date, and does nothing else.

Encoders are imported where they are needed: torch takes longer to import than a check takes.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from storyqa.features.encoders.hub import announce_downloads
from storyqa.features.faults import UserError, raise_together
from storyqa.features.files import remove_files
from storyqa.features.shards import DamagedShardError, write_shard
from storyqa.pipeline.config import Settings
from storyqa.pipeline.runtime.progress import say
from storyqa.pipeline.stages.index import Index
from storyqa.pipeline.stages.plan import Plan, describe
from storyqa.pipeline.stages.source import DataSource
from storyqa.pipeline.stages.stage import Stage
from storyqa.pipeline.stages.table import all_stages
from storyqa.pipeline.store import sets
from storyqa.pipeline.store.workdir import WorkFolder

Stale = dict[str, dict[str, list[str]]]  # for each stage and stale shard, the reasons


@dataclass
class Outcome:
    questions: dict[str, int] = field(default_factory=dict)
    rebuilt: dict[str, dict[str, list[str]]] = field(default_factory=dict)  # stage, shard, reasons
    counts: dict[str, int] = field(
        default_factory=lambda: {s.counted_as: 0 for s in all_stages().values() if s.counted_as}
    )


def update_features(
    work: WorkFolder,
    settings: Settings,
    data: str | Path | None = None,
    stages: Collection[str] = (),
    replace_data: bool = False,
) -> Outcome:
    """Runs `stages` (all by default) and those that they need, and records the settings."""
    if unknown := set(stages) - {"index", *all_stages()}:
        raise UserError(
            f"There is no stage {min(unknown)!r}. Use index, {', '.join(all_stages())}."
        )
    with work.writing_shards():
        plan = Plan(work, settings, DataSource(work, data))
        if not replace_data:
            require_same_dataset(plan)
        raise_together(plan.switch_off_absent_streams().stream_faults())
        # Recorded as given, so that a stream is used once the dataset has it.
        return update(plan, stages, recorded=settings)


def update_for_run(plan: Plan, allow_empty_streams: bool = False) -> None:
    """Records no setting, so that nothing passes from one run to the next."""
    with plan.work.writing_shards():
        if plan.source.is_present:
            require_same_dataset(plan)
            raise_together([] if allow_empty_streams else plan.stream_faults())
            outcome = update(plan)
            if any(outcome.counts.values()):
                from storyqa.pipeline.stages.workers import release_encoders

                release_encoders()


def update(
    plan: Plan,
    only: Collection[str] = (),
    recorded: Settings | None = None,
    report: Callable[[str], None] = say,
) -> Outcome:
    """The caller holds the lock."""
    if not plan.source.is_present:
        raise UserError(f"The dataset is no longer in {plan.source.root}. Name it: DATA=FOLDER.")
    outcome, work = Outcome(plan.summary.split_sizes()), plan.work
    try:
        stages = _with_upstream(plan, only)
        announce_downloads([] if only else plan.downloads())
        for stage in stages:
            try_encoder(plan, stage)
        why = plan.index_reasons()
        outcome.rebuilt["index"] = {"index": why} if why else {}
        report(describe("index", outcome.rebuilt["index"]))
        if why and isinstance(records := plan.index.content, Mapping):
            write_shard(sets.index_path(work, plan.settings.data), plan.index_inputs, records)
            del plan.index, records  # what later stages need, they read group by group
        _record(plan, stages, recorded)
        for stage in stages:
            wanted, target = plan.wanted(stage), plan.feature_set(stage)
            plan.source.stamps.save()
            stale = outcome.rebuilt[stage.name] = plan.stale(stage, wanted)
            report(describe(stage.name, stale))
            remove_files(target.shard(group) for group in stale if group not in wanted)
            if to_build := {group: own for group, own in wanted.items() if group in stale}:
                count = stage.build(plan, to_build)
                if stage.counted_as:
                    outcome.counts[stage.counted_as] += count
    finally:
        plan.source.stamps.save()
    return outcome


def try_encoder(plan: Plan, stage: Stage) -> None:
    """An encoder that cannot be had, or cannot work, is refused before any work is done."""
    if not (spec := stage.encoder):
        return
    is_new = plan.encoders.is_new(spec)
    # What a download brings need not be what was recorded under that name.
    may_differ = is_new or not plan.encoders.is_here(spec)
    if may_differ and (wanted := plan.wanted(stage)) and (is_new or plan.stale(stage, wanted)):
        from storyqa.pipeline.stages.workers import load_encoder

        load_encoder(spec, plan)


def require_same_dataset(plan: Plan) -> None:
    """Another dataset would take the place of the recorded one's features."""
    work, manifest = plan.work, plan.work.manifest()
    if Path(manifest.data or plan.source.root).resolve() == plan.source.root.resolve():
        return
    for path in work.shards.glob("index*.h5"):
        with suppress(DamagedShardError):
            old, new = _questions(Index(lambda: path)), _questions(plan.index)  # noqa: B023
            if 2 * len(old & new) >= len(old):
                return
            raise UserError(
                f"{work.path} holds the features of {manifest.data}, and {plan.source.root} lacks "
                f"{len(old - new):,} of its {len(old):,} questions.\n"
                "Give another dataset a work folder of its own: WORK=FOLDER (--work FOLDER).\n"
                "Or replace the dataset here: `make features DATA=FOLDER REPLACE=1` (--replace)."
            )


def _questions(index: Index) -> set[tuple[str, str]]:
    groups = index.summary.groups
    return {(one.clip, one.text) for group in groups for one in index.questions(group)}


def _with_upstream(plan: Plan, only: Collection[str]) -> list[Stage]:
    chosen = [stage for stage in plan.stages if not only or stage.name in only]
    for stage in chosen:
        chosen += [earlier for earlier in plan.upstream(stage) if earlier not in chosen]
    return [stage for stage in plan.stages if stage in chosen]


def _record(plan: Plan, stages: Sequence[Stage], recorded: Settings | None) -> None:
    manifest, data = plan.work.manifest(), sets.unusual(plan.settings.data)
    specs = [stage.encoder for stage in stages if stage.encoder]
    found = list(dict.fromkeys(map(plan.encoders.identity, specs)))
    described = {
        plan.feature_set(stage).name: ", ".join(
            [
                *filter(None, (one.describe(plan) for one in (stage, *plan.upstream(stage)))),
                *(f"data.{name}={value}" for name, value in data.items()),
            ]
        )
        for stage in stages
    }
    manifest = replace(
        manifest,
        data=str(plan.source.root),
        settings=recorded.recorded() if recorded else manifest.settings,
        identities=[*(one for one in manifest.identities if one not in found), *found],
        sets=manifest.sets | described,
    )
    homes = [plan.feature_set(stage) for stage in plan.stages if recorded]
    sets.record(plan.work, manifest, homes)


def status(plan: Plan) -> Stale:
    """Writes nothing."""
    why = plan.index_reasons()
    stale = {stage.name: plan.stale(stage, plan.wanted(stage)) for stage in plan.stages}
    return {"index": {"index": why} if why else {}, **stale}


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
    data = "" if plan.source.is_present else " DATA=FOLDER"
    raise UserError(
        "\n  ".join(["The shards are stale:", *lines])
        + f"\nRun `make features WORK={plan.work.path}{data}` (storyqa features)."
    )

"""Which settings a `train` command means. Nothing here waits for torch."""

from collections.abc import Sequence
from pathlib import Path

from storyqa.pipeline.config import Settings, changed
from storyqa.pipeline.layers import layered
from storyqa.pipeline.stages.index import DataSource
from storyqa.pipeline.stages.plan import Plan
from storyqa.pipeline.store.checkpoint import Checkpoint
from storyqa.pipeline.store.runs import Run, RunRecord
from storyqa.pipeline.store.workdir import WorkFolder


def training_settings(
    work: WorkFolder,
    run: Run,
    configs: Sequence[str],
    sets: Sequence[str],
    restart: bool = False,
    start_from: str = "",
) -> Settings:
    """A run goes on with its own settings. A new one starts from those that `features` recorded."""
    start = Path(start_from).expanduser()
    if start_from and not start.is_file():
        start = Run.named(work, start_from).path
    base = work.manifest().settings
    if run.continues(restart):
        base = run.record().settings
    elif start.is_file():
        base = Run(start.parent).settings(Checkpoint(start))
    elif start_from:
        base = Run(start).settings(Run(start).best_checkpoint())
    elif run.has_record and not (restart or run.has_checkpoint):  # stopped before its first save
        asks_anew = changed(base, layered(base, configs, sets))
        if not asks_anew:
            base = run.record().settings
    if start_from:
        base = base.updated({"train.start_from": str(start)})
    return layered(base, configs, sets)


def training_plan(
    work: WorkFolder, run: Run, settings: Settings, source: DataSource, restart: bool
) -> Plan:
    """Refuses changed settings before any shard is built for them."""
    run.require_room()
    if not run.continues(restart):
        return Plan(work, settings, source).switch_off_absent_streams()
    own = run.record().settings.streams
    plan = Plan(work, settings, source, run.pinned_encoders(settings))
    if settings.streams != own:  # it may have been begun without a stream that had no source
        plan.switch_off_absent_streams(but=own.on)
    run.require_same(RunRecord(plan.settings, inputs={}))
    return plan

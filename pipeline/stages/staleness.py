"""Which shards are stale, and why."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from storyqa.features.faults import UserError
from storyqa.features.shards import DamagedShardError, Shard
from storyqa.pipeline.progress import counted
from storyqa.pipeline.stages.index import Summary, build_index, indexed_summary
from storyqa.pipeline.stages.sources import Inputs, Sources

UNWANTED = "no question needs it any more"
_REASONS_SHOWN = 6


class Status(NamedTuple):
    summary: Summary
    stale: dict[str, dict[str, list[str]]]  # for each stage and stale shard, the reasons


def reasons(sources: Sources, path: Path, wanted: Inputs) -> list[str]:
    """Why the shard at `path` is not the one that `wanted` describes; nothing if it is."""
    if not path.exists():
        return ["not built yet"]
    if sources.stamps.get(f"/{path.relative_to(sources.work.path)}", path, _health) != "whole":
        return ["damaged"]
    try:
        with Shard(path) as shard:
            header = shard.header
    except DamagedShardError:
        return ["damaged"]
    if not shard.is_current:
        return ["the format changed"]
    # Without the raw data, only some inputs can be compared.
    names = (header.inputs | wanted) if sources.has_raw_data else wanted
    return [f"{name} changed" for name in names if header.inputs.get(name) != wanted.get(name)]


def stale_shards(
    sources: Sources, stage: str, wanted: Mapping[str, Inputs]
) -> dict[str, list[str]]:
    found = {
        name: reasons(sources, sources.work.shard(stage, name), inputs)
        for name, inputs in wanted.items()
    }
    found |= {name: [UNWANTED] for name in sources.work.shard_names(stage) if name not in wanted}
    return {name: why for name, why in found.items() if why}


def status(sources: Sources) -> Status:
    """Writes nothing. A stale index is rebuilt in memory, to see which shards it reaches."""
    why = reasons(
        sources, sources.work.index, sources.index_inputs() if sources.has_raw_data else {}
    )
    if why and not sources.has_raw_data:
        raise UserError(
            f"{sources.work.index} is {why[0]}, and the raw data is not in {sources.root}. "
            "Run `make features DATA=FOLDER`."
        )
    if why:
        summary = build_index(sources.read(), sources.format).summary
    else:
        with Shard(sources.work.index) as index:
            summary = indexed_summary(index)
    stale = {"index": {"index": why} if why else {}}
    if not sources.has_raw_data and sources.settings.data != sources.recipe.settings.data:
        stale["index"] = {"index": ["the data settings changed"]}
    for stage in sources.stages(summary):
        stale[stage] = stale_shards(sources, stage, sources.wanted(stage, summary))
    return Status(summary, stale)


def require_fresh(sources: Sources) -> Summary:
    summary, stale = status(sources)
    sources.require_streams(summary)
    # An index that is stale alone means that a file changed and its meaning did not.
    if sources.has_raw_data and not any(stale[stage] for stage in sources.stages(summary)):
        return summary
    if lines := [describe(stage, shards) for stage, shards in stale.items() if shards]:
        data = "" if sources.has_raw_data else " DATA=FOLDER"
        raise UserError(
            "\n  ".join(["The shards are stale, or were made with other settings:", *lines])
            + f"\nRun `make features WORK={sources.work.path}{data}` (storyqa features), "
            "with any CONFIG and SET that you gave here."
        )
    return summary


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

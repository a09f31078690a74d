"""`storyqa features`: brings the shards up to date, and does nothing else.

Encoders are imported where they are needed: torch takes longer to import than a check takes.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from storyqa.features.faults import UserError
from storyqa.features.shards import Shard, write_shard
from storyqa.features.tokens import token_records
from storyqa.pipeline.config import Settings
from storyqa.pipeline.progress import say
from storyqa.pipeline.stages.boxes import build_boxes, build_detections
from storyqa.pipeline.stages.index import (
    Summary,
    build_index,
    indexed_questions,
    indexed_summary,
    indexed_text,
)
from storyqa.pipeline.stages.sources import Inputs, Sources
from storyqa.pipeline.stages.staleness import describe, reasons, stale_shards
from storyqa.pipeline.workdir import Recipe, WorkFolder

_ENCODER_OF = {"tokens": "text", "detections": "detector", "boxes": "image"}


@dataclass
class Outcome:
    questions: dict[str, int] = field(default_factory=dict)
    rebuilt: dict[str, dict[str, list[str]]] = field(default_factory=dict)  # stage, shard, reasons
    crops_encoded: int = 0
    frames_searched: int = 0  # by the detector


def update_features(
    work: WorkFolder,
    settings: Settings,
    data: str | Path | None = None,
    stages: Collection[str] = (),
) -> Outcome:
    """Runs `stages` (all by default) and those that they need, and records the settings."""
    with work.writing_shards():
        sources = Sources(work, settings, data)
        if not sources.has_raw_data:
            raise UserError(f"The dataset is no longer in {sources.root}. Name it: DATA=FOLDER.")
        return update_from(sources, stages, settings.recorded())


def update_for_training(
    work: WorkFolder, settings: Settings, data: str | Path | None = None
) -> None:
    """Records only what the shards depend on, so that one run's model does not pass to the next."""
    with work.writing_shards():
        sources = Sources(work, settings, data)
        if sources.recipe.data:
            settings = replace(
                sources.recipe.settings, data=settings.data, encoders=settings.encoders
            )
        if sources.has_raw_data:
            update_from(sources, (), settings.recorded())
    from storyqa.pipeline.stages.workers import release_encoders

    release_encoders()


def update_from(
    sources: Sources, only: Collection[str], recorded: Settings, report: Callable[[str], None] = say
) -> Outcome:
    """The caller holds the lock."""
    outcome, work = Outcome(), sources.work
    try:
        summary = _update_index(sources, outcome)
        report(describe("index", outcome.rebuilt["index"]))
        outcome.questions = summary.split_sizes()
        stages = [
            stage
            for stage in sources.stages(summary)
            if not only or stage in only or (stage == "detections" and "boxes" in only)
        ]
        wanted = {stage: _wanted(sources, stage, summary) for stage in stages}
        work.record(Recipe(str(sources.root), recorded, sources.encoders))
        sources.stamps.save()
        for stage in stages:
            stale = outcome.rebuilt[stage] = stale_shards(sources, stage, wanted[stage])
            report(describe(stage, stale))
            for name in stale.keys() - wanted[stage].keys():
                work.shard(stage, name).unlink()
            to_build = {name: inputs for name, inputs in wanted[stage].items() if name in stale}
            if not to_build:
                continue
            with Shard(work.index) as index:
                if stage == "tokens":
                    _build_tokens(sources, index, to_build)
                elif stage == "detections":
                    outcome.frames_searched = build_detections(sources, index, summary, to_build)
                else:
                    outcome.crops_encoded = build_boxes(sources, index, summary, to_build)
    finally:
        sources.stamps.save()
    return outcome


def _update_index(sources: Sources, outcome: Outcome) -> Summary:
    path, inputs = sources.work.index, sources.index_inputs()
    why = reasons(sources, path, inputs)
    outcome.rebuilt["index"] = {"index": why} if why else {}
    if why:
        summary, records = build_index(sources.read(), sources.format)
    else:
        with Shard(path) as index:
            summary = indexed_summary(index)
    sources.require_streams(summary)
    if why:
        write_shard(path, inputs, records)
    return summary


def _wanted(sources: Sources, stage: str, summary: Summary) -> dict[str, Inputs]:
    """Tries a new encoder first, so that one which cannot work is refused before any work."""
    kind = _ENCODER_OF[stage]
    is_new = sources.identity(kind) != sources.recipe.encoders.get(kind)
    # What a download brings need not be what was recorded under that name.
    if is_new or (
        not sources.has(kind) and stale_shards(sources, stage, sources.wanted(stage, summary))
    ):
        from storyqa.pipeline.stages.workers import load_encoder

        load_encoder(kind, sources)
    return sources.wanted(stage, summary)


def _build_tokens(sources: Sources, index: Shard, wanted: Mapping[str, Inputs]) -> None:
    from storyqa.features.encoders.tokenizer import Tokenizer

    tokenize = Tokenizer(sources.location("text"))
    for name, inputs in wanted.items():
        records = token_records(indexed_questions(index, name), indexed_text(index, name), tokenize)
        write_shard(sources.work.shard("tokens", name), inputs, records)

"""What an answer should say of the clip: what it lacks, and how much of it the model saw."""

from collections.abc import Sequence

from storyqa.model.example import STREAMS, Example, Segment
from storyqa.model.selection import distinct, token_count
from storyqa.pipeline.config import Settings
from storyqa.pipeline.models.registry import builder_for
from storyqa.pipeline.runtime.progress import counted
from storyqa.pipeline.runtime.tables import clock

_LACKS = {
    "subtitles": "none (--subtitles)",
    "meta": "no behaviours or emotions (--boxes)",
    "video": "nobody in view",
}


def notes_on_streams(example: Example, settings: Settings, is_trained: bool) -> list[str]:
    present = dict(zip(STREAMS, example.streams, strict=True))
    lacking = [s for s in STREAMS if getattr(settings.streams, s) and not present[s]]
    if is_trained:
        return [f"the run was trained with {s}, and this clip has {_LACKS[s]}." for s in lacking]
    return ["this clip has no subtitles (--subtitles)."] * ("subtitles" in lacking)


def notes_on_limits(example: Example, settings: Settings) -> list[str]:
    builder, limits = builder_for(settings), settings.model
    if builder.searches:
        lines = [*example.subtitles, *example.meta]
        searched = (
            f"it searched all {counted(len(lines), 'line')}, and read the {limits.max_tokens}"
        )
        note = f"{searched} tokens that fit the question best (model.max_tokens)."
        return [note] * (token_count(lines) > limits.max_tokens)
    kept = builder.within_limits(example, settings)
    meta = example.meta if settings.story.time else distinct(example.meta)
    notes = _cut("subtitles", example.subtitles, kept.subtitles) + _cut("meta", meta, kept.meta)
    if len(kept.boxes) < len(example.boxes):
        seen = f"{len(kept.boxes):,} of {len(example.boxes):,}"
        notes.append(f"the model's limits cut the boxes to {seen}, taken from the whole clip.")
    return notes


def _cut(stream: str, whole: Sequence[Segment], kept: Sequence[Segment]) -> list[str]:
    if not (lost := token_count(whole) - token_count(kept)):
        return []
    reach = f", from {clock(kept[0].start)} to {clock(kept[-1].end)}" if kept else ""
    return [
        f"the model's limits dropped {100 * lost // token_count(whole) or 'under 1'}% of the "
        f"{stream}. It read {len(kept):,} of {counted(len(whole), 'line')}{reach}. "
        "Narrow the clip with --start and --end, or ask the ready model."
    ]

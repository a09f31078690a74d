"""What `ask` gives back, with notes on what the clip lacks and on how much of it was read."""

from collections.abc import Sequence

from msgspec import Struct

from storyqa.features.records import Rect
from storyqa.model.example import STREAMS, Evidence, Example, Segment, token_count
from storyqa.model.selection import distinct
from storyqa.pipeline.config import Settings
from storyqa.pipeline.models.builder import builder_for
from storyqa.pipeline.runtime.progress import clock, counted

_LEAST_SHOWN = 0.005  # a line with less would be listed at 0%

_LACKS = {
    "subtitles": "none (--subtitles)",
    "meta": "no behaviours or emotions (--boxes)",
    "video": "nobody in view",
}


class Moment(Struct):
    stream: str
    start: float
    end: float
    attention: float  # its share of the attention; not the effect of removing it
    text: str
    character: str
    rect: Rect | None

    @classmethod
    def of(cls, evidence: Evidence) -> Moment:
        stream, segment, weight = evidence
        rect = segment.origin.rect if segment.origin else None
        return cls(
            stream, segment.start, segment.end, weight, segment.text, segment.character, rect
        )

    def __str__(self) -> str:
        place = f" at {tuple(map(round, self.rect))}" if self.rect else ""
        shown = self.text or f"{self.character or 'the whole frame'}{place}"
        return f"  {self.attention:4.0%}  {clock(self.start):>7}  {self.stream:9}  {shown}"


class Answer(Struct):
    options: list[str]
    probabilities: list[float]
    prediction: int
    moments: list[Moment]
    notes: list[str]
    crops_encoded: int
    model: str = ""  # a run's folder, or the preset that answered untrained

    def __str__(self) -> str:
        lines = []
        for number, option in enumerate(self.options):
            mark = ">" if number == self.prediction else " "
            lines.append(f"{mark} {self.probabilities[number]:6.1%}  {option}")
        if self.moments:
            lines.append("\nWhat it went by, with the share of its attention:")
        lines += [str(one) for one in self.moments if one.attention >= _LEAST_SHOWN or not one.text]
        return "\n".join([*lines, *self.notes, f"Answered by {self.model}."])


def notes_on(example: Example, settings: Settings, is_trained: bool) -> list[str]:
    present = dict(zip(STREAMS, example.streams, strict=True))
    lacking, notes = [stream for stream in settings.streams.on if not present[stream]], []
    if is_trained:
        notes = [f"the run was trained with {s}, and this clip has {_LACKS[s]}." for s in lacking]
    elif "subtitles" in lacking:
        notes = ["this clip has no subtitles (--subtitles)."]
    return notes + _notes_on_limits(example, settings)


def _notes_on_limits(example: Example, settings: Settings) -> list[str]:
    builder, limits = builder_for(settings), settings.model
    if builder.searches:
        lines = [*example.subtitles, *example.meta]
        note = (
            f"it searched all {counted(len(lines), 'line')}, and read the {limits.max_tokens} "
            "tokens that fit the question best (model.max_tokens)."
        )
        return [note] if token_count(lines) > limits.max_tokens else []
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
        "Narrow the clip with --start and --end, or ask the thorough model."
    ]

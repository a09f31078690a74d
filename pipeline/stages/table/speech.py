"""Transcribes the videos that have sound and no subtitles."""

from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from storyqa.features.encoders.hub import SPEECH_MODEL
from storyqa.features.files import fingerprint
from storyqa.features.media.footage import parts_around, shot_place
from storyqa.features.records import Line, Shot
from storyqa.features.shards import Record, Shard
from storyqa.features.tokens import ShotText
from storyqa.pipeline.config import Settings
from storyqa.pipeline.stages.encoders import EncoderSpec
from storyqa.pipeline.stages.index import Coverage, Summary
from storyqa.pipeline.stages.per_shot import ShotStage
from storyqa.pipeline.stages.plan import Plan


class TranscriberSpec(EncoderSpec):
    kind, title, part, tolerates_bf16 = "speech", "the speech recogniser", SPEECH_MODEL, True
    is_pinned = False

    def load(self, location: Path, size: int, device: Any, dtype: Any) -> Any:
        from storyqa.features.encoders.speech import Transcriber

        return Transcriber(location, device, dtype)


class _Heard(Struct):
    pixels: str
    lines: list[Line]


class Speech(ShotStage):
    name, gives, counted_as = "speech", "subtitles", "minutes_transcribed"
    encoder, label, unit, frame_cost = TranscriberSpec(), "Transcribing", "minute", 384

    def is_used(self, settings: Settings, summary: Summary) -> bool:
        return settings.streams.subtitles and bool(settings.encoders.speech and summary.spoken)

    def covers(self, coverage: Coverage) -> int:
        return coverage.subtitles + coverage.sound

    def contents(self, plan: Plan, group: str) -> tuple[str, list[str]]:
        parts = self.shots(plan, group)
        return fingerprint(parts), self.files_of(parts)

    def shots(self, plan: Plan, group: str) -> list[Shot]:
        shots = [text.id for text in plan.index.text(group)]
        spoken = [shot for shot in shots if shot_place(shot)[0] in plan.summary.spoken]
        return list(dict.fromkeys(part for shot in spoken for part in parts_around(shot)))

    def record(self, shot: Shot, pixels: str, results: list[Any]) -> Record:
        return Record(_Heard(pixels, results[0]))

    def revise_text(self, text: ShotText, shard: Shard) -> ShotText:
        parts = [shard.notes(part.id, _Heard) for part in parts_around(text.id) if part.id in shard]
        _, (start, end) = shot_place(text.id)
        lines = [
            one for part in parts for one in part.lines if one.start < end and one.end >= start
        ]
        return replace(text, subtitles=sorted(lines)) if parts else text

    def notes(self, plan: Plan) -> list[str]:
        texts = (text for group in plan.summary.groups for text in plan.text(group))
        heard = {shot_place(text.id)[0] for text in texts if text.subtitles} & plan.summary.spoken
        name, (first, *others) = Path(self.describe(plan)).name, plan.summary.spoken
        if others:
            found = f"It found speech in {len(heard):,} of the {len(others) + 1:,}"
            return [f"Videos without subtitles were transcribed by {name}. {found}."]
        fate = f"{name} transcribed its speech" if heard else "no speech was found in it"
        return [f"{first} has no subtitles, and {fate}."]


STAGE = Speech()

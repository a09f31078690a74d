"""The stages of text: transcripts, token ids, and vectors of sentences and of options."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar

from msgspec.structs import replace

from storyqa.features import tokens
from storyqa.features.encoders.families import read_config, sentence_reading
from storyqa.features.encoders.hub import SPEECH_MODEL, TEXT_MODEL, TOKENIZER
from storyqa.features.files import fingerprint
from storyqa.features.media.footage import parts_around, shot_place
from storyqa.features.records import Inventory, Line, Shot
from storyqa.features.shards import Record, Records
from storyqa.model.ready import wording
from storyqa.pipeline.config import Settings
from storyqa.pipeline.stages.encoders import EncoderSpec, Inputs
from storyqa.pipeline.stages.reuse import (
    ContentNotes,
    ShotStage,
    TextNotes,
    TextStage,
    files_of,
    shot_inputs,
)
from storyqa.pipeline.stages.stage import Built, Contents, Coverage, Job, Stage
from storyqa.pipeline.stages.table.pictures import ImageEncoderSpec
from storyqa.pipeline.store.workdir import Identity


class TranscriberSpec(EncoderSpec):
    kind, title, part, tolerates_bf16 = "speech", "the speech recogniser", SPEECH_MODEL, True
    loader, is_pinned = "storyqa.features.encoders.speech:Transcriber", False


class _Heard(ContentNotes):
    lines: list[Line]


class Speech(ShotStage):
    """Transcribes the videos that have sound and no subtitles."""

    name, gives, counted_as = "speech", "subtitles", "minutes_transcribed"
    encoder, label, unit, frame_cost = TranscriberSpec(), "Transcribing", "minute", 384

    def is_used(self, settings: Settings, inventory: Inventory) -> bool:
        return settings.streams.subtitles and bool(settings.encoders.speech and inventory.spoken)

    def covers(self, coverage: Coverage) -> int:
        return coverage.subtitles + coverage.sound

    def inputs(self, job: Job, group: str, contents: Contents) -> Inputs | None:
        parts = self.shots(job, group)
        return shot_inputs(job, fingerprint(parts), files_of(parts))

    def shots(self, job: Job, group: str) -> list[Shot]:
        videos = set(job.inventory.spoken)
        spoken = [text.id for text in job.text(group, ()) if shot_place(text.id)[0] in videos]
        return list(dict.fromkeys(part for shot in spoken for part in parts_around(shot)))

    def record(self, shot: Shot, content: str, results: list[Any]) -> Record:
        return Record(_Heard(content, results[0]))

    def revise_text(self, text: tokens.ShotText, records: Records) -> tokens.ShotText:
        parts = [
            records.notes(one.id, _Heard) for one in parts_around(text.id) if one.id in records
        ]
        _, (start, end) = shot_place(text.id)
        lines = [
            one for part in parts for one in part.lines if one.start < end and one.end >= start
        ]
        return replace(text, subtitles=sorted(lines)) if parts else text

    def notes(self, job: Job) -> list[str]:
        name, spoken = Path(job.encoders.identity(self.encoder).name).name, job.inventory.spoken
        heard = transcripts(job)
        if len(spoken) > 1:
            found = f"It found speech in {len(heard):,} of the {len(spoken):,}"
            return [f"Videos without subtitles were transcribed by {name}. {found}."]
        fate = f"{name} transcribed its speech" if heard else "no speech was found in it"
        return [f"{spoken[0]} has no subtitles, and {fate}."]


def transcripts(job: Job) -> dict[str, set[Line]]:
    """Of the videos in which speech was found."""
    found: dict[str, set[Line]] = {video: set() for video in job.inventory.spoken}
    for text in (text for group in job.groups for text in job.text(group)):
        found.get(shot_place(text.id)[0], set()).update(text.subtitles)
    return {video: lines for video, lines in found.items() if lines}


class TokenizerSpec(EncoderSpec):
    kind, title, part = "text", "the tokenizer", TOKENIZER
    loader = "storyqa.features.encoders.pretrained:Tokenizer"
    versions: ClassVar[Inputs] = {"text preprocessing": tokens.PREPROCESSING}


def tokenizer(job: Job) -> Any:
    """Not by `job.load`, whose devices and kernels take a second to import."""
    return _tokenizer(job.encoders.location(TOKENS.encoder), job.encoders.identity(TOKENS.encoder))


@lru_cache(maxsize=1)
def _tokenizer(location: Path, _: Identity) -> Any:
    return resolve_name(TokenizerSpec.loader)(location)


class Tokens(Stage):
    """Questions, subtitles and meta sentences with their token ids. Examples begin as these."""

    name, needs = "tokens", ("subtitles",)
    encoder = TokenizerSpec()

    def is_used(self, settings: Settings, inventory: Inventory) -> bool:
        return True

    def inputs(self, job: Job, group: str, contents: Contents) -> Inputs:
        return {"questions": contents.questions, "subtitles or meta": contents.text}

    def build(self, job: Job, groups: Sequence[str]) -> Built:
        tokenize, files = tokenizer(job), job.inventory.files
        for group in groups:
            yield (
                group,
                tokens.token_records(job.questions(group), job.text(group), tokenize, files),
            )


class SentenceEncoderSpec(EncoderSpec):
    kind, title, part = "sentences", "the sentence encoder", TEXT_MODEL
    loader = "storyqa.features.encoders.text:SentenceEncoder"

    def reading(self, location: Path, size: int) -> object:
        """None for one that storyqa always read so, whose shards and runs stay valid."""
        took_first = read_config(location / "1_Pooling").get("pooling_mode_cls_token")
        reading = sentence_reading(location)
        return None if reading == ("cls" if took_first else "mean", "") else reading


class Sentences(TextStage):
    """A vector for each sentence of the subtitles and the meta stream, and for each question."""

    name, needs, label = wording.AS_SENTENCE, ("subtitles",), "Encoding sentences"
    encoder = SentenceEncoderSpec()
    question_texts = staticmethod(wording.question_texts)
    option_texts = staticmethod(wording.option_for_lines)

    def line_notes(self, job: Job, group: str) -> dict[str, TextNotes]:
        return {
            tokens.shot_key(shot.id): [(line, wording.sentences(line)) for line in shot.pieces()]
            for shot in job.text(group)
        }

    def inputs(self, job: Job, group: str, contents: Contents) -> Inputs:
        return super().inputs(job, group, contents) | {"subtitles or meta": contents.text}


class TextTowerSpec(ImageEncoderSpec):
    part, loader = TEXT_MODEL, "storyqa.features.encoders.text:TextTower"
    load = EncoderSpec.load


class OptionsAsPictures(TextStage):
    """A vector for each option in the image encoder's own space, to be matched with pictures."""

    name, label, encoder = wording.AS_PICTURE, "Encoding options", TextTowerSpec()
    question_texts = staticmethod(wording.question_texts)
    option_texts = staticmethod(wording.option_for_frames)

    def is_used(self, settings: Settings, inventory: Inventory) -> bool:
        return super().is_used(settings, inventory) and settings.streams.video


SPEECH, TOKENS, SENTENCES, OPTIONS = Speech(), Tokens(), Sentences(), OptionsAsPictures()

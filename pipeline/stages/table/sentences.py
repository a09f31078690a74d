"""A vector for each sentence of the subtitles and the meta stream, and for each question."""

from pathlib import Path
from typing import Any

from storyqa.features.encoders.families import read_config, sentence_reading
from storyqa.features.encoders.hub import TEXT_MODEL
from storyqa.features.tokens import shot_key
from storyqa.model.ready import search
from storyqa.pipeline.stages.encoders import EncoderSpec
from storyqa.pipeline.stages.per_text import Notes, TextStage
from storyqa.pipeline.stages.plan import Plan
from storyqa.pipeline.stages.source import Inputs


class SentenceEncoderSpec(EncoderSpec):
    kind, title, part = "sentences", "the sentence encoder", TEXT_MODEL

    def reading(self, location: Path, size: int) -> object:
        """None for one that storyqa always read so, whose shards and runs stay valid."""
        took_first = read_config(location / "1_Pooling").get("pooling_mode_cls_token")
        reading = sentence_reading(location)
        return None if reading == ("cls" if took_first else "mean", "") else reading

    def load(self, location: Path, size: int, device: Any, dtype: Any) -> Any:
        from storyqa.features.encoders.text import SentenceEncoder

        return SentenceEncoder(location, device, dtype)


class Sentences(TextStage):
    name, needs, label = "sentences", ("subtitles",), "Encoding sentences"
    encoder = SentenceEncoderSpec()

    def question_texts(self, question: str) -> list[str]:
        return search.question_for_lines(question)

    def option_texts(self, question: str, option: str) -> list[str]:
        return search.option_for_lines(question, option)

    def line_notes(self, plan: Plan, group: str) -> dict[str, Notes]:
        return {
            shot_key(shot.id): [(line, search.sentences(line)) for line in shot.pieces()]
            for shot in plan.text(group)
        }

    def inputs(self, plan: Plan, group: str) -> Inputs:
        return super().inputs(plan, group) | {"subtitles or meta": plan.summary.groups[group].text}


STAGE = Sentences()

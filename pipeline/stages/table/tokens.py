"""Questions, subtitles and meta sentences with their token ids. Every split is read from these."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from storyqa.features import tokens
from storyqa.features.encoders.hub import TOKENIZER
from storyqa.features.shards import write_shard
from storyqa.pipeline.config import Settings
from storyqa.pipeline.stages.encoders import EncoderSpec
from storyqa.pipeline.stages.index import Summary
from storyqa.pipeline.stages.plan import Plan
from storyqa.pipeline.stages.source import Inputs
from storyqa.pipeline.stages.stage import Stage


class TokenizerSpec(EncoderSpec):
    kind, title, part = "text", "the tokenizer", TOKENIZER

    def inputs(self, digest: str) -> Inputs:
        return {self.title: digest, "text preprocessing": tokens.PREPROCESSING}

    def load(self, location: Path, *_: Any, **__: Any) -> Any:
        from storyqa.features.encoders.pretrained import Tokenizer

        return Tokenizer(location)


class Tokens(Stage):
    name, needs = "tokens", ("subtitles",)
    encoder = TokenizerSpec()

    def is_used(self, settings: Settings, summary: Summary) -> bool:
        return True

    def inputs(self, plan: Plan, group: str) -> Inputs:
        own = plan.summary.groups[group]
        return {"questions": own.questions, "subtitles or meta": own.text}

    def build(self, plan: Plan, wanted: Mapping[str, Inputs]) -> int:
        tokenize = self.encoder.load(plan.encoders.location(self.encoder))
        for group, inputs in wanted.items():
            questions, text = plan.index.questions(group), plan.text(group)
            records = tokens.token_records(questions, text, tokenize, plan.summary.files)
            write_shard(plan.feature_set(self).shard(group), inputs, records)
        return len(wanted)


STAGE = Tokens()

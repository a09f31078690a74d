"""The model that answers untrained."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from storyqa.features.encoders.families import sentence_prefix
from storyqa.features.encoders.hub import TEXT_MODEL, Part, find_offline
from storyqa.features.faults import UserError
from storyqa.features.files import Stamps, fingerprint, user_cache
from storyqa.model.example import Example
from storyqa.model.ready.search import AS_PICTURE, AS_SENTENCE
from storyqa.pipeline.config import Settings
from storyqa.pipeline.models.builder import Builder
from storyqa.pipeline.stages.encoders import Encoders, EncoderSpec
from storyqa.pipeline.stages.splits import Split
from storyqa.pipeline.store.checkpoint import ModelConfig

if TYPE_CHECKING:
    from storyqa.model.scorer import Scorer


class ReaderSpec(EncoderSpec):
    kind, title, part = "reader", "the reader", TEXT_MODEL


class ReadyBuilder(Builder):
    """A checkpoint holds only what is trained, and names the reader by its digest."""

    answers_untrained = searches = True

    def downloads(self, settings: Settings) -> list[tuple[str, Part]]:
        return [(settings.encoders.reader, TEXT_MODEL)] if _reads(settings) else []

    def new(self, config: ModelConfig, training: Split | None) -> tuple["Scorer", ModelConfig]:
        settings = config.settings
        if not {AS_SENTENCE, AS_PICTURE} <= set(settings.model.stages):
            raise UserError("The ready model reads stages of its own. Use CONFIG=ready.")
        if _reads(settings):
            _require_usable_gate(settings)
            _, digest = _reader_files(config)
            config = replace(config, encoders=config.encoders | {"reader": digest})
        return self.build(config, is_trainable=training is not None), config

    def build(self, config: ModelConfig, is_trainable: bool = True) -> "Scorer":
        from transformers import AutoModelForSeq2SeqLM

        from storyqa.features.encoders.pretrained import load_pretrained, load_tokenizer
        from storyqa.model.packing.kernels import use_fast_kernels
        from storyqa.model.ready.batch import ReadyCollator
        from storyqa.model.ready.model import ReadyModel
        from storyqa.model.ready.reader import Reader

        settings, reader, tokenizer = config.settings, None, None
        if _reads(settings):
            folder, _ = _reader_files(config)
            network = load_pretrained(AutoModelForSeq2SeqLM, folder, "encoders.reader")
            if not hasattr(network.config, "relative_attention_num_buckets"):
                raise UserError(
                    f"The model in {folder} is not of the T5 kind. Set encoders.reader to one "
                    "such as google/flan-t5-large."
                )
            reader = Reader(network, settings.ready.adapter_rank)
            tokenizer = load_tokenizer(folder, "encoders.reader")
        collate = ReadyCollator(
            settings.model, settings.ready, tokenizer, config.box_width, is_trainable
        )
        model = ReadyModel(reader, collate, config.sentence_width)
        use_fast_kernels(model)
        return model

    def within_limits(self, example: Example, settings: Settings) -> Example:
        return example  # every sentence is searched

    def starting_files(self, settings: Settings) -> dict[str, list[Path]]:
        return {}  # the checkpoint itself refuses another reader


def _reads(settings: Settings) -> bool:
    """With pictures alone, there is nothing to read."""
    return bool(settings.encoders.reader) and list(settings.streams.on) != ["video"]


def _require_usable_gate(settings: Settings) -> None:
    folder = find_offline(settings.encoders.sentences, TEXT_MODEL)
    is_e5 = folder and sentence_prefix(folder) == "query: "
    if is_e5 and settings.ready.gate and settings.streams.video:
        raise UserError(
            "An e5 finds all sentences alike, so the gate would never trust the pictures. "
            "Set ready.gate=false, or choose other encoders.sentences."
        )


def _reader_files(config: ModelConfig) -> tuple[Path, str]:
    """Its folder and its digest. Other weights than the checkpoint's are refused."""
    stamps, spec = Stamps(user_cache() / "stamps.msgpack"), ReaderSpec()
    encoders = Encoders(config.settings.encoders, [], stamps, config.encoders)
    folder = encoders.location(spec)
    with suppress(OSError):  # only a cache
        stamps.save()
    return folder, fingerprint(encoders.inputs(spec))


BUILDER = ReadyBuilder()

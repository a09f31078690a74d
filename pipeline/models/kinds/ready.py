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
from storyqa.model.ready.search import FRAMES, LINES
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
        return [(settings.encoders.reader, TEXT_MODEL)] * _reads(settings)

    def new(self, config: ModelConfig, training: Split) -> tuple["Scorer", ModelConfig]:
        settings = config.settings
        if not {LINES, FRAMES} <= set(settings.model.stages):
            raise UserError("The ready model reads stages of its own. Use CONFIG=ready.")
        sentences = find_offline(settings.encoders.sentences, TEXT_MODEL)
        is_gated = settings.ready.gate and settings.streams.video and _reads(settings)
        if is_gated and sentences and sentence_prefix(sentences) == "query: ":
            raise UserError(
                "An e5 finds all sentences alike, so the gate would never trust the pictures. "
                "Set ready.gate=false, or choose other encoders.sentences."
            )
        encoders = dict(config.encoders)
        if _reads(settings):
            encoders["reader"] = _reader_files(config)[1]
        vectors = training[0].example.options[0].vectors
        if FRAMES in vectors and vectors[FRAMES].shape[1] != config.box_width:
            raise UserError(
                f"The ready model needs vectors in the space of {settings.encoders.image}. "
                "Set encoders.image to the model that made the imported ones."
            )
        config = replace(config, encoders=encoders, sentence_width=vectors[LINES].shape[1])
        return self.build(config), config

    def build(self, config: ModelConfig) -> "Scorer":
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
        collate = ReadyCollator(settings.model, settings.ready, tokenizer, config.box_width)
        model = ReadyModel(reader, collate, config.sentence_width)
        use_fast_kernels(model)
        return model

    def within_limits(self, example: Example, settings: Settings) -> Example:
        return example  # every sentence is searched

    def starting_files(self, settings: Settings) -> dict[str, list[Path]]:
        return {}  # the checkpoint itself refuses another reader


def _reads(settings: Settings) -> bool:
    streams = settings.streams
    return bool(settings.encoders.reader) and (
        streams.subtitles or streams.meta or not streams.video
    )


def _reader_files(config: ModelConfig) -> tuple[Path, str]:
    """Its folder and its digest. Other weights than the checkpoint's are refused."""
    stamps, spec = Stamps(user_cache() / "stamps.msgpack"), ReaderSpec()
    encoders = Encoders(config.settings.encoders, [], stamps, config.encoders)
    folder = encoders.location(spec)
    with suppress(OSError):  # only a cache
        stamps.save()
    return folder, fingerprint(spec.inputs(encoders.identity(spec).digest))


BUILDER = ReadyBuilder()

"""Builds the word baselines, on GloVe or on the text encoder's own embedding table."""

from itertools import chain
from pathlib import Path

import numpy as np
import torch
import transformers
from msgspec.structs import replace
from torch import Tensor

from storyqa.features.encoders.glove import read_glove
from storyqa.features.encoders.hub import WEIGHTS, fetch
from storyqa.features.encoders.pretrained import load_pretrained
from storyqa.features.records import SPLITS
from storyqa.model.baselines.batch import WordCollator, WordScorer, whole_names
from storyqa.model.example import Example
from storyqa.model.packing.kernels import use_fast_kernels
from storyqa.model.words import words
from storyqa.pipeline.config import Settings
from storyqa.pipeline.models.builder import Builder
from storyqa.pipeline.stages.splits import Split
from storyqa.pipeline.store.checkpoint import ModelConfig

_GLOVE_DEVIATION = 0.4


class WordBuilder(Builder):
    def __init__(self, model_class: type[WordScorer], answers_untrained: bool = False) -> None:
        self._model_class, self.answers_untrained = model_class, answers_untrained

    def build(self, config: ModelConfig) -> WordScorer:
        settings = config.settings
        vocabulary = {word: number for number, word in enumerate(config.vocabulary, 1)}
        collate = WordCollator(
            settings.streams, settings.model, vocabulary, config.cast, config.box_width
        )
        model = self._model_class(torch.zeros(config.word_shape), collate)
        use_fast_kernels(model)
        return model

    def new(self, config: ModelConfig, training: Split | None) -> tuple[WordScorer, ModelConfig]:
        settings = config.settings
        cast = sorted({name for _, example in training or () for name in example.cast})
        if settings.model.word_vectors:
            vocabulary, table = _glove(settings, training, cast)
            source = f"GloVe, from {Path(settings.model.word_vectors).name}"
        else:
            vocabulary, table = [], _embedding_table(settings.encoders.text)
            source = f"the embedding table of {settings.portable().encoders.text}, not GloVe"
        shape = len(table) + 1, table.size(1)
        config = replace(
            config, word_source=source, word_shape=shape, vocabulary=vocabulary, cast=cast
        )
        model = self.build(config)
        model.word_vectors[1:] = table
        return model, config

    def tokens(self, example: Example, settings: Settings) -> int:
        return 0  # beside a transformer's, their activations are nothing

    def starting_files(self, settings: Settings) -> dict[str, list[Path]]:
        glove = settings.model.word_vectors
        return {"the word vectors": [Path(glove)]} if glove else super().starting_files(settings)


def _glove(settings: Settings, training: Split | None, cast: list[str]) -> tuple[list[str], Tensor]:
    splits = [training.text_of(name) for name in SPLITS] if training else []
    needed = {
        word
        for _, example in chain(*splits)
        for segment in (example.question, *example.options, *example.moments)
        for word in words(segment.text)
    }
    vectors = read_glove(Path(settings.model.word_vectors), needed)
    width = len(next(iter(vectors.values())))
    random = np.random.default_rng(0)
    for name in cast:
        for word in whole_names(name, cast):
            vectors.setdefault(word, random.normal(0, _GLOVE_DEVIATION, width).astype(np.float32))
    return list(vectors), torch.from_numpy(np.stack(list(vectors.values())))


def _embedding_table(name: str) -> Tensor:
    """Centred, and scaled like GloVe, so that the same learning rates suit both."""
    folder = fetch(name, WEIGHTS, "encoders.text")
    network = load_pretrained(transformers.AutoModel, folder, "encoders.text")
    table: Tensor = network.get_input_embeddings().weight.detach()
    table = table - table.mean(0)
    return table * (_GLOVE_DEVIATION / table.std())

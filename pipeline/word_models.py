"""Builds the word baselines, on GloVe or on the text encoder's own embedding table."""

from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor
from transformers import AutoModel

from storyqa.features.encoders.hub import WEIGHTS, fetch
from storyqa.features.encoders.pretrained import load_pretrained
from storyqa.features.glove import read_glove
from storyqa.features.records import SPLITS
from storyqa.features.tracks import is_track
from storyqa.model.baselines.batch import WordCollator, WordScorer, whole_names
from storyqa.model.baselines.discriminative import Discriminative
from storyqa.model.baselines.dmm import DualMatchingMultistream
from storyqa.model.baselines.means import DotProduct, Mlp
from storyqa.model.kernels import use_fast_kernels
from storyqa.model.words import words
from storyqa.pipeline.checkpoint import Blueprint
from storyqa.pipeline.config import Settings
from storyqa.pipeline.examples import Split

_MODELS: dict[str, type[WordScorer]] = {
    "dot": DotProduct,
    "mlp": Mlp,
    "dmm": DualMatchingMultistream,
    "discriminative": Discriminative,
}
_GLOVE_DEVIATION = 0.4


def new_word_model(blueprint: Blueprint, training: Split) -> tuple[WordScorer, Blueprint]:
    settings = blueprint.settings
    people = {moment.character for _, example in training for moment in example.moments}
    cast = sorted(name for name in people if name and not is_track(name))
    if settings.model.word_vectors:
        vocabulary, table = _glove(settings, training, cast)
        source = f"GloVe, from {Path(settings.model.word_vectors).name}"
    else:
        vocabulary, table = [], _embedding_table(settings.encoders.text)
        source = f"the embedding table of {settings.encoders.text}, not GloVe"
    shape = len(table) + 1, table.size(1)
    blueprint = replace(
        blueprint, word_source=source, word_shape=shape, vocabulary=vocabulary, cast=cast
    )
    model = word_model(blueprint)
    model.word_vectors[1:] = table
    return model, blueprint


def word_model(blueprint: Blueprint) -> WordScorer:
    settings = blueprint.settings
    vocabulary = {word: number for number, word in enumerate(blueprint.vocabulary, 1)}
    collate = WordCollator(
        settings.streams, settings.model, vocabulary, blueprint.cast, blueprint.box_width
    )
    model = _MODELS[settings.model.kind](torch.zeros(blueprint.word_shape), collate)
    use_fast_kernels(model)
    return model


def _glove(settings: Settings, training: Split, cast: list[str]) -> tuple[list[str], Tensor]:
    text_only = settings.updated({"streams.video": False})
    needed = {
        word
        for name in SPLITS
        for _, example in Split(training.work, name, text_only)
        for piece in (example.question, *example.options, *example.moments)
        for word in words(piece.text)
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
    network = load_pretrained(AutoModel, fetch(name, WEIGHTS, "encoders.text"), "encoders.text")
    table: Tensor = network.get_input_embeddings().weight.detach()
    table = table - table.mean(0)
    return table * (_GLOVE_DEVIATION / table.std())

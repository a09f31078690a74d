"""Examples to padded word ids, and the parts that all the word baselines share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from storyqa.model.example import Example, Segment
from storyqa.model.packing.padded import Padded, padded_options
from storyqa.model.scorer import Scorer, Tensors
from storyqa.model.selection import distinct, spread_boxes
from storyqa.model.settings import ModelSettings, StreamSettings
from storyqa.model.words import named_in, words


@dataclass
class Stream(Tensors):
    steps: Padded  # word ids, or box vectors
    person: Tensor  # [B, T]: 1 + the place in the cast, or 0
    named: Tensor  # [B, K, T]: the question or the option names this step's person


@dataclass
class WordBatch(Tensors):
    question: Padded
    options: Padded  # [B * K, ...]
    is_option: Tensor  # [B, K]
    named: Tensor  # [B, K, cast]
    streams: list[Stream]  # those that are on


@dataclass(frozen=True)
class WordCollator:
    streams: StreamSettings
    limits: ModelSettings
    vocabulary: Mapping[str, int]  # empty if the text encoder's own ids are used
    cast: Sequence[str]
    box_width: int

    def __call__(self, examples: Sequence[Example]) -> WordBatch:
        examples = [spread_boxes(example, self.limits.max_boxes) for example in examples]
        options, is_option = padded_options(examples)
        named = []
        for example, own in zip(examples, options, strict=True):
            cast = {*self.cast, *example.cast}
            asked = named_in(example.question.text, cast)
            named.append([asked | named_in(option.text, cast) for option in own])
        return WordBatch(
            Padded.of([self._ids(example.question) for example in examples]),
            Padded.of([self._ids(option) for own in options for option in own]),
            is_option,
            torch.tensor([[[name in s for name in self.cast] for s in own] for own in named]),
            [self._stream(name, examples, named) for name in self.streams.on],
        )

    def _stream(
        self, name: str, examples: Sequence[Example], named: Sequence[Sequence[set[str]]]
    ) -> Stream:
        place = {character: number for number, character in enumerate(self.cast, 1)}
        steps, persons, flags = [], [], []
        for example, own in zip(examples, named, strict=True):
            values, people = self._steps(name, example)
            steps.append(values)
            persons.append(np.array([place.get(person, 0) for person in people], np.int64))
            is_named = np.array([[person in names for names in own] for person in people], bool)
            flags.append(is_named.reshape(len(people), len(own)))
        return Stream(Padded.of(steps), Padded.of(persons).values, Padded.of(flags).values.mT)

    def _steps(self, name: str, example: Example) -> tuple[NDArray[Any], list[str]]:
        if name == "video":
            vectors = example.vectors.reshape(len(example.boxes), self.box_width)
            return vectors, [box.character for box in example.boxes]
        segments = example.subtitles if name == "subtitles" else distinct(example.meta)
        steps = [(word, segment.character) for segment in segments for word in self._ids(segment)]
        steps = steps[: self.limits.max_tokens]
        return np.array([word for word, _ in steps], np.int64), [person for _, person in steps]

    def _ids(self, segment: Segment) -> NDArray[np.int64]:
        if not self.vocabulary:
            return segment.ids.astype(np.int64) + 1
        known = [self.vocabulary.get(word) for word in whole_names(segment.text, self.cast)]
        return np.array([number for number in known if number], np.int64)


def whole_names(text: str, cast: Sequence[str]) -> list[str]:
    """The words of `text`, with each character's name as one word."""
    spaced = f" {' '.join(words(text))} "
    for parts in map(words, cast):
        if len(parts) > 1:
            spaced = spaced.replace(f" {' '.join(parts)} ", f" {'_'.join(parts)} ")
    return spaced.split()


class WordScorer(Scorer):
    word_vectors: Tensor  # frozen; row 0 is zeros, for padding

    def __init__(self, word_vectors: Tensor, collate: WordCollator) -> None:
        super().__init__()
        self.register_buffer("word_vectors", word_vectors)
        self.collate = collate

    def forward(self, batch: WordBatch) -> Tensor:
        scores = self.score(batch).float().view(batch.is_option.shape)
        return scores.masked_fill(~batch.is_option, -torch.inf)

    def score(self, batch: WordBatch) -> Tensor:
        """B * K scores, in any shape."""
        raise NotImplementedError

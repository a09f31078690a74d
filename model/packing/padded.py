"""Ordinary padded batches with masks: the easy form to write a new model against."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from storyqa.model.example import Example, Segment
from storyqa.model.scorer import Tensors, length_mask
from storyqa.model.selection import spread_boxes
from storyqa.model.settings import ModelSettings


@dataclass
class Padded(Tensors):
    values: Tensor  # [N, longest, ...]
    real: Tensor  # [N, longest]

    @classmethod
    def of(cls, rows: Sequence[NDArray[Any]]) -> Self:
        """An empty sequence becomes one step of zeros, so that no row is wholly masked."""
        rows = [row if len(row) else np.zeros((1, *row.shape[1:]), row.dtype) for row in rows]
        values = pad_sequence([torch.from_numpy(row) for row in rows], batch_first=True)
        return cls(values, length_mask([len(row) for row in rows]))


@dataclass
class PaddedBatch(Tensors):
    question: Padded  # token ids [B, T]
    options: Padded  # token ids [B * K, T]
    subtitles: Padded  # token ids [B, T]
    meta: Padded  # token ids [B, T]
    video: Padded  # box vectors [B, V, box_width]
    is_option: Tensor  # [B, K]: questions may differ in their number of options


@dataclass(frozen=True)
class PaddedCollator:
    """Each text keeps its first `max_tokens`, and boxes are spread evenly over the clip."""

    limits: ModelSettings
    box_width: int

    def __call__(self, examples: Sequence[Example]) -> PaddedBatch:
        examples = [spread_boxes(example, self.limits.max_boxes) for example in examples]
        options, is_option = padded_options(examples)
        return PaddedBatch(
            self._ids([[example.question] for example in examples]),
            self._ids([[option] for own in options for option in own]),
            self._ids([example.subtitles for example in examples]),
            self._ids([example.meta for example in examples]),
            Padded.of([e.vectors.reshape(len(e.boxes), self.box_width) for e in examples]),
            is_option,
        )

    def _ids(self, texts: Sequence[Sequence[Segment]]) -> Padded:
        joined = [[token for segment in text for token in segment.ids] for text in texts]
        return Padded.of([np.array(ids[: self.limits.max_tokens], np.int64) for ids in joined])


def padded_options(examples: Sequence[Example]) -> tuple[list[list[Segment]], Tensor]:
    """K options for each question, and which of them are real."""
    counts = [len(example.options) for example in examples]
    options = [[*e.options, *[Segment()] * (max(counts) - len(e.options))] for e in examples]
    return options, length_mask(counts)

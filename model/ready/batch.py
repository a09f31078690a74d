"""Examples to the tensors of the ready model. The search happens here, in the loader."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from storyqa.model.example import Example
from storyqa.model.packing.packed import Layout
from storyqa.model.packing.padded import Padded
from storyqa.model.ready.reader import Prompt
from storyqa.model.ready.search import AS_SENTENCE, Floats, Found, search
from storyqa.model.scorer import Tensors, length_mask
from storyqa.model.settings import ModelSettings, ReadySettings, StorySettings
from storyqa.model.story.cues import cue_count, cues

_CUES = StorySettings(time=True, characters=True)
CUE_COUNT = cue_count(_CUES)


@dataclass
class Learned(Tensors):
    """What only the trained layers read."""

    question: Tensor  # [B, D]: its sentence vector
    options: Tensor  # [B, K, D]: those of the options alone
    picture_cues: Tensor  # [B, V, cues]
    # For co-attention. An option's text rows are the question, its own two, and the passages.
    text_rows: Tensor  # [T, D + 3]
    text: Layout
    video: Layout


@dataclass
class ReadyBatch(Tensors):
    is_option: Tensor  # [B, K]

    prompts: list[Prompt]
    is_read: Tensor  # [prompts]: the questions that they are of
    line_score: Tensor  # [B, K]
    line_support: Tensor  # [B]
    has_lines: Tensor  # [B]

    pictures: Padded  # [B, V, box_width]
    picture_match: Tensor  # [B, K, V]
    has_pictures: Tensor  # [B]
    learned: Learned | None
    examples: list[Example]
    found: list[Found]


@dataclass(frozen=True)
class ReadyCollator:
    limits: ModelSettings
    settings: ReadySettings
    tokenizer: Any  # the reader's, if there is one
    box_width: int
    is_trainable: bool = True  # if not, the model is its pretrained parts alone

    def __call__(self, examples: Sequence[Example]) -> ReadyBatch:
        limits = self.limits.max_tokens, self.limits.max_boxes
        found = [search(example, self.settings, *limits, self._count) for example in examples]
        pairs = list(zip(examples, found, strict=True))
        counts = [len(example.options) for example in examples]
        # With pictures and no text there is nothing to read. With neither, the reader guesses.
        read = []
        for number, own in enumerate(found):
            if self.tokenizer and (own.passages or not own.pictures):
                read.append(number)
        pictures = [e.vectors.reshape(-1, self.box_width)[own.pictures] for e, own in pairs]
        matches = [
            np.pad(own.picture_match.T, ((0, 0), (0, max(counts) - len(own.picture_match))))
            for own in found
        ]
        return ReadyBatch(
            is_option=length_mask(counts),
            prompts=[self._prompt(*pairs[number]) for number in read],
            is_read=torch.tensor(read, dtype=torch.long),
            line_score=_padded([own.line_score for own in found]),
            line_support=torch.tensor([own.line_support for own in found]),
            has_lines=torch.tensor([bool(own.passages) for own in found]),
            pictures=Padded.of(pictures),
            picture_match=_padded(matches).mT,
            has_pictures=torch.tensor([bool(own.pictures) for own in found]),
            learned=_learned(pairs) if self.is_trainable else None,
            examples=list(examples),
            found=found,
        )

    def _count(self, text: str) -> int:
        if self.tokenizer is None:
            return len(text.split())
        return len(self.tokenizer.tokenize(text, verbose=False))

    def _prompt(self, example: Example, found: Found) -> Prompt:
        said = [passage.segment for passage in found.passages]
        # Only a line's first sentence carries its speaker's name.
        texts = [
            one.text if one.character in one.text else f"{one.character}: {one.text}"
            for one in said
        ]
        # The last passage may overrun the limit, but not without end.
        context = " ".join(" ".join(texts).split()[: 2 * self.limits.max_tokens])
        options = [option.text for option in example.options]
        return Prompt.of(self.tokenizer, context, example.question.text, options)


def _learned(pairs: Sequence[tuple[Example, Found]]) -> Learned:
    counts = [len(example.options) for example, _ in pairs]
    text_rows = [rows for pair in pairs for rows in _text_rows(*pair)]
    return Learned(
        torch.from_numpy(np.stack([e.question.vectors[AS_SENTENCE][0] for e, _ in pairs])),
        _padded([np.stack([o.vectors[AS_SENTENCE][1] for o in e.options]) for e, _ in pairs]),
        _padded([_picture_cues(*pair) for pair in pairs]),
        torch.from_numpy(np.concatenate(text_rows)),
        Layout.per_option(list(map(len, text_rows)), counts),
        Layout.shared([max(1, len(found.pictures)) for _, found in pairs], counts),
    )


def _padded(rows: Sequence[Floats]) -> Tensor:
    return Padded.of(rows).values


def _picture_cues(example: Example, found: Found) -> Floats:
    boxes = [example.boxes[number] for number in found.pictures]
    clip = replace(example, subtitles=[], meta=[])
    people = replace(clip, boxes=[box for box in example.boxes if box.character])
    own = cues(replace(clip, boxes=boxes), clip, _CUES).of_moments
    # A person's rank is among people, whatever whole frames lie between their entrances.
    if places := [number for number, box in enumerate(boxes) if box.character]:
        shown = replace(clip, boxes=[boxes[number] for number in places])
        own[places] = cues(shown, people, _CUES).of_moments
    return own


def _text_rows(example: Example, found: Found) -> list[Floats]:
    """For each option. The last columns mark the question and the option, and give the match."""
    sequences, passages = [], [passage.vector for passage in found.passages]
    for option, match in zip(example.options, found.passage_match, strict=True):
        rows = np.stack(
            [example.question.vectors[AS_SENTENCE][0], *option.vectors[AS_SENTENCE], *passages]
        )
        marks = np.zeros((len(rows), 3), np.float32)
        marks[0, 0], marks[1:3, 1], marks[3:, 2] = 1, 1, np.exp(match - found.line_score.max())
        sequences.append(np.hstack([rows * rows.shape[1] ** 0.5, marks]))
    return sequences

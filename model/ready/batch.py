"""Examples to the tensors of the ready model. The search happens here, in the loader."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import expit
from torch import Tensor

from storyqa.model.example import Example
from storyqa.model.packing.packed import Layout
from storyqa.model.packing.padded import Padded
from storyqa.model.ready import wording
from storyqa.model.ready.look import Look, frame_times, look_at
from storyqa.model.ready.reader import Prompt
from storyqa.model.ready.search import Said, Search, Seen, chances
from storyqa.model.ready.sources import Floats
from storyqa.model.ready.wording import AS_SENTENCE
from storyqa.model.scorer import Tensors, length_mask
from storyqa.model.settings import ModelSettings, ReadySettings, StorySettings
from storyqa.model.story.cues import cue_count, cues

_CUES = StorySettings(time=True, characters=True)
CUE_COUNT = cue_count(_CUES)
LEAST_SHARE = 0.1  # what counts for less than this is neither read nor given as evidence
PICTURE_WEIGHT = 0.6  # SigLIP's own logits are too sure
_ALL, _NONE = -2, -1  # the places of "all of the above" and "none of the above" among the scores


class Found(NamedTuple):
    example: Example  # with only the options that stand for themselves
    said: Said
    seen: Seen
    excludes: bool
    text_share: float  # the gate, before any training
    look: Look | None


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
    """K counts the options that stand for themselves, and G all that were given."""

    is_given: Tensor  # [B, G]
    places: Tensor  # [B, G]: of each among the K scores, which those of "all" and "none" follow
    is_option: Tensor  # [B, K]
    sign: Tensor  # [B, 1]: -1 where the option that is not found is asked for

    prompts: list[Prompt]
    is_read: Tensor  # [prompts]: the questions that they are of
    line_score: Tensor  # [B, K]
    line_support: Tensor  # [B, K]
    line_relevance: Tensor  # [B]
    has_lines: Tensor  # [B]

    pictures: Padded  # [B, V, box_width]
    picture_match: Tensor  # [B, K, V]
    picture_support: Tensor  # [B, K]
    has_pictures: Tensor  # [B]
    learned: Learned | None
    found: list[Found]


@dataclass(frozen=True)
class ReadyCollator:
    limits: ModelSettings
    settings: ReadySettings
    tokenizer: Any  # the reader's, if there is one
    box_width: int
    is_trainable: bool = True  # if not, the model is its pretrained parts alone
    has_viewer: bool = False

    def __call__(self, examples: Sequence[Example]) -> ReadyBatch:
        places = list(map(_places, examples))
        found = list(map(self._search, examples, places, strict=True))
        counts = [len(one.example.options) for one in found]
        # With neither text nor pictures, the reader guesses.
        read = [
            n for n, own in enumerate(found) if self.tokenizer and own.text_share >= LEAST_SHARE
        ]
        pictures = [f.example.vectors.reshape(-1, self.box_width)[f.seen.places] for f in found]
        matches = [
            np.pad(own.seen.match.T, ((0, 0), (0, max(counts) - len(own.seen.match))))
            for own in found
        ]
        return ReadyBatch(
            is_given=length_mask(list(map(len, places))),
            places=_padded(list(map(np.array, places))).long() % (max(counts) + 2),
            is_option=length_mask(counts),
            sign=torch.tensor([[-1.0 if own.excludes else 1.0] for own in found]),
            prompts=[self._prompt(found[number]) for number in read],
            is_read=torch.tensor(read, dtype=torch.long),
            line_score=_padded([own.said.score for own in found]),
            line_support=_padded([own.said.support for own in found]),
            line_relevance=torch.tensor([own.said.relevance for own in found]),
            has_lines=torch.tensor([bool(own.said.passages) for own in found]),
            pictures=Padded.of(pictures),
            picture_match=_padded(matches).mT,
            picture_support=_padded([own.seen.support for own in found]),
            has_pictures=torch.tensor([bool(own.seen.places) for own in found]),
            learned=_learned(found) if self.is_trainable else None,
            found=found,
        )

    def _search(self, example: Example, places: list[int]) -> Found:
        options = [one for one, place in zip(example.options, places, strict=True) if place >= 0]
        example = replace(example, options=options)
        search = Search(example, self.settings)
        said, seen = (
            search.said(self.limits.max_tokens, self._count),
            search.seen(self.limits.max_boxes),
        )
        share = float(expit(said.relevance)) * bool(said.passages) if seen.places else 1.0
        found = Found(example, said, seen, search.excludes, share, None)
        if self.has_viewer and seen.places:
            return found._replace(look=self._look(found, search.pictures.vectors[seen.places]))
        return found

    def _count(self, text: str) -> int:
        if self.tokenizer is None:
            return len(text.split())
        return len(self.tokenizer.tokenize(text, verbose=False))

    def _prompt(self, found: Found) -> Prompt:
        said = [passage.segment for passage in found.said.passages]
        # Only a line's first sentence carries its speaker's name.
        texts = [
            one.text if one.character in one.text else f"{one.character}: {one.text}"
            for one in said
        ]
        # The last passage may overrun the limit, but not without end.
        context = " ".join(" ".join(texts).split()[: 2 * self.limits.max_tokens])
        options = [option.text for option in found.example.options]
        return Prompt.of(self.tokenizer, context, _question(found), options)

    def _look(self, found: Found, vectors: Floats) -> Look:
        boxes = [found.example.boxes[place] for place in found.seen.places]
        wanted = chances(PICTURE_WEIGHT * found.seen.match, found.excludes)
        times = frame_times(boxes, vectors, wanted, self.settings.viewer_frames)
        shares = zip(found.said.passages, line_shares(found, found.text_share), strict=True)
        lines = [passage.segment for passage, share in shares if share >= LEAST_SHARE]
        return look_at(found.example, _question(found), times, lines)


def line_shares(found: Found, gate: float) -> list[float]:
    """For each passage, the chance that it gives the answer, or that the question refers to it."""
    if not found.said.passages:
        return []
    answering = gate * chances(found.said.match, found.excludes)
    return list(np.maximum(answering, (1 - gate) * found.said.quoted).tolist())


def _places(example: Example) -> list[int]:
    places, count = [], 0
    for option in example.options:
        if wording.means_all(option.text):
            places.append(_ALL)
        elif wording.means_none(option.text):
            places.append(_NONE)
        else:
            places.append(count)
            count += 1
    return places if count else list(range(len(places)))


def _question(found: Found) -> str:
    """Small models overlook a "not". They are asked without it, and their scores are reversed."""
    text = found.example.question.text
    return wording.parse(text).text if found.excludes else text


def _learned(found: Sequence[Found]) -> Learned:
    examples = [own.example for own in found]
    counts = [len(example.options) for example in examples]
    text_rows = [rows for own in found for rows in _text_rows(own.example, own.said)]
    return Learned(
        torch.from_numpy(np.stack([e.question.vectors[AS_SENTENCE][0] for e in examples])),
        _padded([np.stack([o.vectors[AS_SENTENCE][1] for o in e.options]) for e in examples]),
        _padded([_picture_cues(own.example, own.seen) for own in found]),
        torch.from_numpy(np.concatenate(text_rows)),
        Layout.per_option(list(map(len, text_rows)), counts),
        Layout.shared([max(1, len(own.seen.places)) for own in found], counts),
    )


def _padded(rows: Sequence[NDArray[Any]]) -> Tensor:
    return Padded.of([own.astype(np.float32) for own in rows]).values


def _picture_cues(example: Example, seen: Seen) -> Floats:
    boxes = [example.boxes[number] for number in seen.places]
    clip = replace(example, subtitles=[], meta=[])
    people = replace(clip, boxes=[box for box in example.boxes if box.character])
    own = cues(replace(clip, boxes=boxes), clip, _CUES).of_moments
    # A person's rank is among people, whatever whole frames lie between their entrances.
    if places := [number for number, box in enumerate(boxes) if box.character]:
        shown = replace(clip, boxes=[boxes[number] for number in places])
        own[places] = cues(shown, people, _CUES).of_moments
    return own


def _text_rows(example: Example, said: Said) -> list[Floats]:
    """For each option. The last columns mark the question and the option, and give the match."""
    sequences, passages = [], [passage.vector for passage in said.passages]
    for option, match in zip(example.options, said.match, strict=True):
        rows = np.stack(
            [example.question.vectors[AS_SENTENCE][0], *option.vectors[AS_SENTENCE][:2], *passages]
        )
        marks = np.zeros((len(rows), 3), np.float32)
        marks[0, 0], marks[1:3, 1], marks[3:, 2] = 1, 1, np.exp(match - said.score.max())
        sequences.append(np.hstack([rows * rows.shape[1] ** 0.5, marks]))
    return sequences

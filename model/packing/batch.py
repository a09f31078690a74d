"""Examples to the packed tensors of the two-stream model (equations 1 and 2)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from storyqa.model import UnsuitableError
from storyqa.model.example import Example, Segment
from storyqa.model.packing.packed import Layout, joined
from storyqa.model.scorer import Tensors, length_mask
from storyqa.model.selection import select
from storyqa.model.settings import ModelSettings, StorySettings, StreamSettings

Integers = NDArray[np.int64]

_ID, _SLOT, _POSITION, _OPTION = range(4)  # what a text [4, tokens] holds for each of its tokens


@dataclass(frozen=True)
class Slots:
    """Each row belongs to one of its question's slots: a marker, Q, an option or a moment."""

    options: int  # K
    moments: int  # E

    MARKER, QUESTION, FIRST_OPTION = 0, 1, 2

    @property
    def first_moment(self) -> int:
        return self.FIRST_OPTION + self.options

    @property
    def per_question(self) -> int:
        return self.first_moment + self.moments


@dataclass
class Batch(Tensors):
    ids: Tensor  # [T]
    positions: Tensor  # [T]
    vectors: Tensor  # [V, D]
    is_null: Tensor  # [V]: the one row of a clip without people
    is_option: Tensor  # [B, K]

    text: Layout  # the text encoder reads each of `text.within` as one sequence
    video: Layout

    slots: Slots
    text_slot: Tensor  # [T], into the flattened [B, slots]
    video_slot: Tensor  # [V]
    moments: list[tuple[list[Segment], ...]]  # for each question and stream, those that were kept


@dataclass(frozen=True)
class Collator:
    streams: StreamSettings
    limits: ModelSettings
    story: StorySettings
    markers: tuple[int, int]  # <s> and </s>
    positions: int  # how many the text encoder has
    box_width: int

    def __call__(self, examples: Sequence[Example]) -> Batch:
        return self.pack(self.within_limits(examples))

    def within_limits(self, examples: Sequence[Example]) -> list[Example]:
        return [select(example, self.streams, self.limits, self.story) for example in examples]

    def pack(self, examples: Sequence[Example]) -> Batch:
        counts = [len(example.options) for example in examples]
        slots = Slots(max(counts), max(1, *(len(example.moments) for example in examples)))
        texts, vectors, text_slot, video_slot = [], [], [], []
        for number, example in enumerate(examples):
            for text in self._texts(example, slots):
                texts.append(text)
                text_slot.append(number * slots.per_question + text[_SLOT])
            if example.boxes:
                first = slots.first_moment + len(example.subtitles) + len(example.meta)
                own = first + np.arange(len(example.boxes))
                vectors.append(example.vectors)
            else:
                own = np.array([Slots.MARKER])
                vectors.append(np.zeros((1, self.box_width), np.float32))
            video_slot.append(number * slots.per_question + own)
        if self.story.one_pass:
            layout = Layout.one_pass([text[_OPTION] for text in texts], counts)
        else:
            layout = Layout.per_option([text.shape[1] for text in texts], counts)
        return Batch(
            ids=joined([text[_ID] for text in texts]),
            positions=joined([text[_POSITION] for text in texts]),
            vectors=joined(vectors),
            is_null=joined(video_slot) % slots.per_question == Slots.MARKER,
            is_option=length_mask(counts),
            text=layout,
            video=Layout.shared([len(own) for own in vectors], counts),
            slots=slots,
            text_slot=joined(text_slot),
            video_slot=joined(video_slot),
            moments=[example.streams for example in examples],
        )

    def _texts(self, example: Example, slots: Slots) -> list[Integers]:
        """<s>Q</s><s>S</s><s>M</s> and <s>A</s>: once for each option, or with all the options."""
        parts = [self._marked([example.question], Slots.QUESTION)]
        if self.streams.subtitles:
            parts.append(self._marked(example.subtitles, slots.first_moment))
        if self.streams.meta:
            parts.append(self._marked(example.meta, slots.first_moment + len(example.subtitles)))
        context = np.hstack(parts)
        context[_POSITION] = np.arange(context.shape[1])
        options = []
        for number, option in enumerate(example.options):
            own = self._marked([option], Slots.FIRST_OPTION + number)
            # Every option starts at the same position, so their order cannot matter.
            own[_POSITION] = context.shape[1] + np.arange(own.shape[1])
            own[_OPTION] = number + 1
            options.append(own)
            if own[_POSITION, -1] >= self.positions:
                raise UnsuitableError(
                    f"The question {example.question.text[:60]!r} and an option exceed the text "
                    f"encoder's {self.positions} tokens. Shorten them."
                )
        if self.story.one_pass:
            return [np.hstack([context, *options])]
        return [np.hstack([context, option]) for option in options]

    def _marked(self, segments: Sequence[Segment], first_slot: int) -> Integers:
        """[4, tokens]: the ids of the segments between markers, and the slot of each."""
        ids = np.concatenate([self.markers[:1], *(p.ids for p in segments), self.markers[1:]])
        slots = [Slots.MARKER, *range(first_slot, first_slot + len(segments)), Slots.MARKER]
        text = np.zeros((4, len(ids)), np.int64)
        text[_ID], text[_SLOT] = ids, np.repeat(slots, [1, *(len(p.ids) for p in segments), 1])
        return text

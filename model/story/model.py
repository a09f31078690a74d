"""The paper's model, with cues on its rows and a grounding score added to its own.

    focus(e)    = softmax, within e's stream, of  w(Q) . cues(e)  +  W Q . content(e)
    match(e, i) = u(Q) . cues(e, i)  +  U A_i . content(e)
    S_G(i)      = sum over e of focus(e) match(e, i)

Co-attention alone has to learn "the second person" and "wears a jacket" as one conjunction inside
one ReLU. As a product, each factor is learned from the other, and a few hundred questions do.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from storyqa.model.evidence import shares_by_stream
from storyqa.model.example import STREAMS, Evidence, Example
from storyqa.model.packing.batch import Batch, Collator, Slots
from storyqa.model.settings import ModelSettings, StorySettings, StreamSettings
from storyqa.model.story.cues import OPTION_CUE_COUNT, cue_count, cues
from storyqa.model.two_stream import TwoStream


@dataclass
class StoryBatch(Batch):
    """The paper's batch, with each moment's cues beside it."""

    moment_cues: Tensor  # [B, E, cues]
    option_cues: Tensor  # [B, K, E, cues]
    in_stream: Tensor  # [B, streams, E]


@dataclass(frozen=True)
class StoryCollator(Collator):
    def __call__(self, examples: Sequence[Example]) -> StoryBatch:
        kept = self.within_limits(examples)
        batch = self.pack(kept)
        count, options, moments = len(kept), batch.slots.options, batch.slots.moments
        moment_cues = np.zeros((count, moments, cue_count(self.story)), np.float32)
        option_cues = np.zeros((count, options, moments, OPTION_CUE_COUNT), np.float32)
        in_stream = np.zeros((count, len(STREAMS), moments), bool)
        for number, (example, whole) in enumerate(zip(kept, examples, strict=True)):
            found = cues(example, whole if self.story.whole_clip_order else example, self.story)
            options, moments, _ = found.of_options.shape
            moment_cues[number, :moments] = found.of_moments
            option_cues[number, :options, :moments] = found.of_options
            stream = np.arange(len(STREAMS)).repeat(list(map(len, example.streams)))
            in_stream[number, stream, np.arange(moments)] = True
        return StoryBatch(
            **vars(batch),
            moment_cues=torch.from_numpy(moment_cues),
            option_cues=torch.from_numpy(option_cues),
            in_stream=torch.from_numpy(in_stream),
        )


class Grounding(nn.Module):
    """The question picks moments, and each option is matched to them."""

    def __init__(self, width: int, word_width: int, cue_count: int) -> None:
        super().__init__()
        self.cue_embedding = nn.Linear(cue_count, width, bias=False)
        self.cue_weights = nn.Linear(word_width, len(STREAMS) * (cue_count + OPTION_CUE_COUNT))
        self.question = nn.Linear(width, width)
        self.option = nn.Linear(word_width, width)
        for layer in (self.cue_embedding, self.cue_weights, self.question, self.option):
            for parameter in layer.parameters():
                nn.init.zeros_(parameter)

    def mark(self, rows: Tensor, slot: Tensor, batch: StoryBatch) -> Tensor:
        """Add each moment's cues to its rows, so that co-attention sees them too."""
        by_slot = nn.functional.pad(batch.moment_cues, (0, 0, batch.slots.first_moment, 0))
        marks: Tensor = self.cue_embedding(by_slot.flatten(0, 1).index_select(0, slot))
        return rows + marks

    def forward(
        self, words: Tensor, text: Tensor, video: Tensor, batch: StoryBatch
    ) -> tuple[Tensor, Tensor]:
        """S_G [B, K], and the focus [B, E]. `words` are the text rows' embeddings."""
        content = _means(
            torch.cat([text, video]), torch.cat([batch.text_slot, batch.video_slot]), batch
        )
        wording = _means(words, batch.text_slot, batch)
        wording = nn.functional.layer_norm(wording, wording.shape[-1:])
        moments = content[:, batch.slots.first_moment :] * content.size(2) ** -0.5
        options = wording[:, Slots.FIRST_OPTION : batch.slots.first_moment]

        by_stream = self.cue_weights(wording[:, Slots.QUESTION]).unflatten(1, (len(STREAMS), -1))
        weights = batch.in_stream.mT.to(by_stream.dtype) @ by_stream  # [B, E, cues]
        for_focus, for_match = weights.tensor_split([-OPTION_CUE_COUNT], dim=2)

        logits = (for_focus * batch.moment_cues).sum(2)
        logits = logits + (moments * self.question(content[:, Slots.QUESTION])[:, None]).sum(2)
        # A finite fill, since a stream may be empty; its weights are then masked to nothing.
        focus = torch.where(batch.in_stream, logits[:, None], -1e4).softmax(2)
        focus = (focus * batch.in_stream).sum(1)

        match = (for_match[:, None] * batch.option_cues).sum(3) + self.option(options) @ moments.mT
        return (match * focus[:, None]).sum(2), focus


def _means(rows: Tensor, slot: Tensor, batch: Batch) -> Tensor:
    """[B, slots, width]: the mean of each slot's rows."""
    shape = len(batch.is_option), batch.slots.per_question
    sums = torch.zeros(shape[0] * shape[1], rows.size(1), device=rows.device)
    counts = sums[:, 0].index_add(0, slot, sums.new_ones(len(slot))).clamp(min=1)
    return (sums.index_add(0, slot, rows.float()) / counts[:, None]).view(*shape, -1)


class StoryModel(TwoStream):
    evidence_meaning = "attention from the question, in the grounding score"
    collator_class = StoryCollator

    def __init__(
        self,
        network: Any,
        markers: tuple[int, int],
        box_width: int,
        streams: StreamSettings,
        settings: ModelSettings,
        story: StorySettings,
    ) -> None:
        super().__init__(network, markers, box_width, streams, settings, story)
        word_width = network.get_input_embeddings().embedding_dim
        self.grounding = Grounding(settings.width, word_width, cue_count(story))

    def forward(self, batch: Batch) -> Tensor:
        return self._scores_and_focus(batch)[0]

    def explain(self, batch: Batch) -> tuple[Tensor, list[list[Evidence]]]:
        scores, focus = self._scores_and_focus(batch)
        return scores, shares_by_stream(focus, batch.moments)

    def _scores_and_focus(self, batch: Batch) -> tuple[Tensor, Tensor]:
        assert isinstance(batch, StoryBatch)
        text, video = self.encode(batch)
        words = self.encoder.network.get_input_embeddings()(batch.ids).detach()
        s_g, focus = self.grounding(words, text, video, batch)
        text = self.grounding.mark(text, batch.text_slot, batch)
        video = self.grounding.mark(video, batch.video_slot, batch)
        return self.score(text, video, batch) + s_g, focus

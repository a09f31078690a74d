"""The paper's model (section 4.1). The `story` settings add to it; none replaces a part."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from storyqa.model.batch import Batch, Collator, Slots
from storyqa.model.coattention import CoAttention
from storyqa.model.cues import cue_count
from storyqa.model.example import STREAMS
from storyqa.model.grounding import Grounding
from storyqa.model.scorer import Scorer, Standardise, Weighed
from storyqa.model.settings import ModelSettings, StorySettings, StreamSettings
from storyqa.model.text_encoder import TextEncoder


class _Result(NamedTuple):
    scores: Tensor
    text: Tensor  # L(0)
    video: Tensor  # V(0)
    focus: Tensor | None


class TwoStream(Scorer):
    def __init__(
        self,
        network: Any,
        markers: tuple[int, int],
        box_width: int,
        streams: StreamSettings,
        settings: ModelSettings,
        story: StorySettings,
    ) -> None:
        super().__init__()
        width = settings.width
        self.encoder = TextEncoder(network, settings.max_tokens, story.one_pass)
        self.collate = Collator(
            streams, settings, story, markers, self.encoder.positions, box_width
        )
        self.text_projection = nn.Linear(self.encoder.width, width)
        self.standardise = Standardise(box_width)
        self.video_projection = nn.Linear(box_width, width)
        self.null_box = nn.Parameter(torch.zeros(width))
        self.text_blocks, self.video_blocks = (
            nn.ModuleList(
                CoAttention(width, settings.heads, settings.dropout) for _ in range(settings.layers)
            )
            for _ in range(2)
        )
        # A bias would add the same to every option's score.
        self.text_score = nn.Linear(width, 1, bias=False)
        self.video_score = nn.Linear(width, 1, bias=False)
        self.grounding = None
        if story.grounded:
            word_width = network.get_input_embeddings().embedding_dim
            self.grounding = Grounding(width, word_width, cue_count(story))

    def pretrained_parameters(self) -> Iterable[nn.Parameter]:
        return self.encoder.parameters()

    def forward(self, batch: Batch) -> Tensor:
        return self._score(batch).scores

    def _score(self, batch: Batch) -> _Result:
        # Equation 3, and both streams' projections into the joint space.
        text = self.text_projection(self.encoder(batch.ids, batch.positions, batch.passes))
        video = self.video_projection(self.standardise(batch.vectors))
        video = torch.where(batch.is_null[:, None], self.null_box, video)

        s_g, focus = 0, None
        if self.grounding and batch.cues:
            words = self.encoder.network.get_input_embeddings()(batch.ids).detach()
            s_g, focus = self.grounding(words, text, video, batch, batch.cues)
            text = self.grounding.mark(text, batch.text_slot, batch, batch.cues)
            video = self.grounding.mark(video, batch.video_slot, batch, batch.cues)

        c_l, text_owner, c_v = self._co_attend(text, video, batch)
        s_v = self.video_score(_maximum(c_v, batch.video_owner, batch))  # equation 6
        s_l = self.text_score(_maximum(c_l, text_owner, batch))  # equation 7
        scores = (s_v.float() + s_l).squeeze(2) + s_g  # equation 8
        return _Result(scores.masked_fill(~batch.is_option, -torch.inf), text, video, focus)

    def _co_attend(
        self, text: Tensor, video: Tensor, batch: Batch
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Equations 4 and 5. Gives the text rows, the option that pools each, and the video's."""
        owner, texts, videos = batch.text_owner, batch.text_by_option, batch.video_by_option
        if not self.text_blocks:
            return text, owner, videos.gather(video)

        # Before the first layer, all of a question's options have the same video.
        clips = batch.video_by_question
        text, video = (
            self.text_blocks[0](text, video, batch.passes, batch.text_by_question, clips),
            self.video_blocks[0](video, text, clips, videos, texts),
        )
        if len(self.text_blocks) > 1:
            text, owner = texts.gather(text), texts.gather(owner)
            texts, videos = texts.gathered(), videos.gathered()
        for number in range(1, len(self.text_blocks)):
            text, video = (
                self.text_blocks[number](text, video, texts, texts, videos),
                self.video_blocks[number](video, text, videos, videos, texts),
            )
        return text, owner, video

    def explain(self, batch: Batch) -> tuple[Tensor, list[list[Weighed]]]:
        result = self._score(batch)
        if result.focus is None and not self.text_blocks:
            return result.scores, [[] for _ in result.scores]
        weights = self._attention(result, batch) if result.focus is None else result.focus
        explained = []
        for streams, row in zip(batch.moments, weights.tolist(), strict=True):
            remaining, weighed = iter(row), []
            for stream, pieces in zip(STREAMS, streams, strict=True):
                own = [next(remaining) for _ in pieces]
                total = sum(own) or 1
                weighed += [Weighed(stream, p, w / total) for p, w in zip(pieces, own, strict=True)]
            explained.append(weighed)
        return result.scores, explained

    def _attention(self, result: _Result, batch: Batch) -> Tensor:
        """[B, E]: the first text block's attention, from the chosen option to each moment."""
        block: Any = self.text_blocks[0]
        slots, count = batch.slots, len(batch.is_option)
        weights = torch.zeros(count * slots.per_question, device=result.text.device)
        for number, chosen in enumerate(result.scores.argmax(1).tolist()):
            own = batch.text_owner == number * slots.options + chosen
            shared = batch.text_owner == batch.is_option.numel()
            seen = own | (shared & (batch.text_slot // slots.per_question == number))
            in_clip = batch.video_slot // slots.per_question == number
            in_option = batch.text_slot == number * slots.per_question + Slots.FIRST_OPTION + chosen
            option = result.text[in_option if in_option.any() else own]
            weights.index_add_(0, batch.text_slot[seen], block.weights(option, result.text[seen]))
            weights.index_add_(
                0, batch.video_slot[in_clip], block.weights(option, result.video[in_clip])
            )
        return weights.view(count, -1)[:, slots.first_moment :]


def _maximum(rows: Tensor, owner: Tensor, batch: Batch) -> Tensor:
    """[B, K, d]: the maximum along each option's sequence."""
    pooled = rows.new_zeros(batch.is_option.numel() + 1, rows.size(1))
    pooled = pooled.scatter_reduce(
        0, owner[:, None].expand_as(rows), rows, "amax", include_self=False
    )
    return pooled[:-1].view(*batch.is_option.shape, -1)

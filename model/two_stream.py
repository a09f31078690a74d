"""The paper's model, in the order of its section 4.1. `packing/` builds equations 1 and 2."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from storyqa.model.coattention import CoAttention
from storyqa.model.evidence import first_layer_attention, shares_by_stream
from storyqa.model.example import Evidence
from storyqa.model.packing.batch import Batch, Collator
from storyqa.model.packing.packed import Packed
from storyqa.model.packing.text_encoder import TextEncoder
from storyqa.model.scorer import Scorer, Standardise
from storyqa.model.settings import ModelSettings, StorySettings, StreamSettings


class TwoStream(Scorer):
    evidence_meaning = "attention from the chosen option, in the first co-attention layer"
    collator_class = Collator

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
        self.collate = self.collator_class(
            streams, settings, story, markers, self.encoder.positions, box_width
        )
        self.text_projection = nn.Linear(self.encoder.width, width)
        self.standardise = Standardise(box_width)
        self.video_projection = nn.Linear(box_width, width)
        self.null_box = nn.Parameter(torch.zeros(width))  # stands for a clip without people
        self.text_blocks, self.video_blocks = (
            nn.ModuleList(
                CoAttention(width, settings.heads, settings.dropout) for _ in range(settings.layers)
            )
            for _ in range(2)
        )
        # A bias would add the same to every option's score.
        self.text_score = nn.Linear(width, 1, bias=False)
        self.video_score = nn.Linear(width, 1, bias=False)

    def forward(self, batch: Batch) -> Tensor:
        return self.score(*self.encode(batch), batch)

    def encode(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The rows of L(0) and V(0), in the joint space."""
        text = self.encoder(batch.ids, batch.positions, batch.text.within)  # equation 3
        video = self.video_projection(self.standardise(batch.vectors))
        return self.text_projection(text), torch.where(batch.is_null[:, None], self.null_box, video)

    def score(self, text_rows: Tensor, video_rows: Tensor, batch: Batch) -> Tensor:
        text, video = Packed(text_rows, batch.text), Packed(video_rows, batch.video)
        for text_block, video_block in zip(self.text_blocks, self.video_blocks, strict=True):
            text, video = text_block(text, video), video_block(video, text)  # equations 4 and 5
        s_v = self.video_score(video.maximum(batch.is_option.shape))  # equation 6
        s_l = self.text_score(text.maximum(batch.is_option.shape))  # equation 7
        scores: Tensor = (s_v.float() + s_l).squeeze(2)  # equation 8
        return scores.masked_fill(~batch.is_option, -torch.inf)

    def pretrained_parameters(self) -> Iterable[nn.Parameter]:
        return self.encoder.parameters()

    def compile_layers(self) -> None:
        self.encoder.compile_layers()

    def explain(self, batch: Batch) -> tuple[Tensor, list[list[Evidence]]]:
        if not self.text_blocks:
            return super().explain(batch)
        text, video = self.encode(batch)
        scores = self.score(text, video, batch)
        weights = first_layer_attention(self.text_blocks[0], text, video, scores, batch)
        return scores, shares_by_stream(weights, batch.moments)

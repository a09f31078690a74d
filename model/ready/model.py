"""The ready model. For option i:

    said(i)  = reader(i) + log of the sum over sentences e of exp match(i, e)
    seen(i)  = log of the sum over pictures e of exp match(i, e)
    score(i) = g said(i) + (1 - g) seen(i) + co-attention(i)

A match includes the focus on the question's moment. The gate g is high if the text sets the options
apart. The thorough model averages the first two terms with its viewer's score. Every new layer
starts with an output of zero, so the untrained model is the pretrained parts alone.
"""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from storyqa.model.coattention import CoAttention
from storyqa.model.example import Evidence
from storyqa.model.packing.packed import Packed
from storyqa.model.ready.batch import (
    CUE_COUNT,
    LEAST_SHARE,
    PICTURE_WEIGHT,
    Learned,
    ReadyBatch,
    ReadyCollator,
    line_shares,
)
from storyqa.model.ready.reader import Reader
from storyqa.model.ready.search import chances
from storyqa.model.ready.viewer import Viewer
from storyqa.model.scorer import Scorer, Standardise

# With these, the probabilities are calibrated.
_TEXT_WEIGHT, _VIEWER_SHARE = 0.28, 0.35
_WEIGHTS = _TEXT_WEIGHT, _TEXT_WEIGHT, PICTURE_WEIGHT  # of the reader, the lines and the pictures
_STEERED = len(_WEIGHTS) + 1  # training lets the question change those, and the gate


class _Scored(NamedTuple):
    scores: Tensor
    gate: Tensor  # [B]
    picture_match: Tensor  # [B, K, V]


class ReadyModel(Scorer):
    evidence_meaning = "how likely each sentence and picture is to bear on the answer"
    has_unused_parameters = True  # a clip without text does not reach the reader
    collate: ReadyCollator

    def __init__(
        self,
        reader: Reader | None,
        collate: ReadyCollator,
        sentence_width: int,
        viewer: Viewer | None = None,
    ) -> None:
        super().__init__()
        self.reader, self.viewer, self.collate = reader, viewer, collate
        limits, box_width = collate.limits, collate.box_width
        self.standardise = Standardise(box_width)
        # From the question: changes to the three weights and the gate, and a focus by cues.
        self.steering = nn.Linear(sentence_width, _STEERED + CUE_COUNT)
        self.look = nn.Linear(sentence_width, box_width, bias=False)  # what an option looks like
        self.text_projection = nn.Linear(sentence_width + 3, limits.width)
        self.video_projection = nn.Linear(box_width + CUE_COUNT, limits.width)
        layers = limits.layers if collate.is_trainable else 0
        self.text_blocks, self.video_blocks = (
            nn.ModuleList(
                CoAttention(limits.width, limits.heads, limits.dropout) for _ in range(layers)
            )
            for _ in range(2)
        )
        self.text_score, self.video_score = (nn.Linear(limits.width, 1, bias=False) for _ in "tv")
        for layer in (self.steering, self.look, self.text_score, self.video_score):
            for parameter in layer.parameters():
                nn.init.zeros_(parameter)

    def pretrained_parameters(self) -> Iterable[nn.Parameter]:
        return self.reader.parameters() if self.reader else ()

    def forward(self, batch: ReadyBatch) -> Tensor:
        return self._score(batch).scores

    def _score(self, batch: ReadyBatch) -> _Scored:
        match = batch.picture_match
        steering = match.new_zeros(len(match), _STEERED)
        added: Tensor | float = 0.0
        if learned := batch.learned:
            pictures = self.standardise(batch.pictures.values) * batch.has_pictures[:, None, None]
            steering, by_cues = self.steering(learned.question).float().tensor_split([_STEERED], 1)
            match = match + (learned.picture_cues * by_cues[:, None]).sum(2)[:, None]
            match = match + self.look(learned.options) @ pictures.mT * pictures.size(2) ** -0.5
            if self.text_blocks:
                added = self._co_attend(learned, pictures, batch.is_option.shape)
        *changes, leaning = steering.split(1, 1)
        weights = [w * change.exp() for w, change in zip(_WEIGHTS, changes, strict=True)]

        read = torch.zeros_like(batch.line_score)
        if self.reader and batch.prompts:
            read = read.index_copy(0, batch.is_read, self.reader(batch.prompts, read.size(1)))
        said = weights[0] * read + weights[1] * batch.line_score
        match = match.masked_fill(~batch.pictures.real[:, None], -torch.inf)
        seen = weights[2] * match.logsumexp(2)

        leaning = leaning[:, 0] + batch.line_relevance
        gate = torch.where(batch.has_pictures, leaning.sigmoid() * batch.has_lines, 1.0)[:, None]
        found = self._with_viewer(gate * said + (1 - gate) * seen, batch)
        support = gate * batch.line_support + (1 - gate) * batch.picture_support
        scores = _as_given(batch.sign * found + added, batch.sign * support, batch)
        return _Scored(scores, gate[:, 0], match)

    def _with_viewer(self, scores: Tensor, batch: ReadyBatch) -> Tensor:
        """A weighted mean, since a sum would count the same frames twice."""
        viewed, share = torch.zeros_like(scores), torch.zeros_like(scores)
        for number, found in enumerate(batch.found):
            if self.viewer and found.look:
                viewed[number, : len(found.look.options)] = self.viewer(found.look, scores.device)
                share[number] = _VIEWER_SHARE
        return scores.lerp(viewed, share)

    def _co_attend(self, given: Learned, pictures: Tensor, shape: torch.Size) -> Tensor:
        """The paper's equations 4 to 8, over sentence vectors and pictures."""
        video_rows = given.video.within.unpad(torch.cat([pictures, given.picture_cues], 2))
        text = Packed(self.text_projection(given.text_rows), given.text)
        video = Packed(self.video_projection(video_rows), given.video)
        for text_block, video_block in zip(self.text_blocks, self.video_blocks, strict=True):
            text, video = text_block(text, video), video_block(video, text)
        s_v, s_l = self.video_score(video.maximum(shape)), self.text_score(text.maximum(shape))
        scores: Tensor = (s_v.float() + s_l).squeeze(2)
        return scores

    def explain(self, batch: ReadyBatch) -> tuple[Tensor, list[list[Evidence]]]:
        scores, gates, picture_match = self._score(batch)
        explained = []
        for found, gate, match in zip(batch.found, gates.tolist(), picture_match, strict=True):
            shares = line_shares(found, gate)
            said = [
                Evidence(passage.stream, passage.segment, share)
                for passage, share in zip(found.said.passages, shares, strict=True)
            ]
            seen = []
            if 1 - gate >= LEAST_SHARE:
                own = match[: len(found.example.options), : len(found.seen.places)]
                shown = chances(own.detach().float().cpu().numpy(), found.excludes).tolist()
                seen = [
                    Evidence("video", found.example.boxes[place], (1 - gate) * share)
                    for place, share in zip(found.seen.places, shown, strict=True)
                ]
            evidence = said + seen if sum(shares) >= LEAST_SHARE else seen
            explained.append(sorted(evidence, key=lambda one: -one.weight))
        return scores, explained


def _as_given(scores: Tensor, support: Tensor, batch: ReadyBatch) -> Tensor:
    """Adds "all of the above" and "none of the above", and puts each option in its place.

    Either can only win if no option stands out. Then it goes by whether the options are supported.
    """
    is_option = batch.is_option
    # Even options that are equally true have scattered scores, so the mean is raised a little.
    level = (scores * is_option).sum(1) / is_option.sum(1) + 0.5
    least = support.masked_fill(~is_option, torch.inf).amin(1)
    most = support.masked_fill(~is_option, -torch.inf).amax(1)
    scores = torch.cat([scores, torch.stack([level + least, level - most], 1)], 1)
    return scores.gather(1, batch.places).masked_fill(~batch.is_given, -torch.inf)

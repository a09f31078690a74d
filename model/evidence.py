"""Which moments of a clip a model looked at."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from storyqa.model.example import STREAMS, Evidence, Segment
from storyqa.model.packing.batch import Batch, Slots


def shares_by_stream(
    weights: Tensor, moments: Sequence[Sequence[Sequence[Segment]]]
) -> list[list[Evidence]]:
    """From weights [B, E], and each question's moments by stream."""
    explained = []
    for streams, row in zip(moments, weights.tolist(), strict=True):
        remaining, evidence = iter(row), []
        for stream, segments in zip(STREAMS, streams, strict=True):
            own = [(segment, next(remaining)) for segment in segments]
            total = sum(weight for _, weight in own) or 1
            evidence += [Evidence(stream, segment, weight / total) for segment, weight in own]
        explained.append(evidence)
    return explained


def first_layer_attention(
    block: Any, text: Tensor, video: Tensor, scores: Tensor, batch: Batch
) -> Tensor:
    """[B, E]: the attention in a text block, from the chosen option to each moment."""
    slots, count = batch.slots, len(batch.is_option)
    weights = torch.zeros(count * slots.per_question, device=text.device)
    shared = batch.text.owner == batch.is_option.numel()
    for number, chosen in enumerate(scores.argmax(1).tolist()):
        own = batch.text.owner == number * slots.options + chosen
        seen = own | (shared & (batch.text_slot // slots.per_question == number))
        in_clip = batch.video_slot // slots.per_question == number
        in_option = batch.text_slot == number * slots.per_question + Slots.FIRST_OPTION + chosen
        option = text[in_option if in_option.any() else own]
        weights.index_add_(0, batch.text_slot[seen], block.weights(option, text[seen]))
        weights.index_add_(0, batch.video_slot[in_clip], block.weights(option, video[in_clip]))
    return weights.view(count, -1)[:, slots.first_moment :]

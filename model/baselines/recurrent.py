"""The BiLSTM encoders that DMM and the discriminative baseline share."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn

from storyqa.model import UnsuitableError
from storyqa.model.baselines.batch import Stream, WordBatch, WordCollator, WordScorer
from storyqa.model.packing.padded import Padded
from storyqa.model.scorer import Standardise


def lstm_states(lstm: nn.LSTM, steps: Tensor) -> Tensor:
    """Autocast would take fp16 on a GPU, without a loss scaler, and fail on a CPU without bf16."""
    is_lowered = steps.is_cpu and torch.cpu.get_capabilities().get("avx512_bf16")
    with nullcontext() if is_lowered else torch.autocast(steps.device.type, enabled=False):
        states: Tensor = lstm(steps.float())[0]
    return states


class BiLstm(nn.Module):
    """Two LSTMs over padded steps, which is several times quicker on a CPU than packing them."""

    def __init__(self, input_width: int, width: int) -> None:
        super().__init__()
        self.ahead, self.back = (nn.LSTM(input_width, width // 2, batch_first=True) for _ in "ab")

    def forward(self, steps: Tensor, real: Tensor) -> Tensor:
        """[N, T, width], and zero on the padding."""
        place = torch.arange(real.size(1), device=real.device)
        mirror = torch.where(real, real.sum(1, keepdim=True) - 1 - place, place)[..., None]
        back = lstm_states(self.back, steps.take_along_dim(mirror, 1)).take_along_dim(mirror, 1)
        return torch.cat([lstm_states(self.ahead, steps), back], 2) * real[..., None]


class RecurrentScorer(WordScorer):
    def __init__(self, word_vectors: Tensor, collate: WordCollator) -> None:
        super().__init__(word_vectors, collate)
        self.width, self.people = collate.limits.width, len(collate.cast) + 1
        if not collate.streams.on or self.width % 4:
            raise UnsuitableError(
                f"The {collate.limits.kind} model needs at least one stream, "
                "and a model.width that is a multiple of 4."
            )
        self.text = BiLstm(word_vectors.size(1), self.width)
        self.streams = nn.ModuleDict()
        for name in collate.streams.on:
            step_width = collate.box_width if name == "video" else word_vectors.size(1)
            self.streams[name] = BiLstm(step_width + self.people, self.width)
        self.standardise = Standardise(collate.box_width)
        self.dropout = nn.Dropout(collate.limits.dropout)

    def encode_text(self, text: Padded) -> Tensor:
        states: Tensor = self.text(self.word_vectors[text.values], text.real)
        return states

    def encode_streams(self, batch: WordBatch) -> list[tuple[str, Stream, Tensor]]:
        """Each step is joined with a one-hot of its person. The states are [B, T, width]."""
        encoded = []
        for (name, lstm), stream in zip(self.streams.items(), batch.streams, strict=True):
            values = stream.steps.values
            values = self.standardise(values) if name == "video" else self.word_vectors[values]
            steps = torch.cat([values, nn.functional.one_hot(stream.person, self.people)], 2)
            encoded.append((name, stream, self.dropout(lstm(steps, stream.steps.real))))
        return encoded


def attention_over(states: Tensor, real: Tensor, queries: Tensor) -> Tensor:
    """Dot-product attention of queries [N, Q, width] over states [N, T, width]."""
    return (queries @ states.mT).masked_fill(~real[:, None], -torch.inf).softmax(2) @ states

"""Dual Matching Multistream (Choi et al., 2020), the baseline that comes with DramaQA."""

import torch
from torch import Tensor, nn

from storyqa.model.baselines.batch import WordBatch, WordCollator
from storyqa.model.baselines.recurrent import RecurrentScorer, attention_over

_HEADS = 4
_KERNELS = (1, 2, 3, 4)


class CharacterMatch(nn.Module):
    """The query attends over time, and each step's value is scaled by its weight, not summed."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key, self.value, self.output = (nn.Linear(width, width) for _ in range(4))
        self.norm = nn.LayerNorm(width)

    def forward(self, query: Tensor, states: Tensor, real: Tensor) -> Tensor:
        """[B, K, width] and [B, T, width] to [B, K, T, width]."""
        q, k, v = (
            part.unflatten(2, (_HEADS, -1))
            for part in (self.query(query), self.key(states), self.value(states))
        )
        logits = torch.einsum("bkhc,bthc->bkth", q, k) * q.size(3) ** -0.5
        weights = logits.masked_fill(~real[:, None, :, None], -torch.inf).softmax(2)
        scaled = (weights[..., None] * v[:, None]).flatten(3)
        matched: Tensor = self.norm(states[:, None] + self.output(scaled))
        return matched


class DualMatchingMultistream(RecurrentScorer):
    def __init__(self, word_vectors: Tensor, collate: WordCollator) -> None:
        super().__init__(word_vectors, collate)
        width, channels = self.width, self.width // 2
        self.characters = nn.Parameter(torch.randn(self.people - 1, width))
        self.matches = nn.ModuleDict({name: CharacterMatch(width) for name in self.streams})
        self.convolutions = nn.ModuleList(nn.Conv1d(4 * width + 1, channels, k) for k in _KERNELS)
        self.scores = nn.ModuleDict(
            {name: nn.Linear(len(_KERNELS) * channels, 1, bias=False) for name in self.streams}
        )

    def score(self, batch: WordBatch) -> Tensor:
        count = batch.is_option.size(1)
        question, answers = self.encode_text(batch.question), self.encode_text(batch.options)
        query = nn.functional.normalize(batch.named.float() @ self.characters, dim=2)
        scores = []
        for name, stream, states in self.encode_streams(batch):
            asked = attention_over(question, batch.question.real, states)
            matched = self.matches[name](query, states, stream.steps.real).flatten(0, 1)
            states, asked, real = (
                part.repeat_interleave(count, 0) for part in (states, asked, stream.steps.real)
            )
            answered = attention_over(answers, batch.options.real, states)
            flag = stream.named.flatten(0, 1)[..., None]
            joined = torch.cat([states, asked, answered, matched, flag], 2) * real[..., None]
            pooled = [
                # After the ReLU, zeroing the padding keeps it out of the maximum.
                (convolve(nn.functional.pad(joined.mT, (0, k - 1))).relu() * real[:, None]).amax(2)
                for k, convolve in zip(_KERNELS, self.convolutions, strict=True)
            ]
            scores.append(self.scores[name](self.dropout(torch.cat(pooled, 1))).float())
        return torch.stack(scores).sum(0)

"""The two baselines that see only the mean word vectors of the question and of each answer."""

import torch
from torch import Tensor, nn

from storyqa.model.baselines.batch import WordBatch, WordCollator, WordScorer


def _means(word_vectors: Tensor, batch: WordBatch) -> tuple[Tensor, Tensor]:
    """The question's and the answer's, both [B * K, width]."""
    question, answer = (
        word_vectors[text.values].sum(1) / text.real.sum(1, keepdim=True)
        for text in (batch.question, batch.options)
    )
    return question.repeat_interleave(batch.is_option.size(1), 0), answer


class DotProduct(WordScorer):
    def score(self, batch: WordBatch) -> Tensor:
        return torch.cosine_similarity(*_means(self.word_vectors, batch))


class Mlp(WordScorer):
    """One MLP serves every answer slot, so that the options' order cannot matter."""

    def __init__(self, word_vectors: Tensor, collate: WordCollator) -> None:
        super().__init__(word_vectors, collate)
        self.layers = nn.Sequential(
            nn.Linear(2 * word_vectors.size(1), 50), nn.ReLU(), nn.Dropout(0.5), nn.Linear(50, 1)
        )

    def score(self, batch: WordBatch) -> Tensor:
        scores: Tensor = self.layers(torch.cat(_means(self.word_vectors, batch), 1))
        return scores

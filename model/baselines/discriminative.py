"""A reconstruction of the paper's discriminative baseline, whose details it does not give."""

import torch
from torch import Tensor, nn

from storyqa.model.baselines.batch import WordBatch, WordCollator
from storyqa.model.baselines.recurrent import RecurrentScorer, attention_over, lstm_states


class Discriminative(RecurrentScorer):
    """The question pools DMM's streams into one vector, which is matched with each answer."""

    def __init__(self, word_vectors: Tensor, collate: WordCollator) -> None:
        super().__init__(word_vectors, collate)
        width = self.width
        self.queries = nn.ModuleDict({name: nn.Linear(width, width) for name in self.streams})
        self.context = nn.Linear((1 + len(self.streams)) * width, width)
        self.answer = nn.LSTM(word_vectors.size(1), width, batch_first=True)

    def score(self, batch: WordBatch) -> Tensor:
        question = self.encode_text(batch.question).sum(1) / batch.question.real.sum(1)[:, None]
        pooled = [
            attention_over(states, stream.steps.real, self.queries[name](question)[:, None])[:, 0]
            for name, stream, states in self.encode_streams(batch)
        ]
        context = self.context(torch.cat([question, *pooled], 1))
        states = lstm_states(self.answer, self.word_vectors[batch.options.values])
        last = batch.options.real.sum(1)[:, None, None] - 1
        answers = states.take_along_dim(last, 1).view(*batch.is_option.shape, -1)
        scores: Tensor = (answers * context[:, None]).sum(2)
        return scores

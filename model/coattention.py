"""The paper's co-attention block (its Figure 2)."""

import torch
from torch import Tensor, nn

from storyqa.model.packing.packed import Packed, pairing
from storyqa.model.packing.sequences import Sequences, attend


class CoAttention(nn.Module):
    """CoAtt(X, Y), for a target X and a source Y:

        C   = LayerNorm(X + Attention(X, Y))
        out = LayerNorm(X + Dropout(ReLU(Linear([Attention(X, X) ; C]))))

    The two attentions share their weights.
    """

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.output = nn.Linear(width, width)
        self.cross_norm = nn.LayerNorm(width)
        self.fuse = nn.Linear(2 * width, width)
        self.dropout = nn.Dropout(dropout)
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Packed, y: Packed) -> Packed:
        # Where the options repeat X's rows, its projections and self-attention are computed once.
        x, targets, sources, layout = pairing(x, y)
        query, within = self._heads(self.query(x.rows)), x.layout.within
        own = targets.gather(self._attention(query, x.rows, within, within))
        rows = targets.gather(x.rows)
        c = self.cross_norm(rows + self._attention(query, y.rows, targets, sources))
        out = self.norm(rows + self.dropout(self.fuse(torch.cat([own, c], 1)).relu()))
        return Packed(out, layout)

    def weights(self, x: Tensor, y: Tensor) -> Tensor:
        """[len(y)]: the attention that the rows of `x` pay, averaged over them and the heads."""
        query, key = self._heads(self.query(x)), self._heads(self.key(y))
        logits = torch.einsum("xhc,yhc->xhy", query, key) * key.size(2) ** -0.5
        return torch.softmax(logits.float(), -1).mean((0, 1))

    def _attention(
        self, query: Tensor, source: Tensor, targets: Sequences, sources: Sequences
    ) -> Tensor:
        key, value = self._heads(self.key(source)), self._heads(self.value(source))
        mixed: Tensor = self.output(attend(query, key, value, targets, sources).flatten(1))
        return mixed

    def _heads(self, rows: Tensor) -> Tensor:
        return rows.view(len(rows), self.heads, -1)

import pytest
import torch

from storyqa.model.kernels import dropout


def test_dropout_has_the_right_rate_scale_and_gradient_and_follows_the_seed():
    rows = torch.ones(301, 333, requires_grad=True)
    torch.manual_seed(0)
    dropped, again = dropout(rows, 0.25), dropout(rows, 0.25)
    dropped.sum().backward()
    assert (dropped == 0).float().mean() == pytest.approx(0.25, abs=0.01)
    assert dropped.unique().tolist() == pytest.approx([0, 4 / 3])
    assert torch.equal(rows.grad, dropped) and not torch.equal(dropped, again)
    torch.manual_seed(0)
    assert torch.equal(dropout(rows, 0.25), dropped)

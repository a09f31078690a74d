from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from storyqa.features.encoders.pretrained import _attention, load_frozen
from tests.tiny import text_network


@given(st.sampled_from([1, 5, 300]), st.booleans(), st.booleans(), st.sampled_from([None, 0.1]))
def test_it_equals_the_librarys_attention(queries, is_causal, is_masked, scaling):
    torch.manual_seed(0)
    given = [torch.randn(2, 3, places, 8).bfloat16() for places in (queries, 300, 300)]
    mask = torch.rand(2, 1, queries, 300) > 0.5 if is_masked else None
    module = SimpleNamespace(is_causal=is_causal)
    expected, _ = transformers.AttentionInterface()["sdpa"](module, *given, mask, scaling=scaling)
    found, _ = _attention(module, *given, mask, scaling=scaling)
    assert (found - expected).norm() < 0.02 * expected.norm()


def test_a_frozen_model_uses_it_and_still_heeds_its_mask(tmp_path):
    text_network().save_pretrained(tmp_path)
    model, ids = load_frozen(transformers.AutoModel, tmp_path, ""), torch.arange(5, 15)[None]
    masked = model(ids, attention_mask=ids < 9)[0][:, :4]
    torch.testing.assert_close(masked, model(ids[:, :4])[0], atol=1e-5, rtol=1e-5)
    with mock.patch.object(functional, "scaled_dot_product_attention", side_effect=LookupError):
        assert model.bfloat16()(ids)[0].isfinite().all()
        with pytest.raises(LookupError):
            model.float()(ids)

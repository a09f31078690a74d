import pytest
import torch
import transformers
from torch.nn import functional

from storyqa.model.packing import kernels
from storyqa.model.packing.kernels import dropout, quick_linear
from storyqa.model.packing.sequences import Sequences
from storyqa.model.packing.text_encoder import TextEncoder
from tests.tiny import SMALL, text_network


@pytest.fixture(autouse=True, params=["AVX2", "AVX512"])
def capability(request, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: request.param)
    monkeypatch.setattr(kernels, "onednn_is_quicker", kernels.onednn_is_quicker.__wrapped__)
    return request.param


def test_the_cpu_chooses_the_library_for_products(capability):
    product = quick_linear(torch.randn(2, 4), torch.randn(3, 4, requires_grad=True))
    assert ("OneDnn" in product.grad_fn.name()) == (capability == "AVX512")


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


@pytest.mark.parametrize(
    "broken", [lambda *_, **__: torch.ops.mkldnn.gone(), lambda x, w, *_, **__: -x @ w.T]
)
def test_a_private_operator_that_is_gone_or_wrong_is_not_used(monkeypatch, broken):
    monkeypatch.setattr(kernels, "onednn_linear", broken)
    monkeypatch.setattr(kernels, "onednn_linear_works", kernels.onednn_linear_works.__wrapped__)
    layer, rows = torch.nn.Linear(4, 3), torch.randn(2, 4)
    expected = layer(rows)
    kernels.use_fast_kernels(layer)
    torch.testing.assert_close(layer(rows), expected)
    network, ids = text_network().eval(), torch.arange(5, 12)
    found = TextEncoder(network, 20, one_pass=True)(ids, torch.arange(7), Sequences.of([7]))
    torch.testing.assert_close(found, network(ids[None])[0][0], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("gelu", [None, "none", "tanh"])
@pytest.mark.parametrize("count", [1, 37, 1201])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.03)])
def test_the_quick_product_is_pytorchs_with_and_without_gradients(dtype, tolerance, count, gelu):
    torch.manual_seed(0)
    layer, rows = torch.nn.Linear(24, 40, dtype=dtype), torch.randn(count, 24, dtype=dtype)
    given = rows.requires_grad_(), layer.weight, layer.bias
    expected = functional.gelu(layer(rows), approximate=gelu) if gelu else layer(rows)
    with torch.no_grad():
        without = quick_linear(*given, gelu)
    found = quick_linear(*given, gelu)
    results = (without, found, *torch.autograd.grad(found.sum(), given))
    wanted = (expected, expected, *torch.autograd.grad(expected.sum(), given))
    for result, right in zip(results, wanted, strict=True):
        assert (result - right).norm() <= tolerance * right.norm()


def test_siglip_gives_the_same_with_its_activation_fused():
    config = transformers.SiglipVisionConfig(**SMALL, image_size=32)
    network, pixels = transformers.SiglipVisionModel(config).eval(), torch.randn(2, 3, 32, 32)
    expected = network(pixels).pooler_output
    kernels.use_fast_kernels(network)
    assert not [one for one in network.modules() if "GELU" in type(one).__name__]
    with torch.no_grad():
        torch.testing.assert_close(network(pixels).pooler_output, expected, atol=1e-4, rtol=1e-4)

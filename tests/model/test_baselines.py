from dataclasses import replace

import pytest
import torch

from storyqa.model.baselines.batch import WordCollator, whole_names
from storyqa.model.baselines.discriminative import Discriminative
from storyqa.model.baselines.dmm import DualMatchingMultistream
from storyqa.model.baselines.means import DotProduct, Mlp
from storyqa.model.baselines.recurrent import BiLstm
from storyqa.model.settings import ModelSettings, StreamSettings
from tests.model.examples import BOX_WIDTH, CAST, random_example, scores, segment


def baseline(kind, vocabulary=None):
    torch.manual_seed(0)
    vectors = torch.cat([torch.zeros(1, 8), torch.randn(900, 8)])
    limits = ModelSettings(width=16, heads=4)
    return kind(
        vectors, WordCollator(StreamSettings(), limits, vocabulary or {}, CAST[:2], BOX_WIDTH)
    ).eval()


@pytest.mark.parametrize("kind", [DotProduct, Mlp, DualMatchingMultistream, Discriminative])
def test_scores_depend_on_neither_the_batch_nor_the_order_of_options(kind):
    model = baseline(kind)
    examples = [random_example(0, lines=0, boxes=0), *map(random_example, range(1, 7))]
    for example, row in zip(examples, scores(model, *examples), strict=True):
        alone = scores(model, replace(example, options=example.options[::-1]))[0]
        torch.testing.assert_close(alone.flip(0), row[: len(alone)], atol=1e-5, rtol=1e-4)


def test_the_dot_product_is_the_cosine_of_the_mean_known_words():
    model = baseline(DotProduct, {"red": 1, "cup": 2, "tea": 3})
    options = [segment("tea"), segment("unheard")]
    example = replace(random_example(0), question=segment("Red, odd cup?"), options=options)
    vectors = model.word_vectors
    expected = torch.cosine_similarity(vectors[1:3].mean(0), vectors[3], 0).item()
    assert scores(model, example)[0].tolist() == pytest.approx([expected, 0], abs=1e-6)


def test_the_bilstm_equals_pytorchs_on_an_unpadded_sequence():
    ours, theirs = BiLstm(3, 8), torch.nn.LSTM(3, 4, bidirectional=True)
    backward = {f"{name}_reverse": weight for name, weight in ours.back.state_dict().items()}
    theirs.load_state_dict(ours.ahead.state_dict() | backward)
    steps = torch.randn(1, 7, 3)
    torch.testing.assert_close(
        ours(steps, torch.arange(7)[None] < 5)[0, :5], theirs(steps[0, :5])[0]
    )


def test_a_cpu_without_bf16_runs_its_lstms_in_fp32(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    lstm, steps, real = BiLstm(3, 8), torch.randn(1, 7, 3), torch.ones(1, 7, dtype=torch.bool)
    with torch.autocast("cpu", torch.bfloat16):
        found = lstm(steps, real)
    assert torch.equal(found, lstm(steps, real))


def test_a_name_is_one_word():
    assert whole_names("Did Mary Jane go?", ["Mary Jane"]) == ["did", "mary_jane", "go"]

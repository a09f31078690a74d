import copy
from dataclasses import replace

import pytest
import torch
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from storyqa.model import UnsuitableError
from storyqa.model.packing import sequences
from storyqa.model.selection import select
from storyqa.model.settings import StorySettings, StreamSettings
from tests.model.examples import MARKERS, PAPER, STORY, random_example, scores, tiny_model
from tests.tiny import text_network

EXAMPLES = [
    random_example(0, options=5),
    random_example(1, lines=0, boxes=0),
    random_example(2, lines=20, boxes=9),
    random_example(3, options=2),
]


def linear(layer, x):
    return x @ layer.weight.T + (0 if layer.bias is None else layer.bias)


def attention(block, x, y, real_y):
    q, k, v = (
        linear(layer, rows).unflatten(2, (block.heads, -1)).transpose(1, 2)
        for layer, rows in ((block.query, x), (block.key, y), (block.value, y))
    )
    logits = (q @ k.mT / q.size(3) ** 0.5).masked_fill(~real_y[:, None, None], -torch.inf)
    return linear(block.output, (logits.softmax(3) @ v).transpose(1, 2).flatten(2))


def co_attention(block, x, y, real_x, real_y):
    c = block.cross_norm(x + attention(block, x, y, real_y))
    joined = torch.cat([attention(block, x, x, real_x), c], 2)
    return block.norm(x + linear(block.fuse, joined).relu())


def padded(rows):
    lengths = torch.tensor([len(row) for row in rows])
    return pad_sequence(rows, batch_first=True), torch.arange(lengths.max()) < lengths[:, None]


def plain_scores(model, examples):
    """The paper's equations: a padded, masked row for each option, and the library's attention."""
    collate, (start, end) = model.collate, MARKERS
    texts, videos = [], []
    for example in examples:
        kept = select(example, collate.streams, collate.limits, collate.story)
        video = model.null_box[None]
        if kept.boxes:
            video = linear(model.video_projection, model.standardise(torch.tensor(kept.vectors)))
        for option in kept.options:
            segments = [kept.question], kept.subtitles, kept.meta, [option]
            ids = [i for s in segments for i in (start, *(i for p in s for i in p.ids), end)]
            texts.append(torch.tensor(ids).long())
            videos.append(video)
    (ids, real_l), (v, real_v) = padded(texts), padded(videos)
    network = model.encoder.network
    network.config._attn_implementation = "eager"
    states = network(input_ids=ids, attention_mask=real_l.long()).last_hidden_state
    lang = linear(model.text_projection, states)
    for text_block, video_block in zip(model.text_blocks, model.video_blocks, strict=True):
        lang, v = (
            co_attention(text_block, lang, v, real_l, real_v),
            co_attention(video_block, v, lang, real_v, real_l),
        )
    s_l = linear(model.text_score, lang.masked_fill(~real_l[..., None], -torch.inf).amax(1))
    s_v = linear(model.video_score, v.masked_fill(~real_v[..., None], -torch.inf).amax(1))
    by_question = (s_l + s_v)[:, 0].split([len(example.options) for example in examples])
    return pad_sequence(list(by_question), batch_first=True, padding_value=-torch.inf)


@pytest.mark.parametrize(
    ("kind", "layers"), [("roberta", 0), ("roberta", 1), ("roberta", 2), ("bert", 1), ("mpnet", 1)]
)
def test_scores_and_gradients_equal_the_equations_written_plainly(kind, layers):
    model = tiny_model(kind=kind, layers=layers)
    reference = copy.deepcopy(model)
    ours, plain = model(model.collate(EXAMPLES)), plain_scores(reference, EXAMPLES)
    torch.testing.assert_close(ours, plain, atol=1e-4, rtol=1e-4)
    for result in (ours, plain):
        functional.cross_entropy(result, torch.tensor([3, 1, 0, 1])).backward()
    for (name, own), other in zip(model.named_parameters(), reference.parameters(), strict=True):
        torch.testing.assert_close(own.grad, other.grad, atol=1e-4, rtol=1e-3, msg=name)


@pytest.mark.parametrize("layers", [1, 2])
@pytest.mark.parametrize("story", [PAPER, STORY, StorySettings(time=True, characters=True)])
def test_scores_depend_on_neither_the_batch_nor_the_order_of_options(story, layers):
    model = tiny_model(story, layers=layers)
    examples = EXAMPLES + [random_example(seed) for seed in range(10, 16)]
    together = scores(model, *examples)
    for example, row in zip(examples, together, strict=True):
        count = len(example.options)
        order = torch.randperm(count)
        shuffled = replace(example, options=[example.options[n] for n in order])
        assert row[:count].isfinite().all() and row[count:].isneginf().all()
        assert row[:count].std() > 1e-3
        torch.testing.assert_close(scores(model, shuffled)[0], row[order], atol=1e-4, rtol=1e-4)


def test_in_one_pass_no_option_sees_another():
    model, example = tiny_model(StorySettings(one_pass=True), max_tokens=300), EXAMPLES[0]
    fewer = replace(example, options=example.options[:2])
    torch.testing.assert_close(scores(model, fewer)[0], scores(model, example)[0, :2])


def test_the_encoder_sees_no_padding_and_the_story_model_reads_the_context_once():
    example = random_example(0, lines=2, options=5)
    context = 6 + sum(len(p.ids) for p in (example.question, *example.subtitles, *example.meta))
    options = sum(len(option.ids) + 2 for option in example.options)
    for story, copies in ((PAPER, 5), (STORY, 1)):
        model, rows = tiny_model(story, max_tokens=300), []
        longer = len(model.collate([EXAMPLES[2]]).ids)
        layer = model.encoder.network.encoder.layer[0].output.LayerNorm
        layer.register_forward_hook(lambda _, given, __, rows=rows: rows.append(given[0].shape))
        scores(model, example, EXAMPLES[2])
        assert rows == [(copies * context + options + longer, 48)]


@pytest.mark.parametrize("story", [PAPER, STORY])
def test_the_gpus_form_of_attention_gives_the_same_scores(story, monkeypatch):
    model = tiny_model(story)  # its head size, 10, needs padding
    expected = scores(model, *EXAMPLES)
    monkeypatch.setattr(sequences, "is_padded", lambda _: True)
    torch.testing.assert_close(scores(model, *EXAMPLES), expected, atol=1e-4, rtol=1e-4)


def test_attention_with_dropout_keeps_the_options_apart():
    passes = tiny_model(STORY).collate(EXAMPLES).text.within
    rows = torch.randn(3, sum(passes.lengths), 2, 8)
    with_dropout = sequences.attend(*rows, passes, passes, dropout_rate=1e-9)
    torch.testing.assert_close(with_dropout, sequences.attend(*rows, passes, passes))


@pytest.mark.parametrize("story", [PAPER, STORY])
def test_every_weight_gets_a_gradient_even_from_an_empty_clip(story):
    model = tiny_model(story, StreamSettings(False, False, False)).train()
    model(model.collate([EXAMPLES[1]]))[0, 0].backward()
    assert [name for name, weight in model.named_parameters() if weight.grad is None] == []


def test_only_the_story_model_sees_the_order_of_boxes():
    example = random_example(5, lines=0, boxes=4)
    swapped = replace(example, vectors=example.vectors[::-1].copy())
    paper, story = tiny_model(PAPER), tiny_model(StorySettings(time=True))
    torch.testing.assert_close(scores(paper, example), scores(paper, swapped))
    assert (scores(story, example) - scores(story, swapped)).abs().max() > 1e-3


@pytest.mark.parametrize("story", [PAPER, STORY])
def test_explaining_gives_the_same_scores_and_a_share_for_each_moment(story):
    model = tiny_model(story)
    explained, weighed = model.explain(model.collate(EXAMPLES))
    torch.testing.assert_close(explained, scores(model, *EXAMPLES))
    assert weighed[1] == []
    for stream in ("subtitles", "meta", "video"):
        assert sum(one.weight for one in weighed[2] if one.stream == stream) == pytest.approx(1)
    alone = model.explain(model.collate([EXAMPLES[2]]))[1][0]
    assert [one.weight for one in alone] == pytest.approx(
        [one.weight for one in weighed[2]], abs=1e-4
    )


def test_an_encoder_that_cannot_do_what_is_asked_is_refused():
    with pytest.raises(UnsuitableError, match="one_pass=false"):
        tiny_model(STORY, kind="mpnet")
    with pytest.raises(UnsuitableError, match="at most 38 tokens"):
        tiny_model(network=text_network(max_position_embeddings=40))


def test_compiled_layers_give_the_same_scores_for_any_shape(monkeypatch):
    compile_ = torch.nn.Module.compile
    # The graph is captured as on a GPU, but no C++ compiler is needed.
    monkeypatch.setattr(
        torch.nn.Module, "compile", lambda m, **o: compile_(m, backend="aot_eager", **o)
    )
    model = tiny_model(STORY)
    expected = scores(model, *EXAMPLES)
    model.encoder.compile_layers()
    torch.testing.assert_close(scores(model, *EXAMPLES), expected)
    torch.testing.assert_close(scores(model, EXAMPLES[0]), expected[:1])


def test_the_text_encoder_stays_usable_on_its_own():
    network, ids = text_network().eval(), torch.arange(5, 12)[None]
    model = tiny_model(network=network)
    expected = network(ids).last_hidden_state
    scores(model, *EXAMPLES)
    torch.testing.assert_close(network(ids).last_hidden_state, expected)


@pytest.mark.parametrize("lowered", [False, True])
def test_packed_layers_give_the_librarys_states_and_gradients(lowered):
    encoder, found = tiny_model().encoder, []
    batch = tiny_model().collate(EXAMPLES)
    for encode in (lambda *given: encoder._padded(given[0], given[2]), encoder):
        with torch.autocast("cpu", enabled=lowered):
            states = encode(batch.ids, batch.positions, batch.text.within)
        gradients = torch.autograd.grad(states[:, ::2].square().mean(), list(encoder.parameters()))
        found.append([states.detach(), torch.cat([one.flatten() for one in gradients])])
    for theirs, ours in zip(*found, strict=True):
        assert (theirs - ours).norm() < (0.02 if lowered else 1e-4) * theirs.norm()

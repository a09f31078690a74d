"""The ready model, on vectors that are made to mean something."""

import copy
import re
import zlib
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer
from tokenizers.models import BPE
from transformers import PreTrainedTokenizerFast

from storyqa.features.encoders.pretrained import load_tokenizer
from storyqa.features.pictures import Picture
from storyqa.model.example import REGIONS, Example, Segment
from storyqa.model.packing import sequences
from storyqa.model.ready import wording
from storyqa.model.ready.batch import ReadyCollator
from storyqa.model.ready.model import ReadyModel
from storyqa.model.ready.reader import Prompt, Reader, spelled
from storyqa.model.ready.wording import AS_PICTURE, AS_SENTENCE
from storyqa.model.settings import ModelSettings, ReadySettings
from storyqa.model.words import stems
from tests.model.examples import random_example, scores
from tests.tiny import reader_network

WIDTH = 256


def vector(text):
    """A bag of words, so that texts which share words are alike."""
    seeds = [zlib.crc32(word.encode()) for word in sorted(stems(text))] or [0]
    total = sum(np.random.default_rng(seed).normal(size=WIDTH) for seed in seeds)
    return (total / np.linalg.norm(total)).astype(np.float32)


def worded(text, for_lines, for_frames=(), **fields):
    rows = {
        AS_SENTENCE: [vector(t) for t in for_lines],
        AS_PICTURE: [20 * vector(t) for t in for_frames],
    }
    return Segment(text, vectors={name: np.array(own) for name, own in rows.items()}, **fields)


def clip(question, options, lines=(), sights=(), seen=None):
    """Line n and sight n are at second n. `seen` names whom each sight is of."""
    asked = wording.question_texts(question)
    texts = [wording.option_for_lines(question, option) for option in options]
    return Example(
        worded(question, asked, asked),
        [worded(own[1], own, own) for own in texts],
        [worded(t, wording.sentences(t), start=n, end=n + 0.2) for n, t in enumerate(lines)],
        [],
        [Segment(start=n, end=n, character=seen[n] if seen else "") for n in range(len(sights))],
        np.array([vector(sight) for sight in sights], np.float32),
    )


def random_clip(seed):
    words = random_example(seed)
    texts = ([one.text for one in own] for own in (words.options, words.subtitles, words.meta))
    when = ["", " first", " after tea"][seed % 3]
    options, lines, sights = texts
    return clip(
        words.question.text + when, options, lines * (seed % 4 > 0), sights * (seed % 5 > 0)
    )


@pytest.fixture(scope="module")
def tokenizer(encoders):
    return load_tokenizer(encoders / "text", "")


def model_with(tokenizer=None, trained=False, layers=1, **settings):
    limits = ModelSettings(width=16, heads=2, layers=layers, max_tokens=30, max_boxes=12)
    collate = ReadyCollator(limits, ReadySettings(**settings), tokenizer, WIDTH)
    reader = Reader(reader_network(), collate.settings.adapter_rank) if tokenizer else None
    model = ReadyModel(reader, collate, WIDTH).eval()
    for parameter in model.parameters() if trained else ():
        parameter.data += 0.05 * torch.randn_like(parameter)
    return model


def answer(example, **settings):
    return example.options[scores(model_with(**settings), example)[0].argmax()].text


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("What is shown first?", "kettle"),
        ("What is shown last?", "violin"),
        ("What comes before the ladder?", "kettle"),
        ("What comes after the ladder?", "violin"),
    ],
)
def test_time_decides_between_two_things_that_are_both_seen(question, expected):
    example = clip(question, ["kettle", "violin", "camel"], sights=["kettle", "ladder", "violin"])
    assert answer(example) == expected
    blind = scores(model_with(time=False), example)[0]
    timed = scores(model_with(), example)[0]
    assert abs(blind[0] - blind[1]) < abs(timed[0] - timed[1]) / 2


@given(st.permutations(["kettle", "violin", "camel"]))
def test_each_event_is_found_and_their_times_are_compared(events):
    sights = ["wall"] * 50 + events + ["wall"] * 50
    for rank, event in zip(["first", "second", "last"], events, strict=True):
        assert answer(clip(f"Which comes {rank}?", sorted(events), sights=sights)) == event
    orders = list(map(", ".join, permutations(events)))
    for source in ("sights", "lines"):
        assert answer(clip("In what order?", sorted(orders), **{source: sights})) == orders[0]


@pytest.mark.parametrize("source", ["sights", "lines"])
@pytest.mark.parametrize(
    ("question", "present", "expected"),
    [
        ("Which is NOT there?", ["kettle", "camel"], "violin"),
        ("What is there?", ["kettle", "violin", "camel"], "All of the above"),
        ("What is there?", ["violin"], "violin"),
        ("What is there?", [], "None of these"),
        ("Which is never there?", ["kettle", "violin", "camel"], "None of these"),
    ],
)
def test_negation_and_options_about_the_other_options(source, question, present, expected):
    options = ["kettle", "All of the above", "violin", "camel", "None of these"]
    example = clip(question, options, **{source: [*present, "wall"]})
    if source == "sights":  # the question alone fits the wall a little, as a real one would
        example.question.vectors[AS_PICTURE][0] = 5 * vector("wall")
    assert answer(example) == expected


def test_a_not_that_a_line_states_is_part_of_the_fact():
    lines = ["Ann does not like the violin.", "Hello."]
    assert answer(clip("What does Ann not like?", ["kettle", "violin"], lines)) == "violin"


def test_a_quotation_is_found_in_a_script_without_spaces():
    lines, sights = ["你好", "这艘船明天早上开走", "再见"], ["kettle", "camel", "violin"]
    assert answer(clip("说船明天早上开的时候是什么", sights, lines, sights)) == "camel"


def test_the_viewer_is_shown_the_frame_at_a_quoted_line_and_no_unrelated_talk():
    def shown(question):
        lines, sights = ["hello", "the ship sails", "goodbye"], ["kettle", "camel", "violin"]
        example = clip(question, sights, lines, sights)
        boxes = [box._replace(origin=Picture(box.start, "", "a", None)) for box in example.boxes]
        example = replace(example, boxes=boxes, decode=lambda _, time: f"<{time}>")
        collate = replace(model_with(viewer_frames=1).collate, has_viewer=True)
        return "".join(collate([example]).found[0].look.content)

    expected = 'Subtitle at 00:01: "the ship sails"\nFrame from 00:01:<1>\n'
    assert shown("What is seen when the ship sails?") == expected
    assert "Subtitle" not in shown("What is on the table?")


def test_someone_who_is_addressed_is_not_the_speaker():
    lines = ["You broke the kettle, Tom.", "Good night."]
    assert answer(clip("Who says that the kettle broke?", ["Tom", "Ann"], lines)) == "Ann"
    assert answer(clip("Who broke the kettle?", ["Tom", "Ann"], lines)) == "Tom"


def test_an_event_in_the_subtitles_places_a_picture():
    lines, sights = ["hello", "the ship sails", "goodbye"], ["kettle", "camel", "violin"]
    example = clip("What is seen when the ship sails?", sights, lines, sights)
    assert answer(example) == "camel"


def test_a_sight_places_a_line():
    lines, sights = ["hello"] * 200, ["wall"] * 200
    lines[20], lines[150] = "good morning", "farewell then"
    for time, expected in ((20, lines[20]), (150, lines[150])):
        seen = [*sights[:time], "door opens", *sights[time:]]
        example = clip("What does he say as the door opens?", lines[20::130], lines, seen)
        assert answer(example) == expected


@pytest.mark.parametrize(("name", "coat"), [("Ann", "tweed"), ("Bo", "denim")])
def test_a_name_picks_its_own_boxes(name, coat):
    coats, seen = ["tweed", "denim"], ["Ann Smith", "Bo"]
    assert answer(clip(f"What does {name} wear?", coats, sights=coats, seen=seen)) == coat


def test_a_line_is_found_deep_in_a_long_clip_and_given_as_the_evidence():
    lines = [f"Filler number{n} here. More talk{n}." for n in range(2000)]
    lines[1600] = "Nice weather. I hid the violin in the attic."
    example = clip("Where is the violin?", ["cellar", "attic", "garden"], lines, ["sofa"] * 500)
    model = model_with()
    found, (evidence,) = model.explain(model.collate([example]))
    best = max(evidence, key=lambda one: one.weight)
    assert found.argmax() == 1 and best.segment.start == 1600 and "attic" in best.segment.text


def test_the_lines_count_only_if_they_tell_the_options_apart():
    options, model = ["kettle", "violin"], model_with()
    seen = clip("What is it?", options, ["good morning", "a kettle or a violin"], ["violin"])
    said = clip("What is it?", options, ["good morning", "a kettle"], ["violin"])
    found, evidence = model.explain(model.collate([seen, said]))
    assert found.argmax(1).tolist() == [1, 0]
    assert [max(own, key=lambda one: one.weight).stream for own in evidence] == [
        "video",
        "subtitles",
    ]


@given(st.integers(0, 999), st.sampled_from([1, 2]))
def test_scores_depend_on_neither_the_batch_nor_the_order_of_options(tokenizer, seed, layers):
    model, examples = model_with(tokenizer, True, layers), [random_clip(seed + n) for n in range(4)]
    for example, row in zip(examples, scores(model, *examples), strict=True):
        alone = scores(model, replace(example, options=example.options[::-1]))[0]
        assert alone.isfinite().all() and row[len(alone) :].isneginf().all()
        torch.testing.assert_close(alone.flip(0), row[: len(alone)], atol=1e-4, rtol=1e-4)


def test_the_gpus_padded_forms_give_the_same_scores(tokenizer, monkeypatch):
    model, examples = model_with(tokenizer, trained=True), list(map(random_clip, range(8)))
    expected = scores(model, *examples)
    monkeypatch.setattr(sequences, "is_padded", lambda _: True)
    monkeypatch.setattr(Reader, "forward", Reader.read_together)
    torch.testing.assert_close(scores(model, *examples), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("rank", "kept"), [(0, r"\.encoder\.block\."), (4, r"\.(up|down)\.")])
def test_training_starts_at_the_untrained_answers_and_reaches_every_part(tokenizer, rank, kept):
    model, examples = model_with(tokenizer, adapter_rank=rank), list(map(random_clip, range(8)))
    untrained = scores(model_with(tokenizer, layers=0), *examples)
    torch.testing.assert_close(model.train()(model.collate(examples)), untrained)
    before, optimizer = copy.deepcopy(model.state_dict()), torch.optim.Adam(model.parameters())
    for _ in range(2):
        model(model.collate(examples)).log_softmax(1)[:, 0].sum().backward()
        optimizer.step()
    assert [n for n, weight in model.named_parameters() if torch.equal(weight, before[n])] == []
    assert {bool(re.search(kept, name)) for name in before if name.startswith("reader")} == {True}


def test_the_reader_gives_the_likelihood_of_each_option_decoded_alone(tokenizer):
    options = ["the red cup", "a key", "rain"]
    prompt, plain = Prompt.of(tokenizer, "I lost my key.", "What?", options), reader_network()
    expected = []
    for option in options:
        labels = tokenizer(option, return_tensors="pt").input_ids
        expected.append((0.5 - plain(prompt.ids[None], labels=labels).loss) * labels.numel())
    found = Reader(reader_network(), 0)([prompt], 3)[0]
    torch.testing.assert_close(found, torch.stack(expected), atol=1e-3, rtol=1e-4)


def test_an_option_that_is_a_person_is_judged_by_that_persons_boxes():
    example = clip("Who wears a hat?", ["Ann", "Bo"], [], ["a scarf", "a hat"], ["Ann", "Bo"])
    asked = [worded(o.text, [o.text] * 2, ["wears a hat"] * 2) for o in example.options]
    for cast, right in ((["Ann", "Bo"], 1), (["Bo", "Ann"], 0)):
        boxes = [box._replace(character=n) for box, n in zip(example.boxes, cast, strict=True)]
        seen = replace(example, options=asked, boxes=boxes)
        assert answer(seen) == example.options[right].text


def test_the_reader_gets_no_character_that_it_cannot_spell():
    pieces = {"[UNK]": 0, **{letter: number for number, letter in enumerate("Zoe ", 1)}}
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer(BPE(pieces, [], unk_token="[UNK]")), unk_token="[UNK]"
    )
    assert spelled(tokenizer, "♪ Zoë") == " Zoe"


def test_a_small_thing_is_found_in_a_frames_region():
    example = clip("What is on the shelf?", ["kettle", "violin"], sights=["room", "room"])
    for thing in ("kettle", "violin"):
        regions = {REGIONS: np.stack([vector("wall"), 3 * vector(thing)])}
        boxes = [example.boxes[0], example.boxes[1]._replace(vectors=regions)]
        assert answer(replace(example, boxes=boxes)) == thing

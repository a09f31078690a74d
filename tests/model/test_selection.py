from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from storyqa.model.example import token_count
from storyqa.model.selection import select, share
from storyqa.model.settings import ModelSettings, StreamSettings
from tests.model.examples import PAPER, STORY, random_example, segment


def selected(example, story, **limits):
    return select(example, StreamSettings(), ModelSettings(**limits), story)


@given(st.integers(0, 400), st.integers(0, 400), st.integers(0, 400))
def test_neither_stream_starves_and_no_room_is_wasted(room, first, second):
    for_first, for_second = share(room, first, second)
    assert for_first + for_second == min(room, first + second)
    assert min(first, room // 2) <= for_first <= first
    assert min(second, room // 2) <= for_second <= second


@given(st.integers(0, 999), st.integers(22, 90), st.integers(1, 9), st.sampled_from([PAPER, STORY]))
def test_what_is_kept_fits_is_in_order_and_ignores_the_options_order(seed, tokens, boxes, story):
    example = random_example(seed, lines=15, boxes=12)
    kept = selected(example, story, max_tokens=tokens, max_boxes=boxes)
    longest = max(len(option.ids) for option in example.options)
    assert token_count([kept.question, *kept.subtitles, *kept.meta]) + longest + 8 <= tokens
    assert kept.question is example.question and kept.options is example.options
    assert len(kept.boxes) == len(kept.vectors) == boxes
    for segments in kept.streams:
        assert [p.start for p in segments] == sorted(p.start for p in segments)
    turned = replace(example, options=example.options[::-1])
    other = selected(turned, story, max_tokens=tokens, max_boxes=boxes)
    assert [p.start for p in other.moments] == [p.start for p in kept.moments]


def test_boxes_are_spread_over_the_whole_clip():
    example = random_example(0, boxes=9)
    kept = selected(example, PAPER, max_boxes=3)
    np.testing.assert_array_equal(kept.vectors, example.vectors[[0, 4, 8]])


def test_a_deep_line_and_its_reply_survive_only_with_relevant_lines():
    lines = [segment("some filler goes here", n) for n in range(60)]
    lines[50:52] = segment("who hid my violin", 50), segment("nobody you know", 51)
    example = replace(
        random_example(0, lines=0), question=segment("Who hid a violin?"), subtitles=lines
    )
    assert {50, 51} <= {line.start for line in selected(example, STORY, max_tokens=40).subtitles}
    assert max(line.start for line in selected(example, PAPER, max_tokens=40).subtitles) < 10


def test_merging_runs_keeps_a_glimpse_that_spreading_drops():
    people = ["Ann"] * 3 + ["Bo"] + ["Ann"] * 16
    vectors = np.array([[1, 0.01 * n] if who == "Ann" else [0, 1] for n, who in enumerate(people)])
    boxes = [segment("", n, who) for n, who in enumerate(people)]
    example = replace(random_example(0), boxes=boxes, vectors=vectors.astype(np.float32))
    assert "Bo" not in {box.character for box in selected(example, PAPER, max_boxes=3).boxes}
    merged = selected(example, STORY, max_boxes=3)
    assert [0, 1] in merged.vectors.tolist() and max(box.end for box in merged.boxes) == 20

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from storyqa.model.example import Example
from storyqa.model.settings import StorySettings
from storyqa.model.story.cues import cue_count, cues
from storyqa.model.words import named_in
from tests.model.examples import STORY, random_example, segment, tiny_model


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("Why did DOKYUNG leave?", {"Dokyung"}),
        ("What is Dokyoung's job?", {"Dokyung"}),
        ("Haeyoung1 and Mary Jane met.", {"Haeyoung1", "Mary Jane"}),
        ("Haeyoung2 left.", set()),
        ("I'm sure that Mary is annoyed.", {"Mary Jane"}),
    ],
)
def test_names_are_found_despite_case_and_spelling(text, named):
    assert named_in(text, ["Dokyung", "Haeyoung1", "Mary Jane", "M", "Ann", ""]) == named


@given(st.integers(0, 999))
def test_cues_are_the_same_for_another_cast_at_another_time(seed):
    def moved(p):
        renamed = [t.replace("Ann", "Zed").replace("Bo", "Quin") for t in (p.text, p.character)]
        return p._replace(
            text=renamed[0], character=renamed[1], start=p.start + 512, end=p.end + 512
        )

    example = random_example(seed, lines=3, boxes=4)
    question, options, *streams = (
        [moved(p) for p in segments]
        for segments in ([example.question], example.options, *example.streams)
    )
    other = Example(question[0], options, *streams, example.vectors)
    assert cues(example, example, STORY).of_moments.shape == (10, cue_count(STORY))
    for ours, theirs in zip(cues(example, example, STORY), cues(other, other, STORY), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_a_name_reaches_its_speaker_and_its_box_only_with_characters():
    example = replace(
        random_example(0, lines=0, boxes=2),
        question=segment("What does Ann want?"),
        subtitles=[segment("Ann: tea", 0, "Ann"), segment("Bo: cake", 1, "Bo")],
        boxes=[segment("", 0, "Bo"), segment("", 1, "Ann")],
    )
    assert cues(example, example, StorySettings(characters=True)).of_moments[:, 1].tolist() == [
        1,
        0,
        0,
        1,
    ]
    other = replace(example, question=segment("What does Bo want?"))
    timed = StorySettings(time=True)
    np.testing.assert_array_equal(
        cues(example, example, timed).of_moments, cues(other, other, timed).of_moments
    )


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("What will she do?", set()),
        ("what will she do", set()),
        ("Will she mark it?", set()),
        ("What will Will do?", {"Will"}),
        ("Will is angry.", {"Will"}),
        ("Will Mark leave?", {"Mark"}),
        ("Was it Will's?", {"Will"}),
        ("will", {"Will"}),
        ("Why did dokyung go?", {"Dokyung"}),
    ],
)
def test_an_everyday_word_is_a_name_only_when_written_as_one(text, named):
    assert named_in(text, ["Will", "Mark", "Dokyung"]) == named


def test_a_number_does_not_name_a_track():
    example = replace(
        random_example(0, lines=0, boxes=2),
        options=[segment("2"), segment("Ann")],
        boxes=[segment("", 0, "#2"), segment("", 1, "Ann")],
    )
    assert cues(example, example, STORY).of_options[..., 1].tolist() == [[0, 0], [0, 1]]


def test_lines_are_ranked_in_the_whole_clip_and_not_among_those_kept():
    lines = [segment("some filler goes here", n) for n in range(60)]
    lines[40] = segment("who hid my violin", 40)
    example = replace(
        random_example(0, lines=0, boxes=0),
        question=segment("violin"),
        options=[segment("a"), segment("b")],
        subtitles=lines,
    )
    batch = tiny_model(STORY, max_tokens=14).collate([example])
    assert [line.start for line in batch.moments[0][0]] == [40]
    clock, ranks = batch.moment_cues[0, 0, 1:6], batch.moment_cues[0, 0, 6:16]
    assert not ranks.any() and clock.argmax() == 3

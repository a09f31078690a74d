from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from storyqa.model.cues import cue_count, cues
from storyqa.model.example import Example
from storyqa.model.settings import StorySettings
from storyqa.model.words import named_in
from tests.model.examples import STORY, piece, random_example


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("Why did DOKYUNG leave?", {"Dokyung"}),
        ("What is Dokyoung's job?", {"Dokyung"}),
        ("Haeyoung1 and Mary Jane met.", {"Haeyoung1", "Mary Jane"}),
        ("Haeyoung2 left.", set()),
        ("I'm sure that Mary is annoyed.", set()),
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
        [moved(p) for p in pieces]
        for pieces in ([example.question], example.options, *example.streams)
    )
    other = Example(question[0], options, *streams, example.vectors)
    assert cues(example, STORY).of_moments.shape == (10, cue_count(STORY))
    for ours, theirs in zip(cues(example, STORY), cues(other, STORY), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_a_name_reaches_its_speaker_and_its_box_only_with_characters():
    example = replace(
        random_example(0, lines=0, boxes=2),
        question=piece("What does Ann want?"),
        subtitles=[piece("Ann: tea", 0, "Ann"), piece("Bo: cake", 1, "Bo")],
        boxes=[piece("", 0, "Bo"), piece("", 1, "Ann")],
    )
    assert cues(example, StorySettings(characters=True)).of_moments[:, 1].tolist() == [1, 0, 0, 1]
    other = replace(example, question=piece("What does Bo want?"))
    timed = StorySettings(time=True)
    np.testing.assert_array_equal(cues(example, timed).of_moments, cues(other, timed).of_moments)

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from storyqa.features.faults import FaultError
from storyqa.features.media.frames import is_cut
from storyqa.features.media.library import read_cast
from storyqa.features.people import name_people
from storyqa.features.pictures import Picture
from tests.support import plain_pictures, write_video

ANN, BO, STRANGER, OTHER = np.eye(4, dtype=np.float32)
CAST = {"Ann": ANN[None], "Bo": BO[None]}


def names(*boxes, cut=False):
    """Each is a time, a left edge and a vector."""
    rows = [Picture(time, "", "a.mp4", (left, 0, left + 60, 80)) for time, left, _ in boxes]
    return name_people(rows, np.stack([vector for *_, vector in boxes]), CAST, 0.91, lambda *_: cut)


def like(vector, cosine):
    return cosine * vector + (1 - cosine**2) ** 0.5 * OTHER


def test_names_hold_across_cuts_and_a_stranger_has_none():
    shown = [ANN, BO, STRANGER, like(ANN, 0.95)]
    assert names(*((n, 0, one) for n, one in enumerate(shown))) == ["Ann", "Bo", "", "Ann"]


def test_a_changed_look_is_the_same_person_only_if_the_box_moved_and_soon():
    assert names((0, 50, like(ANN, 0.85)), (1, 0, ANN)) == ["Ann", "Ann"]
    assert names((0, 0, like(ANN, 0.85)), (1, 0, ANN)) == ["", "Ann"]
    assert names((0, 50, like(ANN, 0.85)), (9, 0, ANN)) == ["", "Ann"]


def test_a_name_crosses_a_cut_only_on_the_same_looks():
    assert names((0, 50, like(ANN, 0.85)), (1, 0, ANN), cut=True) == ["", "Ann"]
    assert names((0, 50, like(ANN, 0.85)), (1, 0, like(ANN, 0.95)), cut=True) == ["Ann", "Ann"]


def test_a_cut_changes_much_of_the_picture_and_a_passer_by_does_not(tmp_path):
    pictures = plain_pictures(2, 40) + plain_pictures(1, 200)
    pictures[1][:, :16] = 200
    write_video(tmp_path / "a.mp4", pictures, rate=1)
    assert [is_cut(tmp_path, "a.mp4", time, time + 1) for time in (0, 1)] == [False, True]


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 99), st.floats(0.5, 1)), min_size=1))
def test_nobody_is_twice_in_a_frame_and_the_likest_box_keeps_the_name(boxes):
    boxes.sort()
    found = names(*((time, left, like(ANN, cosine)) for time, left, cosine in boxes))
    for time in {box[0] for box in boxes}:
        own = [(box[2], name) for box, name in zip(boxes, found, strict=True) if box[0] == time]
        named, best = [cosine for cosine, name in own if name], max(own)[0]
        assert len(named) <= 1
        assert best < 0.911 or named == pytest.approx([best], abs=1e-5)


def test_a_name_is_a_files_or_a_folders(tmp_path):
    with pytest.raises(FaultError, match="has 0 JPEG"):
        read_cast(tmp_path, [])
    (tmp_path / "mary_jane").mkdir()
    for name in ["ann.jpg", "Ann_2.PNG", "ANN (3).jpg", "Hae2.jpg", "mary_jane/1.jpg", "Cy.heic"]:
        (tmp_path / name).touch()
    cast = read_cast(tmp_path, notices := [])
    assert {name: len(own) for name, own in cast.items()} == {"Ann": 3, "Hae2": 1, "Mary Jane": 1}
    assert "Cy.heic" in notices[0]

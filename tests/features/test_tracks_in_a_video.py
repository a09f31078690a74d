"""Sound and subtitle tracks."""

import numpy as np
import pytest

from storyqa.features.media.dialogue import embedded_lines
from storyqa.features.media.sound import read_sound
from storyqa.features.records import Line
from tests.films import RATE, sound_track, write_film

ASS = r"""[Script Info]
ScriptType: v4.00+

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
Dialogue: 0,0:00:01.00,0:00:02.50,Default,Ann,0,0,0,,{\i1}Well,{\i0} come\Nin.
Dialogue: 0,0:00:03.00,0:00:04.00,Default,,0,0,0,,{\p1}m 0 0 l 10 0 10 10
"""


@pytest.mark.parametrize(("name", "codec"), [("a.mkv", "flac"), ("a.mp4", "aac")])
def test_any_stretch_of_sound_is_read_at_its_time(tmp_path, name, codec):
    sound = sound_track(30, speech_at=[0, 12, 24])
    write_film(tmp_path / name, 30, sound, codec=codec)
    padded = np.pad(sound, (0, 5 * RATE))
    for start, end in [(0, 3), (11.5, 15), (24, 33)]:
        found = read_sound(tmp_path, name, start, end)
        expected = padded[int(start * RATE) : int(end * RATE)]
        loudness = [np.square(own).reshape(-1, RATE // 10).sum(1) for own in (found, expected)]
        assert np.corrcoef(*loudness)[0, 1] > 0.95


def test_the_track_is_chosen_as_a_player_would_and_the_choice_is_said(tmp_path):
    tracks = []
    for text, *rest in [("Sign", "eng", "forced"), ("Hello", "eng"), ("Bonjour", "fre", "default")]:
        (file := tmp_path / f"{text}.srt").write_text(f"1\n00:00:02,000 --> 00:00:03,000\n{text}\n")
        tracks.append((file, *rest))
    write_film(tmp_path / "a.mkv", 5, tracks=tracks)
    for language, texts in [("", ["Bonjour"]), ("en-GB", ["Hello"]), ("de", [])]:
        lines = embedded_lines(tmp_path, "a.mkv", language, notices := [])
        assert lines == [Line(2, 3, "", text) for text in texts]
        assert ("are not read" if not texts else "is read") in notices[0]


def test_an_ass_track_gives_its_speakers_and_no_drawings(tmp_path):
    (tmp_path / "a.ass").write_text(ASS)
    write_film(tmp_path / "a.mkv", 5, tracks=[(tmp_path / "a.ass", "und")])
    assert embedded_lines(tmp_path, "a.mkv", "", []) == [Line(1, 2.5, "Ann", "Well, come in.")]


def test_a_title_that_is_not_utf_8_does_not_stop_the_reading(tmp_path):
    (file := tmp_path / "a.srt").write_text("1\n00:00:02,000 --> 00:00:03,000\nHello\n")
    film = write_film(tmp_path / "a.mkv", 5, tracks=[(file, "fre")])
    damaged = film.read_bytes().replace(b"Lavf", b"\xe9t\xe9 ").replace(b"fre", b"fr\xe9")
    film.write_bytes(damaged)
    assert embedded_lines(tmp_path, "a.mkv", "", notices := []) == [Line(2, 3, "", "Hello")]
    assert not notices

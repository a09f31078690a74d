"""storyqa sees what a player shows."""

from fractions import Fraction

import av
import numpy as np
import pytest

from storyqa.features.faults import FaultError
from storyqa.features.media.video import probe, sample_video
from tests.support import plain_pictures, write_video


def picture_at(path, time=0.0):
    return np.asarray(next(sample_video(path.parent, path.name, [time]))).astype(int)


def encode(container, stream, frames, first=0):
    for number, frame in enumerate(frames, first):
        frame.pts, frame.time_base = number, Fraction(1, 5)
        container.mux(stream.encode(frame))
    container.mux(stream.encode())


def video_stream(container, pixels="yuv420p"):
    return container.add_stream("libx264", 5, {"crf": "1"}, width=64, height=48, pix_fmt=pixels)


def frames_of(pictures):
    return [av.VideoFrame.from_ndarray(picture, format="rgb24") for picture in pictures]


def with_sound(path, sound_seconds, first_frame):
    with av.open(str(path), "w") as container:
        video, audio = video_stream(container), container.add_stream("aac", 8000, layout="mono")
        silence = np.zeros((1, 8000 * sound_seconds), np.float32)
        sound = av.AudioFrame.from_ndarray(silence, "fltp", "mono")
        sound.sample_rate, sound.pts = 8000, 0
        container.mux([*audio.encode(sound), *audio.encode()])
        encode(container, video, frames_of(plain_pictures(50)), first_frame)
    return path


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_a_picture_that_starts_late_keeps_the_players_clock(tmp_path, suffix):
    path = with_sound(tmp_path / f"a.{suffix}", 13, first_frame=15)
    facts = probe(tmp_path, path.name)
    assert (facts.start, facts.end) == pytest.approx((3, 13), abs=0.3) and facts.is_corrected
    assert picture_at(path, 5.2).mean() / 2 == pytest.approx(11, abs=1.5)


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_sound_that_outlasts_the_picture_adds_no_frames(tmp_path, suffix):
    facts = probe(tmp_path, with_sound(tmp_path / f"a.{suffix}", 20, first_frame=0).name)
    assert (facts.end, facts.length) == pytest.approx((10, 20), abs=0.3)
    assert not facts.is_corrected


def test_a_still_in_the_first_track_is_not_the_film(tmp_path):
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        still, film = video_stream(container), video_stream(container)
        film.disposition = av.stream.Disposition.default
        encode(container, still, frames_of(plain_pictures(1, colour=250)))
        encode(container, film, frames_of(plain_pictures(50)))
    assert picture_at(tmp_path / "a.mkv", 4).mean() == pytest.approx(40, abs=3)


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_rotation_and_mirroring_are_applied(tmp_path, degrees, mirrored):
    (picture,) = plain_pictures(1, colour=0)
    picture[:16, :32] = 255
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        (stream := video_stream(container)).set_display_rotation(degrees, hflip=mirrored)
        encode(container, stream, frames_of([picture] * 3))
    expected = np.rot90(picture, degrees // 90)[:, :: -1 if mirrored else 1]
    assert abs(picture_at(tmp_path / "a.mp4") - expected).mean() < 3


def test_pixels_that_are_not_square_are_stretched(tmp_path):
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        (stream := video_stream(container)).codec_context.sample_aspect_ratio = Fraction(2)
        encode(container, stream, frames_of(plain_pictures(3)))
    assert picture_at(tmp_path / "a.mp4").shape == (48, 128, 3)


@pytest.mark.parametrize("standard", ["bt709", "pq"])
def test_colours_are_those_that_were_meant(tmp_path, standard):
    """The planes are worked out here from the standards' formulas."""
    red = np.array([200, 40, 40]) / 255
    weights, tags = np.array([0.2126, 0.7152, 0.0722]), (1, 1, 1)
    if standard == "pq":
        to_bt2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]]
        light = (to_bt2020 @ red**2.2 * 203 / 10_000) ** 0.1593
        red = ((0.8359 + 18.8516 * light) / (1 + 18.6875 * light)) ** 78.8438
        weights, tags = np.array([0.2627, 0.678, 0.0593]), (9, 16, 9)
    luma = weights @ red
    blue, redness = (128 + 112 * (red[n] - luma) / (1 - weights[n]) for n in (2, 0))
    planes = np.round([16 + 219 * luma, blue, redness])[:, None, None] * np.ones((48, 64))
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        stream = video_stream(container, "yuv444p")
        frames = [av.VideoFrame.from_ndarray(planes.astype(np.uint8), "yuv444p") for _ in "abc"]
        for one in (stream.codec_context, *frames):
            one.colorspace, one.color_trc, one.color_primaries = tags
        encode(container, stream, frames)
    found = picture_at(tmp_path / "a.mp4")[9, 9]
    assert found.tolist() == pytest.approx([200, 40, 40], abs=4 if standard == "bt709" else 20)


@pytest.mark.parametrize(
    ("name", "container", "codec"),
    [("a.mp4", "mpegts", "libx264"), ("a.m4v", "mp4", "mpeg4"), ("a.flv", "flv", "libx264")],
)
def test_any_container_is_a_video(tmp_path, name, container, codec):
    written = tmp_path / f"b.{'ts' if container == 'mpegts' else container}"
    path = write_video(written, plain_pictures(60), codec=codec).rename(tmp_path / name)
    assert probe(tmp_path, name).end == pytest.approx(12, abs=0.5)
    for time in (0, 3, 11):
        assert picture_at(path, time).mean() / 2 == pytest.approx(5 * time, abs=1.5)


def test_a_hole_in_the_middle_is_a_fault_and_a_long_still_is_not(tmp_path):
    options = {"cluster_time_limit": "1000"}
    path = write_video(tmp_path / "a.mkv", plain_pictures(125), codec="libx264", options=options)
    content = bytearray(path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 600] = bytes(600)
    path.write_bytes(content)
    with pytest.raises(FaultError, match="it is damaged"):
        probe(tmp_path, "a.mkv")
    with av.open(str(tmp_path / "b.mkv"), "w") as container:
        stream = video_stream(container)
        for frame, tick in zip(frames_of(plain_pictures(4)), (0, 1, 50, 51), strict=True):
            frame.pts, frame.time_base = tick, Fraction(1, 5)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    assert probe(tmp_path, "b.mkv").end == pytest.approx(10.4)

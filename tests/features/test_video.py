import av
import numpy as np
import pytest

from storyqa.features.faults import FaultError
from storyqa.features.media.footage import WHOLE_FRAME
from storyqa.features.media.frames import read_changes
from storyqa.features.media.video import probe, sample_video
from storyqa.features.people import track_names
from storyqa.features.pictures import Picture
from storyqa.features.records import Frame
from tests.support import plain_pictures, write_video

CODECS = {"mp4": "libx264", "mkv": "libx264", "avi": "mpeg4", "mov": "mpeg4", "webm": "libvpx"}


@pytest.mark.parametrize(("suffix", "first"), [*((s, 0) for s in CODECS), ("mkv", 35), ("mp4", 35)])
def test_the_frame_on_screen_at_each_time_is_sampled(tmp_path, suffix, first):
    name = write_video(tmp_path / f"a.{suffix}", plain_pictures(120), 5, CODECS[suffix], first).name
    assert probe(tmp_path, name).end == pytest.approx(24, abs=0.25)
    for times in ([0, 0.5, 1, 3.9, 20, 23.9], [13.2]):
        found = [np.mean(image) / 2 for image in sample_video(tmp_path, name, times)]
        assert found == pytest.approx([int(time * 5) for time in times], abs=0.99)


def test_rotation_is_applied(tmp_path):
    pictures = plain_pictures(3, colour=0)
    for picture in pictures:
        picture[:, :32] = 255
    write_video(tmp_path / "a.mp4", pictures, rotation=90)  # anticlockwise: left goes to bottom
    (image,) = map(np.asarray, sample_video(tmp_path, "a.mp4", [0]))
    assert image.shape == (64, 48, 3) and image[-5].mean() > 200 > 50 > image[5].mean()


@pytest.mark.parametrize(
    ("suffix", "options"), [*((s, None) for s in CODECS), ("mp4", {"movflags": "faststart"})]
)
def test_a_truncated_video_is_a_fault_even_at_its_start(tmp_path, suffix, options):
    noise = list(np.random.default_rng(0).integers(255, size=(60, 48, 64, 3), dtype=np.uint8))
    path = write_video(tmp_path / f"a.{suffix}", noise, codec=CODECS[suffix], options=options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(FaultError, match="truncated"):
        list(sample_video(tmp_path, path.name, [0]))


def test_a_playlist_is_not_a_video(tmp_path):
    write_video(tmp_path / "real.mp4", plain_pictures(5))
    (tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile real.mp4\n")
    with pytest.raises(FaultError, match="not a video"):
        probe(tmp_path, "a.mp4")


def test_tracks_follow_people_across_a_missed_frame_and_end_after_a_gap():
    def row(time, left, name=""):
        return Picture(time, name, "a.mp4", (left, 0, left + 50, 150))

    rows = [
        row(0, 0),
        row(0, 400),
        row(1, 380),
        row(2, 360),
        row(2, 40),
        row(2, 45, "Ann"),
        row(9, 40),
    ]
    assert track_names(rows) == ["#1", "#2", "#2", "#2", "#1", "Ann", "#3"]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_passing_over_frames_changes_no_sample(tmp_path, name):
    write_video(tmp_path / name, plain_pictures(120), rate=10, codec="libx264")
    with av.open(str(tmp_path / name)) as container:
        frames = [(frame.pict_type, frame.to_image()) for frame in container.decode(video=0)]
    assert sum(kind == av.video.frame.PictureType.B for kind, _ in frames) > 30
    for step in (1, 7, 13, 110):
        found = sample_video(tmp_path, name, [number / 10 for number in range(2, 120, step)])
        assert [one.tobytes() for one in found] == [one.tobytes() for _, one in frames[2::step]]


def test_a_frame_is_a_still_only_within_its_shot_and_until_something_changes(tmp_path):
    pictures = plain_pictures(13, 90)
    for picture in pictures[4:]:
        picture[:6, :6] = 255  # a hundredth of the frame
    write_video(tmp_path / "a.mp4", pictures, rate=1)
    write_video(tmp_path / "fade.mp4", plain_pictures(30)[::3], rate=1)
    for name, count, changes in (("a.mp4", 13, [0, 4, 10]), ("fade.mp4", 5, [0, 1, 2, 3, 4])):
        read = read_changes(tmp_path, [Frame(name, time, WHOLE_FRAME) for time in range(count)])
        assert [time for time, image in enumerate(read) if image] == changes

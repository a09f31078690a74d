"""A video's speech is transcribed in parts, so that the work resumes and spreads over cores."""

from storyqa.features.media.footage import WHOLE_FRAME, shot_place
from storyqa.features.records import Frame, Shot

PART_SECONDS = 60.0
LEEWAY = 4.0  # seconds by which the edge between two parts may move, to fall in a pause


def parts_around(shot_id: str) -> list[Shot]:
    """Those that may hold a line of this shot. Each has one frame, at its start."""
    video, (start, end) = shot_place(shot_id)
    numbers = {int(max(0, time) // PART_SECONDS) for time in (start - LEEWAY, end + LEEWAY)}
    return [
        Shot(f"{video}@part{n:04d}", video, (Frame(video, n * PART_SECONDS, WHOLE_FRAME),))
        for n in sorted(numbers)
    ]

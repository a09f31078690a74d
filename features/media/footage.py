"""Continuous footage in the units that are encoded: shots of pictures, and parts of sound."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from storyqa.features.faults import FaultError
from storyqa.features.media.video import VideoFacts, probe
from storyqa.features.records import Box, Dataset, Frame, Line, Shot
from storyqa.features.settings import DataSettings

SHOT_SECONDS = 10.0
WHOLE_FRAME = (Box(),)  # the detector, where one is used, puts people in its place

Span = tuple[float, float]

PART_SECONDS = 60.0
LEEWAY = 4.0  # seconds by which the edge between two parts may move, to fall in a pause
_SHORTEST_SPAN = 0.04  # seconds: one frame
_DAY = 86_400


def walk(root: Path, depth: float = math.inf) -> Iterator[str]:
    """Every file under `root`, through links, less hidden ones such as macOS's "._" copies."""
    seen = set()
    for folder, folders, names in os.walk(root, followlinks=True):
        seen.add(os.path.realpath(folder))
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith(".") and os.path.realpath(Path(folder, name)) not in seen
        )
        within = Path(folder).relative_to(root)
        if len(within.parts) >= depth:
            folders.clear()
        yield from (
            (within / name).as_posix() for name in sorted(names) if not name.startswith(".")
        )


def sampled_frames(
    root: Path, source: str, settings: DataSettings, dataset: Dataset
) -> tuple[list[Frame], VideoFacts]:
    facts = probe(root, source)
    rate = settings.samples_per_second
    boxes = default_boxes(settings)
    if facts.is_corrected:
        dataset.corrected.append(source)
    first, stop = (math.ceil(seconds * rate - 1e-6) for seconds in (facts.start, facts.end))
    return [Frame(source, n / rate, boxes) for n in range(min(first, stop - 1), stop)], facts


def detects_people(settings: DataSettings) -> bool:
    """In footage that comes without boxes."""
    return settings.boxes in ("auto", "detector")


def default_boxes(settings: DataSettings) -> tuple[Box, ...]:
    """Those of a frame that comes without any."""
    return () if settings.boxes == "given" else WHOLE_FRAME


class Scene:
    """One video, cut into shots of equal length, so that a question needs only its own."""

    def __init__(
        self, name: str, frames: Iterable[Frame], lines: Iterable[Line], sound: float = 0.0
    ) -> None:
        """Frames and lines come in order. The first `sound` seconds get shots even without them."""
        frames_of, lines_of = defaultdict(list), defaultdict(list)
        for frame in frames:
            frames_of[shot_number(frame.time)].append(frame)
        for line in lines:
            for number in range(shot_number(line.start), shot_number(line.end) + 1):
                lines_of[number].append(line)
        heard = range(math.ceil(sound / SHOT_SECONDS))
        self._ids = {n: f"{name}@{n:04d}" for n in sorted({*frames_of, *lines_of, *heard})}
        self.shots = {
            key: Shot(key, name, tuple(frames_of[n]), tuple(lines_of[n]))
            for n, key in self._ids.items()
        }

    def during(self, span: Span | None) -> tuple[str, ...]:
        start, end = span or (0, math.inf)
        return tuple(
            key
            for n, key in self._ids.items()
            if start < (n + 1) * SHOT_SECONDS and n * SHOT_SECONDS < end
        )


def shot_place(shot_id: str) -> tuple[str, Span]:
    """The video and the times of one of a `Scene`'s shots."""
    video, _, number = shot_id.rpartition("@")
    return video, (int(number) * SHOT_SECONDS, (int(number) + 1) * SHOT_SECONDS)


def shot_number(time: float) -> int:
    return max(0, int(time // SHOT_SECONDS))


def parts_around(shot_id: str) -> list[Shot]:
    """Those that may hold a line of this shot. Each has one frame, at its start."""
    video, (start, end) = shot_place(shot_id)
    numbers = {int(max(0, time) // PART_SECONDS) for time in (start - LEEWAY, end + LEEWAY)}
    return [
        Shot(f"{video}@part{n:04d}", video, (Frame(video, n * PART_SECONDS, WHOLE_FRAME),))
        for n in sorted(numbers)
    ]


def checked_span(
    start: float | None, end: float | None, seconds: float, file: str, record: str
) -> Span | None:
    if start is None and end is None:
        return None
    remedy = "Write times as seconds, or as minutes:seconds"
    if not 0 <= (start or 0) < seconds:
        problem = f"it starts at {start:g} s, outside the video's {seconds:.1f} s"
        raise FaultError(file, record, problem, remedy)
    if (end or 0) > seconds + tolerance(seconds):
        problem = f"it ends at {end:g} s, far past the video's {seconds:.1f} s"
        raise FaultError(file, record, problem, f"{remedy}, or leave the end out")
    if _are_parts_of_a_day([time for time in (start, end) if time]):
        problem = "its times look like a spreadsheet's fractions of a day"
        raise FaultError(file, record, problem, f"Format those cells as text. {remedy}")
    start, end = start or 0.0, min(seconds, seconds if end is None else end)
    if end < start + _SHORTEST_SPAN:
        problem = f"it ends at {end:g} s, and starts at {start:g} s"
        raise FaultError(file, record, problem, "Put the end at least a frame later")
    return start, end


def _are_parts_of_a_day(times: Sequence[float]) -> bool:
    """Under a second, with more decimals than anyone types, and whole seconds as a day's part."""
    are_whole = all(time < 1 and abs(time * _DAY - round(time * _DAY)) < 0.05 for time in times)
    return are_whole and any(round(time, 3) != time for time in times)


def tolerance(seconds: float) -> float:
    """How far past a video's end a time may lie, and still be meant for that video."""
    return max(5.0, 0.05 * seconds)

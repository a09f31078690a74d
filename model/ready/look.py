"""What the viewer is shown for a question: a few frames, each with its time, people and lines."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from storyqa.model.example import Example, Segment
from storyqa.model.ready import choosing
from storyqa.model.ready.sources import Floats
from storyqa.model.ready.timing import FOCUS, Logits


class Look(NamedTuple):
    content: list[str | NDArray[np.uint8]]  # text and frames, in time order
    question: str
    options: list[str]


def frame_times(boxes: list[Segment], vectors: Floats, chances: Logits, most: int) -> list[float]:
    """Those of the likeliest pictures that do not repeat each other."""
    times: set[float] = set()
    for number in choosing.likely_and_unlike(chances, vectors, FOCUS / 3):
        times.add(boxes[number].start)
        if len(times) == most:
            break
    return sorted(times)


def look_at(example: Example, question: str, times: list[float], lines: list[Segment]) -> Look:
    """`lines` bear on the question. If none does, the talk at those times is left out too."""
    parts: list[tuple[float, list[str | NDArray[np.uint8]]]] = []
    if lines:
        starts = {line.start for line in lines}
        said = [one for one in (*example.subtitles, *example.meta) if one.start in starts]
        said += [one for one in example.subtitles if any(one.start <= t < one.end for t in times)]
        for start, text in dict.fromkeys((one.start, one.text) for one in said):
            parts.append((start, [f'Subtitle at {_clock(start)}: "{text}"\n']))
    cast = example.cast
    for time in times:
        people = [box for box in example.boxes if box.start == time and box.character in cast]
        people.sort(key=lambda box: box.origin.rect or ())
        names = f" (from the left: {', '.join(b.character for b in people)})" if people else ""
        parts.append((time, [f"Frame from {_clock(time)}{names}:", example.pixels_at(time), "\n"]))
    content = [one for _, own in sorted(parts, key=lambda part: part[0]) for one in own]
    return Look(content, question, [option.text for option in example.options])


def _clock(time: float) -> str:
    return f"{int(time) // 60:02}:{int(time) % 60:02}"

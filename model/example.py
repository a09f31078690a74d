"""A question with its clip, as every model receives it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from storyqa.model import UnsuitableError

STREAMS = ("subtitles", "meta", "video")
REGIONS = "regions"  # in a whole frame's `Segment.vectors`: [regions, D]


class Segment(NamedTuple):
    """A question, an option, or a moment of the clip: a subtitle line, meta sentence or box."""

    text: str = ""
    ids: NDArray[np.int32] = np.empty(0, np.int32)
    start: float = 0.0
    end: float = 0.0
    character: str = ""  # a name, or "#1", "#2" ... for someone who is only tracked
    vectors: Mapping[str, NDArray[np.float32]] = {}  # by the optional stage that made them
    origin: Any = None  # the caller's own note of where it came from


class Evidence(NamedTuple):
    stream: str
    segment: Segment
    weight: float  # what it means is the model's `evidence_meaning`


@dataclass(frozen=True)
class Example:
    question: Segment
    options: list[Segment]
    subtitles: list[Segment]  # each stream is in time order
    meta: list[Segment]
    boxes: list[Segment]  # people's boxes, and any whole frames
    vectors: NDArray[np.float32]  # [len(boxes), D]
    decode: Callable[[str, float], NDArray[np.uint8]] | None = None  # a file's picture at a time

    def pixels_at(self, time: float) -> NDArray[np.uint8]:
        """[height, width, 3]: the film at any time, or the nearest picture if it is only those."""
        if not (self.decode and self.boxes):
            raise UnsuitableError("The clip has no pictures. Set streams.video=true.")
        nearest = min(self.boxes, key=lambda box: abs(box.start - time))
        # By way of its origin, so that a control which moves the boxes moves the pixels too.
        return self.decode(nearest.origin.source, nearest.origin.time + time - nearest.start)

    @property
    def streams(self) -> tuple[list[Segment], list[Segment], list[Segment]]:
        return self.subtitles, self.meta, self.boxes

    @property
    def moments(self) -> list[Segment]:
        return self.subtitles + self.meta + self.boxes

    @property
    def cast(self) -> set[str]:
        """The characters who have names."""
        people = {moment.character for moment in self.moments}
        return {name for name in people if name and not name.startswith("#")}


def token_count(segments: Sequence[Segment]) -> int:
    return sum(len(segment.ids) for segment in segments)

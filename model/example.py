"""A question with its clip, as every model receives it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

STREAMS = ("subtitles", "meta", "video")


class Piece(NamedTuple):
    """A question, an option, or a moment of the clip: a subtitle line, meta sentence or box."""

    text: str = ""
    ids: NDArray[np.int32] = np.empty(0, np.int32)
    start: float = 0.0
    end: float = 0.0
    character: str = ""
    origin: Any = None  # the caller's own note of where it came from


@dataclass(frozen=True)
class Example:
    question: Piece
    options: list[Piece]
    subtitles: list[Piece]  # each stream is in time order
    meta: list[Piece]
    boxes: list[Piece]
    vectors: NDArray[np.float32]  # [len(boxes), D]

    @property
    def streams(self) -> tuple[list[Piece], list[Piece], list[Piece]]:
        return self.subtitles, self.meta, self.boxes

    @property
    def moments(self) -> list[Piece]:
        return self.subtitles + self.meta + self.boxes

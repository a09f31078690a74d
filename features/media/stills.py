"""A fixed camera shows the same picture for seconds on end, which needs looking at only once."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from storyqa.features.faults import Fault
from storyqa.features.media.footage import WHOLE_FRAME, shot_number
from storyqa.features.media.frames import is_image, read_frames
from storyqa.features.records import Frame

_CELLS = 64, 36
_NOISE = 4  # levels of 255, on average over the cells
_CHANGE, _CHANGED_SHARE = 24, 0.005  # a cell that differs by more has changed, and few may


def read_changes(root: Path, frames: Sequence[Frame]) -> Iterator[Image.Image | Fault | None]:
    """As `read_frames`, but None for a whole frame that looks like the last picture given.

    Each shot of a video starts afresh, so that its result does not depend on any other.
    """
    last: tuple[object, NDArray[np.int16]] | None = None
    for frame, image in zip(frames, read_frames(root, frames), strict=True):
        if isinstance(image, Fault) or is_image(frame.source) or frame.boxes != WHOLE_FRAME:
            last = None
            yield image
            continue
        cells = np.asarray(image.resize(_CELLS, Image.Resampling.BOX), np.int16)
        if last and last[0] == shot_of(frame) and _is_slight(np.abs(cells - last[1]).max(2)):
            yield None
        else:
            last = shot_of(frame), cells
            yield image


def shot_of(frame: Frame) -> tuple[str, int]:
    return frame.source, shot_number(frame.time)


def _is_slight(difference: NDArray[np.int16]) -> bool:
    return bool(difference.mean() < _NOISE and (difference > _CHANGE).mean() <= _CHANGED_SHARE)

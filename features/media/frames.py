"""Frames as RGB pictures, from image files or straight from a video."""

from collections.abc import Iterator, Sequence
from itertools import groupby, repeat
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from storyqa.features.faults import Fault, FaultError
from storyqa.features.media.footage import WHOLE_FRAME, shot_number
from storyqa.features.media.video import sample_video
from storyqa.features.records import Frame, refuse_oversized

# These say which files in a folder are videos. What is inside them, FFmpeg finds out.
_VIDEO_SUFFIXES = tuple(
    f".{suffix}"
    for suffix in """264 265 3g2 3gp amv asf avi divx dv dvr-ms f4v flv gif gxf h264 hevc ivf m1v
    m2p m2t m2ts m2v m4v mjpeg mk3d mkv mod mov mp4 mpe mpeg mpg mts mxf nut ogm ogv qt rm rmvb tod
    ts vob webm wmv wtv y4m""".split()
)
_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp")

_RESTORE = "Restore it from the original"

_CELLS = 64, 36
_NOISE = 4  # levels of 255, on average over the cells
_CHANGE, _CHANGED_SHARE = 24, 0.005  # a cell that differs by more has changed, and few may
_CUT_SHARE = 0.4  # of the cells; someone who walks across a still view changes fewer

TIMES_SUFFIX = ".times.npy"


def is_video(source: str) -> bool:
    return source.lower().endswith(_VIDEO_SUFFIXES)


def is_image(source: str) -> bool:
    return source.lower().endswith(_IMAGE_SUFFIXES)


def read_frames(root: Path, frames: Sequence[Frame]) -> Iterator[Image.Image | Fault]:
    """One picture or one fault for each frame, in order."""
    for source, group in groupby(frames, key=lambda frame: frame.source):
        times = [frame.time for frame in group]
        delivered = 0
        try:
            for image in _pictures(root, source, times):
                delivered += 1
                yield image
        except FaultError as error:
            yield from [error.fault] * (len(times) - delivered)


def read_pixels(root: Path, source: str, time: float) -> NDArray[np.uint8]:
    """[height, width, 3]"""
    return np.asarray(next(_pictures(root, source, [time])))


def _pictures(root: Path, source: str, times: list[float]) -> Iterator[Image.Image]:
    if not (root / source).is_file():
        raise FaultError(source, "", "the file is missing", _RESTORE)
    if not is_image(source):
        return sample_video(root, source, times)
    try:
        with Image.open(root / source, formats=("JPEG", "PNG", "WEBP")) as image:
            refuse_oversized(source, *image.size)
            image.load()  # only decoding shows a truncated JPEG; verify() passes it
            return repeat(image if image.mode == "RGB" else image.convert("RGB"), len(times))
    except UnidentifiedImageError as error:
        raise FaultError(source, "", "it is not an image", _RESTORE) from error
    except (OSError, Image.DecompressionBombError) as error:
        raise FaultError(source, "", f"it cannot be decoded ({error})", _RESTORE) from error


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
        cells = _cells(image)
        if last and last[0] == shot_of(frame) and _is_slight(np.abs(cells - last[1]).max(2)):
            yield None
        else:
            last = shot_of(frame), cells
            yield image


def is_cut(root: Path, source: str, earlier: float, later: float) -> bool:
    """Whether much of the picture changes between two times. A quick pan counts too."""
    before, after = map(_cells, _pictures(root, source, [earlier, later]))
    return bool((np.abs(after - before).max(2) > _CHANGE).mean() > _CUT_SHARE)


def _cells(image: Image.Image) -> NDArray[np.int16]:
    return np.asarray(image.resize(_CELLS, Image.Resampling.BOX), np.int16)


def shot_of(frame: Frame) -> tuple[str, int]:
    return frame.source, shot_number(frame.time)


def _is_slight(difference: NDArray[np.int16]) -> bool:
    return bool(difference.mean() < _NOISE and (difference > _CHANGE).mean() <= _CHANGED_SHARE)


def is_vector_file(name: str) -> bool:
    return name.lower().endswith((".npy", ".npz")) and not name.lower().endswith(TIMES_SUFFIX)

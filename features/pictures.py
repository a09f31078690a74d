"""Pictures to vectors: the boxes or whole frames of a shot, and how their rows are stored."""

import math
from collections.abc import Mapping

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray
from PIL import Image

from storyqa.features.faults import UserError
from storyqa.features.files import fingerprint
from storyqa.features.media.frames import is_image
from storyqa.features.records import Frame, Rect, Shot
from storyqa.features.shards import Record

PREPROCESSING = "1"  # change it whenever the same frame and rect would give another crop

_LARGEST_STORED = 2.0**15  # float16 ends at 65,504


class Picture(Struct, frozen=True, array_like=True, gc=False):
    """Where a row came from, so that it can be traced to a picture."""

    time: float
    name: str
    source: str
    rect: Rect | None


class PictureNotes(Struct, frozen=True):
    content: str = field(name="pixels")  # see `content_key`
    scale: float  # a row times this is the vector; 1 unless the vectors would overflow float16
    rows: list[Picture]


def content_key(shot: Shot, digests: Mapping[str, str], encoder: str) -> str:
    """All that an encoder's result for a shot depends on, and so no name, label or path."""
    crops = [
        (digests[frame.source], not is_image(frame.source) and frame.time, box.rect)
        for frame in shot.frames
        for box in frame.boxes
    ]
    return fingerprint(encoder, crops)


def pictures_of(shot: Shot) -> list[Picture]:
    return [Picture(f.time, box.name, f.source, box.rect) for f in shot.frames for box in f.boxes]


def picture_record(shot: Shot, content: str, vectors: NDArray[np.float32]) -> Record:
    largest = float(np.abs(vectors).max(initial=1))
    if not math.isfinite(largest):
        raise UserError(
            f"The image encoder gave non-finite numbers for {shot.id}. "
            "Check its weights, or set runtime.precision=fp32."
        )
    scale = 2.0 ** max(0, math.ceil(math.log2(largest / _LARGEST_STORED)))
    notes = PictureNotes(content, scale, pictures_of(shot))
    return Record(notes, (vectors / scale).astype(np.float16))


def stored_vectors(notes: PictureNotes, rows: NDArray[np.float16]) -> NDArray[np.float32]:
    return np.multiply(rows, notes.scale, dtype=np.float32)


def whole_vectors(notes: PictureNotes, rows: NDArray[np.float16]) -> NDArray[np.float32]:
    """[rows, D], without those of any regions."""
    return stored_vectors(notes, rows[:, 0] if rows.ndim == 3 else rows)


def visible_part(rect: Rect | None, width: int, height: int) -> tuple[int, int, int, int] | None:
    """The rect clamped to the frame, or None if nothing of it is left."""
    if rect is None:
        return None
    left, top = max(0, round(rect[0])), max(0, round(rect[1]))
    right, bottom = min(width, round(rect[2])), min(height, round(rect[3]))
    return (left, top, right, bottom) if left < right and top < bottom else None


def cut_crops(
    image: Image.Image, frame: Frame, size: tuple[int, int], resample: Image.Resampling
) -> list[NDArray[np.uint8]]:
    """[height, width, 3] for each box. A centre crop would keep a third of a standing person."""
    parts = (visible_part(box.rect, *image.size) for box in frame.boxes)
    return [np.asarray((image.crop(p) if p else image).resize(size, resample)) for p in parts]

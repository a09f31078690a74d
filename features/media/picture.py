"""A decoded frame as a player shows it: its colours, the shape of its pixels and its way up."""

import struct
import threading
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

from av.filter import Graph
from PIL import Image

Filters = tuple[tuple[str, str], ...]  # FFmpeg's, each with its arguments

_HDR_TRANSFERS = (16, 18)  # PQ and HLG
_WIDE_PRIMARIES = (9, 11, 12)  # BT.2020 and the two P3s
# A display matrix's signs, and the filters that apply it.
_TURNS: dict[tuple[int, ...], Filters] = {
    (-1, 0, 0, 1): (("hflip", ""),),
    (1, 0, 0, -1): (("vflip", ""),),
    (0, 1, 1, 0): (("transpose", "cclock_flip"),),
    (0, -1, -1, 0): (("transpose", "clock_flip"),),
}

_filtering = threading.Lock()  # threads share the graphs


class _Input(NamedTuple):
    width: int
    height: int
    format: str
    colorspace: int
    range: int


def corrections(frame: Any, pixel_shape: Fraction | None) -> Filters:
    """What it needs beyond conversion to RGB and a plain rotation."""
    filters: Filters = ()
    if frame.color_trc in _HDR_TRANSFERS or frame.color_primaries in _WIDE_PRIMARIES:
        filters += (("scale", "out_transfer=bt470m:out_primaries=bt709"),)  # a gamma of 2.2
    if pixel_shape and abs(pixel_shape - 1) > 0.01:
        filters += (("scale", f"{max(1, round(frame.width * pixel_shape))}:{frame.height}"),)
    return filters + _mirroring(frame)


def as_shown(frame: Any, pixel_shape: Fraction | None) -> Image.Image:
    rotation = 0 if _mirroring(frame) else frame.rotation
    if filters := corrections(frame, pixel_shape):
        given = frame.width, frame.height, frame.format.name, frame.colorspace, frame.color_range
        with _filtering:
            graph = _graph(_Input(*given), filters, frame.color_trc, frame.color_primaries)
            graph.push(frame)
            frame = graph.pull()
    image: Image.Image = frame.to_image()
    return image.rotate(rotation, expand=True) if rotation else image


def _mirroring(frame: Any) -> Filters:
    if not (matrix := frame.side_data.get("DISPLAYMATRIX")):
        return ()
    a, b, _, c, d, *_ = struct.unpack("9i", bytes(matrix))
    return _TURNS.get(tuple(round(part / 2**16) for part in (a, b, c, d)), ())


@lru_cache(maxsize=8)  # FFmpeg takes seconds to set up its tables for HDR
def _graph(given: _Input, filters: Filters, *_colours: int) -> Any:
    graph = Graph()
    source = (
        f"video_size={given.width}x{given.height}:pix_fmt={given.format}:time_base=1/1000:"
        f"colorspace={given.colorspace}:range={given.range}"
    )
    chain = [("buffer", source), *filters, ("format", "rgb24"), ("buffersink", "")]
    graph.link_nodes(*(graph.add(name, arguments or None) for name, arguments in chain)).configure()
    return graph

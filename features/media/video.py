"""Samples a video straight from the file. Times, colours and shapes are those of a player."""

import struct
import threading
from array import array
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from storyqa.features.faults import FaultError
from storyqa.features.records import MAX_SECONDS, refuse_oversized

# FFmpeg would also follow a playlist to other files, and show a text file or a photo as a video.
_NOT_VIDEOS = "concat dash hls imf sdp rtp rtsp sap tty bin xbin adf idf image2 image2pipe lavfi"
_TICKS_A_SECOND = 1_000_000  # of a container's clock
_SEEK_AHEAD_SECONDS = 10.0  # nearer than this, decoding on is quicker than seeking
_ROUNDING_SECONDS = 1e-3
_TOLERATED_SHORTFALL = 0.5  # seconds by which a whole file may end before its header says
_TOLERATED_DELAY = 0.2  # seconds; codecs delay the first picture by less than this
_LOST_SECONDS, _LOST_BYTES = 1.0, 256  # a gap in both at once is damage, and not a still picture

_NO_FRAME = "it has no frame that can be decoded"
_REMEDY = "Restore it, or convert it with ffmpeg"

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


class VideoFacts(NamedTuple):
    start: float  # of the picture
    end: float
    length: float  # with any sound that outlasts the picture
    is_corrected: bool  # it needs more than its first track, decoded and rotated
    sound_tracks: int
    subtitle_tracks: int


def probe(root: Path, source: str) -> VideoFacts:
    with open_video(root, source) as (container, stream):
        origin = clock_origin(container, stream)
        first = next(_decoded(container, stream, None), None)
        if first is None:
            raise FaultError(source, "", _NO_FRAME, _REMEDY)
        start = _seconds(stream, stream.start_time) - origin
        length = (container.duration or 0) / _TICKS_A_SECOND
        end = start + _seconds(stream, stream.duration) if stream.duration else length - origin
        is_corrected = stream.index != container.streams.video[0].index or start > 0
        is_corrected |= bool(_corrections(first, stream.sample_aspect_ratio))
        tracks = len(container.streams.audio), len(container.streams.subtitles)
        has_index = container.format.name.startswith("mov")
    if not (has_index and end > 0):  # other headers may give the sound's length, or none
        picture_end, _ = _survey(root, source, (root / source).stat().st_ctime_ns)
        if not 0 < end < picture_end - origin + _TOLERATED_SHORTFALL:
            end = picture_end - origin
    if not 0 < end <= MAX_SECONDS:
        problem = f"it lasts {end:,.0f} s, and must last between 0 and {MAX_SECONDS:,}"
        raise FaultError(source, "", problem, "Cut it into parts")
    return VideoFacts(start, end, max(end, length), is_corrected, *tracks)


def sample_video(root: Path, source: str, times: Sequence[float]) -> Iterator[Image.Image]:
    """The frame on screen at each of the ascending `times`."""
    _, stamps = _survey(root, source, (root / source).stat().st_ctime_ns)
    with open_video(root, source) as (container, stream):
        origin = clock_origin(container, stream)
        times = [origin + time + _ROUNDING_SECONDS for time in times]
        needed = _needed_stamps(stamps, [time / stream.time_base for time in times])
        frames: Iterator[Any] = iter(())
        shown = coming = None
        for time in times:
            if shown is None or not 0 <= time - shown.time < _SEEK_AHEAD_SECONDS:
                shown, frames = _seek(container, stream, time, needed)
                if shown is None:
                    raise FaultError(source, "", _NO_FRAME, _REMEDY)
                coming = next(frames, None)
            while coming is not None and coming.time <= time:
                shown, coming = coming, next(frames, None)
            yield _as_shown(shown, stream.sample_aspect_ratio)


def _needed_stamps(stamps: Sequence[int], targets: Sequence[float]) -> set[int] | None:
    """Of the packet on screen at each target, and of the one before: it may be its other field."""
    places = (bisect_right(stamps, target) for target in targets)
    return {stamp for n in places for stamp in stamps[max(0, n - 2) : max(1, n)]} or None


def _decoded(container: Any, stream: Any, needed: set[int] | None) -> Iterator[Any]:
    """It passes over the frames that are not needed, and that no other frame is predicted from."""
    for packet in container.demux(stream):
        is_needed = needed is None or packet.pts is None or packet.pts in needed
        stream.codec_context.skip_frame = "DEFAULT" if is_needed else "NONREF"
        yield from (frame for frame in packet.decode() if frame.pts is not None)


def _seek(
    container: Any, stream: Any, time: float, needed: set[int] | None
) -> tuple[Any, Iterator[Any]]:
    """A frame at or before `time`, and those after it. A seek can overshoot, so it backs off."""
    for target in (time, time - _SEEK_AHEAD_SECONDS, 0):
        container.seek(max(0, int(target / stream.time_base)), stream=stream)
        frames = _decoded(container, stream, needed)
        first = next(frames, None)
        if first is not None and first.time <= time:
            break
    return first, frames


@lru_cache(maxsize=256)
def _survey(root: Path, source: str, changed: int) -> tuple[float, Sequence[int]]:
    """The picture's end, and every frame's stamp in order, if the packets tell them exactly.

    It refuses a file with a part missing, which would decode as quietly as a whole one. Nothing is
    decoded here. `changed` keys the cache.
    """
    with open_video(root, source) as (container, stream):
        promised = (container.duration or 0) / _TICKS_A_SECOND
        if container.format.name == "avi":  # FFmpeg scales its duration to the size that is left
            promised = _seconds(stream, stream.frames)
        can_skip = not container.format.name.startswith(("mov", "avi"))  # these have an index
        end = picture_end = 0.0
        read_to, skipped, stamps = 0, False, []
        are_exact = stream.codec_context.name in ("h264", "hevc") and container.format.name != "avi"
        for packet in container.demux():
            if (stamp := packet.dts if packet.pts is None else packet.pts) is None:
                continue
            first, last = _seconds(packet, stamp), _seconds(packet, stamp + (packet.duration or 0))
            end = max(end, last)
            if packet.pos is not None:
                skipped |= can_skip and read_to > 0 and packet.pos - read_to > _LOST_BYTES
                read_to = packet.pos + packet.size
            if packet.stream.index != stream.index:
                continue
            if skipped and picture_end and first - picture_end > _LOST_SECONDS:
                gap = f"it has no picture from {picture_end:.1f} to {first:.1f} s"
                raise FaultError(source, "", f"it is damaged: {gap}", "Copy or download it again")
            stamps.append(stamp)
            are_exact &= packet.pts is not None
            picture_end = max(picture_end, last)
            skipped = False
    if end < promised - _TOLERATED_SHORTFALL:
        problem = f"it is truncated: it ends at {end:.1f} s of {promised:.1f} s"
        raise FaultError(source, "", problem, "Copy or download it again")
    return picture_end, array("q", sorted(stamps) if are_exact else [])


def clock_origin(container: Any, stream: Any) -> float:
    """A player's clock starts with the first stream to start."""
    picture = _seconds(stream, stream.start_time)
    anything = picture if container.start_time is None else container.start_time / _TICKS_A_SECOND
    return float(anything if picture - anything > _TOLERATED_DELAY else picture)


def _seconds(timed: Any, ticks: int | None) -> float:
    return float((ticks or 0) * timed.time_base)


@cache
def _containers() -> str:
    import av

    names = {name for known in av.formats_available for name in known.split(",")}
    refused = {*_NOT_VIDEOS.split(), *(name for name in names if name.endswith("_pipe"))}
    return ",".join(sorted(names - refused))


@contextmanager
def open_video(root: Path, source: str) -> Iterator[tuple[Any, Any]]:
    import av  # slow to import, and a command that finds its shards fresh does without it

    try:
        options = {"format_whitelist": _containers(), "protocol_whitelist": "file"}
        with av.open((root / source).absolute(), container_options=options) as container:
            stream: Any = container.streams.best("video")
            if stream is None or stream.disposition & av.stream.Disposition.attached_pic:
                raise FaultError(source, "", "it has no picture", _REMEDY)
            if stream.codec_context is None:
                raise FaultError(source, "", "its picture is in an unknown format", _REMEDY)
            refuse_oversized(source, stream.codec_context.width, stream.codec_context.height)
            yield container, stream
    except av.FFmpegError as error:
        problem = f"it is truncated or damaged, or is not a video ({error.strerror})"
        raise FaultError(source, "", problem, _REMEDY) from error


def _corrections(frame: Any, pixel_shape: Fraction | None) -> Filters:
    """What it needs beyond conversion to RGB and a plain rotation."""
    filters: Filters = ()
    if frame.color_trc in _HDR_TRANSFERS or frame.color_primaries in _WIDE_PRIMARIES:
        filters += (("scale", "out_transfer=bt470m:out_primaries=bt709"),)  # a gamma of 2.2
    if pixel_shape and abs(pixel_shape - 1) > 0.01:
        filters += (("scale", f"{max(1, round(frame.width * pixel_shape))}:{frame.height}"),)
    return filters + _mirroring(frame)


def _as_shown(frame: Any, pixel_shape: Fraction | None) -> Image.Image:
    rotation = 0 if _mirroring(frame) else frame.rotation
    if filters := _corrections(frame, pixel_shape):
        source = (
            f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:"
            f"time_base=1/1000:colorspace={frame.colorspace}:range={frame.color_range}"
        )
        with _filtering:
            graph = _graph(source, filters, frame.color_trc, frame.color_primaries)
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
def _graph(source: str, filters: Filters, *_colours: int) -> Any:
    from av.filter import Graph

    graph = Graph()
    chain = [("buffer", source), *filters, ("format", "rgb24"), ("buffersink", "")]
    graph.link_nodes(*(graph.add(name, arguments or None) for name, arguments in chain)).configure()
    return graph

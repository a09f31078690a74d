"""Subtitle tracks inside a video."""

import html
import re
from pathlib import Path
from typing import Any

from storyqa.features.media.sidecars import language_code, wanted_language
from storyqa.features.media.subtitles import Cue, cue_lines
from storyqa.features.media.video import clock_origin, open_video
from storyqa.features.records import Line

_DRAWING = re.compile(r"\{[^{}]*\\p[1-9]")  # what follows is a shape's outline, and no text


def embedded_lines(root: Path, source: str, language: str, notices: list[str]) -> list[Line]:
    """Those of the track in `language`, or else of the one that a player would show."""
    wanted = wanted_language(language)
    with open_video(root, source) as (container, picture):
        tracks, origin = container.streams.subtitles, clock_origin(container, picture)
        usable = [
            track
            for track in tracks
            if track.codec_context and track.codec_context.codec.text_sub and not _is_forced(track)
            if not wanted or _language(track) in (wanted, "")
        ]
        usable.sort(key=lambda t: (wanted not in _language(t), not _is(t, "default")))
        for track in usable:
            container.seek(0)
            if lines := cue_lines(_cues(container, track, origin), source):
                notices += [
                    f"{source}: of its subtitle tracks ({', '.join(map(_describe, tracks))}), "
                    f"{_describe(track)} is read. data.language chooses another."
                ] * (len(tracks) > 1)
                return lines
        notices.append(
            f"{source}: its subtitle tracks ({', '.join(map(_describe, tracks))}) are not read. "
            f"None holds the whole dialogue as text{f' in {language}' * bool(language)}."
        )
    return []


def _cues(container: Any, track: Any, origin: float) -> list[Cue]:
    cues = []
    for packet in container.demux(track):
        for subtitle in packet.decode() if packet.pts is not None else ():
            # FFmpeg gives every text format as an ASS event, whose fourth field is the speaker.
            fields = subtitle.ass.decode(errors="replace").split(",", 8)
            speaker, text = fields[3].strip(), re.sub(r"\\[Nn]", "\n", fields[-1])
            start = float(packet.pts * packet.time_base) - origin
            end = start + float((packet.duration or 0) * packet.time_base)
            voice = f"<v {html.escape(speaker)}>" * bool(speaker)
            if not _DRAWING.search(text):
                cues.append(Cue(max(0, start), end, voice + text.replace("\\h", " ")))
    return cues


def _language(track: Any) -> str:
    return language_code((track.language or "").partition("-")[0])


def _is(track: Any, flag: str) -> bool:
    return flag in {one.name for one in track.disposition}


def _is_forced(track: Any) -> bool:
    """It holds only the lines in other languages."""
    title = track.metadata.get("title", "").casefold()
    return _is(track, "forced") or "forced" in title


def _describe(track: Any) -> str:
    return f"#{track.index} {_language(track)}".strip() + " forced" * _is_forced(track)

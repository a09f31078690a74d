"""Which subtitles go with a video: a file under a name that players accept, or a track in it."""

import html
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from storyqa.features.faults import FaultError, UserError
from storyqa.features.media.subtitles import Cue, cue_lines
from storyqa.features.media.video import clock_origin, open_video
from storyqa.features.records import Line, tidy

_SEPARATOR = re.compile(r"[._ -]")
_FLAGS = frozenset("auto cc default forced foreign full hi orig sdh".split())
_PARTIAL = frozenset(("forced", "foreign"))  # these hold only the lines in other languages
_DRAWING = re.compile(r"\{[^{}]*\\p[1-9]")  # what follows is a shape's outline, and no text


class Sidecar(NamedTuple):
    path: str
    tags: tuple[str, ...]  # what its name has after the video's, in lower case

    @property
    def language(self) -> str:
        return next(filter(None, map(language_code, self.tags)), "")


def match_sidecars(
    videos: Iterable[str], subtitles: Iterable[str]
) -> tuple[dict[str, list[Sidecar]], list[str]]:
    """Each video's files, and those that fit none. The longest name wins, then the nearest."""
    named: dict[str, list[str]] = defaultdict(list)
    for video in videos:
        for name in (PurePosixPath(video).name, PurePosixPath(video).stem):
            named[tidy(name).casefold()].append(video)
    found, unmatched = defaultdict(list), []
    for path in subtitles:
        readings = _readings(tidy(PurePosixPath(path).stem))
        name, tags = next(((n, t) for n, t in readings if n.casefold() in named), ("", ()))
        owners = _nearest(path, name, named.get(name.casefold(), []))
        for video in owners:
            found[video].append(Sidecar(path, tags))
        if not owners:
            unmatched.append(path)
    return found, unmatched


def choose_sidecar(video: str, files: Sequence[Sidecar], language: str) -> str:
    """The one in `language`, or else the one whose name gives none."""
    names = ", ".join(PurePosixPath(file.path).name for file in files)
    untagged = [file for file in files if not file.language]
    if code := _wanted_code(language):
        files = [file for file in files if file.language == code] or untagged
        if not files:
            raise FaultError(video, "", f"none of {names} is in {language}", "Add one that is")
    elif any(not file.tags for file in files):
        files = untagged
    elif len({file.language for file in files} - {""}) > 1:
        problem = f"it has subtitles in several languages ({names})"
        raise FaultError(video, "", problem, "Choose one: SET=data.language=en")
    region = set(_SEPARATOR.split(language.casefold())[1:])

    def rank(file: Sidecar) -> tuple[object, ...]:
        is_elsewhere = PurePosixPath(file.path).parent != PurePosixPath(video).parent
        is_partial = not _PARTIAL.isdisjoint(file.tags)
        return is_partial, not region.issubset(file.tags), is_elsewhere, len(file.tags)

    best, *others = sorted(files, key=rank)
    if others and rank(others[0]) == rank(best):
        raise FaultError(best.path, "", f"{others[0].path} has the same role", "Keep one")
    return best.path


def _wanted_code(language: str) -> str:
    """The code that `data.language` means, without any region."""
    if not language:
        return ""
    if not (code := language_code(_SEPARATOR.split(language)[0])):
        raise UserError(f"data.language={language} is no language. Give one such as en or pt-BR.")
    return code


def language_code(word: str) -> str:
    """ "en" for en, eng and English, and nothing for a word that is no widely used language."""
    from iso639 import Lang, is_language

    spelling = word.lower() if len(word) <= 3 else word.title()
    return str(Lang(spelling).pt1) if is_language(spelling) else ""


def _readings(stem: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Ways to see it as a video's name and tags, the longest name first."""
    yield stem, ()
    for separator in reversed(list(_SEPARATOR.finditer(stem))):
        rest = stem[separator.end() :].casefold()
        tags = tuple(re.findall(r"\w+", rest.replace("_", " ")))
        is_known = bool(tags) and (tags[0] in _FLAGS or bool(language_code(tags[0])))
        # With a number it is another film's: "talk.2.srt" is not for "talk.mp4".
        is_numbered = any(character.isdecimal() for character in rest.replace("419", ""))
        is_tag = separator[0] == "." or (is_known and all(map(_is_plain_tag, tags[1:])))
        if is_tag and not is_numbered:
            yield stem[: separator.start()].rstrip(" -"), tags


def _is_plain_tag(tag: str) -> bool:
    return tag in _FLAGS or len(tag) == 2 or tag in ("hans", "hant", "419")


def _nearest(path: str, name: str, videos: Sequence[str]) -> list[str]:
    """Those in its own folder, or else the one video of that name anywhere."""
    beside = [v for v in videos if PurePosixPath(v).parent == PurePosixPath(path).parent]
    videos = beside or videos
    videos = [v for v in videos if tidy(PurePosixPath(v).name).startswith(name)] or videos
    return list(videos) if len({PurePosixPath(v).with_suffix("") for v in videos}) == 1 else []


def embedded_lines(root: Path, source: str, language: str, notices: list[str]) -> list[Line]:
    """Those of the track in `language`, or else of the one that a player would show."""
    wanted = _wanted_code(language)
    with open_video(root, source) as (container, picture):
        tracks = container.streams.subtitles
        origin = clock_origin(container, picture)
        listed = f"subtitle tracks ({', '.join(map(_describe, tracks))})"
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
                if len(tracks) > 1:
                    chosen = f"{_describe(track)} is read. data.language chooses another."
                    notices.append(f"{source}: of its {listed}, {chosen}")
                return lines
    form = f"as text in {language}" if language else "as text"
    notices.append(f"{source}: its {listed} are not read. None holds the whole dialogue {form}.")
    return []


def _cues(container: Any, track: Any, origin: float) -> Iterator[Cue]:
    for packet in container.demux(track):
        for subtitle in packet.decode() if packet.pts is not None else ():
            # FFmpeg gives every text format as an ASS event, whose fourth field is the speaker.
            fields = subtitle.ass.decode(errors="replace").split(",", 8)
            speaker = fields[3].strip()
            text = re.sub(r"\\[Nn]", "\n", fields[-1])
            start = float(packet.pts * packet.time_base) - origin
            end = start + float((packet.duration or 0) * packet.time_base)
            voice = f"<v {html.escape(speaker)}>" if speaker else ""
            if not _DRAWING.search(text):
                yield Cue(max(0, start), end, voice + text.replace("\\h", " "))


def _language(track: Any) -> str:
    return language_code((track.language or "").partition("-")[0])


def _is(track: Any, flag: str) -> bool:
    return flag in {one.name for one in track.disposition}


def _is_forced(track: Any) -> bool:
    return _is(track, "forced") or "forced" in track.metadata.get("title", "").casefold()


def _describe(track: Any) -> str:
    name = f"#{track.index} {_language(track)}".strip()
    return f"{name} forced" if _is_forced(track) else name

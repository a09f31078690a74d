"""Which subtitle file goes with which video, under the names that players accept."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from storyqa.features.faults import FaultError, UserError
from storyqa.features.records import tidy

_SEPARATOR = re.compile(r"[._ -]")
_FLAGS = frozenset("auto cc default forced foreign full hi orig sdh".split())
_PARTIAL = frozenset(("forced", "foreign"))  # these hold only the lines in other languages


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
        unmatched += [path] * (not owners)
    return found, unmatched


def choose_sidecar(video: str, files: Sequence[Sidecar], language: str) -> str:
    """The one in `language`, or else the one whose name gives none."""
    wanted = _SEPARATOR.split(language.casefold()) if language else []
    code = wanted_language(language)
    in_language = [file for file in files if wanted and file.language == code]
    untagged = [file for file in files if not file.language]
    names = ", ".join(PurePosixPath(file.path).name for file in files)
    if wanted and not (in_language or untagged):
        raise FaultError(video, "", f"none of {names} is in {language}", "Add one that is")
    if not (wanted or any(not file.tags for file in files)):
        if len({file.language for file in files} - {""}) > 1:
            problem = f"it has subtitles in several languages ({names})"
            raise FaultError(video, "", problem, "Choose one: SET=data.language=en")
        untagged = []

    def rank(file: Sidecar) -> tuple[object, ...]:
        is_elsewhere = PurePosixPath(file.path).parent != PurePosixPath(video).parent
        is_partial, lacks_region = bool(_PARTIAL & {*file.tags}), not {*wanted[1:]} <= {*file.tags}
        return is_partial, lacks_region, is_elsewhere, len(file.tags)

    best, *others = sorted(in_language or untagged or files, key=rank)
    if others and rank(others[0]) == rank(best):
        raise FaultError(best.path, "", f"{others[0].path} has the same role", "Keep one")
    return best.path


def wanted_language(language: str) -> str:
    """The code that `data.language` means, without any region."""
    if not (code := language and language_code(_SEPARATOR.split(language)[0])) and language:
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

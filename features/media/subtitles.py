"""SRT and WebVTT files as lines with speakers, without markup, and with each word once."""

import html
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import srt
import webvtt
from webvtt.errors import MalformedCaptionError, MalformedFileError

from storyqa.features.faults import FaultError
from storyqa.features.media.parsing import person_name, read_text
from storyqa.features.records import MAX_SECONDS, Line, clean_text

# "Name:", "MINA (V.O.):", WhisperX's "[SPEAKER_00]:" and TVQA's "(Name:)".
_LABEL = re.compile(
    r"""[-\s>]*(?:
        \( (?P<marked>[^():]{1,40}) :\) | \[ (?P<bracketed>[^][:]{1,40}) \]: |
        (?P<name> [^\W\d][\w.'-]{0,30} (?:\ \#?[\w.'-]{1,30}){0,3} ) \ ? (?:\([^()]{1,30}\))? \ ?
        (?: :(?=\s|$) | (?P<wide>\N{FULLWIDTH COLON}) )
    )""",
    re.VERBOSE,
)
_PARTICLES = frozenset("al bin da de del della der di dos du el la le van von".split())
_NOT_NAMES = frozenset(
    """answer attention caution example first listen look note question remember rule second step
    subject subtitles third tip translation warning""".split()
)
_NOBODY = "UNKNAME"  # TVQA's

SUFFIXES = (".srt", ".vtt")

_VOICE = re.compile(r"<v(?:\.[\w.-]+)?\s+([^<>]+)>")
_MARKUP = re.compile(r"</?[A-Za-z][^<>]*>|<[\d:.]+>|\{\\[^{}]*\}")
_NEW_TURN = re.compile(r"[-\N{EN DASH}\N{EM DASH}](?![-\d])\s*")
_TIMING = re.compile(r"^.*(?:\d *-->|--> *\d).*", re.MULTILINE)
_SHORT_FRACTION = re.compile(r"(?<=\d[,.])\d{1,2}(?= *-->|\s|$)")
_ROLLING_SHARE = 0.3  # if this many cues repeat the one before, the captions roll
_ROLLING_GAP = 1.0  # seconds


class _Label(NamedTuple):
    name: str
    said: str
    is_plain: bool  # it needs no second look; any other must recur in its file


class Speakers:
    """A file's labels. One that could be part of a sentence counts only if it recurs."""

    def __init__(self, rows: Iterable[str]) -> None:
        self._counts = Counter(label.name for row in set(rows) if (label := _label(row)))

    def split(self, row: str) -> tuple[str | None, str]:
        """The speaker, if the row names one, and what is said."""
        if (label := _label(row)) and (label.is_plain or self._counts[label.name] > 1):
            return label.name * (label.name != _NOBODY), label.said
        return None, row


def _label(row: str) -> _Label | None:
    if not (found := _LABEL.match(row)):
        return None
    said = row[found.end() :].strip()
    if name := found["marked"] or found["bracketed"]:
        return _Label(name, said, True)
    name, words = found["name"], found["name"].split()
    if words[0].casefold() in _NOT_NAMES or words[0].islower() or words[-1].islower():
        return None
    if any(word.islower() and word not in _PARTICLES for word in words):
        return None
    if name.lower() == name.upper():  # a script without capitals
        return _Label(name, said, len(words) == 1 and not found["wide"])
    return _Label(name, said, name.isupper() or words[-1].isdecimal() or not said[:1].islower())


class Cue(NamedTuple):
    start: float
    end: float
    content: str


class _Row(NamedTuple):
    voice: str
    text: str


def read_subtitles(path: Path) -> list[Line]:
    # ",8" is eight tenths of a second, and both parsers would take it for eight thousandths.
    text, timed = _TIMING.subn(
        lambda line: _SHORT_FRACTION.sub(lambda digits: digits[0].ljust(3, "0"), line[0]),
        read_text(path).strip(),
    )
    if not text:
        return []
    try:
        cues = list(_vtt_cues(text) if path.suffix.lower() == ".vtt" else _srt_cues(text))
    except (srt.SRTParseError, MalformedFileError, MalformedCaptionError, ValueError) as error:
        cause = " ".join(str(error).split())[:200]
        problem = f"it is not valid {path.suffix[1:].upper()} ({cause})"
        raise FaultError(path.name, "", problem, "Correct it, or export it again") from None
    if timed > len(cues):  # both parsers pass over a cue whose times they cannot read
        problem = f"only {len(cues)} of its {timed} cues can be read"
        remedy = "Check each cue's times, and the blank line before it"
        raise FaultError(path.name, "", problem, remedy)
    return cue_lines(cues, path.name)


def cue_lines(cues: Iterable[Cue], file: str) -> list[Line]:
    """One line for each speaker in each cue, in time order."""
    cues = sorted(cues, key=lambda cue: cue.start)
    for start, end, content in cues:
        clean_text(content, file, record := f"the cue at {start:.1f} s")
        if max(start, end) > MAX_SECONDS:
            problem = f"it ends past the limit of {MAX_SECONDS:,} s"
            raise FaultError(file, record, problem, "Correct it")
    shown = _each_row_once([(cue, rows) for cue in cues if (rows := _rows(cue.content))])
    speakers = Speakers(row.text for _, rows in shown for row in rows)
    return sorted({line for cue, rows in shown for line in _turns(cue, rows, speakers, file)})


def _rows(content: str) -> list[_Row]:
    rows = []
    for row in _VOICE.sub(r"\n\g<0>", content).splitlines():
        voice, text = _VOICE.match(row), " ".join(html.unescape(_MARKUP.sub("", row)).split())
        if text or voice:
            rows.append(_Row(html.unescape(voice[1]) if voice else "", text))
    return rows


def _each_row_once(shown: Sequence[tuple[Cue, list[_Row]]]) -> list[tuple[Cue, list[_Row]]]:
    """Rolling captions show a row again above the next, and highlighting does so for each word."""
    repeats, is_highlighted = [0], False
    for (earlier, old), (cue, new) in pairwise(shown):
        follows = cue.start - earlier.end <= _ROLLING_GAP
        counts = range(1, min(len(old), len(new)) + 1) if follows else ()
        repeats.append(max((n for n in counts if old[-n:] == new[:n]), default=0))
        is_highlighted |= follows and old == new and earlier.content != cue.content
    if not is_highlighted and sum(map(bool, repeats)) < max(2, _ROLLING_SHARE * len(shown)):
        return list(shown)  # people do repeat themselves
    kept: list[tuple[Cue, list[_Row]]] = []
    for (cue, rows), repeated in zip(shown, repeats, strict=True):
        if rows[repeated:]:
            kept.append((cue, rows[repeated:]))
        else:
            kept[-1] = kept[-1][0]._replace(end=cue.end), kept[-1][1]
    return kept


def _turns(cue: Cue, rows: Sequence[_Row], speakers: Speakers, file: str) -> Iterator[Line]:
    turns: list[tuple[str, str]] = []
    for voice, text in rows:
        speaker, said = (voice, text) if voice else speakers.split(text)
        dash = _NEW_TURN.match(said)
        if speaker is not None or dash or not turns:
            turns.append((speaker or "", said[dash.end() if dash else 0 :]))
        else:
            turns[-1] = turns[-1][0], f"{turns[-1][1]} {said}"
    turns = [(speaker, said) for speaker, said in turns if said.strip()]
    share = max(0.0, cue.end - cue.start) / max(1, len(turns))
    for number, (speaker, said) in enumerate(turns):  # each has its part of the time, in order
        begins = cue.start + number * share
        yield Line(begins, begins + share, person_name(speaker), clean_text(said, file, ""))


def _srt_cues(text: str) -> Iterator[Cue]:
    for cue in srt.parse(text):
        yield Cue(cue.start.total_seconds(), cue.end.total_seconds(), cue.content)


def _vtt_cues(text: str) -> Iterator[Cue]:
    for cue in webvtt.from_string(text).captions:
        start, end = (srt.srt_timestamp_to_timedelta(time) for time in (cue.start, cue.end))
        yield Cue(start.total_seconds(), end.total_seconds(), cue.raw_text)

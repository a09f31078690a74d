"""SRT and WebVTT files as lines with speakers, without markup, and with each word once."""

import html
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import srt
import webvtt
from msgspec import Struct
from webvtt.errors import MalformedCaptionError, MalformedFileError

from storyqa.features.faults import FaultError
from storyqa.features.media.parsing import person_name, read_text
from storyqa.features.records import MAX_SECONDS, Line, clean_text, tidy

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


class Cue(Struct):
    start: float
    end: float
    text: str


class _Row(NamedTuple):
    voice: str
    text: str


class _Label(NamedTuple):
    name: str
    said: str
    is_plain: bool  # it needs no second look; any other must recur in its file


def read_subtitles(path: Path) -> list[Line]:
    # ",8" is eight tenths of a second, and both parsers would take it for eight thousandths.
    text, timed = _TIMING.subn(
        lambda line: _SHORT_FRACTION.sub(lambda digits: digits[0].ljust(3, "0"), line[0]),
        read_text(path).strip(),
    )
    if not text:
        return []
    try:
        cues = _parse(text, path.suffix.lower())
    except (srt.SRTParseError, MalformedFileError, MalformedCaptionError, ValueError) as error:
        cause = " ".join(str(error).split())[:200]
        problem = f"it is not valid {path.suffix[1:].upper()} ({cause})"
        raise FaultError(path.name, "", problem, "Correct it, or export it again") from None
    if timed > len(cues):  # both parsers pass over a cue whose times they cannot read
        problem = f"only {len(cues)} of its {timed} cues can be read"
        remedy = "Check each cue's times, and the blank line before it"
        raise FaultError(path.name, "", problem, remedy)
    return cue_lines(cues, path.name)


def _parse(text: str, suffix: str) -> list[Cue]:
    if suffix == ".vtt":
        time = srt.srt_timestamp_to_timedelta
        captions = webvtt.from_string(text).captions
        cues = [(time(cue.start), time(cue.end), cue.raw_text) for cue in captions]
    else:
        cues = [(cue.start, cue.end, cue.content) for cue in srt.parse(text)]
    return [Cue(start.total_seconds(), end.total_seconds(), said) for start, end, said in cues]


def cue_lines(cues: Iterable[Cue], file: str) -> list[Line]:
    """One line for each speaker in each cue, in time order."""
    shown = []
    for cue in sorted(cues, key=lambda cue: cue.start):
        record = f"the cue at {cue.start:.1f} s"
        clean_text(cue.text, file, record)
        if max(cue.start, cue.end) > MAX_SECONDS:
            problem = f"it ends past the limit of {MAX_SECONDS:,} s"
            raise FaultError(file, record, problem, "Correct it")
        if rows := _rows(cue.text):
            shown.append((cue, rows))
    shown = _each_row_once(shown)
    labelled = _labelled({row.text for _, rows in shown for row in rows})
    return sorted({line for cue, rows in shown for line in _turns(cue, rows, labelled)})


def _rows(content: str) -> list[_Row]:
    rows = []
    for row in _VOICE.sub(r"\n\g<0>", content).splitlines():
        voice = _VOICE.match(row)
        text = " ".join(html.unescape(_MARKUP.sub("", row)).split())
        if text or voice:
            rows.append(_Row(html.unescape(voice[1]) if voice else "", text))
    return rows


def _each_row_once(shown: list[tuple[Cue, list[_Row]]]) -> list[tuple[Cue, list[_Row]]]:
    """Rolling captions show a row again above the next, and highlighting does so for each word."""
    repeats, is_highlighted = [0], False
    for (earlier, old), (cue, new) in pairwise(shown):
        follows = cue.start - earlier.end <= _ROLLING_GAP
        counts = range(1, min(len(old), len(new)) + 1) if follows else ()
        repeats.append(max((n for n in counts if old[-n:] == new[:n]), default=0))
        is_highlighted |= follows and old == new and earlier.text != cue.text
    if not is_highlighted and sum(map(bool, repeats)) < max(2, _ROLLING_SHARE * len(shown)):
        return shown  # people do repeat themselves
    kept = []
    for (cue, rows), repeated in zip(shown, repeats, strict=True):
        if rows[repeated:]:
            kept.append((cue, rows[repeated:]))
        else:
            kept[-1][0].end = cue.end
    return kept


def _labelled(texts: Iterable[str]) -> dict[str, tuple[str, str]]:
    """The speaker and the words of each of a file's texts that starts with a label."""
    labels = {text: label for text in texts if (label := _label(text))}
    counts = Counter(label.name for label in labels.values())
    return {
        text: ("" if name == _NOBODY else name, said)
        for text, (name, said, is_plain) in labels.items()
        if is_plain or counts[name] > 1
    }


def _label(text: str) -> _Label | None:
    if not (found := _LABEL.match(text)):
        return None
    said = text[found.end() :].strip()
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


def _turns(cue: Cue, rows: list[_Row], labelled: dict[str, tuple[str, str]]) -> Iterator[Line]:
    turns: list[tuple[str, str]] = []
    for voice, text in rows:
        speaker, said = (voice, text) if voice else labelled.get(text, (None, text))
        dash = _NEW_TURN.match(said)
        if speaker is not None or dash or not turns:
            turns.append((speaker or "", said[dash.end() if dash else 0 :]))
        else:
            turns[-1] = turns[-1][0], f"{turns[-1][1]} {said}"
    turns = [(speaker, said) for speaker, said in turns if said.strip()]
    share = max(0.0, cue.end - cue.start) / max(1, len(turns))
    for number, (speaker, said) in enumerate(turns):  # each has its part of the time, in order
        begins = cue.start + number * share
        yield Line(begins, begins + share, person_name(speaker), tidy(said))

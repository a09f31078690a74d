"""Behaviour and emotion labels as sentences: "Doegi is standing up and feeling sadness"."""

import re
from collections.abc import Iterable
from functools import lru_cache

from msgspec.structs import replace

from storyqa.features.records import Line, Shot

_ENDS_IN_ING = re.compile(r"[aeiouy].*ing$")  # "walking", but not "sing" or "bring"
_ONE_SHORT_SYLLABLE = re.compile(r"[^aeiou]*[aeiou][^aeiouwxy]")


def meta_lines(shot: Shot) -> list[Line]:
    """One sentence for each stretch over which a person's labels stay the same."""
    return without_repeats(
        Line(frame.time, frame.time, box.name, text)
        for frame in shot.frames
        for box in frame.boxes
        if (text := sentence(box.name, box.behaviour, box.emotion))
    )


def without_repeats(lines: Iterable[Line]) -> list[Line]:
    """A sentence that stays true of a person lasts longer, and is not said again."""
    kept: list[Line] = []
    latest: dict[str, int] = {}  # for each person, their last sentence's place in `kept`
    for line in lines:
        person = line.speaker or line.text
        if person in latest and kept[latest[person]].text == line.text:
            kept[latest[person]] = replace(kept[latest[person]], end=line.end)
        else:
            latest[person] = len(kept)
            kept.append(line)
    return kept


@lru_cache(maxsize=4096)
def sentence(name: str, behaviour: str, emotion: str) -> str:
    """Absent parts are left out. With neither behaviour nor emotion there is no sentence."""
    parts = []
    if behaviour:
        verb, *rest = behaviour.split()
        parts.append(" ".join([_present_participle(verb), *rest]).replace("/", " or "))
    if emotion:
        parts.append(f"feeling {emotion}")
    return f"{name or 'Someone'} is {' and '.join(parts)}." if parts else ""


def _present_participle(verb: str) -> str:
    if _ENDS_IN_ING.search(verb):
        return verb
    if verb.endswith("ie"):
        return verb[:-2] + "ying"
    if verb.endswith("e") and not verb.endswith(("ee", "ye", "oe")) and verb != "be":
        return verb[:-1] + "ing"
    if _ONE_SHORT_SYLLABLE.fullmatch(verb):
        return verb + verb[-1] + "ing"
    return verb + "ing"

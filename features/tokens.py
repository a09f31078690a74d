"""A shot's text, and its token ids in pieces that the loader can join and cut as it likes."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import chain

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from storyqa.features.faults import Fault, raise_together
from storyqa.features.records import Label, Line, Question, Shot
from storyqa.features.shards import Record

PREPROCESSING = "1"  # change it whenever the same records would give other pieces
MAX_TOKENS = 250  # of a question or an option, so that both fit whole in 512 positions
CATALOG = "catalog"

Tokenize = Callable[[list[str]], list[list[int]]]

_ENDS_IN_ING = re.compile(r"[aeiouy].*ing$")  # "walking", but not "sing" or "bring"
_ONE_SHORT_SYLLABLE = re.compile(r"[^aeiou]*[aeiou][^aeiouwxy]")


class ShotText(Struct, frozen=True, array_like=True):
    """A shot's annotations without its geometry: all that the token shards depend on."""

    id: str
    subtitles: Sequence[Line]
    meta: Sequence[Line]

    @classmethod
    def of(cls, shot: Shot) -> ShotText:
        return cls(shot.id, shot.lines, meta_lines(shot))

    def pieces(self) -> list[str]:
        return [*map(spoken, self.subtitles), *(line.text for line in self.meta)]


class ShotNotes(Struct, frozen=True):
    text: ShotText
    lengths: list[int]  # in tokens: each subtitle, then each meta sentence


class QuestionNotes(Struct, frozen=True):
    question: Question
    lengths: list[int]  # in tokens: the question, then each option


class CatalogEntry(Struct, frozen=True, array_like=True):
    split: str
    id: Label
    level: Label
    shots: tuple[str, ...]


def question_key(split: str, question_id: Label) -> str:
    return f"question/{split}/{question_id}"


def shot_key(shot_id: str) -> str:
    return f"shot/{shot_id}"


def spoken(line: Line) -> str:
    return f"{line.speaker}: {line.text}" if line.speaker else line.text


def token_records(
    questions: Sequence[Question],
    shots: Sequence[ShotText],
    tokenize: Tokenize,
    files: Mapping[str, str],
) -> dict[str, Record]:
    """The records of one token shard."""
    pieces = {question_key(q.split, q.id): [q.text, *q.options] for q in questions}
    pieces |= {shot_key(shot.id): shot.pieces() for shot in shots}
    distinct = list(set(chain(*pieces.values())))
    ids = dict(zip(distinct, tokenize(distinct), strict=True))
    records, faults = {}, []
    for (key, texts), source in zip(pieces.items(), [*questions, *shots], strict=True):
        lengths = [len(ids[text]) for text in texts]
        rows = np.fromiter(chain.from_iterable(ids[text] for text in texts), np.int32)
        if isinstance(source, Question):
            faults += length_faults(lengths, files.get(source.split, ""), f"id {source.id}")
            records[key] = Record(QuestionNotes(source, lengths), rows)
        elif isinstance(source, ShotText):
            records[key] = Record(ShotNotes(source, lengths), rows)
    raise_together(faults)
    records[CATALOG] = Record([CatalogEntry(q.split, q.id, q.level, q.shots) for q in questions])
    return records


def length_faults(lengths: Iterable[int], file: str, record: str) -> list[Fault]:
    """From the tokens in a question and in each of its options."""
    if (most := max(lengths)) <= MAX_TOKENS:
        return []
    problem = f"it or an option has {most} tokens, over the limit of {MAX_TOKENS}"
    return [Fault(file, record, problem, "Shorten it")]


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

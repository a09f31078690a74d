"""Which words and names a text shares with another. No label is ever involved."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

_WORD = re.compile(r"\w+(?:'\w+)?")
_ENDING = re.compile(r"(?<=\w{3})(?:ing|ed|es|e|s)$")
_FUNCTION_WORDS = frozenset(
    re.findall(
        r"\w+",
        """a an the and or but if so of to in on at by for with from as about is are was were be
        been am do does did has have had i me my you your he him his she her it its we our they
        them their this that these those there who whom whose what which when where why how""",
    )
)
# Names that are everyday words as well. Only a capital letter makes one of them a name.
_ALSO_WORDS = frozenset(
    """amber april art august autumn bill bob buck chase cherry chip chuck cliff crystal daisy dawn
    don drew earl faith frank grace grant guy heather holly hope hunter iris ivy jack jade joy june
    lily mark max may miles olive pat pearl penny poppy ray rich rob robin rose ruby sandy sky sue
    summer sunny violet wade will""".split()
)
_ASKING_WITH_A_VERB = re.compile(r"(?:^|(?<=[.!?]\s))(?:Will|May)(?=\s[^.!?]*\?)")
_TITLES = frozenset("mr mrs ms miss dr sir aunt uncle captain old young little man woman".split())
_NAME = r"(?:[A-Z][a-z]+ ?){1,2}"
_VOCATIVE = re.compile(rf"(?:^|(?<=[,:.!?] )){_NAME}(?=[,!])|(?<=, ){_NAME}(?=[.?]|$)")
_NAME_SIMILARITY = 0.82  # "Dokyoung" is "Dokyung"; "Marie" is not "Maria"


@lru_cache(maxsize=8192)
def words(text: str) -> tuple[str, ...]:
    folded = text.casefold().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    return tuple(word.removesuffix("'s") for word in _WORD.findall(folded))


@lru_cache(maxsize=8192)
def stems(text: str) -> frozenset[str]:
    return frozenset(_ENDING.sub("", word) for word in words(text) if word not in _FUNCTION_WORDS)


def named_in(text: str, cast: Iterable[str]) -> set[str]:
    """The members of `cast` whom `text` names, in any letter case or slightly misspelt."""
    spaced = f" {' '.join(words(text))} "
    spellings = {name: " ".join(words(name)) for name in cast if words(name)}
    written = {spelling for spelling in spellings.values() if f" {spelling} " in spaced}
    capitalised = _WORD.findall(_ASKING_WITH_A_VERB.sub("", text))
    as_names = {words(word)[0] for word in capitalised if word[0].isupper()}
    written -= _ALSO_WORDS - as_names - {spaced.strip()}
    for word in _WORD.findall(text):
        if word[0].isupper() and (folded := words(word)[0]) not in written | _ALSO_WORDS:
            # Haeyoung1 and Haeyoung2 are two people.
            alike = [s for s in spellings.values() if _digits(s) == _digits(folded) and len(s) > 4]
            written.update(get_close_matches(folded, alike, 1, _NAME_SIMILARITY))
    # A part of a longer name, as "Nora" is of "Nora Smith", unless it came in someone else's.
    parts = as_names - _TITLES - _FUNCTION_WORDS - set(" ".join(written).split())
    written.update(one for one in spellings.values() if " " in one and parts & set(one.split()))
    return {name for name, spelling in spellings.items() if spelling in written}


def addressed(line: str) -> set[str]:
    """The words by which a line calls on someone, as in "Nora, wait" and "Wait, Nora"."""
    return {word for found in _VOCATIVE.finditer(line) for word in words(found[0])}


def _digits(word: str) -> list[str]:
    return re.findall(r"\d", word)


class Overlap:
    """How much of a query each of a clip's texts covers. Words rare in the clip count for more."""

    def __init__(self, texts: Sequence[str], ignored: frozenset[str] = frozenset()) -> None:
        self._count, self._ignored = len(texts), ignored
        self._holders: dict[str, list[int]] = defaultdict(list)
        for number, text in enumerate(texts):
            for stem in stems(text):
                self._holders[stem].append(number)

    def __call__(self, query: str) -> NDArray[np.float64]:
        """For each text, from 0 to 1."""
        covered, whole = np.zeros(self._count), 0.0
        for stem in sorted(stems(query) - self._ignored):  # a set's order would change the rounding
            rarity = max(1, len(self._holders[stem])) ** -0.5
            covered[self._holders[stem]] += rarity
            whole += rarity
        return covered / (whole or 1)

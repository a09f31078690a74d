"""Which words and names a text shares with another. No label is ever involved."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from functools import lru_cache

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
    for word in _WORD.findall(text):
        if word[0].isupper() and (folded := words(word)[0]) not in written:
            # Haeyoung1 and Haeyoung2 are two people.
            alike = [s for s in spellings.values() if _digits(s) == _digits(folded) and len(s) > 4]
            written.update(get_close_matches(folded, alike, 1, _NAME_SIMILARITY))
    return {name for name, spelling in spellings.items() if spelling in written}


def _digits(word: str) -> list[str]:
    return re.findall(r"\d", word)


class Overlap:
    """How much of a query each of a clip's texts covers. Words rare in the clip count for more."""

    def __init__(self, texts: Sequence[str], ignored: frozenset[str] = frozenset()) -> None:
        self._texts, self._ignored = [stems(text) for text in texts], ignored
        self._counts = Counter(stem for text in self._texts for stem in text)

    def __call__(self, query: str) -> list[float]:
        """For each text, from 0 to 1."""
        rarity = {stem: max(1, self._counts[stem]) ** -0.5 for stem in stems(query) - self._ignored}
        # fsum, because a set's order changes from one process to the next.
        whole = math.fsum(rarity.values()) or 1.0
        return [
            math.fsum(rarity[stem] for stem in text.intersection(rarity)) / whole
            for text in self._texts
        ]

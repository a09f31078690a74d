"""A row's options and its answer, under the names that people use, and without guessing."""

import ast
import re
from collections.abc import Callable, Sequence
from functools import partial
from string import ascii_lowercase, ascii_uppercase

from storyqa.features.faults import FaultError
from storyqa.features.media.tables import Row

TEXTS, LETTERS = "options' texts", "letters"
FROM_0, FROM_1 = "numbers counted from 0", "numbers counted from 1"
ANY_WAY = (TEXTS, LETTERS, FROM_0, FROM_1)

_REMEDY = "Write them as option_a, option_b ..., or name the column answer_text or answer_letter"

# option_a, Choice 1, a0, or just A.
OPTION_COLUMN = re.compile(r"(?:option|choice|opt|answer)_?([a-z]|\d\d?)|a(\d\d?)|([a-h])")
ANSWER_COLUMNS = {
    **dict.fromkeys(
        ("answer_idx", "answer_index", "correct_idx", "correct_index"), (FROM_0, FROM_1)
    ),
    "answer_letter": (LETTERS,),
    **dict.fromkeys(("answer", "correct_answer", "correct_option", "correct", "label"), ANY_WAY),
    "answer_text": (TEXTS,),
}


def row_options(row: Row) -> tuple[str, ...]:
    """A row with fewer options than the table has columns leaves the last ones empty."""
    if row("options"):
        return _unlettered(_listed(row))
    columns = option_columns(row)
    first = 0 if 0 in columns else 1
    cells = [row(columns.get(place, "")) for place in range(first, max(columns, default=0) + 1)]
    while cells and not cells[-1]:
        cells.pop()
    if not cells:
        raise row.fault("it has no options", "Name their columns option_a, option_b and so on")
    if "" in cells:
        empty = columns.get(first + cells.index("")) or f"option {cells.index('') + 1}"
        raise row.fault(f"{empty} is empty, and a later option is not", "Close the gap")
    return tuple(cells)


def option_columns(row: Row) -> dict[int, str]:
    """By their letter's place in the alphabet, or their number. All follow one pattern."""
    by_pattern: dict[tuple[int, bool], dict[int, str]] = {}
    for column in row.cells:
        if found := OPTION_COLUMN.fullmatch(column):
            pattern = found.lastindex or 0
            name = found[pattern]
            place = int(name) if name.isdecimal() else ascii_lowercase.index(name)
            by_pattern.setdefault((pattern, name.isdecimal()), {})[place] = column
    several = [by_pattern[key] for key in sorted(by_pattern) if len(by_pattern[key]) > 1]
    return next(iter(several or by_pattern.values()), {})


def answer_column(rows: Sequence[Row]) -> tuple[str, Sequence[str]]:
    """Its name, and the ways in which to read it. Numbered options say where counting starts."""
    present = {column for row in rows for column in row.cells}
    column = next((name for name in ("answer", *ANSWER_COLUMNS) if name in present), "answer")
    ways = ANSWER_COLUMNS[column]
    numbers = [re.sub(r"\D", "", option) for option in option_columns(rows[0]).values()]
    unused = FROM_1 if "0" in numbers else FROM_0 if "1" in numbers and TEXTS not in ways else ""
    return column, [way for way in ways if way != unused]


def _listed(row: Row) -> list[str]:
    try:
        options = ast.literal_eval(row("options"))  # JSON's form, and the one that pandas writes
    except ValueError, SyntaxError, RecursionError, MemoryError:
        options = None
    is_list = isinstance(options, list) and 2 <= len(options) <= len(ascii_lowercase)
    if not (is_list and all(isinstance(one, str | int | float) and one != "" for one in options)):
        remedy = 'Write them like ["a key", "a lamp"], or give each a column'
        raise row.fault("the options are not a list of 2 to 26 texts", remedy)
    return [str(option).strip() for option in options]


def _unlettered(options: Sequence[str]) -> tuple[str, ...]:
    """Without "A. ", "B. " ... in front, if all have theirs."""
    found = [
        re.fullmatch(rf"\(?{letter}[.):]\s+(.+)", option, re.DOTALL)
        for letter, option in zip(ascii_uppercase, options, strict=False)
    ]
    return tuple(match[1] for match in found if match) if all(found) else tuple(options)


def answer_reader(
    given: Sequence[tuple[str, Sequence[str]]], file: str, ways: Sequence[str] = ANY_WAY
) -> Callable[[Row, Sequence[str]], int | None]:
    """From every row's answer and options, the one of the `ways` that fits the file."""
    answered = [(answer, options) for answer, options in given if answer]
    results = {way: tuple(_READINGS[way](*row) for row in answered) for way in ways}
    fitting = {way: result for way, result in results.items() if None not in result}
    # Texts with a typo among them must not pass for positions.
    is_mostly_texts = 2 * sum(index is not None for index in results.get(TEXTS, ())) > len(answered)
    rivals = {TEXTS: results[TEXTS]} | fitting if is_mostly_texts else fitting
    if any(len({*row} - {None}) > 1 for row in zip(*rivals.values(), strict=True)):
        problem = f"the answers could be {' or '.join(rivals)}"
        raise FaultError(file, "the answer column", problem, _REMEDY)
    # Where no one way fits, rows may mix texts and letters, but a bare number means nothing.
    chosen = list(fitting) or [way for way in ways if way in (TEXTS, LETTERS) or len(ways) == 1]

    def read(row: Row, options: Sequence[str]) -> int | None:
        if not (answer := row("answer")):
            return None
        found = {_READINGS[way](answer, options) for way in chosen} - {None}
        if len(found) == 1:
            return found.pop()
        problem = "is no option's text or letter" if len(ways) > 1 else f"is none of the {ways[0]}"
        if found:
            problem = "could mean two options"
        raise row.fault(f"the answer {answer!r} {problem}", "Write it as option_a, option_b ...")

    return read


def _text(answer: str, options: Sequence[str]) -> int | None:
    if answer in options:
        return options.index(answer)
    plain = list(map(_plain, (*options, answer)))
    return _within(plain.index(plain[-1]), options)


def _plain(text: str) -> str:
    """A spreadsheet or pandas turns "3" into "3.0"."""
    text = " ".join(text.casefold().split()).rstrip(".")
    return re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", text)


def _letter(answer: str, options: Sequence[str]) -> int | None:
    """Also "B. text", if that is option B's text."""
    labelled = re.fullmatch(r"(\(?[A-Za-z][.)])\s+(.+)", answer)
    if labelled and (index := _letter(labelled[1], options)) == _text(labelled[2], options):
        return index
    letter = re.fullmatch(r"(?:option[ _]?)?\(?([a-z])[.)]?", answer.casefold())
    return _within(ascii_lowercase.index(letter[1]), options) if letter else None


def _number(first: int, answer: str, options: Sequence[str]) -> int | None:
    number = re.fullmatch(r"(\d{1,3})(?:[.,]0+)?", answer)
    return _within(int(number[1]) - first, options) if number else None


def _within(index: int, options: Sequence[str]) -> int | None:
    return index if 0 <= index < len(options) else None


_READINGS: dict[str, Callable[[str, Sequence[str]], int | None]] = {
    TEXTS: _text,
    LETTERS: _letter,
    FROM_0: partial(_number, 0),
    FROM_1: partial(_number, 1),
}

"""Rows of text as a terminal table, Markdown, CSV or LaTeX. The first row is the heading."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence

Rows = Sequence[Sequence[str]]

# tabulate escapes the rest. After \\, LaTeX would read a bracket or a star as an argument.
_LATEX = str.maketrans({"|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}", "±": r"$\pm$"})
_FORMULA = re.compile(r"\s*(?![+-][\d.,]+$)[=+@-]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def terminal(rows: Rows, notes: Sequence[str] = ()) -> str:
    return "\n".join([_laid_out(rows, "plain", heading=False), *map(_one_line, notes)])


def markdown(rows: Rows, notes: Sequence[str] = ()) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*_|<>&~$]|\](?=[(\[:]))", r"\\\1", _one_line(text))

    table = _laid_out([[escaped(cell) for cell in row] for row in rows], "pipe")
    return "\n\n".join([table, *map(escaped, notes)])


def comma_separated(rows: Rows, notes: Sequence[str] = ()) -> str:
    """Notes are left out."""
    return csv_text(map(_one_line, row) for row in rows)


def csv_text(rows: Iterable[Iterable[str]]) -> str:
    """A spreadsheet would run text that starts like a formula."""
    inert = ([f"'{cell}" if _FORMULA.match(cell) else cell for cell in row] for row in rows)
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(inert)
    return text.getvalue().removesuffix("\n")


def latex(rows: Rows, notes: Sequence[str] = ()) -> str:
    table = _laid_out(rows, "latex").translate(_LATEX)
    return "\n".join([table, *(f"% {_one_line(note)}" for note in notes)])


FORMATS: dict[str, Callable[[Rows, Sequence[str]], str]] = {
    "terminal": terminal,
    "markdown": markdown,
    "csv": comma_separated,
    "latex": latex,
}


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"


def percent(share: float) -> str:
    return f"{100 * share:.2f}"


def _laid_out(rows: Rows, style: str, heading: bool = True) -> str:
    """A column of figures is set to the right, and one of words to the left."""
    from tabulate import tabulate  # only when there is a table to print

    cells = [[_one_line(cell) for cell in row] for row in rows]
    has_figures = [any(map(_NUMBER.match, column)) for column in zip(*cells, strict=True)]
    return tabulate(
        cells,
        "firstrow" if heading else (),
        style,
        disable_numparse=True,
        preserve_whitespace=True,
        colalign=["left", *("right" if own else "left" for own in has_figures[1:])],
    )


def _one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)

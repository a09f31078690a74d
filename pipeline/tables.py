"""Rows of text as a terminal table, Markdown, CSV or LaTeX. The first row is the heading."""

import csv
import io
import re
from collections.abc import Callable, Sequence

Rows = Sequence[Sequence[str]]

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after \\, a bracket would be read as an argument
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
}
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def terminal(rows: Rows, notes: Sequence[str] = ()) -> str:
    rows = [[_one_line(cell) for cell in row] for row in rows]
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = [
        "  ".join([row[0].ljust(first), *map(str.rjust, row[1:], others)]).rstrip() for row in rows
    ]
    return "\n".join([*lines, *map(_one_line, notes)])


def markdown(rows: Rows, notes: Sequence[str] = ()) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*_|<>&~$]|\](?=[(\[:]))", r"\\\1", _one_line(text))

    heading, *body = ([escaped(cell) for cell in row] for row in rows)
    rule = ["---", *["---:"] * (len(heading) - 1)]
    table = "\n".join(f"| {' | '.join(row)} |" for row in [heading, rule, *body])
    return "\n\n".join([table, *map(escaped, notes)])


def comma_separated(rows: Rows, notes: Sequence[str] = ()) -> str:
    """Notes are left out. A spreadsheet would run text that starts like a formula."""

    def inert(cell: str) -> str:
        is_formula = cell.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(cell)
        return f"'{cell}" if is_formula else cell

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([inert(_one_line(c)) for c in r] for r in rows)
    return text.getvalue().rstrip("\n")


def latex(rows: Rows, notes: Sequence[str] = ()) -> str:
    heading, *body = (
        " & ".join(_one_line(cell).translate(str.maketrans(_LATEX)) for cell in row) + r" \\"
        for row in rows
    )
    begin = rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}"
    table = [begin, r"\hline", heading, r"\hline", *body, r"\hline", r"\end{tabular}"]
    return "\n".join([*table, *(f"% {_one_line(note)}" for note in notes)])


FORMATS: dict[str, Callable[[Rows, Sequence[str]], str]] = {
    "terminal": terminal,
    "markdown": markdown,
    "csv": comma_separated,
    "latex": latex,
}


def percent(share: float) -> str:
    return f"{100 * share:.2f}"


def _one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)

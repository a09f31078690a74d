"""Errors that the user can mend, worded so that they can."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

_FAULTS_SHOWN = 40


class UserError(Exception):
    """Shown without a traceback. The message names the cause and the remedy."""


class Fault(NamedTuple):
    """One thing wrong with one record of one input file."""

    file: str
    record: str
    problem: str
    remedy: str

    def __str__(self) -> str:
        place = f"{self.file}, {self.record}" if self.record else self.file
        return f"{place}: {self.problem}. {self.remedy}."


class FaultError(UserError):
    """Carries a fault from the place that sees it to the place that collects them."""

    def __init__(self, file: str, record: str, problem: str, remedy: str) -> None:
        super().__init__(file, record, problem, remedy)
        self.fault = Fault(file, record, problem, remedy)

    def __str__(self) -> str:
        return str(self.fault)


def read_once[T](known: dict[str, T | Fault], key: str, read: Callable[[], T]) -> T:
    """Remembers a fault like a result, so that a bad file is not read again for each question."""
    if key not in known:
        try:
            known[key] = read()
        except FaultError as error:
            known[key] = error.fault
    if isinstance(found := known[key], Fault):
        raise FaultError(*found)
    return found


def raise_together(faults: Iterable[Fault], advice: str = "", subject: str = "The dataset") -> None:
    """Raise one error that lists `faults`, if there are any."""
    distinct = list(dict.fromkeys(faults))
    if not distinct:
        return
    lines = [f"{subject} has {len(distinct)} {'faults' if len(distinct) > 1 else 'fault'}:"]
    lines += [f"  {fault}" for fault in distinct[:_FAULTS_SHOWN]]
    if len(distinct) > _FAULTS_SHOWN:
        lines.append(f"  ... and {len(distinct) - _FAULTS_SHOWN} more (storyqa audit --json).")
    raise UserError("\n".join([*lines, advice]).rstrip())

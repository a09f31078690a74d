"""Lets Ctrl-C or a scheduler's SIGTERM wait for the end of the step."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, Self


class Interrupts:
    """A second Ctrl-C stops at once."""

    def __init__(self) -> None:
        self.received = False
        self._patient = True
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._previous[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """For long work that follows a checkpoint, and so can be dropped."""
        self._patient = False
        try:
            if self.received:
                raise KeyboardInterrupt
            yield
        finally:
            self._patient = True

    def _note(self, number: int, _: FrameType | None) -> None:
        if not self._patient or (self.received and number == signal.SIGINT):
            raise KeyboardInterrupt
        self.received = True

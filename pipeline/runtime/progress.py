"""Progress goes to stderr, so that stdout holds results alone."""

import sys
from functools import cache
from typing import Any

from tqdm import tqdm


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


say_once = cache(say)


def progress_bar(label: str, total: int, unit: str, **options: Any) -> tqdm[Any]:
    """Quick work shows no bar, and a log file gets a line every half minute."""
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(
        desc=label, total=total, unit=unit, mininterval=interval, maxinterval=60, delay=1, **options
    )


def counted(count: int, noun: str) -> str:
    if count != 1:
        noun += "es" if noun.endswith("x") else "s"
    return f"{count:,} {noun}"


def clock(seconds: float) -> str:
    minutes, tenths = divmod(round(10 * seconds), 600)
    return f"{minutes}:{tenths / 10:04.1f}"

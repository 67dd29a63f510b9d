"""Errors and notices with fields, and the wording that messages share."""

import shlex
from collections.abc import Iterable


class FileError(ValueError):
    """A file cannot be read or written as asked; the message says where and what to do."""


def quoted(text: object, most: int = 40) -> str:
    """Return a user's text in quotes, shortened to fit in a message."""
    whole = str(text)
    return repr(whole if len(whole) <= most else whole[:most] + "...")


def listed(texts: Iterable[object], most: int = 5) -> str:
    """Return the first few texts in quotes, and how many more there are."""
    every = list(texts)
    shown = ", ".join(quoted(text) for text in every[:most])
    return shown if len(every) <= most else f"{shown} and {len(every) - most:,} more"


def counted(number: int, noun: str) -> str:
    """Return "1 row" or "1,200 rows"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def option(flag: str, value: str) -> str:
    """Return an option as it can be pasted into a shell."""
    return f"{flag}{'=' if value.startswith('-') else ' '}{shlex.quote(value)}"


def figure(value: float, digits: int) -> str:
    """A number to so many digits, but a large one in full, not as 1.2e+04."""
    is_large = 10 ** (digits - 1) - 0.05 <= abs(value) < 1e15
    return f"{value:,.0f}" if is_large else f"{value:#.{digits}g}"

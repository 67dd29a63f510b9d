"""Errors and notices with fields, and the wording that messages share."""

import inspect
import re
import shlex
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

# Control characters, line separators, those that reverse the direction of what follows, and
# surrogates. None may reach a terminal or a page.
UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


@dataclass(frozen=True)
class Setting:
    """A parameter as a remedy names it. Python and the commands each have their spelling.

    `Setting("kinds", "ignore", "id")` is `kinds={'id': 'ignore'}`; without a value it is the name.
    """

    name: str
    value: object = None
    column: Hashable | None = None

    def __str__(self) -> str:
        if self.column is not None:
            return f"{self.name}={{{self.column!r}: {self.value!r}}}"
        return self.name if self.value is None else f"{self.name}={self.value!r}"


class _Message(Exception):
    """A sentence in parts, some of which may be settings, and the column that it is about."""

    def __init__(self, *parts: str | Setting, column: Hashable | None = None) -> None:
        super().__init__(*parts)
        self.column = column

    def worded(self, spell: Callable[[Setting], str]) -> str:
        """The sentence, with each setting as `spell` writes it."""
        return "".join(spell(part) if isinstance(part, Setting) else part for part in self.args)

    def __str__(self) -> str:
        return self.worded(str)


class InputError(_Message, ValueError):
    """A table or a parameter cannot be used.

    It is a `ValueError` whose message says what is wrong and how to mend it.

    Parameters
    ----------
    *parts : str or Setting
        The message in pieces, which are kept as `args`. A `Setting` is a parameter that the
        message names, and has that parameter's `name`.
    column : column name, optional
        The column at fault, if there is one.

    Attributes
    ----------
    column : column name or None
        The column at fault, if there is one.

    See Also
    --------
    TableWarning : A notice about a table that can still be used.

    Examples
    --------
    >>> import nearkin as nk
    >>> import polars as pl
    >>> try:
    ...     nk.Gower(weights={"size": -1}).fit(pl.DataFrame({"size": [50, 75]}))
    ... except nk.InputError as error:
    ...     print(error.column)
    ...     print(error)
    size
    The weight of column 'size' is -1. Use a finite number, 0 or more.
    """


class TableWarning(_Message, UserWarning):
    """What nearkin decided about a table on its own, or found there that may mislead.

    It is a `UserWarning`, so `warnings.simplefilter("ignore", nk.TableWarning)` silences these
    notices and no others.

    Parameters
    ----------
    *parts : str or Setting
        The message in pieces, which are kept as `args`. A `Setting` is a parameter that the
        message names, and has that parameter's `name`.
    column : column name, optional
        The column that it is about, if there is one.

    Attributes
    ----------
    column : column name or None
        The column that it is about, if there is one.

    See Also
    --------
    InputError : The error for a table or a parameter that cannot be used.

    Examples
    --------
    >>> import warnings
    >>> import nearkin as nk
    >>> import polars as pl
    >>> homes = pl.DataFrame({"town": ["Ash", "Elm", "Ash"], "size": [50, 75, 100]})
    >>> with warnings.catch_warnings(record=True) as caught:
    ...     warnings.simplefilter("always", nk.TableWarning)
    ...     matches = nk.similar(homes, pl.DataFrame({"size": [60]}))
    >>> print(caught[0].message)
    Rows are compared without 'town', which the query lacks.
    """


_heard: ContextVar[list[TableWarning] | None] = ContextVar("heard", default=None)


@contextmanager
def collecting_warnings() -> Iterator[list[TableWarning]]:
    """Keep this thread's `TableWarning`s in a list. `catch_warnings` is not thread-safe."""
    heard: list[TableWarning] = []
    token = _heard.set(heard)
    try:
        yield heard
    finally:
        _heard.reset(token)


def warn(*parts: str | Setting, column: Hashable | None = None) -> None:
    """Issue a `TableWarning` at the user's own line. The commands print these as notices."""
    warning = TableWarning(*parts, column=column)
    heard = _heard.get()
    if heard is not None:
        heard.append(warning)
        return
    level = 1
    frame = inspect.currentframe()
    while frame is not None:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in ("nearkin", "sklearn"):
            break
        level += 1
        frame = frame.f_back
    warnings.warn(warning, stacklevel=level)


class FileError(InputError):
    """A file cannot be read or written as asked; the message says where and what to do."""


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 3]}..."


def quoted(text: object, most: int = 43) -> str:
    """Return a user's text in quotes, shortened to fit in a message."""
    return repr(shortened(str(text), most))


def first_few(texts: Sequence[str], most: int = 6) -> str:
    """Return the first few texts, and how many more there are."""
    shown = ", ".join(texts[:most])
    return shown if len(texts) <= most else f"{shown} and {len(texts) - most:,} more"


def listed(texts: Iterable[object], most: int = 5) -> str:
    """Return `first_few`, each in quotes."""
    return first_few(list(map(quoted, texts)), most)


def counted(number: int, noun: str) -> str:
    """Return "1 row" or "1,200 rows"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def option(flag: str, value: str) -> str:
    """Return an option as it can be pasted into a shell."""
    separator = "=" if value.startswith("-") else " "
    return f"{flag}{separator}{shlex.quote(value)}"


def figure(value: float, digits: int) -> str:
    """A number to so many digits, but a large one in full, not as 1.2e+04."""
    is_large = 10 ** (digits - 1) - 0.05 <= abs(value) < 1e15
    return f"{value:,.0f}" if is_large else f"{value:#.{digits}g}"

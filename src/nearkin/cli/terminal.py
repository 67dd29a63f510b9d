"""All that commands print. Text from users' files and arguments is shown, never interpreted.

Results go to standard output; notices, summaries, progress and errors go to standard error.
"""

import sys
import threading
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from nearkin.cli.options import worded
from nearkin.runtime.messages import UNPRINTABLE, TableWarning, shortened

_PIPE_WIDTH = 10_000
NAMES_SHOWN = 6


def plain(value: object, most: int | None = None) -> str:
    """Return a value as one line of harmless text, cut at `most` characters."""
    text = str(value) if most is None else shortened(str(value), most)
    return UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def _printable(value: object, console: Console) -> str:
    return plain(value).encode(console.encoding, "backslashreplace").decode(console.encoding)


def _console(*, stderr: bool) -> Console:
    # In a pipe or a file, a row stays on one line.
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else _PIPE_WIDTH
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def _line(text: object, *, stderr: bool, style: str | None = None) -> None:
    console = _console(stderr=stderr)
    console.print(_printable(text, console), style=style, soft_wrap=True)


def show(text: object = "") -> None:
    """Print one line of a command's result."""
    _line(text, stderr=False)


def show_status(text: object) -> None:
    """Print one line about what was read or written."""
    _line(text, stderr=True)


def show_notices(notices: Iterable[str | TableWarning]) -> None:
    """Print what the user should know."""
    for notice in notices:
        _line(f"Note: {worded(notice)}", stderr=True, style="yellow")


@contextmanager
def showing_warnings() -> Iterator[None]:
    """Print each `TableWarning` as a notice, once, though every block of a file may repeat it."""
    shown = set()
    usual = warnings.showwarning

    def show_warning(message: Warning | str, *details: Any) -> None:
        if not isinstance(message, TableWarning):
            usual(message, *details)
            return
        text = worded(message)
        if text not in shown:
            shown.add(text)
            show_notices([text])

    with warnings.catch_warnings(action="always", category=TableWarning):
        warnings.showwarning = show_warning  # type: ignore[assignment]
        yield


def show_error(message: str) -> None:
    """Print why the command stops."""
    _line(f"Error: {' '.join(message.splitlines())}", stderr=True, style="red")


def show_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], *, right: Collection[str] = ()
) -> None:
    """Print a table of results. None is an empty cell; the columns in `right` align right."""
    console = _console(stderr=False)
    table = Table(box=None, pad_edge=False)
    for name in header:
        title = Text(_printable(name, console))
        table.add_column(title, justify="right" if name in right else "left", overflow="fold")
    for row in rows:
        texts = ["" if cell is None else _printable(cell, console) for cell in row]
        table.add_row(*map(Text, texts))
    with console.capture() as drawn:
        console.print(table)
    console.file.writelines(f"{line.rstrip()}\n" for line in drawn.get().splitlines())


class Bar:
    """A progress bar that shows whichever stage moved last. Any thread may use it."""

    def __init__(self, display: Progress, description: str) -> None:
        self._display = display
        self._lock = threading.Lock()
        self._task = display.add_task(_printable(description, display.console), total=None)

    def stage(self, description: str, total: int) -> Callable[[int], None]:
        """Begin a stage of `total` steps, and return what to call with the steps just done."""
        text = _printable(description, self._display.console)
        done = 0

        def advance(steps: int) -> None:
            nonlocal done
            with self._lock:
                done += steps
                # A sliver is held back, or the clock would stop at the end of the first stage.
                shown = min(done, 0.999 * total)
                self._display.update(
                    self._task, description=text, completed=shown, total=total or 1
                )

        advance(0)
        return advance

    def describe(self, description: str) -> None:
        """Change the words beside the bar."""
        self._display.update(self._task, description=_printable(description, self._display.console))

    def say(self, text: str) -> None:
        """Print a line above the bar."""
        self._display.console.print(_printable(text, self._display.console), soft_wrap=True)


@contextmanager
def progress(description: str) -> Iterator[Bar]:
    """Show a bar in the terminal, if there is one. It pulses until a stage begins."""
    console = _console(stderr=True)
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    ) as display:
        yield Bar(display, description)

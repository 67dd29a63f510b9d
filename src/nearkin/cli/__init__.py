"""The `nearkin` command.

`commands` and `options` declare what can be typed, and import no library that takes long to load.
`_run` is the one lazy boundary: it imports the module that does a command's work, so that `--help`
waits for neither Polars, Numba nor scikit-learn. That work is a `Command`, whose steps are in
`skeleton`.
"""

import atexit
import gc
import os
import signal
import sys
from importlib import import_module
from typing import Annotated

import typer

from nearkin import __version__
from nearkin.cli.commands import COMMANDS
from nearkin.cli.options import DaskOptions, Options, worded
from nearkin.cli.terminal import show_error, showing_warnings


def _run(options: Options, **_: object) -> None:
    """Run the `Command` that these options belong to, and make one line of any error."""
    try:
        options.check()
        has_cluster = isinstance(options, DaskOptions) and options.has_cluster
        name = "distributed" if has_cluster else COMMANDS[type(options)]
        module = import_module(f"nearkin.cli.{name}")
        command = getattr(module, f"{type(options).__name__}Command")
        with showing_warnings():
            command(options).run()
    except BrokenPipeError:
        raise
    except Exception as error:
        if os.environ.get("NEARKIN_TRACEBACK"):
            raise
        show_error(_explain(error))
        raise typer.Exit(1) from error


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    if isinstance(error, MemoryError):
        return str(error) or "There is not enough memory. Try fewer rows or columns."
    if isinstance(error, ValueError | OSError | ImportError):
        return worded(error)
    return (
        f"Unexpected {type(error).__name__}: {error}. "
        "Set NEARKIN_TRACEBACK=1 to see where it comes from."
    )


app = typer.Typer(
    name="nearkin",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    result_callback=_run,
)
for _command in COMMANDS:
    app.command()(_command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"nearkin {__version__}")
        raise typer.Exit


@app.callback()
def _nearkin(
    version: Annotated[
        bool,
        typer.Option(
            "--version", metavar="", help="Show the version.", callback=_show_version, is_eager=True
        ),
    ] = False,
) -> None:
    """Find similar rows in a raw table, and use them to predict, group, fill and check its rows."""


def main() -> None:
    """Run the command line."""
    # By default this signal ends Python without removing half-written files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # The libraries make a great many objects that live to the end. Searching those for garbage,
    # during the imports and again on exit, would take a quarter of a short run.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    app(prog_name="nearkin")

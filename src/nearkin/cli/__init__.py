"""The `nearkin` command.

Each command is a function in a module of its own, listed in `COMMANDS`. It imports Polars and the
estimators inside its body, so that `nearkin --help` waits for neither.
"""

import atexit
import gc
import signal
import sys
from typing import Annotated

import typer

from nearkin import __version__
from nearkin.cli.apply import apply
from nearkin.cli.cluster import cluster
from nearkin.cli.columns import columns
from nearkin.cli.embed import embed
from nearkin.cli.evaluate import evaluate
from nearkin.cli.features import features
from nearkin.cli.frame import as_command
from nearkin.cli.report import report
from nearkin.cli.similar import similar

COMMANDS = (features, evaluate, similar, embed, cluster, report, apply, columns)

app = typer.Typer(
    name="nearkin",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in COMMANDS:
    app.command()(as_command(_command))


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
    """Find similar rows in tables that mix numbers, categories, dates, sets and holes."""


def main() -> None:
    """Run the command line."""
    # By default this signal ends Python without removing half-written files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # The libraries make a great many objects that live to the end. Searching those for garbage,
    # during the imports and again on exit, would take a quarter of a short run.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    app(prog_name="nearkin")

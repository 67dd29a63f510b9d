"""Long work: its seed, its threads, and what the user sees meanwhile."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, TypeAlias

import typer

from nearkin.cli.terminal import Bar, progress
from nearkin.runtime.progress import listening

_PANEL = "Running"
_COMPILING = "Compiling for this machine. It takes up to a minute, on the first run only."


def _checked_seed(seed: int) -> int:
    if not 0 <= seed < 2**32:
        raise typer.BadParameter(f"give a whole number from 0 to {2**32 - 1}.")
    return seed


def _checked_jobs(jobs: int) -> int:
    if jobs < 1 and jobs != -1:
        raise typer.BadParameter("give a number of threads, or -1 for one on each core.")
    return jobs


Seed: TypeAlias = Annotated[
    int,
    typer.Option(
        "--seed",
        metavar="N",
        callback=_checked_seed,
        help="The same seed gives the same result.",
        rich_help_panel=_PANEL,
    ),
]
"""For `random_state`. Give it the default 0."""

Jobs: TypeAlias = Annotated[
    int,
    typer.Option(
        "--jobs",
        metavar="N",
        callback=_checked_jobs,
        help="Threads; -1 is one on each core. The result does not depend on it.",
        rich_help_panel=_PANEL,
    ),
]
"""For `n_jobs`. Give it the default -1."""


@contextmanager
def working(description: str, *, stages: bool = True) -> Iterator[Bar]:
    """Show the library's stages in a progress bar, and say so if a kernel has to be compiled.

    `description` is shown until the first stage begins. Without `stages`, the caller describes
    the work itself. Print nothing else meanwhile.
    """
    with progress(description) as bar:
        from nearkin.runtime.compiler import on_first_compile

        listener = bar.stage if stages else None
        with listening(listener), on_first_compile(lambda: bar.say(_COMPILING)):
            yield bar

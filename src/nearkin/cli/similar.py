"""`nearkin similar`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nearkin.cli.distance import Distance
from nearkin.cli.options import InputFile, KeepFormulas
from nearkin.cli.summary import show_second_reading, show_writing
from nearkin.cli.terminal import progress, show_notices
from nearkin.cli.unsupervised import ComparedReading
from nearkin.cli.work import Jobs, Seed, working
from nearkin.runtime.messages import FileError, counted

if TYPE_CHECKING:
    from nearkin.files.reading import Table
    from nearkin.runtime.arrays import Ints

_ROWS_SHOWN = 5


def similar(
    file: InputFile,
    row: Annotated[
        list[int] | None,
        typer.Option(
            metavar="N",
            help="Only this row; the first below the column names is 1. May be repeated.",
        ),
    ] = None,
    query: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Match this file's rows against those of the first."),
    ] = None,
    neighbors: Annotated[
        int, typer.Option("-k", "--neighbors", metavar="N", min=1, help="How many for each row.")
    ] = 5,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write a row for each match, instead of showing a few."),
    ] = None,
    *,
    reading: ComparedReading,
    keep_formulas: KeepFormulas = False,
    distance: Distance,
    seed: Seed = 0,  # The search is exact. This lets one set of options serve every command.
    jobs: Jobs = -1,
) -> None:
    """Find each row's nearest rows, and the columns in which they differ most."""
    from nearkin.cli.match_views import match_rows, show_matches
    from nearkin.cli.matches import find_matches
    from nearkin.files.outputs import Outputs
    from nearkin.files.reading import read_second
    from nearkin.search.neighbors import NearestNeighbors

    with Outputs(file, query, keep_formulas=keep_formulas) as outputs:
        output = outputs.table(out) if out else None
        table = queries = reading.read(file)
        if query:
            with progress(f"Reading {query.name}"):
                queries = read_second(query, table.typing, reading.options)
            show_second_reading(queries)
        elif len(table) == 1:
            raise FileError(f"{file} has one row, so none is like it. Give more, or use --query.")
        positions = _positions(queries, row, None if out else _ROWS_SHOWN)
        k = min(neighbors, len(table) - (query is None))
        to_show, n_matched = [], 0
        with working("Indexing the rows"):
            index = NearestNeighbors(k, distance.metric(table), jobs).fit(table.inputs)
            for matches in find_matches(index, queries, positions, is_indexed=query is None):
                n_matched += int((matches.ranks == 1).sum())
                if output:
                    output.write_results(match_rows(matches, queries, table), table)
                else:
                    to_show.append(matches)
    for matches in to_show:
        show_matches(matches, queries, table)
    notices = []
    if k < neighbors:
        notices.append(f"{file.name} offers only {counted(k, 'row')} to match each row with.")
    if n_unmatched := len(positions) - n_matched:
        notices.append(
            f"left out {counted(n_unmatched, 'row')} with no column to compare with another's."
        )
    if not row and len(positions) < len(queries):
        notices.append(
            f"these are the first {len(positions)} of {len(queries):,} rows. "
            "Choose one with --row N, or write all with --out FILE."
        )
    show_notices(notices)
    show_writing(outputs, output)


def _positions(queries: "Table", rows: list[int] | None, most: int | None) -> "Ints":
    import numpy as np

    for row in rows or ():
        if not 1 <= row <= len(queries):
            raise FileError(
                f"{queries.source.path} has no row {row}. Give --row from 1 to {len(queries)}."
            )
    return np.array(list(dict.fromkeys(rows))) - 1 if rows else np.arange(len(queries))[:most]

"""`nearkin similar`."""

import numpy as np

from nearkin.cli.commands import Similar
from nearkin.cli.estimators import metric_of, working
from nearkin.cli.match_views import match_rows, show_matches
from nearkin.cli.matches import find_matches
from nearkin.cli.options import given
from nearkin.cli.reading import read_first, read_like
from nearkin.cli.terminal import show_notices
from nearkin.cli.writing import show_writing
from nearkin.files.outputs import Outputs
from nearkin.files.reading import FileTable
from nearkin.runtime.arrays import Ints
from nearkin.runtime.messages import FileError, counted
from nearkin.search.neighbors import NearestNeighbors

_ROWS_SHOWN = 5


def similar(options: Similar) -> None:
    file, query, row, out = options.file, options.query, options.row, options.out
    with Outputs(file, query, keep_formulas=options.keep_formulas) as outputs:
        output = outputs.table(out) if out else None
        table = queries = read_first(file, options)
        if query:
            queries = read_like(query, table, options)
        elif len(table) == 1:
            raise FileError(f"{file} has one row, so none is like it. Give more, or use --query.")
        positions = _positions(queries, row, None if out else _ROWS_SHOWN)
        index = NearestNeighbors(**given(n_neighbors=options.neighbors, n_jobs=options.jobs))
        neighbors = index.n_neighbors
        k = min(neighbors, len(table) - (query is None))
        to_show, n_matched = [], 0
        with working("Indexing the rows"):
            index.set_params(n_neighbors=k, metric=metric_of(options, table)).fit(table.inputs)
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


def _positions(queries: FileTable, rows: list[int] | None, most: int | None) -> Ints:
    for row in rows or ():
        if not 1 <= row <= len(queries):
            raise FileError(
                f"{queries.source.path} has no row {row}. Give --row from 1 to {len(queries)}."
            )
    return np.array(list(dict.fromkeys(rows))) - 1 if rows else np.arange(len(queries))[:most]

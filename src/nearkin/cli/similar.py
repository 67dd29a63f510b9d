"""`nearkin similar`: matches as the rows of a file, or as tables in a terminal."""

from difflib import get_close_matches

import numpy as np
import polars as pl

from nearkin.cli.commands import Similar
from nearkin.cli.estimators import metric_of, working
from nearkin.cli.options import given
from nearkin.cli.reading import (
    cell_text,
    cells_of,
    label_name,
    read_first,
    read_like,
    row_text,
    row_title,
)
from nearkin.cli.terminal import plain, show, show_notices, show_table
from nearkin.cli.writing import Results
from nearkin.files.cells import as_text
from nearkin.files.reading import FileTable
from nearkin.runtime.arrays import Ints
from nearkin.runtime.messages import FileError, counted, listed, quoted
from nearkin.search.neighbors import NearestNeighbors
from nearkin.search.similar import Matches, find_matches
from nearkin.table.frames import Table
from nearkin.table.text import folded

_ROWS_SHOWN = 5


def similar(options: Similar) -> None:
    file, query, out = options.file, options.query, options.out
    with Results(file, query, keep_formulas=options.keep_formulas) as outputs:
        output = outputs.table(out) if out else None
        table = queries = read_first(file, options)
        if query:
            queries = read_like(query, table, options, partial=True)
        elif len(table) == 1:
            raise FileError(f"{file} has one row, so none is like it. Give more, or use --query.")
        chosen = [*_numbered(queries, options.row or []), *_labelled(queries, options.find or [])]
        every = np.arange(len(queries))[: None if out else _ROWS_SHOWN]
        positions = np.array(list(dict.fromkeys(chosen))) if chosen else every
        search, limits = _search(options, table)
        inputs = _inputs(table, table, limits)
        asked = _inputs(queries, table, limits) if query else None
        to_show, n_matched = [], 0
        with working("Indexing the rows"):
            for matches in find_matches(search, inputs, asked, positions):
                n_matched += int((matches.ranks == 1).sum())
                pairs = _pairs(matches, inputs, queries, table)
                if output:
                    output.write_results(pairs, table)
                else:
                    to_show.append(pairs)
    for pairs in to_show:
        _show(pairs, queries, table)
    notices = []
    if (n_offered := len(table) - (query is None)) < search.n_neighbors:
        notices.append(
            f"{file.name} offers only {counted(n_offered, 'row')} to match each row with."
        )
    if n_unmatched := len(positions) - n_matched:
        reason = (
            f"the restriction on {listed(limits)} leaves no other row"
            if limits
            else "no other row has a value in the same columns"
        )
        notices.append(f"found no match for {counted(n_unmatched, 'row')}: {reason}.")
    if not chosen and len(positions) < len(queries):
        notices.append(
            f"these are the first {len(positions)} of {len(queries):,} rows. "
            "Choose one with --row N or --find LABEL, or write all with --out FILE."
        )
    show_notices(notices)
    outputs.show()


def _search(options: Similar, table: FileTable) -> tuple[NearestNeighbors, list[str]]:
    """The unfitted search, and the columns that restrict it."""
    same = [table.source.columns.find(name, "--same") for name in options.same or ()]
    before = table.source.columns.find(options.before, "--before") if options.before else None
    limits, metric = [*same, *filter(None, [before])], metric_of(options, table)
    metric.kinds = dict.fromkeys(limits, "ignore") | table.kinds
    parameters = given(n_neighbors=options.neighbors, n_jobs=options.jobs)
    return NearestNeighbors(metric=metric, same=same, before=before, **parameters), limits


def _inputs(own: FileTable, first: FileTable, limits: list[str]) -> Table:
    """Those columns that a file has of the ones that are compared or restrict the search."""
    columns = {
        name: own.typed[name] for name in [*first.inputs.columns, *limits] if name in own.found
    }
    for name in limits:
        if name not in columns and (spelt := own.source.columns.get(name)):
            columns[name] = own.shown(spelt)
    if not columns:
        raise FileError(
            f"{own.source.path} has none of the columns to compare: {listed(first.compared)}. "
            f"It has {listed(own.source.names, 8)}. Add or rename some."
        )
    return Table(pl.DataFrame(columns))


def _numbered(queries: FileTable, rows: list[int]) -> list[int]:
    for row in rows:
        if not 1 <= row <= len(queries):
            raise FileError(
                f"{queries.source.path} has no row {row}. Give --row from 1 to {len(queries)}."
            )
    return [row - 1 for row in rows]


def _labelled(queries: FileTable, wanted: list[str]) -> list[int]:
    """The rows with these labels; where none is spelt so, in any letter case and spacing."""
    if not wanted:
        return []
    path, cells = queries.source.path, cells_of(queries, label_name(queries))
    if cells is None:
        raise FileError(f"{path} has no column of labels for --find. Name one with --label.")
    labels = as_text(cells).fill_null("").to_list()
    positions = []
    for label in wanted:
        found = [i for i, each in enumerate(labels) if each == label]
        keys, key = [] if found else list(map(folded, labels)), folded(label)
        found += [i for i, each in enumerate(keys) if each == key]
        if not found:
            spellings = dict(zip(keys, labels, strict=True))
            close = [each for each in spellings if key in each] or get_close_matches(key, spellings)
            hint = f"Did you mean {listed(map(spellings.get, close))}?" if close else "Try --row N."
            raise FileError(
                f"{path} has no row whose {quoted(cells.name)} is {quoted(label)}. {hint}"
            )
        positions += found
    return positions


def _pairs(matches: Matches, inputs: Table, queries: FileTable, table: FileTable) -> pl.DataFrame:
    """A row for each match. The names are fixed, so that none of the user's can clash."""
    return pl.DataFrame(
        {
            **_side("", queries, matches.queries),
            "rank": matches.ranks,
            **_side("similar_", table, matches.rows),
            "distance": matches.distances,
            **matches.difference_columns(inputs),
        }
    )


def _side(prefix: str, table: FileTable, positions: Ints) -> dict[str, pl.Series]:
    columns = {f"{prefix}row": pl.Series(positions + 1)}
    for name, values in (
        ("label", cells_of(table, label_name(table))),
        ("target", table.role("target")),
    ):
        if values is not None:
            columns[prefix + name] = values.gather(positions)
    return columns


def _show(pairs: pl.DataFrame, queries: FileTable, table: FileTable) -> None:
    """Print each query row, and under it its nearest rows."""
    shown = dict.fromkeys(filter(None, [label_name(table), table.roles.get("target")]))
    source = "" if queries is table else f" of {queries.source.path.name}"
    for own in pairs.partition_by("row"):
        query, rows = own[0, "row"] - 1, []
        show()
        show(f"Most like {row_title(queries, query)}{source}:")
        show(f"  {row_text(queries, query)}")
        show()
        for row, distance, *names in own.select("similar_row", "distance", "^difference_.$").rows():
            differences = [
                f"{plain(name, 30)} {cell_text(table, name, row - 1) or 'missing'} "
                f"({cell_text(queries, name, query) or 'missing'})"
                for name in filter(None, names)
            ]
            cells = [cell_text(table, name, row - 1, 40) for name in shown]
            rows.append([row, *cells, f"{distance:.4f}", ", ".join(differences) or "nothing"])
        titles = [plain(name, 30) for name in shown]
        header = ["row", *titles, "distance", f"differs most in (row {query + 1} has)"]
        show_table(header, rows, right=["row", "distance"])

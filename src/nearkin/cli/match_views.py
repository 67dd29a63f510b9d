"""Matches as the rows of a file, and as tables in a terminal."""

import numpy as np
import polars as pl

from nearkin.cli.matches import Matches
from nearkin.cli.reading import cell_text, cells_of, label_name, row_text, row_title
from nearkin.cli.terminal import plain, show, show_table
from nearkin.files.reading import FileTable
from nearkin.runtime.arrays import Ints


def match_rows(matches: Matches, queries: FileTable, table: FileTable) -> pl.DataFrame:
    """Return a row for each pair. The names are fixed, so that none of the user's can clash."""
    differences = {f"difference_{n}": names for n, names in enumerate(matches.differences, start=1)}
    return pl.DataFrame(
        {
            **_side("", queries, matches.queries),
            "rank": matches.ranks,
            **_side("similar_", table, matches.neighbors),
            "distance": matches.distances,
            **differences,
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


def show_matches(matches: Matches, queries: FileTable, table: FileTable) -> None:
    """Print each query row, and under it its nearest rows."""
    shown = dict.fromkeys(filter(None, [label_name(table), table.roles.get("target")]))
    for query in dict.fromkeys(matches.queries.tolist()):
        source = "" if queries is table else f" of {queries.source.path.name}"
        show()
        show(f"Most like {row_title(queries, query)}{source}:")
        show(f"  {row_text(queries, query)}")
        show()
        rows = []
        for pair in np.flatnonzero(matches.queries == query).tolist():
            neighbor = int(matches.neighbors[pair])
            differences = [
                f"{plain(name, 30)} {cell_text(table, name, neighbor) or 'missing'} "
                f"({cell_text(queries, name, query) or 'missing'})"
                for name in (names[pair] for names in matches.differences)
                if name is not None
            ]
            cells = [cell_text(table, name, neighbor, 40) for name in shown]
            distance = f"{matches.distances[pair]:.4f}"
            rows.append([neighbor + 1, *cells, distance, ", ".join(differences) or "nothing"])
        titles = [plain(name, 30) for name in shown]
        header = ["row", *titles, "distance", f"differs most in (row {query + 1} has)"]
        show_table(header, rows, right=["row", "distance"])

"""`nearkin similar`: matches as the rows of a file, or as tables in a terminal."""

from collections.abc import Iterator
from difflib import get_close_matches

import numpy as np
import polars as pl

from nearkin.cli.commands import Similar
from nearkin.cli.estimators import EstimatorCommand, metric_of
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
from nearkin.cli.restrictions import restrictions_of
from nearkin.cli.terminal import plain, show, show_notices, show_table
from nearkin.files.cells import as_text
from nearkin.files.reading import FileTable
from nearkin.runtime.arrays import Ints
from nearkin.runtime.messages import FileError, counted, first_few, listed, quoted
from nearkin.search.neighbors import NearestNeighbors
from nearkin.search.similar import Matches, default_count, find_matches, with_unmatched
from nearkin.table.frames import Table
from nearkin.table.text import folded

_ROWS_SHOWN = 5


class SimilarCommand(EstimatorCommand[Similar]):
    """There may be far more matches than rows, so they are written while they are found."""

    task = "Indexing the rows"

    def open(self) -> None:
        options = self.options
        self.open_outputs(options.file, options.query, keep_formulas=options.keep_formulas)
        self.output = self.outputs.table(options.out) if options.out else None

    def read(self) -> None:
        options = self.options
        self.table = read_first(options.file, options)
        self.queries = self.table
        if options.query:
            self.queries = read_like(options.query, self.table, options, partial=True)
        elif len(self.table) == 1:
            raise FileError(
                f"{options.file} has one row, so none is like it. Give more, or use --query."
            )
        self.positions = _positions(options, self.queries)

    def work(self) -> None:
        table = self.table
        self.search, self.limits = _search(self.options, table)
        self.inputs = table.with_fields(_inputs(table, table, self.limits))
        asked = None
        if self.options.query:
            asked = Table(_inputs(self.queries, table, self.limits))
        self.blocks = find_matches(
            self.search,
            self.inputs,
            asked,
            self.positions,
            radius=self.options.radius,
            replace=not self.options.one_to_one,
        )
        if self.options.one_to_one:
            self.blocks = iter([Matches.join(self.blocks)])

    def write(self) -> None:
        self.to_show = []
        self.n_matches = np.zeros(len(self.queries), np.int64)
        for matches in self.blocks:
            np.add.at(self.n_matches, matches.queries, 1)
            pairs = _pairs(matches, self.inputs, self.queries, self.table)
            if not self.output:
                self.to_show.append(pairs)
            elif self.options.one_to_one:
                self.output.write_results(self._with_unmatched(pairs), self.table)
            else:
                self.output.write_results(pairs, self.table)

    def _with_unmatched(self, pairs: pl.DataFrame) -> pl.DataFrame:
        """A row without a match keeps its own side of a line."""
        lines = with_unmatched(pairs, "row", self.positions, self.n_matches[self.positions])
        own_side = _side("", self.queries, lines["row"].to_numpy())
        return pl.DataFrame(lines).with_columns(**own_side)

    def show(self) -> None:
        for pairs in self.to_show:
            _show(pairs, self.queries, self.table)
        show_notices(self._notices())

    def _notices(self) -> Iterator[str]:
        options = self.options
        # Within one file, a row is not its own match.
        n_offered = len(self.table) if options.query else len(self.table) - 1
        if n_offered < self.search.n_neighbors:
            rows = counted(n_offered, "row")
            yield f"{options.file.name} offers only {rows} to match each row with."
        unmatched = self.positions[self.n_matches[self.positions] == 0]
        if len(unmatched):
            rows = counted(len(unmatched), "row")
            if options.one_to_one:
                rows += f" ({first_few([str(position + 1) for position in unmatched])})"
            yield f"found no match for {rows}: {self._why_unmatched()}."
        if not (options.row or options.find) and len(self.positions) < len(self.queries):
            yield (
                f"these are the first {len(self.positions)} of {len(self.queries):,} rows. "
                "Choose one with --row N or --find LABEL, or write all with --out FILE."
            )

    def _why_unmatched(self) -> str:
        conditions = [f"the restriction on {listed(self.limits)}"] if self.limits else []
        if self.options.radius is not None:
            conditions.append(f"--radius {self.options.radius:g}")
        if self.options.one_to_one:
            conditions.append("--one-to-one")
        if not conditions:
            return "no other row has a value in the same columns"
        return f"{' with '.join(conditions)} leaves no other row"


def _positions(options: Similar, queries: FileTable) -> Ints:
    """The rows to match: those that the user chose, or else all for a file and a few to show."""
    chosen = _numbered(queries, options.row or []) + _labelled(queries, options.find or [])
    if chosen:
        return np.array(list(dict.fromkeys(chosen)))
    return np.arange(len(queries) if options.out else min(len(queries), _ROWS_SHOWN))


def _search(options: Similar, table: FileTable) -> tuple[NearestNeighbors, list[str]]:
    """The unfitted search, and the columns that restrict it."""
    only = restrictions_of(options, table)
    metric = metric_of(options, table)
    metric.kinds = dict.fromkeys(only.columns, "ignore") | table.kinds
    k = options.neighbors or default_count(replace=not options.one_to_one)
    parameters = given(n_neighbors=k, n_jobs=options.jobs)
    search = NearestNeighbors(
        metric=metric, same=only.same, before=only.before, within=only.within, **parameters
    )
    return search, only.columns


def _inputs(own: FileTable, first: FileTable, limits: list[str]) -> pl.DataFrame:
    """Those columns that a file has of the ones that are compared or restrict the search."""
    columns = {
        name: own.typed[name] for name in [*first.inputs.columns, *limits] if name in own.found
    }
    for name in limits:
        spelt = None if name in columns else own.source.columns.get(name)
        if spelt:
            columns[name] = own.shown(spelt)
    if not columns:
        raise FileError(
            f"{own.source.path} has none of the columns to compare: {listed(first.compared)}. "
            f"It has {listed(own.source.names, 8)}. Add or rename some."
        )
    return pl.DataFrame(columns)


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
    path = queries.source.path
    cells = cells_of(queries, label_name(queries))
    if cells is None:
        raise FileError(f"{path} has no column of labels for --find. Name one with --label.")
    labels = as_text(cells).fill_null("").to_list()
    positions = []
    for label in wanted:
        found = [i for i, each in enumerate(labels) if each == label]
        if not found:
            key = folded(label)
            found = [i for i, each in enumerate(labels) if folded(each) == key]
        if not found:
            raise FileError(
                f"{path} has no row whose {quoted(cells.name)} is {quoted(label)}. "
                + _label_hint(label, labels)
            )
        positions += found
    return positions


def _label_hint(wanted: str, labels: list[str]) -> str:
    key = folded(wanted)
    spellings = {folded(label): label for label in labels}
    close = [each for each in spellings if key in each] or get_close_matches(key, spellings)
    return f"Did you mean {listed(map(spellings.get, close))}?" if close else "Try --row N."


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
    shown = {"label": cells_of(table, label_name(table)), "target": table.role("target")}
    for name, values in shown.items():
        if values is not None:
            columns[prefix + name] = values.gather(positions)
    return columns


def _compared_text(table: FileTable, name: str, position: int) -> str:
    """A row's cell in a column of the distance, or both of its cells in a place."""
    places = {str(place): place for place in table.schema.places}
    names = map(str, places.get(name, [name]))
    return ",".join(cell_text(table, each, position) or "missing" for each in names)


def _show(pairs: pl.DataFrame, queries: FileTable, table: FileTable) -> None:
    """Print each query row, and under it its nearest rows."""
    shown = dict.fromkeys(filter(None, [label_name(table), table.roles.get("target")]))
    source = "" if queries is table else f" of {queries.source.path.name}"
    for own in pairs.partition_by("row"):
        query = own[0, "row"] - 1
        show()
        show(f"Most like {row_title(queries, query)}{source}:")
        show(f"  {row_text(queries, query)}")
        show()
        rows = []
        for row, distance, *names in own.select("similar_row", "distance", "^difference_.$").rows():
            differences = [
                f"{plain(name, 30)} {_compared_text(table, name, row - 1)} "
                f"({_compared_text(queries, name, query)})"
                for name in filter(None, names)
            ]
            cells = [cell_text(table, name, row - 1, 40) for name in shown]
            rows.append([row, *cells, f"{distance:.4f}", ", ".join(differences) or "nothing"])
        titles = [plain(name, 30) for name in shown]
        header = ["row", *titles, "distance", f"differs most in (row {query + 1} has)"]
        show_table(header, rows, right=["row", "distance"])

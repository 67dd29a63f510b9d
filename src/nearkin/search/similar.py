"""`similar`: each row's nearest rows as a frame, with the columns in which they differ most."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from nearkin.metrics.base import Metric, declared_kinds, is_ignored
from nearkin.metrics.estimator import own_metric
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.checks import check_count
from nearkin.runtime.messages import InputError, Setting, listed, warn
from nearkin.runtime.progress import stage
from nearkin.search.neighbors import NearestNeighbors
from nearkin.search.restrictions import column_list
from nearkin.table.frames import Row, Table, as_table, cells_of_row
from nearkin.table.rows import Rows, rows_equal

N_DIFFERENCES = 3
_BLOCK_CELLS = 2**20


class Matches(NamedTuple):
    """Pairs of a query and one of its nearest rows, by query and then nearest first.

    `differences[i]` holds the positions, among the table's columns, of those that add most to pair
    i's distance, and the number of columns where no other differs.
    """

    queries: Ints
    rows: Ints
    ranks: Ints
    distances: Floats
    differences: Ints

    def difference_columns(self, table: Table, fitted: Sequence[Hashable] = ()) -> dict[str, Any]:
        """The differences by name, as series of the table's library; by default its own names."""
        names = table.text_column([*map(str, fitted or table.names), None])
        return {
            f"difference_{n}": nw.maybe_reset_index(names[columns]).to_native()
            for n, columns in enumerate(self.differences.T, start=1)
        }


class RowSearch:
    """The nearest rows within one table, under a metric that is already fitted."""

    def __init__(self, metric: Metric, table: Table, n_jobs: int | None) -> None:
        self.metric, self.rows = metric, metric.space_.schema.encode(table, type(self).__name__)
        self._search = NearestNeighbors(n_jobs=n_jobs)._index_rows(metric, self.rows, None)

    def nearest(self, positions: Ints, k: int) -> tuple[Floats, Ints]:
        """As `kneighbors()` gives them, for the rows at these positions."""
        queries = self._search._queries(None).take(positions)
        return self._search._nearest(queries, k, lambda _: None)

    def parts(self, a: Ints, b: Ints) -> tuple[dict[Hashable, Floats], Floats | None]:
        """Each column's part of the distance from row `a[i]` to `b[i]`, and the numbers' joint."""
        return self.metric.space_.parts(
            *(self.metric.space_.project(self.rows.take(each)) for each in (a, b))
        )


def similar(
    table: Any,
    query: Any = None,
    n_neighbors: int = 5,
    metric: Metric | None = None,
    same: Any = (),
    before: Hashable | None = None,
    *,
    n_jobs: int | None = -1,
) -> Any:
    """The rows of a table that are most like each query, by exact nearest-neighbour search.

    Parameters
    ----------
    table : DataFrame or ndarray of shape (n_rows, n_columns)
    query : DataFrame, ndarray, Series, tuple or dict, optional
        Several rows, or one. Columns that it lacks are not compared. By default each row of
        `table`. Those, and a pandas row such as `table.loc[7]`, are not their own matches.
    n_neighbors : int, default=5
        The matches of each query. There are fewer where too few rows qualify.
    metric : Gower or CosineJaccard, optional
        Copied and fitted on `table`. By default `Gower()`.
    same, before, n_jobs
        As for `NearestNeighbors`.

    Returns
    -------
    DataFrame
        Of the library of `table`, or Polars for an array, with a row for each match: `query` and
        `match`, their pandas index labels or else positions; `rank`, from 1; `distance`;
        `difference_1` to `difference_3`, the columns that add most to it; and the match's cells.
        A column of the table that has one of those names is prefixed with `match_`.

    Examples
    --------
    >>> import nearkin as nk
    >>> cars = nk.datasets.load_auto_mpg(library="polars")
    >>> found = nk.similar(cars, {"weight": 2200, "origin": "Japan", "year": 1982}, n_neighbors=1)
    >>> found.select("rank", "difference_1", "name", "weight").row(0)
    (1, 'weight', 'honda accord', 2205)
    """
    table = as_table(table)
    search = NearestNeighbors(n_neighbors, metric, n_jobs, same=same, before=before)
    if query is None:
        blocks, labels = find_matches(search, table), table.labels()
    elif (cells := cells_of_row(query, table.names)) is None:
        query = as_table(query)
        blocks, labels = find_matches(search, table, query), query.labels()
    else:
        row = Row({name: cells.get(name) for name in table.names})
        absent = [name for name in table.names if name not in cells]
        labels, namesakes = np.zeros(1, np.int64), None
        if getattr(query, "name", None) is not None:  # a pandas row, and its label
            labels = Table(query.to_frame().T).labels()
            namesakes = np.flatnonzero([label == query.name for label in table.labels()])
        blocks = find_matches(search, table, row, absent=absent, namesakes=namesakes)
    return match_frame(table, labels, Matches(*map(np.concatenate, zip(*blocks, strict=True))))


def find_matches(
    search: NearestNeighbors,
    table: Table,
    query: Table | None = None,
    positions: Ints | None = None,
    *,
    absent: list[Hashable] | None = None,
    namesakes: Ints | None = None,
) -> Iterator[Matches]:
    """Fit `search` on the table, and yield the matches of the queries in one block or more.

    Parameters
    ----------
    positions : ndarray, optional
        Of the only queries wanted.
    absent : list, optional
        Columns not to compare. By default those that the query lacks, with a warning.
    namesakes : ndarray, optional
        The rows that have a single query's label. One that has its cells too is that query.
    """
    k = min(check_count("n_neighbors", search.n_neighbors), table.n_rows)
    if query is not None:
        search.metric = _without_absent_columns(search, table, query, absent)
    metric, queries = search.fit(table).metric_, search._queries(query)
    sets = metric.space_.schema.set_columns
    if namesakes is not None:
        cells = search._rows.take(namesakes).identity(sets)
        is_query = rows_equal(cells, queries.rows.identity(sets))
        queries = queries._replace(skipped=np.append(namesakes[is_query], -1)[:1])
    positions = np.arange(len(queries.rows)) if positions is None else positions
    advance = stage("Finding similar rows", len(positions))
    step = max(1, _BLOCK_CELLS // (k * len(metric.space_.schema.used)))
    for start in range(0, len(positions) or 1, step):
        block = queries.take(chosen := positions[start : start + step])
        distances, found = search._nearest(block, k, advance)
        own, slots = np.nonzero(is_match := found < table.n_rows)
        differences = largest_differences(
            metric, block.rows.take(own), search._rows.take(found[is_match])
        )
        yield Matches(chosen[own], found[is_match], slots + 1, distances[is_match], differences)


def largest_differences(metric: Metric, a: Rows, b: Rows) -> Ints:
    """`Matches.differences`, for row i of `a` and row i of `b`."""
    schema = metric.space_.schema
    parts = metric.space_.column_parts(metric.space_.project(a), metric.space_.project(b))
    # CosineJaccard gives equal numbers a part, where the rows' vectors differ in length.
    cells = (rows.identity(schema.set_columns).reshape(-1, 1) for rows in (a, b))
    parts[rows_equal(*cells).reshape(parts.shape)] = 0
    parts = np.pad(parts, ((0, 0), (0, N_DIFFERENCES - 1)))
    order = np.argsort(-parts, axis=1, kind="stable")[:, :N_DIFFERENCES]
    columns = np.flatnonzero([field.is_used for field in schema.fields])
    differs = np.take_along_axis(parts, order, 1) > 0
    return np.where(differs, columns.take(order, mode="clip"), len(schema.fields))


def match_frame(table: Table, query_labels: Any, matches: Matches) -> Any:
    """The result of `similar`."""
    columns = {
        "query": query_labels[matches.queries],
        "match": table.labels()[matches.rows],
        "rank": matches.ranks,
        "distance": matches.distances,
        **matches.difference_columns(table),
    }
    return table.new_frame(beside_cells(columns, table.columns_at(matches.rows)))


def beside_cells(columns: dict[Any, Any], cells: dict[Any, Any]) -> dict[Any, Any]:
    """The columns, and then the matches' cells, with `match_` before a name that is taken."""
    columns = dict(columns)
    for name, values in cells.items():
        own = name
        while own in columns or (own != name and own in cells):
            own = f"match_{own}"
        columns[own] = values
    return columns


def _without_absent_columns(
    search: NearestNeighbors, table: Table, query: Table, absent: list[Hashable] | None
) -> Metric:
    metric = own_metric(search.metric)
    is_noted = absent is None
    if absent is None:  # without names, columns are matched by position
        present = set(query.names if query.has_names and table.has_names else table.names)
        absent = [name for name in table.names if name not in present]
    for parameter, names in (
        ("same", column_list(search.same, table)),
        ("before", [search.before]),
    ):
        if lacking := [name for name in names if name in absent]:
            raise InputError(
                f"The query lacks the column {lacking[0]!r}. Add it, or leave out ",
                Setting(parameter),
                ".",
                column=lacking[0],
            )
    kinds = declared_kinds(metric, table.names) or {}
    compared = {name for name in table.names if not is_ignored(kinds.get(name))}
    lacking = [name for name in absent if name in compared]
    if lacking and len(lacking) == len(compared):
        raise InputError(
            f"The query has none of the columns to compare: {listed(lacking)}. "
            "Give it at least one, under the same name."
        )
    if lacking and is_noted:
        warn(f"Rows are compared without {listed(lacking)}, which the query lacks.")
    return own_metric(metric, ignore=absent)

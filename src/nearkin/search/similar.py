"""`similar`: each row's nearest rows as a frame, with the columns in which they differ most."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple, Self

import narwhals as nw
import numpy as np

from nearkin.metrics.base import Metric, declared_kinds, is_ignored
from nearkin.metrics.estimator import own_metric
from nearkin.metrics.space import MetricSpace
from nearkin.runtime.arrays import Floats, Ints, blocks
from nearkin.runtime.checks import check_count
from nearkin.runtime.messages import InputError, Setting, counted, first_few, listed, warn
from nearkin.runtime.progress import stage
from nearkin.runtime.threads import check_jobs
from nearkin.search.assignment import Pairs, assign
from nearkin.search.calipers import Within, columns_of, read_within
from nearkin.search.neighbors import NearestNeighbors, check_radius
from nearkin.search.restrictions import column_list
from nearkin.search.row_index import Queries, RowIndex, index_table
from nearkin.table.fields import short
from nearkin.table.frames import Row, Table, as_table, cells_of_row
from nearkin.table.rows import Rows, rows_equal

N_DIFFERENCES = 3
_BLOCK_CELLS = 2**20


class Matches(NamedTuple):
    """Pairs of a query and one of its nearest rows, by query and then nearest first.

    `differences[i]` holds the positions, among the distance's `columns`, of those that add most to
    pair i's distance, and the number of columns where no other differs.
    """

    queries: Ints
    rows: Ints
    ranks: Ints
    distances: Floats
    differences: Ints
    columns: list[Hashable]

    @classmethod
    def join(cls, parts: Iterable[Self]) -> Self:
        *arrays, columns = zip(*parts, strict=True)
        return cls._make([*map(np.concatenate, arrays), columns[0]])

    def difference_columns(self, table: Table) -> dict[str, Any]:
        """The differences by name, as series of the table's library."""
        names = table.text_column([*map(str, self.columns), None])
        return {
            f"difference_{n}": nw.maybe_reset_index(names[columns]).to_native()
            for n, columns in enumerate(self.differences.T, start=1)
        }


class RowSearch:
    """The nearest rows within one table, under a metric that is already fitted."""

    def __init__(self, metric: Metric, table: Table, n_jobs: int | None) -> None:
        self.metric = metric
        self.rows = metric.space_.encode(table, type(self).__name__)
        self._row_index = RowIndex(metric.space_, self.rows)
        self._n_jobs = n_jobs

    def nearest(self, positions: Ints, k: int) -> tuple[Floats, Ints]:
        """As `kneighbors()` gives them, for the rows at these positions."""
        queries = self._row_index.own_queries().take(positions)
        return self._row_index.nearest(queries, k, self._n_jobs)

    def parts(self, a: Ints, b: Ints) -> tuple[dict[Hashable, Floats], Floats | None]:
        """Each column's part of the distance from row `a[i]` to `b[i]`, and the numbers' joint."""
        space = self._row_index.space
        return space.parts(space.project(self.rows.take(a)), space.project(self.rows.take(b)))


def similar(
    table: Any,
    query: Any = None,
    n_neighbors: int | None = None,
    metric: Metric | None = None,
    same: Any = (),
    before: Hashable | None = None,
    *,
    within: Within = None,
    radius: float | None = None,
    replace: bool = True,
    n_jobs: int | None = -1,
) -> Any:
    """The rows of a table that are most like each query, by exact nearest-neighbour search.

    Parameters
    ----------
    table : DataFrame or ndarray of shape (n_rows, n_columns)
        The rows among which to search.
    query : DataFrame, ndarray, Series, tuple or dict, optional
        Several rows, or one. Columns that it lacks are not compared. By default each row of
        `table`. Those, and a pandas row such as `table.loc[7]`, are not their own matches.
    n_neighbors : int, optional
        The matches of each query: by default 5, or 1 with `replace=False`. There are fewer where
        too few rows qualify.
    metric : Gower or CosineJaccard, optional
        Copied and fitted on `table`. By default `Gower()`.
    same : column name or list of names, default=()
        A match must equal its query in these columns.
    before : column name, optional
        A match must be strictly earlier, or less, than its query in this column.
    within : dict, optional
        Column name to the most by which a match may differ from its query there: a number, or a
        `timedelta` for dates. For a place, the pair of its names to kilometres.
    radius : float, optional
        The greatest distance that a match may have.
    replace : bool, default=True
        Whether a row may be the match of several queries. If not, as many queries as possible
        are matched, with the least total distance (optimal matching). None gets a second match
        at the cost of another's first.
    n_jobs : int, default=-1
        Threads; -1 means one for each core. Results do not depend on it.

    Returns
    -------
    DataFrame
        Of the library of `table`, or Polars for an array, with a row for each match: `query` and
        `match`, their pandas index labels or else positions; `rank`, from 1; `distance`;
        `difference_1` to `difference_3`, the columns that add most to it; and the match's cells.
        A column of the table that has one of those names is prefixed with `match_`. With
        `replace=False`, a query without a match has one row, in which all but `query` is missing.

    See Also
    --------
    NearestNeighbors : The same search as an estimator, to fit once and query many times.
    NeighborRegressor.comparables : The nearest rows in the columns that matter for a target.

    Examples
    --------
    >>> import nearkin as nk
    >>> cars = nk.datasets.load_auto_mpg(library="polars")
    >>> found = nk.similar(cars, {"weight": 2200, "origin": "Japan", "year": 1982}, n_neighbors=1)
    >>> found.select("rank", "difference_1", "name", "weight").row(0)
    (1, 'weight', 'honda accord', 2205)
    """
    table = as_table(table)
    k = default_count(replace) if n_neighbors is None else n_neighbors
    search = NearestNeighbors(k, metric, n_jobs, same=same, before=before, within=within)
    find = partial(find_matches, search, table, radius=radius, replace=replace)
    if query is None:
        labels = table.labels()
        found = find()
    elif (cells := cells_of_row(query, table.names)) is None:
        queries = as_table(query)
        labels = queries.labels()
        found = find(queries)
    else:
        row = Row({name: cells.get(name) for name in table.names})
        absent = [name for name in table.names if name not in cells]
        labels = np.zeros(1, np.int64)
        namesakes = None
        if getattr(query, "name", None) is not None:  # A pandas row has its label as its name.
            labels = Table(query.to_frame().T).labels()
            namesakes = np.flatnonzero([label == query.name for label in table.labels()])
        found = find(row, absent=absent, namesakes=namesakes)
    matches = Matches.join(found)
    frame = match_frame(
        table,
        matches,
        query_labels=labels[matches.queries],
        match_labels=table.labels()[matches.rows],
        cells=table.columns_at(matches.rows),
    )
    if replace:
        return frame
    n_matches = np.bincount(matches.queries, minlength=len(labels))
    if not n_matches.all():
        unmatched = labels[n_matches == 0]
        warn(
            f"Found no match for {len(unmatched):,} of {counted(len(labels), 'row')}: "
            f"{first_few(list(map(short, unmatched.tolist())))}. Their 'match' is missing."
        )
    return with_unmatched(frame, "query", labels, n_matches)


def default_count(replace: bool) -> int:
    """The matches of each query, unless the user says."""
    return 5 if replace else 1


def with_unmatched(frame: Any, name: str, labels: Any, n_matches: Ints) -> Any:
    """A frame of matches with a row for each query that has none, empty but for its label.

    `labels` and `n_matches` have an entry for each query, in the frame's order.
    """
    queries = np.repeat(np.arange(len(labels)), np.maximum(n_matches, 1))
    is_match = n_matches[queries] > 0
    table = Table(frame)
    columns = table.columns_at(np.where(is_match, np.cumsum(is_match) - 1, -1))
    return table.new_frame({**columns, name: labels[queries]})


def find_matches(
    search: NearestNeighbors,
    table: Table,
    query: Table | None = None,
    positions: Ints | None = None,
    *,
    radius: float | None = None,
    replace: bool = True,
    absent: list[Hashable] | None = None,
    namesakes: Ints | None = None,
) -> Iterator[Matches]:
    """Index the table, and yield the matches of the queries in one block or more.

    Parameters
    ----------
    search : NearestNeighbors
        It gives the settings, and is neither fitted nor changed.
    table, query : Table
        Without a query, each row of the table is one.
    positions : ndarray, optional
        Of the only queries wanted.
    radius, replace
        As for `similar`.
    absent : list, optional
        Columns not to compare. By default those that the query lacks, with a warning.
    namesakes : ndarray, optional
        The rows that have a single query's label. One that has its cells too is that query.
    """
    k = min(check_count("n_neighbors", search.n_neighbors), table.n_rows)
    radius = np.inf if radius is None else check_radius(radius)
    if not isinstance(replace, bool | np.bool_):
        raise InputError(Setting("replace"), f" must be True or False; got {replace!r}.")
    metric = search.metric
    if query is not None:
        metric = _without_absent_columns(search, table, query, absent)
    check_jobs(search.n_jobs)
    _, index = index_table(metric, table, search.same, search.before, search.within)
    queries = index.own_queries() if query is None else index.queries(query, type(search).__name__)
    if namesakes is not None:
        queries = _skipping_itself(queries, index, namesakes)
    if positions is None:
        positions = np.arange(len(queries.rows))

    size = max(1, _BLOCK_CELLS // (k * len(index.space.schema.used)))
    find = _nearest_pairs if replace else _assigned_pairs
    for pairs in find(index, queries, positions, size, k, radius, search.n_jobs):
        yield _described(pairs, queries, index)


def _nearest_pairs(
    index: RowIndex,
    queries: Queries,
    positions: Ints,
    size: int,
    k: int,
    radius: float,
    n_jobs: int | None,
) -> Iterator[Pairs]:
    """Those of the queries at these positions, for `size` queries at a time."""
    advance = stage("Finding similar rows", len(positions))
    for block in blocks(len(positions), size):
        own = positions[block]
        distances, rows = index.nearest(queries.take(own), k, n_jobs, advance, radius=radius)
        yield Pairs.of_slots(own, rows, distances)


def _assigned_pairs(
    index: RowIndex,
    queries: Queries,
    positions: Ints,
    size: int,
    k: int,
    radius: float,
    n_jobs: int | None,
) -> Iterator[Pairs]:
    """As `_nearest_pairs`. All queries take part, since they compete for the rows."""
    distances, rows = assign(index, queries, k, radius, n_jobs).as_slots(len(queries.rows))
    for block in blocks(len(positions), size):
        own = positions[block]
        yield Pairs.of_slots(own, rows[own], distances[own])


def _described(pairs: Pairs, queries: Queries, index: RowIndex) -> Matches:
    space = index.space
    own_rows = queries.rows.take(pairs.queries)
    differences = largest_differences(space, own_rows, index.rows.take(pairs.rows))
    columns = list(space.schema.compared)
    return Matches(
        pairs.queries, pairs.rows, pairs.slots + 1, pairs.distances, differences, columns
    )


def _skipping_itself(query: Queries, index: RowIndex, namesakes: Ints) -> Queries:
    """A single query, which passes over the first of these rows that has its cells."""
    sets = index.space.schema.set_columns
    is_query = rows_equal(index.rows.take(namesakes).identity(sets), query.rows.identity(sets))
    if not is_query.any():
        return query
    return query._replace(skipped=namesakes[is_query][:1])


def largest_differences(space: MetricSpace, a: Rows, b: Rows) -> Ints:
    """`Matches.differences`, for row i of `a` and row i of `b`."""
    schema = space.schema
    parts = space.column_parts(space.project(a), space.project(b))
    # CosineJaccard gives equal numbers a part, where the rows' vectors differ in length.
    a_cells = a.identity(schema.set_columns).reshape(-1, 1)
    b_cells = b.identity(schema.set_columns).reshape(-1, 1)
    are_equal = rows_equal(a_cells, b_cells).reshape(parts.shape)
    parts[are_equal & are_equal[:, schema.partners]] = 0
    parts = parts[:, list(schema.compared.values())]
    parts = np.pad(parts, ((0, 0), (0, N_DIFFERENCES - 1)))  # A table may have fewer columns.
    order = np.argsort(-parts, axis=1, kind="stable")[:, :N_DIFFERENCES]
    differs = np.take_along_axis(parts, order, 1) > 0
    return np.where(differs, order, len(schema.compared))


def match_frame(
    table: Table,
    matches: Matches,
    *,
    query_labels: Any,
    match_labels: Any,
    cells: dict[Any, Any],
    extra: Mapping[str, Any] | None = None,
) -> Any:
    """A frame of the table's library, with a row for each match.

    The labels, the matches' `cells` and the `extra` columns, which follow the distance, have an
    entry for each match.
    """
    columns = {
        "query": query_labels,
        "match": match_labels,
        "rank": matches.ranks,
        "distance": matches.distances,
        **(extra or {}),
        **matches.difference_columns(table),
    }
    return table.new_frame(beside_cells(columns, cells))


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
    """The search's metric, set to ignore the columns that the query lacks."""
    metric = own_metric(search.metric)
    should_warn = absent is None
    if absent is None:
        absent = []
        if query.has_names and table.has_names:  # Otherwise columns are matched by position.
            present = set(query.names)
            absent = [name for name in table.names if name not in present]
    restricting = {
        "same": column_list(search.same, table),
        "before": [search.before],
        "within": columns_of(*read_within(search.within, table.names)),
    }
    for parameter, names in restricting.items():
        for name in names:
            if name in absent:
                problem = f"The query lacks the column {name!r}. Add it, or leave out "
                raise InputError(problem, Setting(parameter), ".", column=name)
    kinds = declared_kinds(metric, table.names) or {}
    compared = {name for name in table.names if not is_ignored(kinds.get(name))}
    lacking = [name for name in absent if name in compared]
    if lacking and len(lacking) == len(compared):
        raise InputError(
            f"The query has none of the columns to compare: {listed(lacking)}. "
            "Give it at least one, under the same name."
        )
    if lacking and should_warn:
        warn(f"Rows are compared without {listed(lacking)}, which the query lacks.")
    return own_metric(metric, ignore=absent)

"""`NeighborImputer`: each missing value from the rows that are most like its own.

A column is estimated from the others by regression kriging. The regression is the conditional mean
of one multivariate normal model of the table, which also completes the other numbers for the
distance. A value that was really observed then stands in for the estimate, as in predictive mean
matching, so every kind of column keeps its type.
"""

import datetime as dt
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from nearkin.cleaning.gaussian import Basis, Gaussian, fit_gaussian
from nearkin.cleaning.reference import Cleaner, subspace, within
from nearkin.metrics import distances
from nearkin.metrics.base import Metric
from nearkin.metrics.geometry import NUMBER, Geometry, Points, make_geometry
from nearkin.runtime.arrays import Array, Floats, Ints
from nearkin.runtime.messages import InputError, Setting
from nearkin.runtime.progress import stage
from nearkin.runtime.state import Node, read_value, write_value
from nearkin.runtime.threads import run_blocks, serial_blas
from nearkin.search.index import Index
from nearkin.supervised import learning
from nearkin.supervised.kriging import N_NEIGHBORS, Neighborhoods, fill_shares
from nearkin.supervised.learning import Tuning
from nearkin.table.columns import (
    TIME_FAMILIES,
    Column,
    as_label,
    family_of,
    microseconds,
    time_value,
)
from nearkin.table.fields import Field, written
from nearkin.table.frames import Table, as_table
from nearkin.table.rows import Rows

FILLED = "kin_filled"

MOST_COLUMNS = 500
_MOST_ROWS = 100_000  # that are kept to fill from
_CONTEXT_COLUMNS = 24
_MOST_OUTPUTS = 10  # of a column's variables, that its weights are learned for
_GUESS_SPAN = 8.0  # in standard deviations
_BLOCK = 256
_CELL_TYPES = (str, int, float, list, dt.datetime, dt.timedelta, dt.time)


class _Estimate(NamedTuple):
    """How one column is estimated. `columns` is that column and then those that it is judged by."""

    columns: Ints
    tuning: Tuning


class NeighborImputer(TransformerMixin, Cleaner):
    """Fill missing values in every kind of column, from the most similar training rows.

    A filled cell always holds a value that its column had in training, written as it was there. So
    a label is a real label, a count is whole, and a price held as text has its currency. Cells that
    are present, and columns that the metric ignores, stay as they are.

    Parameters
    ----------
    metric : Gower, optional
        Copied and fitted on the training table. Each column learns its own weights for the others,
        starting from the metric's. A column of weight 0 is filled, but not used to fill others.
    mark : bool, default=False
        Whether to add the column `kin_filled`, which names each row's filled cells.
    random_state : int, RandomState or None, default=0
    n_jobs : int, default=-1
        Threads; -1 means one for each core. Results do not depend on it.
    verbose : bool, default=False
        Whether to name each stage on standard error.

    Attributes
    ----------
    metric_ : Gower

    Examples
    --------
    >>> import nearkin as nk
    >>> cars = nk.datasets.load_auto_mpg(library="polars").drop("name")
    >>> cars["horsepower"].null_count()
    6
    >>> nk.NeighborImputer().fit_transform(cars)["horsepower"].null_count()
    0
    """

    _saved_as = "imputer"

    def __init__(
        self,
        metric: Metric | None = None,
        *,
        mark: bool = False,
        random_state: Any = 0,
        n_jobs: int | None = -1,
        verbose: bool = False,
    ) -> None:
        self.metric = metric
        self.mark = mark
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @serial_blas()
    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn to estimate each column, and keep up to 100,000 rows to fill from.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
        y : ignored

        Returns
        -------
        self
        """
        table, random = as_table(X), check_random_state(self.random_state)
        kept = self._keep_rows(table, _MOST_ROWS, random)
        fields, seed = self.metric_.schema_.used, int(random.randint(2**31))
        if len(fields) > MOST_COLUMNS:
            raise InputError(
                f"The table has {len(fields):,} columns to fill, and the limit is {MOST_COLUMNS}. "
                "Fill it in parts, or leave some out, as with ",
                Setting("kinds", "ignore", fields[-1].name),
                ".",
            )
        self._basis = Basis(self.metric_, self._rows)
        self._gaussian = fit_gaussian(self._basis, self._rows)
        self._cells = [
            _cells_as_held(field, table[field.name], kept[self._donors(j)[1]], self._donors(j)[0])
            for j, field in enumerate(fields)
        ]
        advance = stage("Learning each column", len(fields), verbose=self.verbose)
        estimates: dict[int, _Estimate] = {}

        def learn(start: int, stop: int) -> None:
            for j in range(start, stop):
                estimates[j] = self._learn(j, np.random.default_rng([seed, j]))
                advance(1)

        run_blocks(learn, len(fields), self.n_jobs, smallest=1, largest=1)
        self._estimates = [estimates[j] for j in range(len(fields))]
        return self

    def transform(self, X: Any) -> Any:
        """The table with its missing values filled, from the training table alone.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)

        Returns
        -------
        DataFrame or ndarray
            Of the same kind as `X`, with its types and index, and led by the columns of `fit`.
        """
        table = as_table(X)
        filled = self._filled_table(table)
        if isinstance(X, list | tuple) and not self.mark:  # a list has no type to keep
            are_numbers = all(table[name].families <= {"number"} for name in table.names)
            return filled.astype(np.float64) if are_numbers else filled
        return filled

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the output's columns.

        Parameters
        ----------
        input_features : array-like of str, optional
            Must equal the names seen in `fit`, if there were any.

        Returns
        -------
        ndarray of str
        """
        check_is_fitted(self)
        return np.array(self.input_names(input_features) + [FILLED] * bool(self.mark), object)

    def new_columns(self, X: Any, method: str | None = None) -> Any:
        """As `transform`, whatever `set_output` says: the new columns are the table's own, filled.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
        method : {"transform"}, optional

        Returns
        -------
        DataFrame or ndarray
        """
        self._check_method(method)
        return self._filled_table(as_table(X))

    def _filled_table(self, table: Table) -> Any:
        rows, schema = self._encode(table), self.metric_.schema_
        columns = schema.columns_of(table, [each.name for each in schema.used], type(self).__name__)
        cells, marks = {}, [list[str]() for _ in range(table.n_rows * bool(self.mark))]
        for j, (positions, values) in sorted(self._fill(rows).items()):
            cells[columns[j].name] = positions, self._cells_for(j, values, columns[j])
            for position in positions.tolist() if self.mark else ():
                marks[position].append(str(columns[j].name))
        filled = Table(table.with_cells(cells))
        added = (
            {FILLED: filled.text_column([", ".join(m) or None for m in marks])} if self.mark else {}
        )
        return filled.with_columns(added, first=schema.names)

    @serial_blas()
    def _fill(self, rows: Rows) -> dict[int, tuple[Ints, Floats]]:
        """For each column that has missing values, their rows and the encoded values for them."""
        is_missing, fills = np.isnan(rows.values), {}
        wanted = np.flatnonzero(is_missing.any(axis=0) & ~np.isnan(self._rows.values).all(axis=0))
        advance = stage("Filling", int(is_missing[:, wanted].sum()), verbose=self.verbose)

        def fill(start: int, stop: int) -> None:
            for j in wanted[start:stop].tolist():
                positions = np.flatnonzero(is_missing[:, j])
                fills[j] = positions, self._estimated(j, rows.take(positions))
                advance(len(positions))

        run_blocks(fill, len(wanted), self.n_jobs, smallest=1, largest=1)
        return fills

    def _present(self, j: int) -> Ints:
        return np.flatnonzero(~np.isnan(self._rows.values[:, j]))

    def _donors(self, j: int) -> tuple[Floats, Ints]:
        """A column's distinct values in ascending order, and a kept row that holds each."""
        present = self._present(j)
        values, firsts = np.unique(self._rows.values[present, j], return_index=True)
        return values, present[firsts]

    def _learn(self, j: int, random: np.random.Generator) -> _Estimate:
        given, columns = self.metric_.geometry_.weights, self._related(j)
        differences = np.append(1 / _GUESS_SPAN, self.metric_._mean_differences[columns[1:]])
        geometry = self._geometry(columns, np.append(given[given > 0].mean(), given[columns[1:]]))
        start = learning.starting_tuning(geometry, differences, free=True)
        points, _, residuals = self._seen(
            columns, self._rows.take(self._present(j)[: learning.MOST_ROWS])
        )
        if not residuals.size or not residuals.std():
            return _Estimate(columns, start)
        residuals = np.ascontiguousarray(residuals / residuals.std())
        units = np.arange(len(residuals))
        return _Estimate(
            columns, learning.learn_tuning(geometry, points, residuals, units, start, True, random)
        )

    def _related(self, j: int) -> Ints:
        """The column, and then those of the others that correlate most with it."""
        owners, covariance = self._basis.owners, self._gaussian.covariance
        deviations, own = np.sqrt(covariance.diagonal()), owners == j
        correlations = covariance[own] / deviations / deviations[own, None]
        strengths = np.bincount(owners, np.sum(correlations**2, axis=0))
        others = self.metric_.geometry_.active[self.metric_.geometry_.active != j]
        return np.append(
            j, others[np.argsort(-strengths[others], kind="stable")[:_CONTEXT_COLUMNS]]
        )

    def _geometry(self, columns: Ints, weights: Floats) -> Geometry:
        """The distance over related columns. The normal model's guess stands in for the first."""
        form, comparisons, lows, spans = subspace(self.metric_.geometry_, columns, weights)[:4]
        comparisons[0], lows[0], spans[0] = NUMBER, -_GUESS_SPAN / 2, _GUESS_SPAN
        return make_geometry(form, comparisons, lows, spans, weights)

    def _seen(self, columns: Ints, rows: Rows) -> tuple[Points, Floats, Floats]:
        """Rows as if their first column were missing: their points, its trend and its residuals.

        So training rows and new rows are seen alike, and no cell helps to estimate itself.
        """
        basis, j = self._basis, columns[0]
        variables = np.concatenate([np.flatnonzero(basis.owners == each) for each in columns])
        given, owners = basis.of(rows, columns), basis.owners[variables]
        completed = self._gaussian.marginal(variables).completed(
            np.where(owners == j, np.nan, given)
        )
        values = rows.values.copy()
        for other in set(columns[1:].tolist()) & basis.numbers.keys():
            guess = basis.numbers[other].inverse(completed[:, np.argmax(owners == other)])
            values[:, other] = np.where(np.isnan(values[:, other]), guess, values[:, other])
        points = within(
            self.metric_.project(Rows(values, rows.sets)), np.arange(len(rows)), columns
        )
        points.coords[:, 0] = completed[:, 0].clip(-_GUESS_SPAN / 2, _GUESS_SPAN / 2)
        points.missing_costs[:, :1] = 0
        if j in basis.numbers:
            return points, completed[:, 0], given[:, :1] - completed[:, :1]
        residuals = (given - self._gaussian.means[variables])[:, owners == j]
        return points, completed[:, 0], residuals[:, :_MOST_OUTPUTS]

    def _estimated(self, j: int, rows: Rows) -> Floats:
        """Encoded values for column j of these rows."""
        (columns, tuning), known = self._estimates[j], self._rows.take(self._present(j))
        geometry, covariance = learning.weighted(
            self._geometry(columns, tuning.weights), tuning, True
        )
        points, _, residuals = self._seen(columns, known)
        queries, trend, _ = self._seen(columns, rows)
        index, cells, out = Index(geometry, points), known.values[:, j], np.empty(len(rows))
        column = np.array([j])
        alone = subspace(self.metric_.geometry_, column, np.ones(1))
        held = within(self.metric_.project(known), np.arange(len(known)), column)
        number, observed = self._basis.numbers.get(j), np.unique(cells)
        for start in range(0, len(rows), _BLOCK):
            block = slice(start, start + _BLOCK)
            found = index.nearest(queries.take(block), min(N_NEIGHBORS, len(known)))[1]
            weights = np.zeros(found.shape)
            fill_shares(
                Neighborhoods(geometry, points, queries.take(block), found), covariance, weights
            )
            is_voted = np.ones(len(found), bool)
            if number is not None:
                estimate = trend[block] + np.sum(weights * residuals[found, 0], axis=1)
                out[block] = _nearest_values(observed, number.inverse(estimate))
                # The estimate knows no wild values, but most of a row's neighbours may have one.
                is_voted = np.sum(weights * number.is_wild(cells[found]), axis=1) > 0.5
            out[block][is_voted] = cells[_medoids(alone, held, found[is_voted], weights[is_voted])]
        return out

    def _cells_for(self, j: int, values: Floats, column: Column) -> list[Any]:
        """Encoded values as cells that suit this column, which may be text where fit's was not."""
        field, held = self.metric_.schema_.used[j], self._cells[j]
        wants_text = column.holds_text and column.families <= {"text"}
        may_hold_text = column.holds_text or column.is_empty or field.family == "text"
        cells = []
        for value, at in zip(
            values.tolist(), np.searchsorted(self._donors(j)[0], values), strict=True
        ):
            cell = None if held is None else held[at]
            if cell is None or (isinstance(cell, str) and not may_hold_text):
                codes = self._rows.sets.get(int(value)).tolist() if field.is_set else []
                cell = list(map(field.cell, codes)) if field.is_set else field.cell(value)
            cells.append(_as_text(field, cell) if wants_text else cell)
        return cells

    def _save(self) -> dict[str, Any]:
        estimates = [
            {"columns": columns, **tuning._asdict(), "cells": write_value(cells)}
            for (columns, tuning), cells in zip(self._estimates, self._cells, strict=True)
        ]
        return {**super()._save(), **self._gaussian._asdict(), "estimates": estimates}

    def _load(self, node: Node) -> None:
        super()._load(node)
        self._basis = Basis(self.metric_, self._rows)
        width, n_columns = len(self._basis.owners), len(self.metric_.schema_.used)
        covariance = node["covariance"].floats(width, width)
        is_definite = (
            np.array_equal(covariance, covariance.T) and np.linalg.eigvalsh(covariance)[0] > 1e-9
        )
        node["covariance"].require(is_definite and covariance.max() < 1e9, "be positive definite")
        self._gaussian = Gaussian(node["means"].floats(width), covariance)
        node["means"].require(np.abs(self._gaussian.means).max() < 1e9, "be those of scaled values")
        self._estimates, self._cells = [], []
        for j, each in enumerate(node["estimates"].entries(n_columns)):
            columns = each["columns"].integers(None, below=n_columns)
            are_distinct = len(set(columns.tolist())) == len(columns) > 0
            each["columns"].require(are_distinct and columns[0] == j, "be its own, and then others")
            weights = each["weights"].floats(len(columns), low=0)
            each["weights"].require(weights.any(), "not be all zero")
            tuning = Tuning(weights, each["nugget"].number(0), each["level"].number(0))
            self._estimates.append(_Estimate(columns, tuning))
            cells = None if each["cells"].data is None else read_value(each["cells"])
            if cells is not None:
                each["cells"].entries(len(self._donors(j)[0]))
                each["cells"].require(all(isinstance(c, _CELL_TYPES) for c in cells), "be cells")
            self._cells.append(cells)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_estimates")


def _nearest_values(ascending: Floats, wanted: Floats) -> Floats:
    nearest: Floats = ascending[np.searchsorted(ascending[:-1] / 2 + ascending[1:] / 2, wanted)]
    return nearest


def _medoids(geometry: Geometry, points: Points, neighbors: Ints, weights: Floats) -> Ints:
    """The neighbour whose cell differs least from the others', by weight. For labels, a vote."""
    n_rows, k = neighbors.shape
    left, right = np.repeat(neighbors, k, axis=1).ravel(), np.tile(neighbors, k).ravel()
    differences = distances.paired(geometry, points.take(left), points.take(right))
    costs = np.sum(differences.reshape(n_rows, k, k) * weights[:, None, :], axis=2)
    chosen: Ints = neighbors[np.arange(n_rows), costs.argmin(axis=1)]
    return chosen


def _cells_as_held(field: Field, column: Column, rows: Ints, values: Floats) -> list[Any] | None:
    """The cells of these rows, unless their encoded values say all that there is to say of them."""
    if field.is_rankable and not column.holds_text:
        return None
    codes, distinct = column.coded
    cells = [_plain(distinct[code]) for code in codes[rows].tolist()]
    if field.is_label and field.family == "text":  # the usual one of its spellings
        levels = map(field.cell, values.tolist())
        return [a if type(a) is type(b) else b for a, b in zip(levels, cells, strict=True)]
    return cells


def _plain(cell: Any) -> Any:
    family = family_of(cell)
    if family in TIME_FAMILIES:
        return time_value(microseconds(cell), family)
    return sorted(map(as_label, cell), key=repr) if family == "set" else as_label(cell)


def _as_text(field: Field, cell: Any) -> str:
    if isinstance(cell, list):
        return (field.notation.set_separator or ";").join(map(written, cell))
    return written(cell)

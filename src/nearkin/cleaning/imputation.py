"""`NeighborImputer`: each missing value from the rows that are most like its own.

A value that was really observed stands in for each estimate, as in predictive mean matching, so
every kind of column keeps its type.
"""

import datetime as dt
from collections.abc import Hashable, Iterable
from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from nearkin.cleaning.base import Cleaner
from nearkin.cleaning.estimate import ColumnEstimate, TableModel
from nearkin.cleaning.gaussian import Basis, Gaussian, fit_gaussian
from nearkin.metrics.base import Metric
from nearkin.runtime.arrays import Array, Bools, Floats, Ints
from nearkin.runtime.messages import InputError, Setting
from nearkin.runtime.progress import stage
from nearkin.runtime.state import Node, read_value, write_value
from nearkin.runtime.threads import run_blocks, serial_blas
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
from nearkin.table.parameters import as_output
from nearkin.table.prose import is_free_text
from nearkin.table.rows import Rows, SetPool

FILLED = "kin_filled"

MAX_COLUMNS = 500
_MAX_ROWS = 100_000  # that are kept to fill from
_CELL_TYPES = (str, int, float, list, dt.datetime, dt.timedelta, dt.time)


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
        For the sample of rows that is kept, and for what is learned from it.
    n_jobs : int, default=-1
        Threads; -1 means one for each core. Results do not depend on it.
    verbose : bool, default=False
        Whether to name each stage on standard error.

    Attributes
    ----------
    metric_ : Gower
        The fitted metric.

    See Also
    --------
    NeighborOutlierDetector : Finds cells that are present but odd.
    NeighborRegressor : Predicts one column, with ranges.

    Notes
    -----
    A multivariate normal model, fitted by expectation-maximisation [1]_, gives each missing cell a
    first guess. Kriging from the nearest rows [2]_ corrects it, and an observed value then stands
    in for the estimate, as in predictive mean matching [3]_. This is single imputation, so filled
    cells vary less than real ones.

    References
    ----------
    .. [1] R. J. A. Little and D. B. Rubin, "Statistical Analysis with Missing Data", second
       edition, Wiley, 2002.
    .. [2] N. Cressie, "Statistics for Spatial Data", revised edition, Wiley, 1993.
    .. [3] R. J. A. Little, "Missing-data adjustments in large surveys", Journal of Business and
       Economic Statistics, 1988.

    Examples
    --------
    >>> import nearkin as nk
    >>> cars = nk.datasets.load_auto_mpg(library="polars").drop("name")
    >>> cars["horsepower"].null_count()
    6
    >>> nk.NeighborImputer().fit_transform(cars)["horsepower"].null_count()
    0
    """

    saved_as = "imputer"
    fills_cells = True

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
        """Keep up to 100,000 rows to fill from, and learn to estimate the columns that need it.

        A column without missing values is learned when it is first filled, or the imputer saved.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
            The training table.
        y : None
            Ignored.

        Returns
        -------
        self
        """
        table = as_table(X)
        random = check_random_state(self.random_state)
        metric, positions = self._fit_reference(table, _MAX_ROWS, random)
        space = metric.space_
        fields = space.schema.used
        if len(fields) > MAX_COLUMNS:
            raise InputError(
                f"The table has {len(fields):,} columns to fill, and the limit is {MAX_COLUMNS}. "
                "Fill it in parts, or leave some out, as with ",
                Setting("kinds", "ignore", fields[-1].name),
                ".",
            )
        basis = Basis(space, self._reference)
        gaussian = fit_gaussian(basis, self._reference)
        self._table_model = TableModel(space, self._reference, basis, gaussian)

        self._original_cells = []
        for j, field in enumerate(fields):
            values, donors = self._distinct_values(j)
            cells = _original_cells(field, table[field.name], positions[donors], values)
            self._original_cells.append(cells)

        self._column_seed = int(random.randint(2**31))
        self._column_estimates: dict[int, ColumnEstimate] = {}
        has_gaps = np.array([summary.n_missing > 0 for summary in space.summaries])
        self._learn_columns(np.flatnonzero(has_gaps & _are_fillable(fields)).tolist())
        self.set_metric(metric)
        return self

    @serial_blas()
    def _learn_columns(self, columns: Iterable[int]) -> None:
        """Each column has its own seed, so it does not matter when it is learned."""
        new = [j for j in columns if j not in self._column_estimates]
        if not new:
            return
        advance = stage("Learning each column", len(new), verbose=self.verbose)

        def learn(start: int, stop: int) -> None:
            for j in new[start:stop]:
                random = np.random.default_rng([self._column_seed, j])
                self._column_estimates[j] = ColumnEstimate.learn(self._table_model, j, random)
                advance(1)

        run_blocks(learn, len(new), self.n_jobs, smallest=1, largest=1)

    def transform(self, X: Any) -> Any:
        """The table with its missing values filled, from the training table alone.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
            The rows to fill.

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
        return as_output(self, filled)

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
        names = self.input_names(input_features)
        if self.mark:
            names.append(FILLED)
        return np.array(names, object)

    def new_columns(self, X: Any, method: str | None = None) -> Any:
        """As `transform`, whatever `set_output` says: the new columns are the table's own, filled.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
            The rows to fill.
        method : {"transform"}, optional
            Makes no difference, as the imputer has only this method.

        Returns
        -------
        DataFrame or ndarray
        """
        self.check_method(method)
        return self._filled_table(as_table(X))

    def _filled_table(self, table: Table) -> Any:
        rows = self.encode_rows(table)
        space = self.metric_.space_
        columns = space.schema.columns_of(table, space.used_names, type(self).__name__)
        fills = {}
        for j, (positions, values) in sorted(self._estimate_missing(rows).items()):
            fills[columns[j].name] = (positions, self._decode(j, values, columns[j]))
        filled = Table(table.with_cells(fills))
        added = {}
        if self.mark:
            added[FILLED] = filled.text_column(_filled_names(fills, table.n_rows))
        return filled.with_columns(added, first=space.schema.names)

    @serial_blas()
    def _estimate_missing(self, rows: Rows) -> dict[int, tuple[Ints, Floats]]:
        """For each column that has missing values, their rows and the encoded values for them."""
        is_missing = np.isnan(rows.values)
        has_donors = ~np.isnan(self._reference.values).all(axis=0)
        is_fillable = has_donors & _are_fillable(self.metric_.space_.schema.used)
        columns = np.flatnonzero(is_missing.any(axis=0) & is_fillable).tolist()
        self._learn_columns(columns)
        advance = stage("Filling", int(is_missing[:, columns].sum()), verbose=self.verbose)
        estimates = {}

        def estimate(start: int, stop: int) -> None:
            for j in columns[start:stop]:
                positions = np.flatnonzero(is_missing[:, j])
                estimates[j] = (positions, self._column_estimates[j].values(rows.take(positions)))
                advance(len(positions))

        run_blocks(estimate, len(columns), self.n_jobs, smallest=1, largest=1)
        return estimates

    def _distinct_values(self, j: int) -> tuple[Floats, Ints]:
        """A column's distinct values in ascending order, and a reference row that holds each."""
        donors = self._table_model.donors(j)
        values, firsts = np.unique(self._reference.values[donors, j], return_index=True)
        return values, donors[firsts]

    def _decode(self, j: int, values: Floats, column: Column) -> list[Any]:
        """Encoded values as cells that suit this column, which may be text where fit's was not."""
        field = self.metric_.space_.schema.used[j]
        originals = self._original_cells[j]
        wants_text = column.holds_text and column.families <= {"text"}
        may_hold_text = column.holds_text or column.is_empty or field.family == "text"
        distinct, _ = self._distinct_values(j)
        cells = []
        for value, at in zip(values.tolist(), np.searchsorted(distinct, values), strict=True):
            cell = None if originals is None else originals[at]
            if cell is None or (isinstance(cell, str) and not may_hold_text):
                cell = _typed_cell(field, value, self._reference.sets)
            cells.append(_as_text(field, cell) if wants_text else cell)
        return cells

    def save_state(self) -> dict[str, Any]:
        self._learn_columns(range(len(self._original_cells)))
        estimates = [
            {**self._column_estimates[j].save(), "cells": write_value(cells)}
            for j, cells in enumerate(self._original_cells)
        ]
        gaussian = self._table_model.gaussian
        return {
            **super().save_state(),
            "means": gaussian.means,
            "covariance": gaussian.covariance,
            "estimates": estimates,
        }

    def load_state(self, node: Node) -> None:
        super().load_state(node)
        space = self.metric_.space_
        basis = Basis(space, self._reference)
        gaussian = Gaussian.load(node, len(basis.owners))
        self._table_model = TableModel(space, self._reference, basis, gaussian)
        self._column_estimates = {}
        self._original_cells = []
        for j, entry in enumerate(node["estimates"].entries(len(space.schema.used))):
            self._column_estimates[j] = ColumnEstimate.load(entry, self._table_model, j)
            distinct, _ = self._distinct_values(j)
            self._original_cells.append(_read_cells(entry["cells"], len(distinct)))


def _are_fillable(fields: list[Field]) -> Bools:
    """Free text is evidence only. Another row's review is no guess at this row's."""
    return np.array([not is_free_text(field) for field in fields])


def _read_cells(node: Node, n_cells: int) -> list[Any] | None:
    if node.data is None:
        return None
    cells: list[Any] = read_value(node)
    node.entries(n_cells)
    node.require(all(isinstance(cell, _CELL_TYPES) for cell in cells), "be cells")
    return cells


def _filled_names(fills: dict[Hashable, tuple[Ints, list[Any]]], n_rows: int) -> list[str | None]:
    """For each row, the names of its filled columns as one text, or None."""
    names: list[list[str]] = [[] for _ in range(n_rows)]
    for name, (positions, _) in fills.items():
        for position in positions.tolist():
            names[position].append(str(name))
    return [", ".join(own) or None for own in names]


def _original_cells(field: Field, column: Column, rows: Ints, values: Floats) -> list[Any] | None:
    """These rows' cells as the table held them, or None if their encoded `values` say as much."""
    if is_free_text(field) or (field.is_rankable and not column.holds_text):
        return None
    codes, distinct = column.coded
    cells = [_plain_cell(distinct[code]) for code in codes[rows].tolist()]
    if field.is_label and field.family == "text":
        # A label may be spelled in several ways, and its level has the usual one.
        for i, value in enumerate(values.tolist()):
            level = field.cell(value)
            if type(level) is type(cells[i]):
                cells[i] = level
    return cells


def _plain_cell(cell: Any) -> Any:
    """In Python's own types, which a model file can hold."""
    family = family_of(cell)
    if family in TIME_FAMILIES:
        return time_value(microseconds(cell), family)
    return sorted(map(as_label, cell), key=repr) if family == "set" else as_label(cell)


def _typed_cell(field: Field, value: float, sets: SetPool) -> Any:
    if field.is_set:
        return [field.cell(code) for code in sets.get(int(value)).tolist()]
    return field.cell(value)


def _as_text(field: Field, cell: Any) -> str:
    if isinstance(cell, list):
        return (field.notation.set_separator or ";").join(map(written, cell))
    return written(cell)

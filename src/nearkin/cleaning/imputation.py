"""`NeighborImputer`: each missing value from the rows that are most like its own.

A value that was really observed stands in for each estimate, as in predictive mean matching, so
every kind of column keeps its type.
"""

import datetime as dt
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from nearkin.cleaning.base import Cleaner
from nearkin.cleaning.estimate import ColumnEstimate, Known
from nearkin.cleaning.gaussian import Basis, Gaussian, fit_gaussian
from nearkin.metrics.base import Metric
from nearkin.runtime.arrays import Array, Floats, Ints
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
from nearkin.table.rows import Rows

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
        y : ignored

        Returns
        -------
        self
        """
        table, random = as_table(X), check_random_state(self.random_state)
        kept = self._keep_rows(table, _MAX_ROWS, random)
        fields, self._seed = self.metric_.space_.schema.used, int(random.randint(2**31))
        if len(fields) > MAX_COLUMNS:
            raise InputError(
                f"The table has {len(fields):,} columns to fill, and the limit is {MAX_COLUMNS}. "
                "Fill it in parts, or leave some out, as with ",
                Setting("kinds", "ignore", fields[-1].name),
                ".",
            )
        basis = Basis(self.metric_, self._rows)
        self._known = Known(self.metric_, self._rows, basis, fit_gaussian(basis, self._rows))
        self._cells = []
        for j, field in enumerate(fields):
            values, donors = self._donors(j)
            self._cells.append(_cells_as_held(field, table[field.name], kept[donors], values))
        self._estimates: dict[int, ColumnEstimate] = {}
        self._learn(
            j for j, summary in enumerate(self.metric_.space_.summaries) if summary.n_missing
        )
        return self

    @serial_blas()
    def _learn(self, columns: Iterable[int]) -> None:
        """Each column has its own seed, so it does not matter when it is learned."""
        if not (new := [j for j in columns if j not in self._estimates]):
            return
        advance = stage("Learning each column", len(new), verbose=self.verbose)

        def learn(start: int, stop: int) -> None:
            for j in new[start:stop]:
                random = np.random.default_rng([self._seed, j])
                self._estimates[j] = ColumnEstimate.learn(self._known, j, random)
                advance(1)

        run_blocks(learn, len(new), self.n_jobs, smallest=1, largest=1)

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
        self.check_method(method)
        return self._filled_table(as_table(X))

    def _filled_table(self, table: Table) -> Any:
        rows, schema = self.encode_rows(table), self.metric_.space_.schema
        columns = schema.columns_of(table, [each.name for each in schema.used], type(self).__name__)
        cells, marks = {}, [list[str]() for _ in range(table.n_rows * bool(self.mark))]
        for j, (positions, values) in sorted(self._fill(rows).items()):
            cells[columns[j].name] = positions, self._cells_for(j, values, columns[j])
            for position in positions.tolist() if self.mark else ():
                marks[position].append(str(columns[j].name))
        filled = Table(table.with_cells(cells))
        texts = [", ".join(names) or None for names in marks]
        added = {FILLED: filled.text_column(texts)} if self.mark else {}
        return filled.with_columns(added, first=schema.names)

    @serial_blas()
    def _fill(self, rows: Rows) -> dict[int, tuple[Ints, Floats]]:
        """For each column that has missing values, their rows and the encoded values for them."""
        is_missing, fills = np.isnan(rows.values), {}
        wanted = np.flatnonzero(is_missing.any(axis=0) & ~np.isnan(self._rows.values).all(axis=0))
        self._learn(wanted.tolist())
        advance = stage("Filling", int(is_missing[:, wanted].sum()), verbose=self.verbose)

        def fill(start: int, stop: int) -> None:
            for j in wanted[start:stop].tolist():
                positions = np.flatnonzero(is_missing[:, j])
                fills[j] = positions, self._estimates[j].values(rows.take(positions))
                advance(len(positions))

        run_blocks(fill, len(wanted), self.n_jobs, smallest=1, largest=1)
        return fills

    def _donors(self, j: int) -> tuple[Floats, Ints]:
        """A column's distinct values in ascending order, and a kept row that holds each."""
        present = np.flatnonzero(~np.isnan(self._rows.values[:, j]))
        values, firsts = np.unique(self._rows.values[present, j], return_index=True)
        return values, present[firsts]

    def _cells_for(self, j: int, values: Floats, column: Column) -> list[Any]:
        """Encoded values as cells that suit this column, which may be text where fit's was not."""
        field, held = self.metric_.space_.schema.used[j], self._cells[j]
        wants_text = column.holds_text and column.families <= {"text"}
        may_hold_text = column.holds_text or column.is_empty or field.family == "text"
        cells = []
        places = np.searchsorted(self._donors(j)[0], values)
        for value, at in zip(values.tolist(), places, strict=True):
            cell = None if held is None else held[at]
            if cell is None or (isinstance(cell, str) and not may_hold_text):
                codes = self._rows.sets.get(int(value)).tolist() if field.is_set else []
                cell = list(map(field.cell, codes)) if field.is_set else field.cell(value)
            cells.append(_as_text(field, cell) if wants_text else cell)
        return cells

    def save_state(self) -> dict[str, Any]:
        self._learn(range(len(self._cells)))
        estimates = [
            {**self._estimates[j].save(), "cells": write_value(cells)}
            for j, cells in enumerate(self._cells)
        ]
        return {**super().save_state(), **self._known.gaussian._asdict(), "estimates": estimates}

    def load_state(self, node: Node) -> None:
        super().load_state(node)
        basis = Basis(self.metric_, self._rows)
        gaussian = Gaussian.load(node, len(basis.owners))
        self._known = Known(self.metric_, self._rows, basis, gaussian)
        self._estimates, self._cells = {}, []
        for j, each in enumerate(node["estimates"].entries(len(self.metric_.space_.schema.used))):
            self._estimates[j] = ColumnEstimate.load(each, self._known, j)
            cells = None if each["cells"].data is None else read_value(each["cells"])
            if cells is not None:
                each["cells"].entries(len(self._donors(j)[0]))
                each["cells"].require(all(isinstance(c, _CELL_TYPES) for c in cells), "be cells")
            self._cells.append(cells)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_estimates")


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

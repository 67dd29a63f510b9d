"""`NeighborImputer`: each missing value from the rows that are most like its own."""

from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from nearkin.cleaning.base import Cleaner
from nearkin.cleaning.cells import ColumnCells
from nearkin.cleaning.filler import Filler
from nearkin.cleaning.scores import held_out_scores
from nearkin.cleaning.skips import Skip
from nearkin.metrics.base import Metric
from nearkin.metrics.gower import GowerSpace
from nearkin.runtime.arrays import Array, Ints
from nearkin.runtime.checks import check_option
from nearkin.runtime.messages import InputError, Setting, quoted, warn
from nearkin.runtime.state import Node
from nearkin.search.restrictions import column_list
from nearkin.table.frames import Table, as_table, require_column
from nearkin.table.parameters import as_output
from nearkin.table.prose import is_free_text

FILLED = "kin_filled"

MAX_COLUMNS = 500
_MAX_ROWS = 100_000  # that are kept to fill from


class NeighborImputer(TransformerMixin, Cleaner):
    """Fill missing values in every kind of column, from the most similar training rows.

    A filled cell holds a value that its column had in training, written as it was there. So a label
    is a real label, a count is whole, and a price held as text has its currency. Fills keep the
    rules that the known rows keep: a town lies in its region, an end follows its start, and a
    total is its sum, even where that takes a new value. Cells that are present never change.

    Parameters
    ----------
    metric : Gower, optional
        Copied and fitted on the training table. Each column learns its own weights for the others,
        starting from the metric's. A column of weight 0 is filled, but not used to fill others.
    columns : column name or list of names, optional
        The only columns to fill. The others still serve as evidence.
    inapplicable : {"fill", "leave"}, default="fill"
        What to do where a column does not apply to a row, as a mileage does not to someone
        without a car. "fill" gives a complete table, as a pipeline needs, and `fit` warns.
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
    scores_ : dict
        For each column that it can fill: the "error" on "n_rows" held-out rows, that of the median
        or mode as the "baseline", and the name of the "measure". They are computed when first
        read, which takes about as long as a fit that has every column to fill.
    inapplicable_ : dict
        For each column that does not apply to some rows, which rows those are, in words.

    See Also
    --------
    NeighborOutlierDetector : Finds cells that are present but odd.
    NeighborRegressor : Predicts one column, with ranges.

    Notes
    -----
    A multivariate normal model, fitted by expectation-maximisation [1]_, gives each missing cell a
    first guess. Kriging from the nearest rows [2]_ corrects it, and an observed value then stands
    in for the estimate, as in predictive mean matching [3]_. A row's cells are then settled one by
    one under the table's rules. This is single imputation, so filled cells vary less than real
    ones.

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
        columns: Any = None,
        inapplicable: str = "fill",
        mark: bool = False,
        random_state: Any = 0,
        n_jobs: int | None = -1,
        verbose: bool = False,
    ) -> None:
        self.metric = metric
        self.columns = columns
        self.inapplicable = inapplicable
        self.mark = mark
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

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
        check_option("inapplicable", self.inapplicable, ("fill", "leave"))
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
        self._chosen = self._chosen_columns(table, space)
        self._filler = Filler.fit(space, self._reference, int(random.randint(2**31)))
        model = self._filler.model
        self._cells = [ColumnCells.of(model, j, table, positions) for j in range(len(fields))]
        with_gaps = [j for j in self._chosen if space.summaries[j].n_missing]
        self._filler.learn(with_gaps, self.n_jobs, self.verbose)
        self.set_metric(metric)
        if self.inapplicable == "fill":
            self._warn_of_skips()
        return self

    def _chosen_columns(self, table: Table, space: GowerSpace) -> list[int]:
        """The positions of the columns to fill, among the used ones."""
        # Free text is evidence only. Another row's review is no guess at this row's.
        fields = space.schema.used
        fillable = {field.name: j for j, field in enumerate(fields) if not is_free_text(field)}
        if self.columns is None:
            return list(fillable.values())
        names = column_list(self.columns, table)
        for name in names:
            require_column(name, table.names, Setting("columns"))
            if name not in fillable:
                raise InputError(
                    f"Column {quoted(name)} cannot be filled, since it is ignored, an identifier, "
                    "empty or free text. Leave it out of ",
                    Setting("columns"),
                    ", or declare it, as in ",
                    Setting("kinds", "categorical", name),
                    ".",
                    column=name,
                )
        return sorted(fillable[name] for name in names)

    def _warn_of_skips(self) -> None:
        for name, condition in self.inapplicable_.items():
            warn(
                f"Column {quoted(name)} seems not to apply where {condition}, since those rows "
                "lack it. They get a value all the same; ",
                Setting("inapplicable", "leave"),
                " leaves them empty.",
                column=name,
            )

    @property
    def inapplicable_(self) -> dict[Hashable, str]:
        """For each column that does not apply to some rows, which rows those are, in words."""
        fields = self.metric_.space_.schema.used
        conditions: dict[Hashable, list[str]] = {}
        for skip in self._skips:
            conditions.setdefault(fields[skip.column].name, []).append(skip.condition(fields))
        return {name: " or ".join(own) for name, own in conditions.items()}

    @property
    def _skips(self) -> list[Skip]:
        return [skip for skip in self._filler.rules.skips if skip.column in self._chosen]

    @cached_property
    def scores_(self) -> dict[Hashable, dict[str, Any]]:
        """Each column's error on held-out rows, beside that of its median or mode."""
        return self.column_scores(self.metric_.space_.used_names)

    def column_scores(self, names: Iterable[Hashable]) -> dict[Hashable, dict[str, Any]]:
        """As `scores_`, but only for some columns, which takes less time.

        Parameters
        ----------
        names : list of column names
            Those that the imputer does not fill are passed over.

        Returns
        -------
        dict
        """
        check_is_fitted(self)
        used = self.metric_.space_.used_names
        wanted = set(names)
        columns = [j for j in self._chosen if used[j] in wanted]
        scores = held_out_scores(self._filler, columns, self.n_jobs)
        return {used[j]: score for j, score in scores.items()}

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
        skips = self._skips if self.inapplicable == "leave" else []
        # A missing gate is guessed even if it is not to be filled.
        needed = sorted({*self._chosen, *(skip.gate for skip in skips)})
        values = self._filler.filled(rows, needed, self.n_jobs, self.verbose)
        is_filled = np.zeros(values.shape, bool)
        is_filled[:, self._chosen] = (np.isnan(rows.values) & ~np.isnan(values))[:, self._chosen]
        for skip in skips:
            is_filled[:, skip.column] &= ~skip.applies(values[:, skip.gate])
        fills = {}
        for j in np.flatnonzero(is_filled.any(axis=0)).tolist():
            positions = np.flatnonzero(is_filled[:, j])
            cells = self._cells[j].decode(values[positions, j], columns[j])
            fills[columns[j].name] = (positions, cells)
        filled = Table(table.with_cells(fills))
        added = {}
        if self.mark:
            added[FILLED] = filled.text_column(_filled_names(fills, table.n_rows))
        return filled.with_columns(added, first=space.schema.names)

    def save_state(self) -> dict[str, Any]:
        self._filler.learn(range(len(self._cells)), self.n_jobs, self.verbose)
        state = self._filler.save()
        for j, entry in enumerate(state["estimates"]):
            entry["cells"] = self._cells[j].save()
            entry["fills"] = j in self._chosen
        return {**super().save_state(), **state}

    def load_state(self, node: Node) -> None:
        super().load_state(node)
        self._filler = Filler.load(node, self.metric_.space_, self._reference)
        entries = list(enumerate(node["estimates"].entries()))
        model = self._filler.model
        self._cells = [ColumnCells.load(entry["cells"], model, j) for j, entry in entries]
        self._chosen = [j for j, entry in entries if entry["fills"].of(bool)]


def _filled_names(fills: dict[Hashable, tuple[Ints, list[Any]]], n_rows: int) -> list[str | None]:
    """For each row, the names of its filled columns as one text, or None."""
    names: list[list[str]] = [[] for _ in range(n_rows)]
    for name, (positions, _) in fills.items():
        for position in positions.tolist():
            names[position].append(str(name))
    return [", ".join(own) or None for own in names]

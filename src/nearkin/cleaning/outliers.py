"""`NeighborOutlierDetector`: how odd each row is, as the sum of its cells' oddness."""

from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin
from sklearn.utils import check_random_state

from nearkin.cleaning.base import Cleaner
from nearkin.cleaning.contexts import Comparison, Contexts
from nearkin.cleaning.oddness import Calibration, Marginals
from nearkin.cleaning.tails import Tails
from nearkin.metrics.base import Metric
from nearkin.metrics.space import MetricSpace
from nearkin.runtime.arrays import Array, Floats, Ints
from nearkin.runtime.messages import InputError, Setting
from nearkin.runtime.progress import stage
from nearkin.runtime.state import Node
from nearkin.runtime.threads import run_blocks, serial_blas
from nearkin.search.similar import N_DIFFERENCES
from nearkin.table.frames import Table, as_table
from nearkin.table.rows import Rows

ODDNESS = "kin_oddness"

_MAX_ROWS = 20_000  # that are kept to compare with
_MIN_REASON = 0.3  # a cell that is less odd is not named as a reason


class NeighborOutlierDetector(OutlierMixin, Cleaner):
    """Score how odd each row is, and say which of its cells make it so.

    It finds a gross error in one cell, and also a rare combination of usual values. Each cell is
    compared with its whole column, and with the rows that are most like its own in related columns.

    A row is never compared with itself, so training rows and new rows get comparable scores.

    Parameters
    ----------
    metric : Gower, optional
        Copied and fitted on the training table. A column's weight multiplies its part of the score,
        and 0 leaves it out. By default numbers are compared by rank.
    contamination : float, default=0.01
        The share of the training rows that `predict` calls outliers, at most 0.5.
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
    offset_ : float
        The score below which a row is an outlier.

    See Also
    --------
    NeighborImputer : Fills missing cells from similar rows.
    EmbeddedKMeans.misfits : Tells the rows that fit no cluster.

    Notes
    -----
    The method is contextual, or conditional, outlier detection [1]_ [2]_, with each column in turn
    judged in the context of the others. A cell's oddness is a log-likelihood ratio, which rests on
    kernel density estimates among the nearest rows in that context, and on generalised Pareto
    tails of each number and of its residuals. These are calibrated column by column on the training
    rows, so that a part of the score is about as rare in one column as in another.

    References
    ----------
    .. [1] X. Song, M. Wu, C. Jermaine and S. Ranka, "Conditional anomaly detection", IEEE
       Transactions on Knowledge and Data Engineering, 2007.
    .. [2] V. Chandola, A. Banerjee and V. Kumar, "Anomaly detection: a survey", ACM Computing
       Surveys, 2009.

    Examples
    --------
    >>> import nearkin as nk
    >>> cars = nk.datasets.load_auto_mpg(library="polars").drop("name")
    >>> cars[7, "cylinders"] = 4  # in a large, heavy car
    >>> int(nk.NeighborOutlierDetector().fit(cars).score_samples(cars).argmin())
    7
    """

    saved_as = "outliers"

    _reference_oddness: Floats | None  # saves scoring those rows again; a model file lacks it

    def __init__(
        self,
        metric: Metric | None = None,
        *,
        contamination: float = 0.01,
        random_state: Any = 0,
        n_jobs: int | None = -1,
        verbose: bool = False,
    ) -> None:
        self.metric = metric
        self.contamination = contamination
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn which columns depend on which, and keep up to 20,000 rows to compare with.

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
        share = self.contamination
        if not (isinstance(share, float | np.floating) and 0 < share <= 0.5):
            raise InputError(
                Setting("contamination"), f" must be above 0 and at most 0.5; got {share!r}."
            )
        random = check_random_state(self.random_state)
        metric, _ = self._fit_reference(as_table(X), _MAX_ROWS, random)
        self._contexts = Contexts.learn(metric.space_, self._reference, random)
        self._marginals = Marginals.learn(metric.space_)
        self._calibrations: dict[int, Calibration] = {}
        self._reference_oddness = None
        oddness = self._score_cells(metric.space_, self._reference)
        self._reference_oddness = oddness
        self.offset_ = float(np.quantile(-oddness.sum(axis=1), share))
        self.set_metric(metric)
        return self

    def score_samples(self, X: Any) -> Floats:
        """Minus each row's oddness: the lower, the odder.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
            Training rows or new ones.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        scores: Floats = -self._cell_oddness(X).sum(axis=1)
        return scores

    def decision_function(self, X: Any) -> Floats:
        """`score_samples` less `offset_`, which is negative for outliers.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
            Training rows or new ones.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> Ints:
        """-1 for an outlier, and 1 for any other row.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
            Training rows or new ones.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        return np.where(self.decision_function(X) < 0, -1, 1)

    def explain(self, X: Any) -> Any:
        """Each column's part of each row's oddness.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
            Training rows or new ones.

        Returns
        -------
        DataFrame
            Of the same library as `X` and with its index, or Polars for an array. A row sums to
            minus its `score_samples`. A missing cell's part is 0.
        """
        table = as_table(X)
        oddness = self._cell_oddness(table)
        columns = dict(zip(self.metric_.space_.used_names, oddness.T, strict=True))
        return table.indexed_like(table.new_frame(columns))

    def compute_columns(self, table: Table, method: str | None) -> dict[str, Array]:
        """By default the oddness, and the columns that add most to it."""
        if method is not None:
            return super().compute_columns(table, method)
        oddness = self._cell_oddness(table)
        names = np.array([str(name) for name in self.metric_.space_.used_names], dtype=object)
        oddest = np.argsort(-oddness, axis=1, kind="stable")[:, :N_DIFFERENCES]
        reasons = names[oddest]
        reasons[np.take_along_axis(oddness, oddest, 1) < _MIN_REASON] = None
        columns = {ODDNESS: oddness.sum(axis=1)}
        for rank, reason in enumerate(reasons.T, start=1):
            columns[f"kin_odd_column_{rank}"] = table.text_column(reason.tolist())
        return columns

    def _cell_oddness(self, X: Any) -> Floats:
        rows = self.encode_rows(X)
        return self._score_cells(self.metric_.space_, rows)

    @serial_blas()
    def _score_cells(self, space: MetricSpace, rows: Rows) -> Floats:
        """The first rows to be scored are the reference rows, which calibrate each column."""
        comparison = Comparison(space, self._contexts, self._reference, rows)
        usual = self._marginals.usual(rows.values)
        oddness = np.zeros(rows.values.shape)
        is_new = np.ones(len(rows), bool)
        if self._reference_oddness is not None:
            is_new = comparison.own_rows < 0
            oddness[~is_new] = self._reference_oddness[comparison.own_rows[~is_new]]
        active = space.geometry.active
        columns = active.tolist()
        weights = space.geometry.weights / space.geometry.weights[active].mean()
        advance = stage("Scoring the columns", len(columns), verbose=self.verbose)

        def score_columns(start: int, stop: int) -> None:
            for j in columns[start:stop]:
                asked = np.flatnonzero(is_new & ~np.isnan(rows.values[:, j]))
                evidence = comparison.evidence(j, asked)
                own = usual[asked]
                if j not in self._calibrations:
                    context = np.intersect1d(self._contexts.columns[j], active)
                    self._calibrations[j] = Calibration.learn(space, j, context, evidence, own)
                marginal = self._marginals.ratios(rows.values[asked, j], j)
                unweighted = self._calibrations[j].oddness(marginal, evidence, own)
                oddness[asked, j] = weights[j] * unweighted
                advance(1)

        run_blocks(score_columns, len(columns), self.n_jobs, smallest=1, largest=1)
        return oddness

    def save_state(self) -> dict[str, Any]:
        calibrations = [self._calibrations.get(j) for j in range(len(self._marginals.tails))]
        return {
            **super().save_state(),
            "context_columns": self._contexts.columns,
            "context_weights": self._contexts.weights,
            "tails": [tails and tails.save() for tails in self._marginals.tails],
            "calibrations": [each and each.save() for each in calibrations],
            "offset": self.offset_,
        }

    def load_state(self, node: Node) -> None:
        super().load_state(node)
        space = self.metric_.space_
        n_columns = len(space.schema.used)
        self._contexts = Contexts.load(node, n_columns)
        tails = node["tails"].entries(n_columns)
        self._marginals = Marginals(
            space, [None if entry.data is None else Tails.load(entry) for entry in tails]
        )
        entries = node["calibrations"].entries(n_columns)
        active = space.geometry.active.tolist()
        self._calibrations = {j: Calibration.load(entries[j], space) for j in active}
        self._reference_oddness = None
        self.offset_ = node["offset"].number()

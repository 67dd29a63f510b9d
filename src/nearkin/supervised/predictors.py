"""The estimate as a model of its own: `NeighborRegressor` and `NeighborClassifier`."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from nearkin.metrics.base import Metric
from nearkin.runtime.checks import check_count
from nearkin.search.calipers import Within
from nearkin.supervised.explanation import explained
from nearkin.supervised.labels import label_column
from nearkin.supervised.predicting import ClassPredictor, NumberPredictor, Predictor
from nearkin.table.records import as_rows


class _NeighborsAlone(Predictor):
    def explain(self, X: Any, n_neighbors: int | None = None) -> Any:
        """The training rows behind each prediction, and what each contributed.

        For the columns behind it, see `contributions`.

        Parameters
        ----------
        X : DataFrame, ndarray, dict or list of dicts
            The rows, with the columns that `fit` compared.
        n_neighbors : int, optional
            Show only this many for each row, those that contributed most. By default all.

        Returns
        -------
        DataFrame
            A row for each neighbour, largest contribution first, with the columns `query` and
            `neighbor` (row positions), `distance`, `target`, `weight` (the neighbour's kriging
            weight), `contribution`, `trend` (the prediction without any neighbour) and `match`
            (the neighbour's name, as in `comparables`). For a regressor, `trend` plus all of a
            query's contributions is its prediction. For a classifier that sum is the log-odds of
            the class in the column `predicted`.
        """
        table = as_rows(X)
        inputs = self.read_inputs(table)
        most = None if n_neighbors is None else check_count("n_neighbors", n_neighbors)
        columns = explained(self.model_, inputs, most)
        if hasattr(self, "classes_"):
            for name in ("target", "predicted"):
                columns[name] = self.classes_[columns[name].astype(np.int64)].tolist()
        columns["match"] = label_column(table, self._labels, columns["neighbor"])
        return table.new_frame(columns)


class NeighborRegressor(NumberPredictor, _NeighborsAlone):
    """Predict a number by kriging from the nearest rows, under learned distances.

    Parameters
    ----------
    metric : Gower or CosineJaccard, optional
        Copied and fitted on the training table. By default `Gower()`.
    weights : {"learn", "metric"}, default="learn"
        Whether to learn the columns' weights from the target, or to use the metric's as they are.
    target_scale : {"auto", "linear", "log"}, default="auto"
        The scale on which the target is learned. "auto" takes logs of a skewed one where they
        predict it better. A prediction is a mean in the target's own units either way.
    cv : int, default=5
        The number of folds, on which the model is tuned and scored.
    group_column : column name, optional
        Rows of one group share a fold, so the scores are those for new groups. The column stays
        out of the distance.
    time_column : column name, optional
        A prediction uses earlier periods only, and the scores are those for later rows.
    random_state : int, RandomState or None, default=0
        Decides the folds and the learning's random batches.
    n_jobs : int, default=-1
        Threads; -1 means one for each core. Results do not depend on it.
    verbose : bool, default=False
        Whether to name each stage on standard error.
    coverage : float, default=0.9
        The share of true values that a range should hold.
    n_comparables : int, default=3
        How many comparables `new_columns` and `nearkin apply` name for each row.
    n_reasons : int, default=0
        How many of each row's largest `contributions` they name.
    same, before, within : optional
        Restrict the comparables, as in `comparables`. The prediction does not depend on them.

    Attributes
    ----------
    metric_ : Gower or CosineJaccard
        The fitted metric. `metric_.weights_` holds the learned weights by column name.
    cv_scores_ : dict
        The out-of-fold `rmse` and `mae` of `n_rows` training rows, at most 4,000, and the
        `baseline_mae` of the best constant. Empty if no row could be held out.
    cv_predictions_ : ndarray of shape (n_rows,)
        Each training row's prediction from the other folds. It is computed on first use.
    target_scale_ : {"linear", "log"}
        The scale that was chosen.
    wild_rows_ : ndarray
        The positions of the training rows that were set aside because their target is wild.
    comparables_metric_ : Gower or CosineJaccard
        The distance of `comparables`.
    entity_column_ : column name or None
        A column of repeated entities, such as customers, on which the accuracy rests.

    See Also
    --------
    NeighborClassifier : The same for classes.
    BlendRegressor : This estimate together with a booster.
    NeighborFeatures : This estimate as a feature for your own model.

    Notes
    -----
    The prediction is the estimate of `NeighborFeatures`: a stack of nearest-neighbour Gaussian
    processes [1]_. The ranges come from normalised conformal prediction [2]_.

    References
    ----------
    .. [1] A. Datta, S. Banerjee, A. O. Finley and A. E. Gelfand (2016). Hierarchical
       nearest-neighbor Gaussian process models for large geostatistical datasets. JASA 111.
    .. [2] J. Lei, M. G'Sell, A. Rinaldo, R. J. Tibshirani and L. Wasserman (2018).
       Distribution-free predictive inference for regression. JASA 113.

    Examples
    --------
    >>> import nearkin as nk
    >>> cars = nk.datasets.load_auto_mpg(library="polars")
    >>> X, y = cars.drop("mpg", "name"), cars["mpg"]
    >>> model = nk.NeighborRegressor().fit(X[1:], y[1:])
    >>> low, high = model.predict_interval(X[:1])[0]
    >>> bool(low < model.predict(X[:1])[0] < high)
    True
    >>> model.comparables(X[:1], n_neighbors=3).height
    3
    """

    saved_as = "regressor"

    def __init__(
        self,
        metric: Metric | None = None,
        *,
        weights: str = "learn",
        target_scale: str = "auto",
        cv: int = 5,
        group_column: Hashable | None = None,
        time_column: Hashable | None = None,
        random_state: Any = 0,
        n_jobs: int | None = -1,
        verbose: bool = False,
        coverage: float = 0.9,
        n_comparables: int = 3,
        n_reasons: int = 0,
        same: Any = (),
        before: Hashable | None = None,
        within: Within = None,
    ) -> None:
        self.metric = metric
        self.weights = weights
        self.target_scale = target_scale
        self.cv = cv
        self.group_column = group_column
        self.time_column = time_column
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.coverage = coverage
        self.n_comparables = n_comparables
        self.n_reasons = n_reasons
        self.same = same
        self.before = before
        self.within = within


class NeighborClassifier(ClassPredictor, _NeighborsAlone):
    """Predict a class from the nearest rows, with probabilities calibrated on held-out rows.

    Parameters
    ----------
    metric : Gower or CosineJaccard, optional
        Copied and fitted on the training table. By default `Gower()`.
    weights : {"learn", "metric"}, default="learn"
        Whether to learn the columns' weights from the target, or to use the metric's as they are.
    cv : int, default=5
        The number of folds, on which the model is tuned and scored.
    group_column : column name, optional
        Rows of one group share a fold, so the scores are those for new groups. The column stays
        out of the distance.
    time_column : column name, optional
        A prediction uses earlier periods only, and the scores are those for later rows.
    random_state : int, RandomState or None, default=0
        Decides the folds and the learning's random batches.
    n_jobs : int, default=-1
        Threads; -1 means one for each core. Results do not depend on it.
    verbose : bool, default=False
        Whether to name each stage on standard error.
    class_weight : dict or "balanced", optional
        Multiplies the weight of each class's rows, as in scikit-learn. That moves the probabilities
        towards the heavier classes.
    n_comparables : int, default=3
        How many comparables `new_columns` and `nearkin apply` name for each row.
    n_reasons : int, default=0
        How many of each row's largest `contributions` they name.
    same, before, within : optional
        Restrict the comparables, as in `comparables`. The prediction does not depend on them.

    Attributes
    ----------
    metric_ : Gower or CosineJaccard
        The fitted metric. `metric_.weights_` holds the learned weights by column name.
    classes_ : ndarray
        The classes, sorted.
    cv_scores_ : dict
        The out-of-fold `log_loss`, `accuracy`, `auc` and `average_precision` of `n_rows` training
        rows, at most 5,000, with the `baseline_accuracy` and `baseline_average_precision` of a
        constant. Empty if no row could be held out.
    cv_predictions_ : ndarray of shape (n_rows, n_classes)
        Each training row's probabilities from the other folds. They are computed on first use.
    comparables_metric_ : Gower or CosineJaccard
        The distance of `comparables`.
    entity_column_ : column name or None
        A column of repeated entities, such as customers, on which the accuracy rests.

    See Also
    --------
    NeighborRegressor : The same for numbers.
    BlendClassifier : This estimate together with a booster.
    NeighborFeatures : This estimate as a feature for your own model.

    Notes
    -----
    The prediction is the estimate of `NeighborFeatures`. Nearest-neighbour Gaussian processes [1]_
    krig the classes' indicators, and a multinomial logistic regression on held-out rows turns
    their outputs into probabilities.

    References
    ----------
    .. [1] A. Datta, S. Banerjee, A. O. Finley and A. E. Gelfand (2016). Hierarchical
       nearest-neighbor Gaussian process models for large geostatistical datasets. JASA 111.

    Examples
    --------
    >>> import nearkin as nk
    >>> cars = nk.datasets.load_auto_mpg(library="polars")
    >>> X, y = cars.drop("origin", "name"), cars["origin"]
    >>> model = nk.NeighborClassifier().fit(X[1:], y[1:])
    >>> model.predict(X[:1]).tolist()
    ['USA']
    """

    saved_as = "classifier"

    def __init__(
        self,
        metric: Metric | None = None,
        *,
        weights: str = "learn",
        cv: int = 5,
        group_column: Hashable | None = None,
        time_column: Hashable | None = None,
        random_state: Any = 0,
        n_jobs: int | None = -1,
        verbose: bool = False,
        class_weight: Mapping[Any, float] | str | None = None,
        n_comparables: int = 3,
        n_reasons: int = 0,
        same: Any = (),
        before: Hashable | None = None,
        within: Within = None,
    ) -> None:
        self.metric = metric
        self.weights = weights
        self.cv = cv
        self.group_column = group_column
        self.time_column = time_column
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.class_weight = class_weight
        self.n_comparables = n_comparables
        self.n_reasons = n_reasons
        self.same = same
        self.before = before
        self.within = within

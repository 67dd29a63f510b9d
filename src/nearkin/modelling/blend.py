"""`BlendRegressor` and `BlendClassifier`: any model and the neighbours, combined by stacking."""

from collections.abc import Hashable, Mapping
from typing import Any, cast

from sklearn.utils.validation import check_is_fitted

from nearkin.metrics.base import Metric
from nearkin.modelling.blended import Blended
from nearkin.runtime.state import Node
from nearkin.search.calipers import Within
from nearkin.supervised.estimate import Estimate
from nearkin.supervised.features import NeighborFeatures
from nearkin.supervised.model import NeighborModel
from nearkin.supervised.predicting import ClassPredictor, NumberPredictor, Predictor
from nearkin.supervised.settings import Settings
from nearkin.supervised.training_set import TrainingSet
from nearkin.table.frames import make_frame


class _Blend(Predictor):
    estimator: Any

    def fit_estimate(self, data: TrainingSet, settings: Settings) -> Estimate:
        blended = Blended.fit(self.estimator, data, settings)
        assert data.table is not None
        self._frame_library = data.table.library
        return blended

    def load_estimate(self, model: NeighborModel, node: Node) -> Estimate:
        node["keeps_folds"].require(model.has_folds, "be true for a blend")
        self._frame_library = node["library"].choice(("pandas", "polars", "pyarrow"))
        return Blended.load(node["ensemble"], model)

    def save_state(self) -> dict[str, Any]:
        own = {"ensemble": self._blended.save(), "library": self._frame_library}
        return super().save_state() | own

    def set_estimate(self, estimate: Estimate, metric: Metric | None = None) -> None:
        super().set_estimate(estimate, metric)
        self.loss_ = self._blended.ensemble.loss
        features = NeighborFeatures(target_type=self.target_type, known_rows="new")
        own = self.get_params(deep=False)
        features.set_params(**{name: own[name] for name in own.keys() & features.get_params()})
        self.features_ = features.fitted_as(estimate.model)

    @property
    def _blended(self) -> Blended:
        return cast(Blended, self.estimate_)

    @property
    def members_(self) -> Any:
        """A frame of each `member`, its `weight` and its out-of-fold `loss`."""
        check_is_fitted(self)
        ensemble = self._blended.ensemble
        columns = {
            "member": list(ensemble.weights),
            "weight": list(ensemble.weights.values()),
            "loss": list(ensemble.losses.values()),
        }
        return make_frame(columns, self._frame_library)


class BlendRegressor(NumberPredictor, _Blend):
    """Predict a number by a model and the nearest rows together.

    There are three members: the model, the estimate of `NeighborFeatures`, and the model with that
    estimate as a feature. Each model is the mean of one fit a fold.

    Parameters
    ----------
    estimator : estimator, optional
        Any scikit-learn regressor. It gets the columns of `X`, or numbers made of them if it
        cannot take those, and keeps its own seed and threads. By default histogram gradient
        boosting, stopped early on the fold that it left out. Only then can the blend be saved.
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
    members_ : DataFrame
        Each `member`, its `weight` and its out-of-fold `loss`, which is the RMSE.
    loss_ : float
        The out-of-fold loss of the blend.
    cv_scores_ : dict
        The out-of-fold `rmse` and `mae`, as for `NeighborRegressor`.
    cv_predictions_ : ndarray of shape (n_rows,)
        Each training row's prediction from the other folds.
    metric_, comparables_metric_ : Gower or CosineJaccard
        The fitted metric, and the distance of `comparables`.
    features_ : NeighborFeatures
        The fitted features.
    wild_rows_ : ndarray
        The positions of the training rows that were set aside because their target is wild.

    See Also
    --------
    BlendClassifier : The same for classes.
    NeighborRegressor : The nearest rows alone, which is quicker to fit.
    evaluate : Compare the blend with its members on your table.

    Notes
    -----
    The members' weights are not negative, sum to 1 and minimise the out-of-fold loss, as in
    stacked regressions [1]_.

    References
    ----------
    .. [1] L. Breiman (1996). Stacked regressions. Machine Learning 24.

    Examples
    --------
    >>> import nearkin as nk
    >>> cars = nk.datasets.load_auto_mpg(library="polars")
    >>> X, y = cars.drop("mpg", "name"), cars["mpg"]
    >>> model = nk.BlendRegressor(cv=2).fit(X[3:], y[3:])
    >>> model.members_["member"].to_list()
    ['model', 'estimate', 'model with features']
    >>> model.predict_interval(X[:3]).shape
    (3, 2)
    """

    saved_as = "blend-regressor"

    def __init__(
        self,
        estimator: Any = None,
        *,
        metric: Metric | None = None,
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
        self.estimator = estimator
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


class BlendClassifier(ClassPredictor, _Blend):
    """Predict a class by a model and the nearest rows together.

    There are three members: the model, the estimate of `NeighborFeatures`, and the model with that
    estimate as a feature. Each model is the mean of one fit a fold.

    Parameters
    ----------
    estimator : estimator, optional
        Any classifier with `predict_proba`. It gets the columns of `X`, or numbers made of them if
        it cannot take those, and keeps its own seed and threads. By default histogram gradient
        boosting, stopped early on the fold that it left out, or for more than ten classes a
        forest. Only then can the blend be saved.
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
    members_ : DataFrame
        Each `member`, its `weight` and its out-of-fold `loss`, which is the log-loss.
    loss_ : float
        The out-of-fold loss of the blend.
    cv_scores_ : dict
        The out-of-fold `log_loss`, `accuracy`, `auc` and more, as for `NeighborClassifier`.
    cv_predictions_ : ndarray of shape (n_rows, n_classes)
        Each training row's probabilities from the other folds.
    metric_, comparables_metric_ : Gower or CosineJaccard
        The fitted metric, and the distance of `comparables`.
    features_ : NeighborFeatures
        The fitted features.
    classes_ : ndarray
        The classes, sorted.

    See Also
    --------
    BlendRegressor : The same for numbers.
    NeighborClassifier : The nearest rows alone, which is quicker to fit.
    evaluate : Compare the blend with its members on your table.

    Notes
    -----
    The members' weights are not negative, sum to 1 and minimise the out-of-fold loss, as in
    stacked regressions [1]_.

    References
    ----------
    .. [1] L. Breiman (1996). Stacked regressions. Machine Learning 24.

    Examples
    --------
    >>> import nearkin as nk
    >>> cars = nk.datasets.load_auto_mpg(library="polars")
    >>> X, y = cars.drop("origin", "name"), cars["origin"]
    >>> nk.BlendClassifier(cv=2).fit(X[1:], y[1:]).predict(X[:1]).tolist()
    ['USA']
    """

    saved_as = "blend-classifier"

    def __init__(
        self,
        estimator: Any = None,
        *,
        metric: Metric | None = None,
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
        self.estimator = estimator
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

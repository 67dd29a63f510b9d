"""`evaluate`: a paired, cross-validated comparison of models with and without the neighbours."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.utils import check_random_state

from nearkin.metrics.base import Metric
from nearkin.modelling.baselines import Linear, default_model
from nearkin.modelling.ensemble import MODEL, WITH_FEATURES, Bag, Ensemble
from nearkin.modelling.models import Model
from nearkin.modelling.scoring import Measure, margin
from nearkin.modelling.splits import Split, TooFewRowsError, make_splits, read_splits
from nearkin.modelling.users_model import UsersModel
from nearkin.modelling.verdict import Evaluation
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.checks import check_count
from nearkin.runtime.messages import InputError
from nearkin.runtime.progress import listening, stage
from nearkin.supervised.cross_fitting import fit_features
from nearkin.supervised.entities import find_entity_column
from nearkin.supervised.features import NeighborFeatures
from nearkin.supervised.hyperparameters import TrendCache
from nearkin.supervised.model import NeighborModel
from nearkin.supervised.training_set import TrainingSet
from nearkin.supervised.wild_targets import find_wild_rows, warn_of_wild_rows
from nearkin.table.frames import as_table


def evaluate(
    X: Any,
    y: Any,
    estimator: Any = None,
    cv: Any = 5,
    *,
    scoring: Any = None,
    sample_weight: Any = None,
    features: NeighborFeatures | None = None,
    metric: Metric | None = None,
    target_type: str = "auto",
    groups: Any = None,
    group_column: Hashable | None = None,
    time_column: Hashable | None = None,
    max_rows: int | None = 20_000,
    random_state: Any = 0,
    n_jobs: int | None = -1,
) -> Evaluation:
    """Measure by cross-validation whether neighbour features improve a model.

    Each model is fitted without features, with the plain ones (the nearest target and the mean or
    class shares of the five nearest, under the metric's own weights), and with the default ones.
    The average of the first and the last is scored too, and so is the blend of `BlendRegressor` or
    `BlendClassifier`. All that uses the target is fitted inside the folds.

    Parameters
    ----------
    X : DataFrame or ndarray of shape (n_rows, n_columns)
        The table, without the target.
    y : array-like of shape (n_rows,)
        The target. Rows without one are left out.
    estimator : estimator, optional
        Your own regressor, or classifier with `predict_proba`. It gets the columns of `X`, or
        numbers made of them if it cannot take those, followed by the features. By default the
        blend's booster and a linear model are tried, on the columns that the metric compares.
    cv : int, splitter or iterable of splits, default=5
        A number of folds keeps a row's copies on one side. A splitter is used as it is.
    scoring : str or callable, optional
        A scikit-learn scorer or its name, or "auc", "mae", "mape", "mse" or "rmse". By default the
        RMSE or the log-loss.
    sample_weight : array-like of shape (n_rows,), optional
        For the features, the models and the scores.
    features : NeighborFeatures, optional
        To judge these in place of the default ones. Its own metric, target type, groups and time
        apply unless they are given here.
    metric : Gower or CosineJaccard, optional
        As for `NeighborFeatures`.
    target_type : {"auto", "regression", "classification"}, default="auto"
        As for `NeighborFeatures`. Your own `estimator` settles what "auto" means.
    groups : array-like of shape (n_rows,), optional
        In place of `group_column`.
    group_column : column name, optional
        No group is on both sides of a split.
    time_column : column name, optional
        The later half of the rows is tested in blocks, each with a model of the rows before it.
    max_rows : int or None, default=20000
        A longer table is sampled.
    random_state : int, RandomState or None, default=0
        Decides the sample, the folds and the models' seeds.
    n_jobs : int, default=-1
        Threads for the features and the built-in models.

    Returns
    -------
    Evaluation
        Print it, or read `verdict`, `table` and `losses`.

    See Also
    --------
    NeighborFeatures : The features that are judged.
    BlendRegressor, BlendClassifier : The blend, as a model to use.

    Notes
    -----
    This is a paired comparison by k-fold cross-validation: every variant is fitted and tested on
    the same folds, and a gain counts if the 95% interval of the differences excludes 0. That
    interval allows for the folds' sharing their training rows [1]_.

    References
    ----------
    .. [1] C. Nadeau and Y. Bengio (2003). Inference for the generalization error. Machine
       Learning 52.

    Examples
    --------
    >>> import nearkin as nk
    >>> cars = nk.datasets.load_auto_mpg(library="polars")
    >>> result = nk.evaluate(cars.drop("mpg", "name"), cars["mpg"], cv=2)
    >>> list(result.losses["linear"])
    ['without', 'plain', 'default', 'averaged']
    """
    table = as_table(X)
    seed = int(check_random_state(random_state).randint(2**31))
    default = NeighborFeatures(random_state=random_state) if features is None else clone(features)
    given = {"metric": metric, "group_column": group_column, "time_column": time_column}
    default.set_params(**{name: value for name, value in given.items() if value is not None})
    default.set_params(n_jobs=n_jobs)
    if target_type != "auto":
        default.set_params(target_type=target_type)
    elif estimator is not None:
        match_target_type(default, estimator)

    data = default.training_set(table, y, groups, sample_weight)
    rows = _usable_rows(data, seed)
    n_available = len(rows)
    if max_rows is not None and len(rows) > check_count("max_rows", max_rows):
        rows = np.sort(np.random.default_rng(seed).choice(rows, max_rows, replace=False))
    splits = read_splits(cv, X, data.linked_by_target(), rows, seed)
    measure = Measure(scoring, data.take(rows))
    for train, test in splits:
        if data.target.n_classes and np.ptp(data.target.values[train]) == 0:
            raise InputError("A fold's training rows hold one class only. More of each are needed.")
        measure.check(data.take(test))

    models: list[Model]
    if estimator is None:
        models = [default_model(data.target, seed), Linear(seed)]
    else:
        models = [UsersModel(estimator, data.take(rows), seed)]
    plain = clone(default).set_params(
        features=("nearest", "shares" if data.target.n_classes else "mean"),
        n_neighbors=5,
        weights="metric",
    )
    trial = _Trial(data, plain, default, models, measure, seed, n_available)
    result = trial.run(splits, rows, "Cross-validating")

    j = find_entity_column(data.take(rows))
    if j is None:
        return result
    # The features stay as they are, to show what they do for new entities if not told of them.
    splits = read_splits(cv if isinstance(cv, int) else None, X, _grouped(data, j), rows, seed)
    new_entities = trial.run(splits, rows, "Cross-validating on new entities")
    return replace(result, entity_column=data.space.used_names[j], new_entities=new_entities)


def _usable_rows(data: TrainingSet, seed: int) -> Ints:
    """Those with a target that is not wild, since one such would decide every loss."""
    wild = find_wild_rows(data, np.random.default_rng(seed).permutation(data.labelled))
    warn_of_wild_rows(data, wild)
    return data.labelled_except(wild)


def _grouped(data: TrainingSet, j: int) -> TrainingSet:
    """With the values of a column as its groups. A row that lacks one keeps its CV group."""
    cells = data.rows.values[:, j]
    codes = np.unique(cells, return_inverse=True)[1]
    groups = np.where(np.isnan(cells), -1 - data.cv_groups, codes)
    return replace(data, groups=groups, cv_groups=groups)


def match_target_type(features: NeighborFeatures, estimator: Any) -> None:
    """A classifier or a regressor settles what the target is."""
    if is_regressor(estimator):
        features.set_params(target_type="regression")
    elif is_classifier(estimator):
        features.set_params(target_type="classification")


def add_features(
    features: NeighborFeatures,
    train: TrainingSet,
    test: TrainingSet,
    trends: TrendCache | None = None,
) -> tuple[TrainingSet, TrainingSet, NeighborModel]:
    """Both sides of a split with features like these, and the model that `train` gave them."""
    settings = features.fit_settings()
    recognise = features.known_rows == "out_of_fold"
    fitted, on_train = fit_features(train, settings, recognise=recognise, trends=trends)
    on_test = fitted.transform(test, settings.runner, recognise=recognise)
    names = fitted.model.column_names
    return train.with_features(names, on_train), test.with_features(names, on_test), fitted.model


def _inner_splits(data: TrainingSet, n_splits: int, seed: int) -> list[Split]:
    try:
        return make_splits(data, n_splits, seed)
    except TooFewRowsError:
        # Too few groups or times. These splits only stop and weigh the models, so rows will do.
        by_row = replace(data, groups=None, times=None, cv_groups=np.arange(len(data)))
        return make_splits(by_row, n_splits, seed)


@dataclass(frozen=True)
class _Trial:
    """All that is fitted anew in each split, and how it is scored."""

    data: TrainingSet
    plain: NeighborFeatures
    default: NeighborFeatures
    models: list[Model]
    measure: Measure
    seed: int
    n_available: int

    def run(self, splits: list[Split], rows: Ints, description: str) -> Evaluation:
        """Cross-validate on splits of these rows."""
        advance = stage(description, len(splits))
        scores: dict[tuple[str, str], list[float]] = defaultdict(list)
        replicates: dict[tuple[str, str], list[float]] = defaultdict(list)
        for train_rows, test_rows in splits:
            test = self.data.take(test_rows)
            with listening(None):
                predictions = self._predictions(self.data.take(train_rows), test)
            for key, predicted in predictions.items():
                scores[key].append(self.measure(test, predicted))
                replicates[key] += self.measure.replicates(test, predicted, len(splits))
            advance(1)

        n_tested = sum(len(test_rows) for _, test_rows in splits)
        test_ratio = n_tested / sum(len(train_rows) for train_rows, _ in splits)
        losses: dict[str, dict[str, Floats]] = {model.name: {} for model in self.models}
        margins: dict[str, dict[str, float]] = {model.name: {} for model in self.models}
        for (name, variant), values in scores.items():
            losses[name][variant] = np.array(values)
            changes = np.subtract(replicates[name, variant], replicates[name, "without"])
            margins[name][variant] = margin(changes, test_ratio / (len(changes) / len(splits)))
        assert self.data.table is not None
        return Evaluation(
            losses,
            margins,
            loss_name=self.measure.name,
            greater_is_better=self.measure.greater_is_better,
            best=self.measure.best,
            n_rows=len(rows),
            n_available=self.n_available,
            library=self.data.table.library,
        )

    def _predictions(self, train: TrainingSet, test: TrainingSet) -> dict[tuple[str, str], Floats]:
        """For the test rows, by model and variant."""
        plain_train, plain_test, _ = add_features(self.plain, train, test)
        default_train, default_test, neighbors = add_features(self.default, train, test)
        sides = {
            "without": (train, test),
            "plain": (plain_train, plain_test),
            "default": (default_train, default_test),
        }
        predictions = {}
        for model in self.models:
            for variant, predicted in self._variants(model, sides, neighbors).items():
                predictions[model.name, variant] = predicted
        return predictions

    def _variants(
        self,
        model: Model,
        sides: dict[str, tuple[TrainingSet, TrainingSet]],
        neighbors: NeighborModel,
    ) -> dict[str, Floats]:
        if isinstance(model, Linear):
            return _with_average(_single_fits(model, sides))
        train, test = sides["default"]
        n_jobs = self.default.n_jobs
        inner = _inner_splits(train, self.default.cv, self.seed)
        ensemble = Ensemble.fit(model, train, neighbors.estimate_names, inner, n_jobs)
        members = ensemble.members(test)
        blend = ensemble.blend(members, test, neighbors)
        if isinstance(model, UsersModel):
            predicted = _single_fits(model, sides)
        else:  # the booster is a mean over folds on its own too
            plain_train, plain_test = sides["plain"]
            plain_bag, _ = Bag.fit(model, plain_train, inner, n_jobs)
            predicted = {
                "without": members[MODEL],
                "plain": plain_bag.predict(plain_test),
                "default": members[WITH_FEATURES],
            }
        return _with_average(predicted) | {"blend": blend}


def _single_fits(
    model: Model, sides: dict[str, tuple[TrainingSet, TrainingSet]]
) -> dict[str, Floats]:
    return {variant: model.fitted(train).predict(test) for variant, (train, test) in sides.items()}


def _with_average(predicted: dict[str, Floats]) -> dict[str, Floats]:
    return predicted | {"averaged": (predicted["without"] + predicted["default"]) / 2}

"""How `evaluate` scores predictions, and how sure a difference between two scores is."""

import math
import warnings
from typing import Any

import numpy as np
from scipy.stats import t as student
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer, get_scorer_names

from nearkin.modelling.fitting import Sample
from nearkin.modelling.models import given_weights
from nearkin.modelling.splits import N_SPLITS, stratified_folds
from nearkin.runtime.arrays import Array, Floats
from nearkin.runtime.messages import InputError, Setting, quoted
from nearkin.supervised.targets import loss
from nearkin.supervised.training_set import TrainingSet
from nearkin.table.estimator import class_labels

_SHORT_NAMES = {
    "auc": "roc_auc",
    "mae": "neg_mean_absolute_error",
    "mape": "neg_mean_absolute_percentage_error",
    "mse": "neg_mean_squared_error",
    "rmse": "neg_root_mean_squared_error",
}


class _Numbers(RegressorMixin, BaseEstimator):
    """Hands ready predictions to a scorer, which asks an estimator for them."""

    def __init__(self, predicted: Floats) -> None:
        self.predicted = predicted

    def predict(self, X: Any) -> Floats:
        return self.predicted


class _Probabilities(ClassifierMixin, BaseEstimator):
    def __init__(self, predicted: Floats, classes: Array) -> None:
        self.predicted = predicted
        self.classes_ = classes

    def predict_proba(self, X: Any) -> Floats:
        return self.predicted

    def predict(self, X: Any) -> Any:
        return self.classes_[self.predicted.argmax(axis=1)]


class Measure:
    """The RMSE or the log-loss, or a scikit-learn scorer. A negated loss gets its sign back."""

    def __init__(self, scoring: Any, data: TrainingSet) -> None:
        n_classes = data.target.n_classes
        self._scoring = scoring
        self._scorer = None
        self.name = "log-loss" if n_classes else "RMSE"
        self.greater_is_better = False
        self.best = 0.0
        if isinstance(scoring, str):
            full = _full_name(scoring, n_classes)
            default = "neg_log_loss" if n_classes else _SHORT_NAMES["rmse"]
            if full != default:
                self._scorer = get_scorer(full)
                short = [key for key, name in _SHORT_NAMES.items() if full.startswith(name)]
                self.name = short[0].upper() if short else full.removeprefix("neg_")
        elif callable(scoring):
            self._scorer = scoring
            self.name = "score"
        elif scoring is not None:
            raise InputError(Setting("scoring"), f" must be a name or a scorer; got {scoring!r}.")
        if self._scorer is not None:
            self._find_direction(data)

    def _find_direction(self, data: TrainingSet) -> None:
        """A scorer is a negated loss if even perfect predictions get no more than 0."""
        self.greater_is_better = True  # as every scorer has it
        self.check(data)
        target = data.target
        perfect = target.values
        if target.n_classes:
            perfect = np.eye(target.n_classes)[perfect.astype(np.int64)]
        with warnings.catch_warnings(action="ignore"):
            best = self(data, perfect)
        if best <= 0:
            self.greater_is_better = False
            self.name = "loss" if self.name == "score" else self.name
        self.best = abs(best) if np.isfinite(best) else 1.0

    def check(self, test: TrainingSet) -> None:
        """Refuse a scorer that cannot judge these rows, before any model is fitted."""
        target = test.target
        k = target.n_classes
        y = target.values
        guess = np.full((len(y), k), 1 / k) if k else np.full(len(y), y.mean())
        try:
            with warnings.catch_warnings(action="ignore"):
                is_defined = np.isfinite(self(test, guess))
            problem = "" if is_defined else "it is undefined on these rows; fewer folds may do"
        except InputError:
            raise
        except AttributeError:
            if k:
                raise
            problem = "it needs the probabilities of classes"
        except ValueError as error:
            problem = str(error).partition("\n")[0].rstrip(". ")
        if problem:
            raise InputError(
                Setting("scoring", self._scoring),
                f" cannot judge {f'the {k} classes' if k else 'the numbers'} of a test fold: "
                f"{problem}. Choose another.",
            )

    def __call__(self, test: TrainingSet, predicted: Floats) -> float:
        target = test.target
        if self._scorer is None:
            return loss(target, predicted)
        y: Array
        if target.classes is None:
            model = _Numbers(predicted)
            y = target.values
        else:
            classes = target.classes
            if isinstance(self._scoring, str):
                # A named scorer's positive class is 1. Where no class is 1, the second stands in.
                classes = class_labels(classes)
                if 1 not in classes.tolist():
                    classes = np.arange(target.n_classes)
            model = _Probabilities(predicted, classes)
            y = classes[target.values.astype(np.int64)]
        X = test.without_features().frame()
        score = weighted_score(self._scorer, model, Sample(X, y, given_weights(target)))
        return score if self.greater_is_better else -score

    def replicates(self, test: TrainingSet, predicted: Floats, n_splits: int) -> list[float]:
        """Scores whose spread shows the noise: the fold's, if there are enough folds.

        Otherwise the pseudo-values of a delete-a-group jackknife stand in for more folds.
        """
        whole = self(test, predicted)
        n_parts = min(math.ceil(N_SPLITS / n_splits), len(np.unique(test.cv_groups)))
        if n_parts == 1:
            return [whole]
        parts = stratified_folds(test, n_parts, 0)
        rests = [np.flatnonzero(parts != part) for part in range(n_parts)]
        try:
            with warnings.catch_warnings(action="ignore"):
                scores = [self(test.take(rows), predicted[rows]) for rows in rests]
        except ValueError:  # a part lacks a class that the scorer needs
            return [whole]
        return [n_parts * whole - (n_parts - 1) * score for score in scores]


def weighted_score(scorer: Any, model: Any, test: Sample) -> float:
    """Call a scikit-learn scorer, with the rows' weights if they have any."""
    options = {} if test.weights is None else {"sample_weight": test.weights}
    try:
        with config_context(enable_metadata_routing=False):  # the weights need no request
            return float(scorer(model, test.X, test.y, **options))
    except TypeError as error:
        if not options or "sample_weight" not in str(error):
            raise
        raise InputError(
            "This ",
            Setting("scoring"),
            " takes no ",
            Setting("sample_weight"),
            ". Choose one that does, or leave the weights out.",
        ) from error


def _full_name(scoring: str, n_classes: int) -> str:
    name = _SHORT_NAMES.get(scoring.lower(), scoring)
    name = f"neg_{name}" if f"neg_{name}" in get_scorer_names() else name
    if name not in get_scorer_names():
        raise InputError(
            Setting("scoring"),
            f" has no {quoted(scoring)}. Use {', '.join(_SHORT_NAMES)}, or the name of a "
            "scikit-learn scorer, such as r2, accuracy or average_precision.",
        )
    return "roc_auc_ovr" if name == "roc_auc" and n_classes > 2 else name


def margin(differences: Floats, test_ratio: float) -> float:
    """Half the 95% Student interval of their mean, with Nadeau and Bengio's correction.

    Folds share training rows, so their differences are correlated. `test_ratio` is the number of
    test rows behind one difference, over that of training rows.
    """
    known = differences[np.isfinite(differences)]
    if len(known) < 2:
        return np.inf
    error = known.std(ddof=1) * np.sqrt(1 / len(known) + test_ratio)
    return float(student.ppf(0.975, len(known) - 1) * error)

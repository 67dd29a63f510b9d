"""Fitting a copy of a user's estimator, with row weights and with rows on which to stop early."""

from copy import deepcopy
from importlib import import_module
from inspect import Parameter, signature
from typing import Any, NamedTuple, Self

from sklearn import config_context
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from nearkin.modelling.estimator_parts import (
    has_booster,
    library_of,
    members_of,
    parameters_of,
    parts_of,
    receivers_of,
)
from nearkin.modelling.users_input import for_booster
from nearkin.runtime.arrays import Array, Floats
from nearkin.runtime.messages import InputError, Setting

# Each library's parameters that ask for held-out rows.
_STOPPING_PARAMETERS = {
    "lightgbm": (
        "early_stopping_round",
        "early_stopping_rounds",
        "early_stopping",
        "n_iter_no_change",
    ),
    "xgboost": ("early_stopping_rounds",),
    "catboost": ("early_stopping_rounds", "od_wait", "od_type", "od_pval", "use_best_model"),
}


class Sample(NamedTuple):
    """Rows as an estimator takes them. `weights` is None if they weigh the same."""

    X: Any
    y: Array
    weights: Floats | None


def safe_copy(estimator: Any) -> Any:
    """An unfitted copy, in which no step of a pipeline can hand Polars or Arrow to a booster."""
    try:
        copy = clone(estimator)
    except RuntimeError:  # CatBoost copies its list of categories, which clone takes for a change
        copy = deepcopy(estimator)
    for part in parts_of(copy):
        if isinstance(part, Pipeline):
            shield_boosters(part)
    return copy


class _ToPandas(BaseEstimator):
    """A step that learns nothing. It is no `TransformerMixin`, whose output could be Polars."""

    def fit(self, X: Any, y: Any = None) -> Self:
        return self

    def transform(self, X: Any) -> Any:
        return for_booster(X)

    def __sklearn_is_fitted__(self) -> bool:
        return True


def shield_boosters(pipeline: Pipeline) -> None:
    """Before each later step that would hand its input to a booster, put one that gives pandas."""
    steps = list(pipeline.steps[:1])
    for name, step in pipeline.steps[1:]:
        if hasattr(step, "fit") and has_booster(receivers_of(step)):
            steps.append((f"to_pandas_for_{name}", _ToPandas()))
        steps.append((name, step))
    pipeline.steps = steps


def safe_table(estimator: Any, X: Any) -> Any:
    """The table, in pandas if a booster would get it."""
    return for_booster(X) if has_booster(receivers_of(estimator)) else X


def stops_early(estimator: Any) -> bool:
    """Whether it needs held-out rows. Refuses one that needs them where they cannot be passed."""
    last = estimator
    while isinstance(last, Pipeline):
        last = last[-1]
    for part in parts_of(estimator):
        if part is not last and _asks_to_stop(part):
            raise InputError(
                f"{type(part).__name__} is set to stop early, but inside a {type(last).__name__} "
                "it cannot be given held-out rows. Turn that off, or pass it alone or as the last "
                "step of a Pipeline."
            )
    return _asks_to_stop(last)


def _asks_to_stop(part: Any) -> bool:
    settings = parameters_of(part)
    names = _STOPPING_PARAMETERS.get(library_of(part))
    if names is None:
        return False
    callbacks = (type(each).__name__ for each in settings.get("callbacks") or ())
    return any(settings.get(name) for name in names) or any("EarlyStop" in c for c in callbacks)


def fit_in_place(model: Any, train: Sample, held_out: Sample | None = None) -> Any:
    """Fit a copy from `safe_copy`. In a pipeline, the weights go to the last step."""
    last = model
    # A pipeline would not transform the held-out rows, so its steps are taken by hand.
    while held_out is not None and isinstance(last, Pipeline):
        if len(last) > 1:
            head = last[:-1]
            train = train._replace(X=head.fit_transform(train.X, train.y))
            held_out = held_out._replace(X=head.transform(held_out.X))
            last.steps[:-1] = head.steps
        last = last[-1]
    options = {} if held_out is None else _stopping_options(last, held_out)
    if train.weights is not None:
        options[_weight_option(last)] = train.weights
    with config_context(enable_metadata_routing=False):
        last.fit(train.X, train.y, **options)
    return model


def _stopping_options(booster: Any, held_out: Sample) -> dict[str, Any]:
    X, y, weights = held_out
    settings = parameters_of(booster)
    listed_weights = None if weights is None else [weights]
    if library_of(booster) == "catboost":
        columns = {
            name: list(settings[name])
            for name in ("cat_features", "text_features")
            if settings.get(name) is not None
        }
        return {"eval_set": import_module("catboost").Pool(X, y, weight=weights, **columns)}
    if library_of(booster) == "xgboost":
        return {"eval_set": [(X, y)], "sample_weight_eval_set": listed_weights, "verbose": False}
    options: dict[str, Any] = {"eval_sample_weight": listed_weights}
    if settings.get("class_weight") is not None and is_classifier(booster):
        options["eval_class_weight"] = [settings["class_weight"]]
    if callbacks := settings.get("callbacks"):  # which LightGBM takes only in fit
        booster.set_params(callbacks=None)
        options["callbacks"] = callbacks
    if has_fit_parameter(booster, "eval_X"):  # the newer spelling
        return options | {"eval_X": X, "eval_y": y}
    return options | {"eval_set": [(X, y)]}


def _weight_option(estimator: Any) -> str:
    """The name under which its `fit` takes the rows' weights."""
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return f"{name}__{_weight_option(last)}"
    if has_fit_parameter(estimator, "sample_weight"):
        return "sample_weight"
    kinds = [each.kind for each in signature(estimator.fit).parameters.values()]
    if Parameter.VAR_KEYWORD in kinds:  # it passes them on to what it holds
        learners = [each for each in members_of(estimator) if hasattr(each, "predict")]
        options = [_weight_option(each) for each in learners]
        if set(options) <= {"sample_weight"}:
            return "sample_weight"
        if len(options) == 1:
            return options[0]
    raise InputError(
        f"{type(estimator).__name__} takes no ", Setting("sample_weight"), ". Use another model."
    )

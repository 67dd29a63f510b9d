"""What a user's estimator is made of, read from its parameters. Nothing is fitted to find out."""

from collections.abc import Iterator, Mapping
from typing import Any

from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline

BOOSTERS = ("lightgbm", "xgboost", "catboost")


def library_of(estimator: Any) -> str:
    """The package that defines its `fit`. Any subclass of a booster counts as that booster."""
    packages = [each.__module__.partition(".")[0] for each in type(estimator).__mro__]
    of_fit = str(getattr(estimator.fit, "__module__", "")).partition(".")[0]
    return next((name for name in packages if name in BOOSTERS), of_fit)


def parameters_of(estimator: Any) -> dict[str, Any]:
    return dict(estimator.get_params(deep=False)) if hasattr(estimator, "get_params") else {}


def members_of(estimator: Any) -> list[Any]:
    """The estimators that it holds and passes rows to."""
    if isinstance(estimator, TransformedTargetRegressor):  # whose transformer gets the target
        return list(_estimators_in(estimator.regressor))
    return list(_estimators_in(parameters_of(estimator)))


def _estimators_in(value: Any) -> Iterator[Any]:
    if hasattr(value, "fit") and not isinstance(value, type):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _estimators_in(item)


def parts_of(estimator: Any) -> list[Any]:
    """The estimator, and all that it holds at any depth."""
    return [estimator, *(part for member in members_of(estimator) for part in parts_of(member))]


def receivers_of(estimator: Any) -> list[Any]:
    """The parts that get the table itself, rather than what another part has made of it."""
    members = members_of(estimator)
    if isinstance(estimator, Pipeline):
        members = members[:1]
    elif hasattr(estimator, "stack_method") and not estimator.passthrough:
        members = [each for each in members if each is not estimator.final_estimator]
    if not members:
        return [estimator]
    return [part for member in members for part in receivers_of(member)]


def has_booster(parts: list[Any]) -> bool:
    return any(library_of(part) in BOOSTERS for part in parts)

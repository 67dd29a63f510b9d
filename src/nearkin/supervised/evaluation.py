"""`evaluate`: do the features help on this table?"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import t as student
from sklearn import config_context
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.utils import check_random_state

from nearkin.metrics.base import Metric
from nearkin.runtime.arrays import Floats
from nearkin.runtime.checks import check_count
from nearkin.runtime.messages import figure
from nearkin.runtime.progress import listening, stage
from nearkin.runtime.threads import serial_libraries
from nearkin.supervised import baselines
from nearkin.supervised.base import Problem
from nearkin.supervised.features import NeighborFeatures
from nearkin.supervised.splits import Split, make_splits
from nearkin.table.frames import Table, as_table, make_frame

VARIANTS = {
    "without": "without features",
    "plain": "with plain features",
    "default": "with the features",
    "averaged": "with and without, averaged",
}
_LEAST_CHANGE = 0.005  # smaller than the effect of another random seed


@dataclass(frozen=True, repr=False)
class Evaluation:
    """The result of `evaluate`. Printing it gives the table and the verdict.

    Attributes
    ----------
    losses : dict
        `losses[model][variant]` holds the test loss in each fold. The models are "boosting" and
        "linear", or "estimator". The variants are "without", "plain", "default" and "averaged".
    loss_name : {"RMSE", "log-loss"}
    n_rows, n_available : int
        The rows used, and the rows with a target of which they are a sample.
    library : str
        That of the frame `table`.
    """

    losses: dict[str, dict[str, Floats]]
    loss_name: str
    n_rows: int
    n_available: int
    library: str

    def records(self) -> list[dict[str, Any]]:
        """The rows of `table`, as dicts."""
        records = []
        for model, variants in self.losses.items():
            usual = variants["without"].mean() or 1.0
            for variant, losses in variants.items():
                changes = (losses - variants["without"]) / usual
                record = {
                    "model": model,
                    "features": variant,
                    "loss": float(losses.mean()),
                    "loss_sd": float(losses.std(ddof=1)),
                    "ratio": float(1 + changes.mean()),
                    "ratio_sd": float(changes.std(ddof=1)),
                    "outcome": "" if variant == "without" else _outcome(changes),
                }
                records.append(record)
        return records

    @property
    def table(self) -> Any:
        """A frame of each model's and variant's mean loss, and its ratio to the loss without.

        Both come with their standard deviation over the folds. `outcome` is "gain", "harm" or
        "no measurable gain".
        """
        records = self.records()
        return make_frame(
            {key: [each[key] for each in records] for key in records[0]}, self.library
        )

    @property
    def verdict(self) -> str:
        """A sentence or two for each model, and what to use."""
        records = self.records()
        found = {(each["model"], each["features"]): each for each in records}
        lines = []
        for model in self.losses:
            default, averaged = found[model, "default"], found[model, "averaged"]
            change = f"the {self.loss_name} by {abs(1 - default['ratio']):.1%}"
            line = {
                "gain": f"the features lower {change}.",
                "harm": f"the features raise {change}.",
            }
            text = line.get(default["outcome"], "no measurable gain from the features.")
            own = self.losses[model]
            if model == "estimator" and np.array_equal(own["default"], own["without"]):
                text += " Its predictions did not change: does it drop the kin_ columns?"
            elif averaged["outcome"] == "gain" and averaged["ratio"] < default["ratio"] - 0.002:
                gain = 1 - averaged["ratio"]
                text += f" Averaging the models with and without them lowers it by {gain:.1%}."
            lines.append(f"{model.capitalize()}: {text}")
        if len(self.losses) > 1:
            best = min(records, key=lambda each: each["loss"])
            lines.append(
                f"Lowest {self.loss_name}: {best['model']}, {VARIANTS[best['features']]} "
                f"({figure(best['loss'], 4)})."
            )
        return "\n".join(lines)

    @property
    def method(self) -> str:
        """How the figures came about, in a line."""
        n_folds = len(next(iter(self.losses.values()))["without"])
        sample = f", sampled from {self.n_available:,}" if self.n_rows < self.n_available else ""
        return (
            f"Test {self.loss_name}, mean ± sd over {n_folds} folds of {self.n_rows:,} rows{sample}"
        )

    def __repr__(self) -> str:
        lines = [self.method]
        for each in self.records():
            loss = f"{figure(each['loss'], 4)} ± {figure(each['loss_sd'], 2)}"
            ratio = f"ratio {each['ratio']:.3f} ± {each['ratio_sd']:.3f}" if each["outcome"] else ""
            line = f"  {each['model']:<10}{VARIANTS[each['features']]:<28}{loss:<20}{ratio}"
            lines.append(line.rstrip())
        return "\n".join([*lines, self.verdict])


def _outcome(changes: Floats) -> str:
    """A change counts if its 95% confidence interval over the folds excludes zero."""
    margin = student.ppf(0.975, len(changes) - 1) * changes.std(ddof=1) / np.sqrt(len(changes))
    if abs(changes.mean()) <= max(margin, _LEAST_CHANGE):
        return "no measurable gain"
    return "gain" if changes.mean() < 0 else "harm"


# The features of a split's training and test rows: their names, and both matrices.
Added = tuple[list[str], Floats, Floats]


def evaluate(
    X: Any,
    y: Any,
    estimator: Any = None,
    cv: int = 5,
    *,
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
    The average of the first and the last is scored too. Everything is fitted inside the folds.

    Parameters
    ----------
    X : DataFrame or ndarray of shape (n_rows, n_columns)
    y : array-like of shape (n_rows,)
        Rows without a target are left out.
    estimator : estimator, optional
        Your own regressor, or classifier with `predict_proba`. It gets the columns of `X`,
        followed by the features. By default a boosting and a linear model are tried, which see
        the columns that the metric does not ignore.
    cv : int, default=5
        The number of folds.
    features : NeighborFeatures, optional
        To judge these in place of the default ones. Its own metric, target type, groups and time
        apply unless they are given here.
    metric, target_type, groups, group_column, time_column
        As for `NeighborFeatures`. No group is on both sides of a split. With times, the later
        half of the rows is tested in blocks, each with a model of the rows before it.
    max_rows : int or None, default=20000
        A longer table is sampled.
    random_state : int, RandomState or None, default=0
    n_jobs : int, default=-1
        Threads for the features.

    Returns
    -------
    Evaluation
        Print it, or read `verdict`, `table` and `losses`.
    """
    table, seed = as_table(X), int(check_random_state(random_state).randint(2**31))
    given = {"metric": metric, "group_column": group_column, "time_column": time_column}
    default = NeighborFeatures(random_state=seed) if features is None else clone(features)
    default.set_params(n_jobs=n_jobs, **{k: v for k, v in given.items() if v is not None})
    if target_type != "auto":
        default.set_params(target_type=target_type)
    elif estimator is not None and (is_classifier(estimator) or is_regressor(estimator)):
        default.set_params(
            target_type="regression" if is_regressor(estimator) else "classification"
        )
    problem = default._read(table, y, groups)
    n_classes = problem.target.n_classes
    if estimator is not None and n_classes and not hasattr(estimator, "predict_proba"):
        raise ValueError("The log-loss needs probabilities. Pass an estimator with predict_proba.")
    rows = available = np.flatnonzero(~np.isnan(problem.target.values))
    if max_rows is not None and len(rows) > check_count("max_rows", max_rows):
        rows = np.sort(np.random.default_rng(seed).choice(rows, max_rows, replace=False))
    splits = make_splits(problem, rows, check_count("cv", cv, least=2), seed)

    default.set_params(
        keep_columns=False, target_type="classification" if n_classes else "regression"
    )
    plain = clone(default).set_params(
        features=("nearest", "shares" if n_classes else "mean"), n_neighbors=5, weights="metric"
    )
    advance = stage("Cross-validating", len(splits))
    losses: dict[str, dict[str, list[float]]] = {}
    for split in splits:
        with listening(None):
            added: dict[str, Added] = {
                "without": ([], np.empty((len(split[0]), 0)), np.empty((len(split[1]), 0))),
                "plain": _add(plain, table, problem, split, groups is not None),
                "default": _add(default, table, problem, split, groups is not None),
            }
        for name, predict in _models(estimator, table, problem, split, seed).items():
            predicted = {variant: predict(each) for variant, each in added.items()}
            predicted["averaged"] = (predicted["without"] + predicted["default"]) / 2
            for variant in VARIANTS:
                loss = baselines.loss(problem.target.values[split[1]], predicted[variant])
                losses.setdefault(name, {}).setdefault(variant, []).append(loss)
        advance(1)
    arrays = {name: {v: np.array(each) for v, each in own.items()} for name, own in losses.items()}
    loss_name = "log-loss" if n_classes else "RMSE"
    return Evaluation(arrays, loss_name, len(rows), len(available), table.library)


def _add(
    features: NeighborFeatures, table: Table, problem: Problem, split: Split, pass_groups: bool
) -> Added:
    train, test = split
    codes = problem.structure.groups
    own, other = (codes[side] if pass_groups and codes is not None else None for side in split)
    target = problem.target
    if target.n_classes and len(np.unique(target.values[train])) < 2:
        raise ValueError(
            "A fold's training rows hold one class only. More rows of each are needed."
        )
    on_train = features.fit_transform(table.take(train), target.take(train).labels(), groups=own)
    on_test = features.transform(table.take(test), groups=other)
    return list(features.get_feature_names_out()), np.asarray(on_train), np.asarray(on_test)


def _models(
    estimator: Any, table: Table, problem: Problem, split: Split, seed: int
) -> dict[str, Callable[[Added], Floats]]:
    """For each model, a function from added features to predictions for the test rows."""
    train, test = split
    y, n_classes = problem.target.values[train], problem.target.n_classes

    def own(added: Added) -> Floats:
        names, on_train, on_test = added
        fitted = clone(estimator).fit(
            Table(table.take(train)).beside(names, on_train), problem.target.take(train).labels()
        )
        inputs = Table(table.take(test)).beside(names, on_test)
        return baselines.predictions(fitted, inputs, n_classes, np.unique(y).astype(np.int64))

    if estimator is not None:
        return {"estimator": own}
    a, b, categories = baselines.model_inputs(
        problem.metric.schema_, *map(problem.rows.take, split)
    )

    def built_in(make: Callable[..., Any]) -> Callable[[Added], Floats]:
        @serial_libraries()  # on tables of this size, threads wait for each other more than help
        def predict(added: Added) -> Floats:
            with config_context(transform_output="default"):  # whatever the user has set
                fitted = make(categories, y, n_classes, seed).fit(np.hstack([a, added[1]]), y)
                return baselines.predictions(fitted, np.hstack([b, added[2]]), n_classes)

        return predict

    return {"boosting": built_in(baselines.boosting), "linear": built_in(baselines.linear)}

"""`evaluate`: a paired, cross-validated comparison of models with and without the neighbours."""

import warnings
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
from nearkin.modelling.models import Model, Sample, UsersModel
from nearkin.modelling.scoring import Measure, margin
from nearkin.modelling.splits import Split, TooFewRowsError, make_splits, read_splits
from nearkin.runtime.arrays import Floats
from nearkin.runtime.checks import check_count
from nearkin.runtime.messages import InputError, TableWarning, counted, figure
from nearkin.runtime.progress import listening, stage
from nearkin.supervised.base import Problem
from nearkin.supervised.features import NeighborFeatures
from nearkin.table.frames import as_table, make_frame

VARIANTS = {
    "without": "without features",
    "plain": "with plain features",
    "default": "with the features",
    "averaged": "with and without, averaged",
    "blend": "blended",
}
GAIN, HARM, NO_GAIN, UNSURE = "gain", "harm", "no measurable gain", "too few rows to tell"
_BRIEFLY = {NO_GAIN: "no gain", UNSURE: "too few rows"}  # so that a table fits 80 columns

_MIN_CHANGE = 0.005  # smaller than the effect of another random seed
_MIN_ROWS = 100  # on fewer, a model may learn too little to differ from fold to fold
_USEFUL_GAIN = 0.03  # there is no gain only where one of this size is ruled out


@dataclass(frozen=True, repr=False)
class Evaluation:
    """The result of `evaluate`. Printing it gives the table and the verdict.

    Attributes
    ----------
    losses : dict
        `losses[model][variant]` holds the test loss, or score, in each fold. The models are
        "boosting" (for more than ten classes, "forest") and "linear", or "estimator". The variants
        are "without", "plain", "default", "averaged" and, but for the linear model, "blend".
    margins : dict
        `margins[model][variant]` is half the 95% interval of the mean change from "without".
    loss_name : str
        "RMSE" or "log-loss", or what `scoring` measures.
    greater_is_better : bool
        True for a score such as the AUC. A loss such as the MAE is positive, and lower is better.
    n_rows, n_available : int
        The rows used, and the rows with a target of which they are a sample.
    library : str
        That of the frame `table`.
    entity_column : column name or None
        A column of many repeated values, such as customers, that carries much of the target.
    new_entities : Evaluation or None
        If there is such a column, the same for test rows whose value of it training never saw.
    """

    losses: dict[str, dict[str, Floats]]
    margins: dict[str, dict[str, float]]
    loss_name: str
    greater_is_better: bool
    n_rows: int
    n_available: int
    library: str
    entity_column: Hashable | None = None
    new_entities: "Evaluation | None" = None

    def records(self) -> list[dict[str, Any]]:
        """The rows of `table`, as dicts."""
        records = []
        for model, variants in self.losses.items():
            usual = abs(variants["without"].mean()) or 1.0
            for variant, losses in variants.items():
                changes, ddof = (losses - variants["without"]) / usual, min(1, len(losses) - 1)
                record = {
                    "model": model,
                    "features": variant,
                    "loss": float(losses.mean()),
                    "loss_sd": float(losses.std(ddof=ddof)),
                    "ratio": float(1 + changes.mean()),
                    "ratio_sd": float(changes.std(ddof=ddof)),
                    "outcome": "" if variant == "without" else self._outcome(model, variant),
                }
                records.append(record)
        return records

    @property
    def table(self) -> Any:
        """A frame of each model's and variant's mean loss, and its ratio to the loss without.

        Both come with their standard deviation over the folds. `outcome` is "gain", "harm",
        "no measurable gain" or "too few rows to tell".
        """
        records = self.records()
        return make_frame(
            {key: [each[key] for each in records] for key in records[0]}, self.library
        )

    @property
    def verdict(self) -> str:
        """A sentence or two for each model, and what to use."""
        lines = [f"{model.capitalize()}: {self._finding(model)}" for model in self.losses]
        if len(self.losses) > 1:
            pick, word = (max, "Highest") if self.greater_is_better else (min, "Lowest")
            best = pick(self.records(), key=lambda each: each["loss"])
            lines.append(
                f"{word} {self.loss_name}: {best['model']}, {VARIANTS[best['features']]} "
                f"({figure(best['loss'], 4)})."
            )
        if (new := self.new_entities) is not None:
            column = self.entity_column
            lines.insert(0, f"Known values of {column!r}: its values repeat, and tell the target.")
            lines.append(
                f"New values of {column!r}: if you will predict for those, the lines below apply, "
                "and you should declare the column as the group."
            )
            lines += new.verdict.splitlines()
        return "\n".join(lines)

    @property
    def method(self) -> str:
        """How the figures came about, in a line."""
        folds = counted(len(next(iter(self.losses.values()))["without"]), "fold")
        sample = f", sampled from {self.n_available:,}" if self.n_rows < self.n_available else ""
        return f"Test {self.loss_name}, mean ± sd over {folds} of {self.n_rows:,} rows{sample}"

    def _gain(self, model: str, variant: str) -> tuple[float, float]:
        """The gain and its margin, as shares of the loss, or of what a score lacks to 1."""
        without = self.losses[model]["without"].mean()
        change = self.losses[model][variant].mean() - without
        room = abs(1 - without if self.greater_is_better else without) or 1.0
        gain = change if self.greater_is_better else -change
        return gain / room, self.margins[model][variant] / room

    def _outcome(self, model: str, variant: str) -> str:
        gain, noise = self._gain(model, variant)
        if abs(gain) > max(noise, _MIN_CHANGE):
            return GAIN if gain > 0 else HARM
        is_ruled_out = gain + noise < _USEFUL_GAIN and self.n_rows >= _MIN_ROWS
        return NO_GAIN if is_ruled_out else UNSURE

    def _change(self, model: str, variant: str, ending: str = "") -> str:
        """Such as "lower the RMSE by 4.0%", or "raise the AUC from 0.800 to 0.820"."""
        before, after = (self.losses[model][each].mean() for each in ("without", variant))
        verb = f"{'raise' if after > before else 'lower'}{ending} the {self.loss_name}"
        if self.greater_is_better:
            return f"{verb} from {figure(before, 4)} to {figure(after, 4)}"
        return f"{verb} by {abs(self._gain(model, variant)[0]):.1%}"

    def _finding(self, model: str) -> str:
        own, outcome = self.losses[model], self._outcome(model, "default")
        text = {
            NO_GAIN: "no measurable gain from the features.",
            UNSURE: "too few rows to tell whether the features help.",
        }.get(outcome, f"the features {self._change(model, 'default')}.")
        if model == UsersModel.name and np.array_equal(own["default"], own["without"]):
            text += f" Its {self.loss_name} did not change: does it drop the kin_ columns?"
        other = "blend" if "blend" in own else "averaged"
        adds = self._gain(model, other)[0] > self._gain(model, "default")[0] + 0.002
        if self._outcome(model, other) == GAIN and (adds or outcome != GAIN):
            subject = "The blend" if other == "blend" else "Averaging with and without them"
            text += f" {subject} {self._change(model, other, 's')}."
        return text

    def _figures(self) -> list[str]:
        """`table` as aligned lines. A score may be near 0, so its change is no ratio."""
        rows = [("model", "fitted", self.loss_name, "change", "outcome")]
        for each in self.records():
            model, loss, deviation = each["model"], each["loss"], each["loss_sd"]
            change = f"{each['ratio'] - 1:+.1%} ± {each['ratio_sd']:.1%}"
            if self.greater_is_better:
                change = f"{loss - self.losses[model]['without'].mean():+.4f}"
            # Equal losses leave a deviation of rounding error.
            spread = figure(deviation, 2) if deviation > 1e-9 * abs(loss) else 0
            cells = model, VARIANTS[each["features"]], f"{figure(loss, 4)} ± {spread}"
            rows.append(
                (
                    *cells,
                    change if each["outcome"] else "",
                    _BRIEFLY.get(each["outcome"], each["outcome"]),
                )
            )
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        line = "{{:{}}}  {{:{}}}  {{:{}}}  {{:>{}}}  {{}}".format(*widths)
        return [line.format(*row).rstrip() for row in rows]

    def __repr__(self) -> str:
        lines = []
        for values, case in ("known", self), ("new", self.new_entities):
            if case is not None:
                which = f", for {values} values of {self.entity_column!r}"
                lines += [
                    f"{case.method}{which if self.new_entities else ''}.",
                    "",
                    *case._figures(),
                    "",
                ]
        return "\n".join([*lines, self.verdict])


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
    y : array-like of shape (n_rows,)
        Rows without a target are left out.
    estimator : estimator, optional
        Your own regressor, or classifier with `predict_proba`. It gets the columns of `X`, or
        numbers made of them if it refuses those, followed by the features. By default the blend's
        booster and a linear model are tried, which see the columns that the metric compares.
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
    metric, target_type, groups, group_column, time_column
        As for `NeighborFeatures`. No group is on both sides of a split. With times, the later
        half of the rows is tested in blocks, each with a model of the rows before it.
    max_rows : int or None, default=20000
        A longer table is sampled.
    random_state : int, RandomState or None, default=0
    n_jobs : int, default=-1
        Threads for the features and the built-in models.

    Returns
    -------
    Evaluation
        Print it, or read `verdict`, `table` and `losses`.
    """
    table, seed = as_table(X), int(check_random_state(random_state).randint(2**31))
    given = {"metric": metric, "group_column": group_column, "time_column": time_column}
    default = NeighborFeatures(random_state=random_state) if features is None else clone(features)
    default.set_params(n_jobs=n_jobs, keep_columns=False)
    default.set_params(**{name: value for name, value in given.items() if value is not None})
    if target_type != "auto":
        default.set_params(target_type=target_type)
    elif estimator is not None:
        match_target_type(default, estimator)
    problem = default._read(table, y, groups, sample_weight)
    rows = available = np.flatnonzero(~np.isnan(problem.target.values))
    if max_rows is not None and len(rows) > check_count("max_rows", max_rows):
        rows = np.sort(np.random.default_rng(seed).choice(rows, max_rows, replace=False))
    splits = read_splits(cv, X, problem, rows, seed)
    sample, measure = Sample.of(table, problem), Measure(scoring, problem.target)
    for train, test in splits:
        if problem.target.n_classes and np.ptp(problem.target.values[train]) == 0:
            raise InputError("A fold's training rows hold one class only. More of each are needed.")
        measure.check(sample.take(test))

    models: list[Model] = (
        [default_model(problem.target, seed), Linear(seed)]
        if estimator is None
        else [UsersModel(estimator, sample.take(rows), seed)]
    )
    plain = clone(default).set_params(
        features=("nearest", "shares" if problem.target.n_classes else "mean"),
        n_neighbors=5,
        weights="metric",
        target_type="classification" if problem.target.n_classes else "regression",
    )
    with warnings.catch_warnings(action="ignore", category=TableWarning):  # it has been said
        other = plain._read(table, y, groups, sample_weight)
    trial = _Trial(sample, {"plain": (plain, other), "default": (default, problem)}, models, seed)

    def judge(splits: list[Split], description: str) -> Evaluation:
        found = trial.run(splits, measure, description)
        sizes = len(rows), len(available)
        return Evaluation(*found, measure.name, measure.greater_is_better, *sizes, table.library)

    result = judge(splits, "Cross-validating")
    if (j := problem.take(rows).entity_column) is None:
        return result
    # The features stay as they are, to show what they do for new entities if not told of them.
    splits = read_splits(cv if isinstance(cv, int) else None, X, _grouped(problem, j), rows, seed)
    return replace(
        result,
        entity_column=problem.metric.space_.schema.used[j].name,
        new_entities=judge(splits, "Cross-validating on new entities"),
    )


def _grouped(problem: Problem, j: int) -> Problem:
    """With the values of a column as its groups. A row that lacks one keeps its unit."""
    cells, structure = problem.rows.values[:, j], problem.structure
    groups = np.where(
        np.isnan(cells), -1 - structure.units, np.unique(cells, return_inverse=True)[1]
    )
    return replace(problem, structure=replace(structure, groups=groups, units=groups))


def match_target_type(features: NeighborFeatures, estimator: Any) -> None:
    """A classifier or a regressor settles what the target is."""
    if is_classifier(estimator) or is_regressor(estimator):
        features.set_params(
            target_type="regression" if is_regressor(estimator) else "classification"
        )


def _inner_splits(problem: Problem, n_splits: int, seed: int) -> list[Split]:
    try:
        return make_splits(problem, n_splits, seed)
    except TooFewRowsError:
        # Too few groups or times. These splits only stop and weigh the models, so rows will do.
        units = np.arange(len(problem.rows))
        structure = replace(problem.structure, groups=None, times=None, units=units)
        return make_splits(replace(problem, structure=structure), n_splits, seed)


@dataclass(frozen=True)
class _Trial:
    """All that is fitted anew in each split."""

    sample: Sample
    features: dict[str, tuple[NeighborFeatures, Problem]]
    models: list[Model]
    seed: int

    def run(self, splits: list[Split], measure: Measure, description: str) -> tuple[Any, Any]:
        """The `losses` and the `margins` of an `Evaluation`."""
        advance = stage(description, len(splits))
        scores: dict[tuple[str, str], list[float]] = defaultdict(list)
        noisy: dict[tuple[str, str], list[float]] = defaultdict(list)
        for split in splits:
            test = self.sample.take(split[1])
            with listening(None):
                sides = self._sides(split)
                for model in self.models:
                    for variant, predicted in self._predictions(model, sides).items():
                        scores[model.name, variant].append(measure(test, predicted))
                        noisy[model.name, variant] += measure.replicates(
                            test, predicted, len(splits)
                        )
            advance(1)
        tested = np.concatenate([test for _, test in splits])
        repeats = len(tested) / len(np.unique(tested))
        losses: dict[str, dict[str, Floats]] = {model.name: {} for model in self.models}
        margins: dict[str, dict[str, float]] = {model.name: {} for model in self.models}
        for (name, variant), values in scores.items():
            losses[name][variant] = np.array(values)
            changes = np.subtract(noisy[name, variant], noisy[name, "without"])
            margins[name][variant] = margin(changes, repeats)
        return losses, margins

    def _sides(self, split: Split) -> dict[str, tuple[Sample, Sample]]:
        """For each variant, the training and the test rows with its features."""
        train, test = map(self.sample.take, split)
        sides = {"without": (train, test)}
        for variant, (features, problem) in self.features.items():
            on_train = features._fit(problem.take(split[0]))
            on_test = features._held_out(problem.take(split[1]))
            names = features.get_feature_names_out()
            sides[variant] = train.adding(names, on_train), test.adding(names, on_test)
        return sides

    def _predictions(
        self, model: Model, sides: dict[str, tuple[Sample, Sample]]
    ) -> dict[str, Floats]:
        predicted, blended = {}, {}
        if not isinstance(model, Linear):
            (train, test), features = sides["default"], self.features["default"][0]
            inner, n_jobs = _inner_splits(train.problem, features.cv, self.seed), features.n_jobs
            stack = Ensemble.fit(model, train, inner, n_jobs)
            members = stack.members(test.inputs)
            rows, times = test.inputs.rows, test.problem.structure.times
            blended["blend"] = features._model.toward_copies(rows, times, stack.combine(members))
            if not isinstance(model, UsersModel):  # the booster is a mean over folds on its own too
                predicted = {"without": members[MODEL], "default": members[WITH_FEATURES]}
                train, test = sides["plain"]
                predicted["plain"] = Bag(model, train, inner, n_jobs).predict(test.inputs)
        predicted = predicted or {
            variant: model.fitted(train).predict(test.inputs)
            for variant, (train, test) in sides.items()
        }
        averaged = (predicted["without"] + predicted["default"]) / 2
        return {variant: predicted[variant] for variant in sides} | {"averaged": averaged} | blended

"""`nearkin features` and `predict`."""

from dataclasses import replace
from typing import Any

import polars as pl

from nearkin.cli.commands import Features, Predict
from nearkin.cli.estimators import EstimatorCommand, metric_of
from nearkin.cli.options import FeatureOptions, given
from nearkin.cli.reading import cells_of, label_name, read_first, read_like
from nearkin.cli.terminal import NAMES_SHOWN, plain, show, show_notices, show_status
from nearkin.files.reading import FileTable
from nearkin.metrics.gower import Gower
from nearkin.runtime.messages import counted, figure, first_few
from nearkin.supervised.base import NeighborEstimator
from nearkin.supervised.features import NeighborFeatures
from nearkin.supervised.predictors import NeighborClassifier, NeighborRegressor
from nearkin.table.estimator import INTERVAL, PREDICTION, class_labels
from nearkin.table.schema import Schema


class FeaturesCommand(EstimatorCommand[Features]):
    task = "Learning from the target"

    def open(self) -> None:
        options = self.options
        self.open_outputs(options.file, options.test, keep_formulas=options.keep_formulas)
        self.output = self.outputs.table(options.out)
        if options.test_out:
            self.test_output = self.outputs.table(options.test_out, "--test-out")
        self.open_model_file(options.save)

    def read(self) -> None:
        options = self.options
        self.table = read_first(options.file, options)
        self.test = read_like(options.test, self.table, options) if options.test else None
        self.model = features_of(options, self.table)
        names = self.model.new_column_names(self.table.training_table, self.table.role("target"))
        self.output.check(self.table, names)
        if self.test is not None:
            self.test_output.check(self.test, names)

    def work(self) -> None:
        self.new = self.model.fit_new_columns(self.table.training_table, self.table.role("target"))

    def write(self) -> None:
        self.output.write(self.table, self.new)
        if self.test is not None:
            self.test_output.write(self.test, self.model.new_columns(self.test.inputs))
        self.write_model(self.model)

    def show(self) -> None:
        show_learning(self.model, self.table)


def features_of(options: FeatureOptions, table: FileTable) -> NeighborFeatures:
    """Unfitted features for `table.inputs` and `table.role("target")`."""
    return NeighborFeatures(
        metric=metric_of(options, table, supervised=True),
        group_column=table.roles.get("group"),
        time_column=table.roles.get("time"),
        **given(
            features=options.features,
            n_neighbors=options.n_neighbors,
            weights=options.weights,
            target_type=options.target_type,
        ),
        **options.running,
    )


def show_learning(estimator: NeighborFeatures, table: FileTable) -> None:
    """Print how the target was taken, the largest learned weights and the new columns."""
    target = table.typed.get_column(table.roles["target"])
    text = _target_text(estimator, target, is_guess=estimator.target_type == "auto")
    if hasattr(estimator, "classes_") and "kin_estimate" in estimator.get_feature_names_out():
        text += f" kin_estimate is the log-odds of {plain(_labels(estimator)[1], 30)}."
    show_status(text)
    if target.has_nulls():
        show_status(
            f"  {counted(target.null_count(), 'row')} without a target: "
            "given features, but nobody's neighbour."
        )
    n_blind = estimator.n_blind_rows_
    if n_blind:
        show_status(
            f"  {counted(n_blind, 'row')} had no earlier row or other group to see, and got "
            "the prior of the earliest other rows, if there were any."
        )
    if estimator.weights == "learn" and isinstance(estimator.metric_, Gower):
        shares = list(estimator.metric_.shares().items())
        shown = [f"{plain(name, 30)} {share:.0%}" for name, share in shares[:NAMES_SHOWN]]
        largest = "Largest learned" if len(shares) > NAMES_SHOWN else "Learned"
        show_status(f"{largest} weights: {', '.join(shown)}.")


def _target_text(estimator: NeighborEstimator, target: pl.Series, *, is_guess: bool) -> str:
    """Return how the target was taken."""
    if not hasattr(estimator, "classes_"):
        return f"Target {plain(target.name, 30)}: regression."
    labels = [plain(label, 20) for label in _labels(estimator)]
    text = f"Target {plain(target.name, 30)}: {len(labels):,} classes ({first_few(labels)})."
    if target.dtype.is_numeric() and len(labels) > 2 and is_guess:
        text += " For amounts, use --target-type regression."
    return text


def _labels(estimator: NeighborEstimator) -> list[str]:
    return pl.Series(class_labels(estimator.classes_)).cast(str).to_list()


class PredictCommand(EstimatorCommand[Predict]):
    task = "Learning from the target"

    def open(self) -> None:
        options = self.options
        self.open_outputs(options.file, options.new, keep_formulas=options.keep_formulas)
        self.output = self.outputs.table(options.out)
        self.open_model_file(options.save)

    def read(self) -> None:
        self.table = read_first(self.options.file, self.options)
        self.new_rows = read_like(self.options.new, _without_group(self.table), self.options)
        self.output.check(self.new_rows, [PREDICTION])

    def work(self) -> None:
        table = self.table
        self.model = _predictor(self.options, table)
        self.target = table.shown(table.roles["target"])
        labels = cells_of(table, label_name(table))
        if labels is None:
            labels = pl.Series(range(1, len(table) + 1))
        rows = table.training_table
        is_known = self.target.is_not_null()
        if not is_known.all():
            rows = table.with_fields(table.inputs.filter(is_known))
        self.model.fit(rows, self.target.drop_nulls(), labels=labels.filter(is_known))

    def write(self) -> None:
        self.write_rows(self.output, self.model, self.new_rows, "Predicting")
        self.write_model(self.model)

    def show(self) -> None:
        model = self.model
        show_status(_target_text(model, self.target, is_guess=self.options.target_type is None))
        if self.target.has_nulls():
            rows = counted(self.target.null_count(), "training row")
            show_notices([f"left out {rows} without a target."])
        _show_scores(model, self.options)
        if isinstance(model, NeighborRegressor) and INTERVAL[0] in self.output.added:
            show(f"kin_low to kin_high should hold {100 * model.coverage:g}% of the true values.")
        elif isinstance(model, NeighborRegressor):
            show_notices(["there are too few training rows for a range."])
        if model.n_comparables:
            name = label_name(self.table)
            named = f"their {plain(name, 30)}" if name else "their row numbers"
            show(f"Comparables are rows of {plain(self.options.file.name, 60)}, named by {named}.")


def _without_group(table: FileTable) -> FileTable:
    """Groups shape only the folds, so new rows need none."""
    roles = table.roles
    group = roles.pop("group", None)
    fields = (each for each in table.schema.fields if each.name != group or group in roles.values())
    return replace(table, schema=Schema(tuple(fields), roles))


def _predictor(options: Predict, table: FileTable) -> NeighborRegressor | NeighborClassifier:
    """Unfitted, and of the type that `features` would take the target for."""
    shared: dict[str, Any] = {
        "metric": metric_of(options, table, supervised=True),
        "group_column": table.roles.get("group"),
        "time_column": table.roles.get("time"),
        **given(weights=options.weights),
        **options.running,
    }
    features = NeighborFeatures(**shared, **given(target_type=options.target_type))
    shared |= given(n_comparables=options.comparables)
    if features.resolve_target_type(table.training_table, table.role("target")) == "regression":
        return NeighborRegressor(**shared, **given(coverage=options.coverage))
    if options.coverage is not None:
        raise ValueError(
            "--coverage applies to a number, but the target is read as classes. Leave it out, or "
            "use --target-type regression."
        )
    return NeighborClassifier(**shared)


def _show_scores(model: NeighborRegressor | NeighborClassifier, options: Predict) -> None:
    scores = model.cv_scores_
    if not scores:
        show_notices(["no row could be held out, so the error is not known."])
        return
    rows = counted(int(scores["n_rows"]), "later row" if options.time else "row")
    heading = f"Cross-validated on {rows}"
    if options.group:
        heading += " of unseen groups"
    if isinstance(model, NeighborClassifier):
        show(f"{heading}: {scores['accuracy']:.1%} right, log-loss {scores['log_loss']:.3f}.")
        show(f"Always saying the commonest class is {scores['baseline_accuracy']:.1%} right.")
    else:
        mae = figure(scores["mae"], 3)
        show(f"{heading}: off by {mae} on average, RMSE {figure(scores['rmse'], 3)}.")
        show(f"Always saying the median is off by {figure(scores['baseline_mae'], 3)}.")

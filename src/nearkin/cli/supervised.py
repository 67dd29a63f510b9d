"""`nearkin features` and `predict`."""

from dataclasses import replace
from typing import Any

import polars as pl

from nearkin.cli.commands import Features, Predict
from nearkin.cli.estimators import metric_of, working
from nearkin.cli.options import FeatureOptions, given
from nearkin.cli.reading import cells_of, label_name, read_first, read_like
from nearkin.cli.terminal import NAMES_SHOWN, plain, show, show_notices, show_status
from nearkin.cli.writing import Results
from nearkin.files.applying import block_columns
from nearkin.files.reading import FileTable
from nearkin.metrics.gower import Gower
from nearkin.runtime.messages import counted, figure, first_few
from nearkin.supervised.base import NeighborEstimator
from nearkin.supervised.features import NeighborFeatures
from nearkin.supervised.predictors import NeighborClassifier, NeighborRegressor
from nearkin.table.estimator import INTERVAL, PREDICTION, class_labels
from nearkin.table.schema import Schema


def features(options: Features) -> None:
    with Results(options.file, options.test, keep_formulas=options.keep_formulas) as outputs:
        train_output = outputs.table(options.out)
        test_output = outputs.table(options.test_out, "--test-out") if options.test_out else None
        save = outputs.model(options.save)
        table = read_first(options.file, options)
        new_rows = read_like(options.test, table, options) if options.test else None
        estimator = features_of(options, table)
        names = estimator.new_column_names(table.inputs, table.role("target"))
        train_output.check(table, names)
        if new_rows and test_output:
            test_output.check(new_rows, names)
        with working("Learning from the target"):
            train_output.write(table, estimator.fit_new_columns(table.inputs, table.role("target")))
            if new_rows and test_output:
                test_output.write(new_rows, estimator.new_columns(new_rows.inputs))
            save(estimator)
    show_learning(estimator, table)
    outputs.show()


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
    if n_blind := estimator.n_blind_rows_:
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


def predict(options: Predict) -> None:
    with Results(options.file, options.new, keep_formulas=options.keep_formulas) as outputs:
        output = outputs.table(options.out)
        save = outputs.model(options.save)
        table = read_first(options.file, options)
        new_rows = read_like(options.new, _without_group(table), options)
        output.check(new_rows, [PREDICTION])
        model, target = _predictor(options, table), table.shown(str(table.roles["target"]))
        labels, is_known = cells_of(table, label_name(table)), target.is_not_null()
        labels = pl.Series(range(1, len(table) + 1)) if labels is None else labels
        with working("Learning from the target"):
            model.fit(
                table.inputs.filter(is_known), target.drop_nulls(), labels=labels.filter(is_known)
            )
        with working("Predicting", stages=False):
            for block, new in block_columns(model, [new_rows]):
                output.write(block, new)
            save(model)
    show_status(_target_text(model, target, is_guess=options.target_type is None))
    if target.has_nulls():
        show_notices([f"left out {counted(target.null_count(), 'training row')} without a target."])
    _show_scores(model, options)
    if isinstance(model, NeighborRegressor) and INTERVAL[0] in output.added:
        show(f"kin_low to kin_high should hold {100 * model.coverage:g}% of the true values.")
    elif isinstance(model, NeighborRegressor):
        show_notices(["there are too few training rows for a range."])
    if model.n_comparables:
        name = label_name(table)
        named = f"their {plain(name, 30)}" if name else "their row numbers"
        show(f"Comparables are rows of {plain(options.file.name, 60)}, named by {named}.")
    outputs.show()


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
    if features.resolve_target_type(table.inputs, table.role("target")) == "regression":
        return NeighborRegressor(**shared, **given(coverage=options.coverage))
    if options.coverage is not None:
        raise ValueError(
            "--coverage applies to a number, but the target is read as classes. Leave it out, or "
            "use --target-type regression."
        )
    return NeighborClassifier(**shared)


def _show_scores(model: NeighborRegressor | NeighborClassifier, options: Predict) -> None:
    if not (scores := model.cv_scores_):
        show_notices(["no row could be held out, so the error is not known."])
        return
    rows = counted(int(scores["n_rows"]), "later row" if options.time else "row")
    heading = f"Cross-validated on {rows}{' of unseen groups' if options.group else ''}"
    if isinstance(model, NeighborClassifier):
        show(f"{heading}: {scores['accuracy']:.1%} right, log-loss {scores['log_loss']:.3f}.")
        show(f"Always saying the commonest class is {scores['baseline_accuracy']:.1%} right.")
    else:
        mae, rmse, baseline = (figure(scores[name], 3) for name in ("mae", "rmse", "baseline_mae"))
        show(f"{heading}: off by {mae} on average, RMSE {rmse}.")
        show(f"Always saying the median is off by {baseline}.")

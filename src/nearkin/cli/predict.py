"""`nearkin predict`."""

from dataclasses import replace
from typing import Any

import polars as pl

from nearkin.cli.commands import Predict
from nearkin.cli.estimators import metric_of, working
from nearkin.cli.features import target_text
from nearkin.cli.options import given
from nearkin.cli.reading import cells_of, label_name, read_first, read_like
from nearkin.cli.terminal import plain, show, show_notices, show_status
from nearkin.cli.writing import block_columns, show_writing
from nearkin.files.outputs import Outputs
from nearkin.files.reading import FileTable
from nearkin.runtime.messages import counted, figure
from nearkin.storage import save
from nearkin.supervised.features import NeighborFeatures
from nearkin.supervised.predictors import NeighborClassifier, NeighborRegressor
from nearkin.table.estimator import INTERVAL, PREDICTION
from nearkin.table.schema import Schema

Predictor = NeighborRegressor | NeighborClassifier


def predict(options: Predict) -> None:
    with Outputs(options.file, options.new, keep_formulas=options.keep_formulas) as outputs:
        output = outputs.table(options.out)
        model_draft = outputs.file(options.save, "--save") if options.save else None
        table = read_first(options.file, options)
        new_rows = read_like(options.new, _without_group(table), options)
        output.check(new_rows, [PREDICTION])
        model, target = _predictor(options, table), table.typed[table.roles["target"]]
        labels, is_known = cells_of(table, label_name(table)), target.is_not_null()
        labels = pl.Series(range(1, len(table) + 1)) if labels is None else labels
        with working("Learning from the target"):
            model.fit(
                table.inputs.filter(is_known), target.drop_nulls(), labels=labels.filter(is_known)
            )
        with working("Predicting", stages=False):
            for block, new in block_columns(model, [new_rows]):
                output.write(block, new)
            if model_draft:
                save(model, model_draft)
    show_status(target_text(model, target, is_guess=options.target_type is None))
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
    show_writing(outputs, output, model=options.save)


def _without_group(table: FileTable) -> FileTable:
    """Groups shape only the folds, so new rows need none."""
    roles = table.roles
    group = roles.pop("group", None)
    fields = (each for each in table.schema.fields if each.name != group or group in roles.values())
    return replace(table, schema=Schema(tuple(fields), roles))


def _predictor(options: Predict, table: FileTable) -> Predictor:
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


def _show_scores(model: Predictor, options: Predict) -> None:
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

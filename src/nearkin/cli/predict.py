"""`nearkin predict`."""

from dataclasses import replace
from typing import Any

import polars as pl

from nearkin.cli.commands import Predict
from nearkin.cli.estimators import EstimatorCommand, metric_of
from nearkin.cli.features import target_text
from nearkin.cli.options import given
from nearkin.cli.reading import cells_of, label_name, read_first, read_like, row_title
from nearkin.cli.restrictions import restrictions_of
from nearkin.cli.terminal import plain, show, show_notices, show_status
from nearkin.files.reading import FileTable
from nearkin.modelling.blend import BlendClassifier, BlendRegressor
from nearkin.modelling.splits import TooFewRowsError
from nearkin.runtime.messages import counted, figure, option, quoted
from nearkin.supervised.features import NeighborFeatures
from nearkin.supervised.new_columns import amount_columns
from nearkin.supervised.predicting import NumberPredictor, Predictor
from nearkin.supervised.predictors import NeighborClassifier, NeighborRegressor
from nearkin.supervised.surprises import find_surprises
from nearkin.table.estimator import INTERVAL, PREDICTION
from nearkin.table.schema import Schema

_SURPRISES_SHOWN = 5


class PredictCommand(EstimatorCommand[Predict]):
    """Without a second file, the rows to predict are the training file's own."""

    task = "Learning from the target"

    def open(self) -> None:
        options = self.options
        self.open_outputs(options.file, options.new, keep_formulas=options.keep_formulas)
        self.output = self.outputs.table(options.out)
        self.open_model_file(options.save)

    def read(self) -> None:
        options = self.options
        self.table = read_first(options.file, options)
        self.asked = self.table
        if options.new is not None:
            self.asked = read_like(options.new, _without_group(self.table), options)
        self.output.check(self.asked, [PREDICTION])

    def work(self) -> None:
        table = self.table
        self.target = table.shown(table.roles["target"])
        labels = cells_of(table, label_name(table))
        if labels is None:
            labels = pl.Series(range(1, len(table) + 1))
        rows = table.training_table
        is_known = self.target.is_not_null()
        if not is_known.all():
            rows = table.with_fields(table.inputs.filter(is_known))
        targets = self.target.drop_nulls()
        labels = labels.filter(is_known)

        blend, neighbors_alone = _models(self.options, table)
        try:
            self.model = blend.fit(rows, targets, labels=labels)
        except TooFewRowsError:  # to test a booster on
            self.model = neighbors_alone.fit(rows, targets, labels=labels)

        self.known = self.asked.role("target")
        if self.known is not None and self.known.is_null().all():
            self.known = None
        self.new = self.model.new_columns(self.asked.inputs, y=self.known)

    def write(self) -> None:
        if isinstance(self.model, NumberPredictor):
            target = self.table.roles["target"]
            self.output.format_like(self.table, target, amount_columns(self.new.columns))
        self.output.write(self.asked, self.new)
        self.write_model(self.model)

    def show(self) -> None:
        model = self.model
        show_status(target_text(model, self.target, is_guess=self.options.target_type is None))
        if self.target.has_nulls():
            rows = counted(self.target.null_count(), "training row")
            show_notices([f"left out {rows} without a target."])
        _show_scores(model, self.options)
        if isinstance(model, NumberPredictor) and INTERVAL[0] in self.output.added:
            show(f"kin_low to kin_high should hold {100 * model.coverage:g}% of the true values.")
        elif isinstance(model, NumberPredictor):
            show_notices(["there are too few training rows for a range."])
        if model.n_comparables:
            name = label_name(self.table)
            named = f"their {plain(name, 30)}" if name else "their row numbers"
            show(f"Comparables are rows of {plain(self.options.file.name, 60)}, named by {named}.")
        if self.known is not None:
            self._show_surprises(self.known)

    def _show_surprises(self, known: pl.Series) -> None:
        found = find_surprises(self.model, self.asked.inputs, known, self.new)
        if found.n_training_rows:
            rows = counted(found.n_training_rows, "row")
            show(f"{rows} of the training file: each is predicted without its own target.")
        if not len(found.rows):
            return
        is_number = isinstance(self.model, NumberPredictor)
        what = "outside their range" if is_number else "of another class than predicted"
        judged = counted(found.n_judged, "later row" if self.options.time else "row")
        show(f"{len(found.rows):,} of {judged} are {what}. The most surprising:")
        for row in found.rows[:_SURPRISES_SHOWN].tolist():
            actual = _short(float(known[row]) if is_number else known[row])
            expected = _short(self.new[row, PREDICTION])
            if is_number:
                expected += f" ({' to '.join(_short(self.new[row, end]) for end in INTERVAL)})"
            show(f"  {row_title(self.asked, row)}: {actual}, predicted {expected}")


def _short(value: Any) -> str:
    return figure(value, 4) if isinstance(value, float) else plain(value, 30)


def _without_group(table: FileTable) -> FileTable:
    """Groups shape only the folds, so new rows need none."""
    roles = table.roles
    group = roles.pop("group", None)
    fields = (each for each in table.schema.fields if each.name != group or group in roles.values())
    return replace(table, schema=Schema(tuple(fields), roles))


def _models(options: Predict, table: FileTable) -> tuple[Predictor, Predictor]:
    """The unfitted blend and predictor, of the type that `features` would take the target for."""
    shared: dict[str, Any] = {
        "metric": metric_of(options, table, supervised=True),
        "group_column": table.roles.get("group"),
        "time_column": table.roles.get("time"),
        **given(weights=options.weights),
        **options.running,
    }
    features = NeighborFeatures(**shared, **given(target_type=options.target_type))
    shared |= given(n_comparables=options.comparables, n_reasons=options.explain)
    shared |= _restrictions(options, table)
    if features.resolve_target_type(table.training_table, table.role("target")) == "regression":
        shared |= given(coverage=options.coverage)
        return BlendRegressor(**shared), NeighborRegressor(**shared)
    if options.coverage is not None:
        raise ValueError(
            "--coverage applies to a number, but the target is read as classes. Leave it out, or "
            "use --target-type regression."
        )
    return BlendClassifier(**shared), NeighborClassifier(**shared)


def _restrictions(options: Predict, table: FileTable) -> dict[str, Any]:
    """`same`, `before` and `within`, which have to name columns that the model keeps."""
    only = restrictions_of(options, table)
    for name in only.columns:
        if name not in table.compared:
            remedy = option("--weight", f"{name}=0")
            raise ValueError(
                f"Column {quoted(name)} is not compared, so it cannot restrict the comparables. "
                f"To keep it for that alone, give it no role, and {remedy} "
                "in place of any --ignore."
            )
    return {"same": only.same or (), "before": only.before, "within": only.within or None}


def _show_scores(model: Predictor, options: Predict) -> None:
    scores = model.cv_scores_
    if not scores:
        show_notices(["no row could be held out, so the error is not known."])
        return
    rows = counted(int(scores["n_rows"]), "later row" if options.time else "row")
    heading = f"Cross-validated on {rows}"
    if options.group:
        heading += " of unseen groups"
    if isinstance(model, NumberPredictor):
        mae = figure(scores["mae"], 3)
        show(f"{heading}: off by {mae} on average, RMSE {figure(scores['rmse'], 3)}.")
        show(f"Always saying the median is off by {figure(scores['baseline_mae'], 3)}.")
        return
    show(f"{heading}: {scores['accuracy']:.1%} right, log-loss {scores['log_loss']:.3f}.")
    show(f"Always saying the commonest class is {scores['baseline_accuracy']:.1%} right.")
    if "auc" in scores:
        show(
            f"AUC {scores['auc']:.3f} and average precision {scores['average_precision']:.3f}; "
            f"chance gives 0.500 and {scores['baseline_average_precision']:.3f}."
        )

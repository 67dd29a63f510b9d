"""`nearkin features`."""

import polars as pl

from nearkin.cli.commands import Features
from nearkin.cli.estimators import EstimatorCommand, metric_of
from nearkin.cli.options import FeatureOptions, given
from nearkin.cli.reading import read_first, read_like
from nearkin.cli.terminal import NAMES_SHOWN, plain, show_status
from nearkin.files.reading import FileTable
from nearkin.metrics.gower import Gower
from nearkin.runtime.messages import counted, first_few
from nearkin.supervised.base import NeighborEstimator
from nearkin.supervised.features import NeighborFeatures
from nearkin.table.estimator import class_labels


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
    text = target_text(estimator, target, is_guess=estimator.target_type == "auto")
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


def target_text(estimator: NeighborEstimator, target: pl.Series, *, is_guess: bool) -> str:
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

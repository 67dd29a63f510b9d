"""`nearkin features`."""

import polars as pl

from nearkin.cli.commands import Features
from nearkin.cli.estimators import features_of, working
from nearkin.cli.reading import read_first, read_like
from nearkin.cli.terminal import NAMES_SHOWN, first_few, plain, show_status
from nearkin.cli.writing import show_writing
from nearkin.files.outputs import Outputs
from nearkin.files.reading import FileTable
from nearkin.metrics.gower import Gower
from nearkin.runtime.messages import counted
from nearkin.storage import save
from nearkin.supervised.base import NeighborEstimator
from nearkin.supervised.features import NeighborFeatures
from nearkin.table.estimator import class_labels


def features(options: Features) -> None:
    with Outputs(options.file, options.test, keep_formulas=options.keep_formulas) as outputs:
        train_output = outputs.table(options.out)
        test_output = outputs.table(options.test_out, "--test-out") if options.test_out else None
        model_draft = outputs.file(options.save, "--save") if options.save else None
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
            if model_draft:
                save(estimator, model_draft)
    show_learning(estimator, table)
    show_writing(outputs, train_output, test_output, model=options.save)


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

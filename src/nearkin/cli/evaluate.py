"""`nearkin evaluate`."""

from typing import TYPE_CHECKING, Annotated

import typer

from nearkin.cli.options import InputFile, Reading
from nearkin.cli.summary import show_reading
from nearkin.cli.supervised import Learning
from nearkin.cli.terminal import progress, show, show_table
from nearkin.cli.work import working
from nearkin.runtime.messages import figure

if TYPE_CHECKING:
    from nearkin.supervised.evaluation import Evaluation


def evaluate(
    file: InputFile,
    folds: Annotated[
        int, typer.Option(metavar="N", min=2, max=100, help="How many folds to test on.")
    ] = 5,
    max_rows: Annotated[
        int, typer.Option(metavar="N", min=10, help="A longer table is sampled.")
    ] = 20_000,
    *,
    training: Learning,
    reading: Reading,
) -> None:
    """Measure whether the features improve a boosting and a linear model on this table."""
    from nearkin.supervised import evaluation

    with progress(f"Reading {file.name}"):
        table = training.read(file, reading)
    show_reading(table)
    with working("Cross-validating"):
        result = evaluation.evaluate(
            table.inputs,
            table.role("target"),
            cv=folds,
            features=training.estimator(table),
            max_rows=max_rows,
            random_state=training.seed,
            n_jobs=training.jobs,
        )
    _show_result(result)


def _show_result(result: "Evaluation") -> None:
    from nearkin.supervised.evaluation import VARIANTS

    show(f"{result.method}.")
    show()
    show_table(
        ["model", "fitted", result.loss_name, "change", "outcome"],
        (
            [
                each["model"],
                VARIANTS[each["features"]],
                _with_spread(each["loss"], each["loss_sd"]),
                f"{each['ratio'] - 1:+.1%} ± {each['ratio_sd']:.1%}" if each["outcome"] else None,
                each["outcome"].replace("no measurable gain", "within noise"),
            ]
            for each in result.records()
        ),
        right=["change"],
    )
    show()
    for line in result.verdict.splitlines():
        show(line)


def _with_spread(mean: float, deviation: float) -> str:
    # Equal losses leave a deviation of rounding error.
    return f"{figure(mean, 4)} ± {figure(deviation, 2) if deviation > 1e-9 * mean else 0}"

"""`nearkin evaluate`."""

from nearkin.cli.commands import Evaluate
from nearkin.cli.estimators import features_of, working
from nearkin.cli.options import given
from nearkin.cli.reading import read_first
from nearkin.cli.terminal import show, show_table
from nearkin.runtime.messages import figure
from nearkin.supervised import evaluation


def evaluate(options: Evaluate) -> None:
    table = read_first(options.file, options)
    with working("Cross-validating"):
        result = evaluation.evaluate(
            table.inputs,
            table.role("target"),
            features=features_of(options, table),
            **given(cv=options.folds, max_rows=options.max_rows),
            **options.running,
        )
    _show_result(result)


def _show_result(result: evaluation.Evaluation) -> None:
    show(f"{result.method}.")
    show()
    show_table(
        ["model", "fitted", result.loss_name, "change", "outcome"],
        (
            [
                each["model"],
                evaluation.VARIANTS[each["features"]],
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

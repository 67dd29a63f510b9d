"""`nearkin evaluate`."""

from typing import Any

from nearkin.cli.commands import Evaluate
from nearkin.cli.estimators import features_of, working
from nearkin.cli.options import given
from nearkin.cli.reading import read_first
from nearkin.cli.terminal import show, show_table
from nearkin.modelling import evaluation
from nearkin.runtime.messages import figure

_SHORT_OUTCOMES = {evaluation.NO_GAIN: "no gain", evaluation.UNSURE: "too few rows"}


def evaluate(options: Evaluate) -> None:
    table = read_first(options.file, options)
    with working("Cross-validating"):
        result = evaluation.evaluate(
            table.inputs,
            table.role("target"),
            features=features_of(options, table),
            **given(cv=options.folds, scoring=options.scoring, max_rows=options.max_rows),
            **options.running,
        )
    for heading, case in result._cases():
        show(f"{heading}.")
        show()
        _show_figures(case)
        show()
    for line in result.verdict.splitlines():
        show(line)


def _show_figures(result: evaluation.Evaluation) -> None:
    def change(each: dict[str, Any]) -> str:
        if not result.greater_is_better:
            return f"{each['ratio'] - 1:+.1%} ± {each['ratio_sd']:.1%}"
        losses = result.losses[each["model"]]  # a score may be near 0, so a ratio says little
        return f"{each['loss'] - losses['without'].mean():+.4f}"

    show_table(
        ["model", "fitted", result.loss_name, "change", "outcome"],
        (
            [
                each["model"],
                evaluation.VARIANTS[each["features"]],
                _with_spread(each["loss"], each["loss_sd"]),
                change(each) if each["outcome"] else None,
                _SHORT_OUTCOMES.get(each["outcome"], each["outcome"]),
            ]
            for each in result.records()
        ),
        right=["change"],
    )


def _with_spread(mean: float, deviation: float) -> str:
    # Equal losses leave a deviation of rounding error.
    return f"{figure(mean, 4)} ± {figure(deviation, 2) if deviation > 1e-9 * abs(mean) else 0}"

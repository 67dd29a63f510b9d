"""`nearkin evaluate`, apart from `features` because its models take long to import."""

from nearkin.cli.commands import Evaluate
from nearkin.cli.estimators import working
from nearkin.cli.options import given
from nearkin.cli.reading import read_first
from nearkin.cli.supervised import features_of
from nearkin.cli.terminal import show
from nearkin.modelling import evaluation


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
    for line in str(result).splitlines():
        show(line)

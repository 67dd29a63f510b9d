"""`nearkin evaluate`, apart from `features` because its models take long to import."""

from nearkin.cli.commands import Evaluate
from nearkin.cli.estimators import EstimatorCommand
from nearkin.cli.features import features_of
from nearkin.cli.options import given
from nearkin.cli.reading import read_first
from nearkin.cli.terminal import show
from nearkin.modelling import evaluation


class EvaluateCommand(EstimatorCommand[Evaluate]):
    task = "Cross-validating"

    def read(self) -> None:
        self.table = read_first(self.options.file, self.options)

    def work(self) -> None:
        options = self.options
        self.result = evaluation.evaluate(
            self.table.training_table,
            self.table.role("target"),
            features=features_of(options, self.table),
            **given(cv=options.folds, scoring=options.scoring, max_rows=options.max_rows),
            **options.running,
        )

    def show(self) -> None:
        for line in str(self.result).splitlines():
            show(line)

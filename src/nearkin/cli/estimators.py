"""What the commands that run an estimator share: its metric, its progress and its saved model."""

from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import polars as pl

from nearkin.cli.options import DistanceOptions, MetricOptions, given
from nearkin.cli.skeleton import Command, OwnOptions
from nearkin.cli.terminal import Bar, progress, show_status
from nearkin.files.applying import block_columns
from nearkin.files.outputs import TableOutput
from nearkin.files.reading import FileTable
from nearkin.metrics.base import Metric
from nearkin.metrics.cosine_jaccard import CosineJaccard
from nearkin.metrics.estimator import with_emphasis
from nearkin.metrics.gower import Gower
from nearkin.runtime.compiler import on_first_compile
from nearkin.runtime.messages import option, quoted
from nearkin.runtime.progress import listening
from nearkin.storage import save
from nearkin.table.estimator import ColumnMaker
from nearkin.table.fields import Kind

_COMPILING = "Compiling for this machine. The first run of each job takes some seconds longer."


@contextmanager
def working(description: str, *, stages: bool = True) -> Iterator[Bar]:
    """Show the library's stages in a progress bar, and say if nothing is compiled yet.

    `description` is shown until the first stage begins. Without `stages`, the caller describes
    the work itself.
    """
    with progress(description) as bar:
        listener = bar.stage if stages else None
        with listening(listener), on_first_compile(lambda: bar.say(_COMPILING)):
            yield bar


class EstimatorCommand(Command[OwnOptions]):
    """A command that runs an estimator, and may save it.

    Attributes
    ----------
    shows_stages : bool
        Whether the progress bar follows the library's stages.
    """

    shows_stages = True
    _model_path: Path | None = None
    _model_draft: Path | None = None

    def progress(self) -> AbstractContextManager[Bar]:
        return working(self.task, stages=self.shows_stages)

    def open_model_file(self, path: Path | None) -> None:
        """Claim the path of --save, if one was given."""
        self._model_path = path
        if path is not None:
            self._model_draft = self.outputs.file(path, "--save")

    def write_model(self, estimator: ColumnMaker) -> None:
        """Save the estimator, if --save was given."""
        if self._model_draft is not None:
            save(estimator, self._model_draft)

    def write_rows(
        self, output: TableOutput, estimator: ColumnMaker, table: FileTable, task: str
    ) -> None:
        """Write the table with the estimator's columns, a block at a time."""
        advance = self.bar.stage(task, len(table))
        # The library's stages would start anew with every block.
        with listening(None):
            for block, new in block_columns(estimator, [table]):
                output.write(block, new)
                self.observe(new)
                advance(len(block))

    def observe(self, new: pl.DataFrame) -> None:
        """Look at the new columns of a block that `write_rows` has written."""

    def show_outputs(self) -> None:
        super().show_outputs()
        if self._model_path is not None:
            show_status(
                f"Saved the model to {self._model_path}. It holds training rows: share it with "
                "care."
            )


def metric_of(options: DistanceOptions, table: FileTable, *, supervised: bool = False) -> Metric:
    """An unfitted metric for `table.inputs`; `supervised` if it will serve a target."""
    metric = unweighted_metric(options, table)
    if options.base_weights == "balanced":
        metric.weights = "balanced"
    factors = weight_factors(options, table)
    return with_emphasis(metric, factors, table.training_table, supervised=supervised)


def declared_target(table: FileTable) -> dict[Hashable, Kind]:
    """How the target was read, if there is one: its levels, or its percent sign."""
    fields = (field for field in table.schema.fields if field.name == table.roles.get("target"))
    return {field.name: field.declaration for field in fields}


def unweighted_metric(options: DistanceOptions, table: FileTable) -> Metric:
    if isinstance(options, MetricOptions) and options.metric == "cosine-jaccard":
        return CosineJaccard(table.kinds, **given(numeric=options.numeric))
    return Gower(table.kinds, **given(scale=options.scale, missing=options.missing))


def weight_factors(options: DistanceOptions, table: FileTable) -> dict[Hashable, float]:
    """Each COL=W of --weight, under the table's spelling of the column, or under its place."""
    factors: dict[Hashable, float] = {}
    for typed, factor in options.factors:
        name = _weighted_column(typed, table)
        if name in factors:
            raise ValueError(f"Column {quoted(name)} is given two weights. Keep one.")
        factors[name] = factor
    return factors


def _weighted_column(typed: str, table: FileTable) -> Hashable:
    name = table.source.columns.find_one_or_pair(typed, "--weight")
    for place in table.schema.places:
        if name == place or name in place:
            return place
    if isinstance(name, tuple):
        raise ValueError(f"The columns {quoted(typed)} are no place. Give each its own --weight.")
    if name not in table.compared:
        raise _not_compared(table, name)
    return name


def _not_compared(table: FileTable, name: str) -> ValueError:
    roles = table.schema.roles_of(name)
    if roles:
        what = f"the {roles[0]}"
        otherwise = ""
    else:
        what = "ignored"
        otherwise = f", or bring the column in with {option('--kind', f'{name}=KIND')}"
    return ValueError(
        f"Column {quoted(name)} is {what}, so it is not in the distance. "
        f"Leave out its --weight{otherwise}."
    )

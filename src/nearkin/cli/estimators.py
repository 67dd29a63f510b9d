"""What the commands that fit share: the metric that the options ask for, and a progress bar."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from nearkin.cli.options import DistanceOptions, MetricOptions, given
from nearkin.cli.terminal import Bar, progress
from nearkin.files.reading import FileTable
from nearkin.metrics.base import Metric
from nearkin.metrics.cosine_jaccard import CosineJaccard
from nearkin.metrics.estimator import fit_own_metric
from nearkin.metrics.gower import Gower
from nearkin.runtime.compiler import on_first_compile
from nearkin.runtime.messages import option, quoted
from nearkin.runtime.progress import listening
from nearkin.table.fields import Kind
from nearkin.table.frames import as_table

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


def metric_of(options: DistanceOptions, table: FileTable, *, supervised: bool = False) -> Metric:
    """An unfitted metric for `table.inputs`; `supervised` if it will serve a target."""
    metric, factors = unweighted_metric(options, table), weight_factors(options, table)
    if options.base_weights != "balanced":
        metric.weights = factors or None
        return metric
    metric.weights = "balanced"
    if factors:
        base = fit_own_metric(metric, as_table(table.inputs), supervised=supervised)[0].weights_
        metric.weights = {name: w * factors.get(name, 1) for name, w in base.items()}
    return metric


def declared_target(table: FileTable) -> dict[Hashable, Kind]:
    """How the target was read, if there is one: its levels, or its percent sign."""
    fields = (field for field in table.schema.fields if field.name == table.roles.get("target"))
    return {field.name: field.declaration for field in fields}


def unweighted_metric(options: DistanceOptions, table: FileTable) -> Metric:
    if isinstance(options, MetricOptions) and options.metric == "cosine-jaccard":
        return CosineJaccard(table.kinds, **given(numeric=options.numeric))
    return Gower(table.kinds, **given(scale=options.scale, missing=options.missing))


def weight_factors(options: DistanceOptions, table: FileTable) -> dict[Hashable, float]:
    """Each COL=W of --weight, under the table's spelling of the column."""
    factors: dict[Hashable, float] = {}
    for typed, factor in options.factors:
        name = table.source.columns.find(typed, "--weight")
        if name in factors:
            raise ValueError(f"Column {quoted(name)} is given two weights. Keep one.")
        if name not in table.compared:
            roles = table.schema.roles_of(name)
            bring = f", or bring the column in with {option('--kind', f'{name}=KIND')}"
            raise ValueError(
                f"Column {quoted(name)} is {f'the {roles[0]}' if roles else 'ignored'}, so it "
                f"is not in the distance. Leave out its --weight{'' if roles else bring}."
            )
        factors[name] = factor
    return factors

"""The library's estimators as the options ask for them, and their progress in the terminal."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from nearkin.cli.commands import Cluster, Report
from nearkin.cli.options import DistanceOptions, FeatureOptions, given
from nearkin.cli.terminal import Bar, progress
from nearkin.embedding.clusters import EmbeddedKMeans
from nearkin.files.reading import FileTable
from nearkin.metrics.base import Metric, own_metric
from nearkin.metrics.cosine_jaccard import CosineJaccard
from nearkin.metrics.gower import Gower
from nearkin.runtime.compiler import on_first_compile
from nearkin.runtime.messages import option, quoted
from nearkin.runtime.progress import listening
from nearkin.supervised.features import NeighborFeatures
from nearkin.table.fields import Kind

_COMPILING = "Compiling for this machine. It takes up to a minute, on the first run only."


@contextmanager
def working(description: str, *, stages: bool = True) -> Iterator[Bar]:
    """Show the library's stages in a progress bar, and say so if a kernel has to be compiled.

    `description` is shown until the first stage begins. Without `stages`, the caller describes
    the work itself.
    """
    with progress(description) as bar:
        listener = bar.stage if stages else None
        with listening(listener), on_first_compile(lambda: bar.say(_COMPILING)):
            yield bar


def metric_of(options: DistanceOptions, table: FileTable, *, supervised: bool = False) -> Metric:
    """An unfitted metric for `table.inputs`; `supervised` if it will serve a target."""
    metric, factors = _unweighted(options, table), _factors_by_column(options, table)
    if options.base_weights != "balanced":
        metric.weights = factors or None
        return metric
    metric.weights = "balanced"
    if factors:
        base = own_metric(metric, supervised=supervised).fit(table.inputs).weights_
        metric.weights = {name: w * factors.get(name, 1) for name, w in base.items()}
    return metric


def clusters_of(options: Cluster | Report, table: FileTable) -> EmbeddedKMeans:
    """Unfitted clusters for `table.inputs`."""
    weights = dict[str, float]() if options.base_weights == "equal" else options.base_weights
    return EmbeddedKMeans(
        metric=_unweighted(options, table).set_params(weights=weights),
        emphasis=_factors_by_column(options, table) or None,
        **given(n_clusters=options.clusters, max_clusters=getattr(options, "max_clusters", None)),
        **options.running,
    )


def declared_target(table: FileTable) -> dict[Hashable, Kind]:
    """How the target was read, if there is one: its levels, or its percent sign."""
    fields = (field for field in table.schema.fields if field.name == table.roles.get("target"))
    return {field.name: field.declaration for field in fields}


def _unweighted(options: DistanceOptions, table: FileTable) -> Metric:
    parameters = given(scale=options.scale, missing=options.missing, numeric=options.numeric)
    return (Gower if options.metric == "gower" else CosineJaccard)(table.kinds, **parameters)


def _factors_by_column(options: DistanceOptions, table: FileTable) -> dict[Hashable, float]:
    factors: dict[Hashable, float] = {}
    for typed, factor in options.factors:
        name = table.column_name(typed, "--weight")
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

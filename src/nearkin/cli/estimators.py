"""The library's estimators as the options ask for them, and their progress in the terminal."""

from collections.abc import Iterator
from contextlib import contextmanager

from nearkin.cli.options import DistanceOptions, FeatureOptions, given
from nearkin.cli.terminal import Bar, progress
from nearkin.embedding.weights import cluster_weights
from nearkin.files.reading import Table
from nearkin.metrics.base import Metric, own_metric
from nearkin.metrics.cosine_jaccard import CosineJaccard
from nearkin.metrics.gower import Gower
from nearkin.runtime.compiler import on_first_compile
from nearkin.runtime.messages import option, quoted
from nearkin.runtime.progress import listening
from nearkin.supervised.features import NeighborFeatures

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


def metric_of(
    options: DistanceOptions, table: Table, *, balanced: bool = False, supervised: bool = False
) -> Metric:
    """An unfitted metric for `table.inputs`.

    `balanced` asks for the clusters' weights unless the user chose others, and `supervised` says
    whether the metric will serve an estimator that has a target.
    """
    parameters = given(scale=options.scale, missing=options.missing, numeric=options.numeric)
    metric = (Gower if options.metric == "gower" else CosineJaccard)(table.kinds, **parameters)
    factors = _factors_by_column(options, table)
    if options.base_weights == "balanced" or (balanced and options.base_weights is None):
        metric.weights = "balanced"
        if factors:
            fitted = own_metric(metric, supervised=supervised).fit(table.inputs)
            base = cluster_weights(fitted) if balanced else fitted.weights_
            metric.weights = {name: w * factors.get(str(name), 1) for name, w in base.items()}
    else:
        metric.weights = factors or None
    return metric


def _factors_by_column(options: DistanceOptions, table: Table) -> dict[str, float]:
    factors: dict[str, float] = {}
    for typed, factor in options.factors:
        name = table.column_name(typed, "--weight")
        if name in factors:
            raise ValueError(f"Column {quoted(name)} is given two weights. Keep one.")
        if table.kinds.get(name, "ignore") == "ignore":
            roles = table.typing.roles_of(name)
            bring = f", or bring the column in with {option('--kind', f'{name}=KIND')}"
            raise ValueError(
                f"Column {quoted(name)} is {f'the {roles[0]}' if roles else 'ignored'}, so it "
                f"is not in the distance. Leave out its --weight{'' if roles else bring}."
            )
        factors[name] = factor
    return factors


def features_of(options: FeatureOptions, table: Table) -> NeighborFeatures:
    """Unfitted features for `table.inputs` and `table.role("target")`."""
    return NeighborFeatures(
        metric=metric_of(options, table, supervised=True),
        group_column=table.typing.roles.get("group"),
        time_column=table.typing.roles.get("time"),
        **given(
            features=options.features,
            n_neighbors=options.n_neighbors,
            weights=options.weights,
            target_type=options.target_type,
        ),
        **options.running,
    )

"""The options that choose a distance, and the metric that they make for a table."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal, TypeAlias

from nearkin.cli.frame import Shared
from nearkin.cli.options import Texts, panel_option
from nearkin.runtime.messages import option, quoted

if TYPE_CHECKING:
    from nearkin.files.reading import Table
    from nearkin.metrics.base import Metric

_PANEL = "Distance"
_BASES = ("equal", "balanced")


@dataclass(frozen=True)
class DistanceOptions:
    """What the user said about the distance. None leaves a choice to the command."""

    name: str = "gower"
    base: str | None = None
    factors: tuple[tuple[str, float], ...] = ()
    missing: str | None = None
    scale: str | None = None
    numeric: str | None = None

    def metric(
        self, table: "Table", *, balanced: bool = False, supervised: bool = False
    ) -> "Metric":
        """Return an unfitted metric for `table.inputs`, with no parameter left at "auto".

        `balanced` asks for the clusters' weights unless the user chose others, and `supervised`
        says whether the metric will serve an estimator that has a target.
        """
        from nearkin.embedding.weights import cluster_weights
        from nearkin.metrics.cosine_jaccard import CosineJaccard
        from nearkin.metrics.gower import Gower

        metric: Metric
        if self.name == "gower":
            metric = Gower(table.kinds, scale=self.scale or "auto", missing=self.missing or "auto")
        else:
            metric = CosineJaccard(table.kinds, numeric=self.numeric or "cosine")
        metric.resolve_auto(supervised=supervised)
        factors = self._factors_by_column(table)
        if self.base == "balanced" or (balanced and self.base is None):
            metric.weights = "balanced"
            if factors:
                metric.fit(table.inputs)
                base = cluster_weights(metric) if balanced else metric.weights_
                metric.weights = {name: w * factors.get(str(name), 1) for name, w in base.items()}
        else:
            metric.weights = factors or None
        return metric

    def _factors_by_column(self, table: "Table") -> dict[str, float]:
        factors: dict[str, float] = {}
        for given, factor in self.factors:
            name = table.column_name(given, "--weight")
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


def _distance_options(
    metric: Annotated[
        Literal["gower", "cosine-jaccard"],
        panel_option(_PANEL, "--metric", "NAME", "gower (the default) or cosine-jaccard."),
    ] = "gower",
    weight: Annotated[
        Texts,
        panel_option(
            _PANEL,
            "--weight",
            "COL=W",
            "Count a column W times. May be repeated. The word balanced makes every column add "
            "the same to the average distance, and equal gives each the weight 1.",
        ),
    ] = None,
    missing: Annotated[
        Literal["expected", "skip"] | None,
        panel_option(
            _PANEL,
            "--missing",
            "RULE",
            "For gower. expected (the default): a hole costs the column's usual difference. "
            "skip: the column is left out of that pair.",
        ),
    ] = None,
    scale: Annotated[
        Literal["range", "rank"] | None,
        panel_option(
            _PANEL,
            "--scale",
            "HOW",
            "For gower. Compare numbers over their range, or by rank, which tames outliers and "
            "is the default for features.",
        ),
    ] = None,
    numeric: Annotated[
        Literal["cosine", "chord", "euclidean"] | None,
        panel_option(
            _PANEL,
            "--numeric",
            "FORM",
            "For cosine-jaccard. Compare the numbers by cosine (the default), chord or euclidean.",
        ),
    ] = None,
) -> DistanceOptions:
    for flag, value, owner in (
        ("--missing", missing, "gower"),
        ("--scale", scale, "gower"),
        ("--numeric", numeric, "cosine-jaccard"),
    ):
        if value is not None and metric != owner:
            raise ValueError(f"{flag} applies to --metric {owner} only. Leave one of them out.")
    bases = {text for text in weight or () if text in _BASES}
    if len(bases) > 1:
        raise ValueError("--weight equal and --weight balanced exclude each other. Keep one.")
    factors = tuple(_factor(text) for text in weight or () if text not in _BASES)
    return DistanceOptions(metric, min(bases, default=None), factors, missing, scale, numeric)


Distance: TypeAlias = Annotated[DistanceOptions, Shared(_distance_options)]
"""--metric, --weight, --missing, --scale and --numeric."""


def _factor(text: str) -> tuple[str, float]:
    name, _, number = text.rpartition("=")
    try:
        factor = float(number)
    except ValueError:
        factor = math.nan
    if not name or not 0 <= factor < math.inf:
        raise ValueError(
            f"--weight needs COL=W with a number of 0 or more, as in price=2.5, or the word "
            f"balanced or equal; not {quoted(text)}."
        )
    return name, factor

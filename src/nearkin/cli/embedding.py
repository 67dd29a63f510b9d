"""`nearkin embed` and `cluster`."""

import polars as pl

from nearkin.cli.commands import Cluster, Embed, Report
from nearkin.cli.estimators import (
    EstimatorCommand,
    declared_target,
    metric_of,
    unweighted_metric,
    weight_factors,
)
from nearkin.cli.options import given
from nearkin.cli.reading import read_first, row_text, row_title
from nearkin.cli.terminal import NAMES_SHOWN, plain, show, show_notices, show_status
from nearkin.cluster.kmeans import CLUSTER_NAME, MISFIT, EmbeddedKMeans
from nearkin.cluster.outcomes import summarise_target
from nearkin.embedding.bourgain import BourgainEmbedding
from nearkin.embedding.landmarks import LandmarkEmbedding
from nearkin.files.reading import FileTable
from nearkin.reporting.texts import distinct_lines
from nearkin.runtime.messages import counted, first_few
from nearkin.table.estimator import CLUSTER

_TRAITS_SHOWN = 4


class EmbedCommand(EstimatorCommand[Embed]):
    task = "Choosing the axes"
    shows_stages = False

    def open(self) -> None:
        self.open_outputs(self.options.file, keep_formulas=self.options.keep_formulas)
        self.output = self.outputs.table(self.options.out)
        self.open_model_file(self.options.save)

    def read(self) -> None:
        self.table = read_first(self.options.file, self.options)
        self.output.check(self.table, [])

    def work(self) -> None:
        options = self.options
        method = BourgainEmbedding if options.method == "bourgain" else LandmarkEmbedding
        self.model = method(
            metric=metric_of(options, self.table),
            **given(n_components=options.components),
            **options.running,
        )
        rows = self.table.training_table
        self.model.fit(rows)
        self.kept = None
        if rows.n_rows > 2:
            self.kept = self.model.faithfulness(rows, **given(random_state=options.seed))

    def write(self) -> None:
        self.write_rows(self.output, self.model, self.table, "Embedding rows")
        self.write_model(self.model)

    def show(self) -> None:
        kept = self.kept
        if kept is None:
            return
        show_status(f"How well distances are kept, among {kept.n_rows:,} of these rows:")
        show_status(f"  rank correlation {kept.spearman:.3f}")
        show_status(f"  {kept.recall:.0%} of each row's {kept.n_neighbors} nearest are the same")


class ClusterCommand(EstimatorCommand[Cluster]):
    task = "Finding clusters"
    n_misfits = 0

    def open(self) -> None:
        self.open_outputs(self.options.file, keep_formulas=self.options.keep_formulas)
        self.output = self.outputs.table(self.options.out)
        self.open_model_file(self.options.save)

    def read(self) -> None:
        self.table = read_first(self.options.file, self.options)
        names = [CLUSTER, MISFIT]
        if self.options.names:
            names.append(CLUSTER_NAME)
        self.output.check(self.table, names)

    def work(self) -> None:
        model = clusters_of(self.options, self.table)
        self.model = model.fit(self.table.training_table).rename(self.options.names)
        target = self.table.role("target")
        self.outcomes = []
        if target is not None:
            self.outcomes = summarise_target(
                target,
                model.labels_,
                kind=declared_target(self.table)[self.table.roles["target"]],
                **given(target_type=self.options.target_type),
            )

    def write(self) -> None:
        self.write_rows(self.output, self.model, self.table, "Writing the rows")
        self.write_model(self.model)

    def observe(self, new: pl.DataFrame) -> None:
        self.n_misfits += int(new[MISFIT].sum())

    def show(self) -> None:
        model = self.model
        show()
        show(model.describe(0))
        show(f"Columns that counted: {_columns_text(model)}")
        if model.is_worth_describing():
            _show_profiles(model, self.table, self.outcomes)
        else:
            show(f"To describe the slices anyway, add --clusters {model.n_clusters_}.")
        show()
        if self.n_misfits:
            rows = counted(self.n_misfits, "row")
            show_notices([f"{MISFIT} marks {rows} far from every cluster."])
        is_at_limit = model.has_clusters_ and model.n_clusters_ == model.max_clusters
        if is_at_limit and not self.options.clusters:
            show_notices(
                [f"{model.n_clusters_} is the most that was tried; --max-clusters tries more."]
            )


def clusters_of(options: Cluster | Report, table: FileTable) -> EmbeddedKMeans:
    """Unfitted clusters for `table.inputs`."""
    weights = dict[str, float]() if options.base_weights == "equal" else options.base_weights
    return EmbeddedKMeans(
        metric=unweighted_metric(options, table).set_params(weights=weights),
        emphasis=weight_factors(options, table) or None,
        **given(n_clusters=options.clusters, max_clusters=getattr(options, "max_clusters", None)),
        **options.running,
    )


def _show_profiles(model: EmbeddedKMeans, table: FileTable, outcomes: list[str]) -> None:
    for number, profile in enumerate(model.profiles_):
        title = f"Cluster {number}"
        if model.names_[number] != title:
            title += f", {plain(model.names_[number], 60)}"
        show()
        show(f"{title}: {counted(profile['size'], 'row')} ({profile['share']:.0%})")
        traits = [trait["text"] for trait in profile["traits"][:_TRAITS_SHOWN]]
        for line in distinct_lines(traits, 300):
            show(f"  {line}")
        if outcomes:
            show(f"  Target {plain(table.roles['target'], 30)}: {plain(outcomes[number], 300)}")
        typical = profile["typical_row"]
        show(f"  Typical: {row_title(table, typical)}: {row_text(table, typical)}")


def _columns_text(model: EmbeddedKMeans) -> str:
    """The first columns, each with its share of the distance and any scale but the usual."""
    texts = []
    uses = model.column_table().filter(pl.col("weight") > 0)
    for use, name in zip(uses.to_dicts(), distinct_lines(uses["column"], 30), strict=True):
        share = "" if use["share"] is None else f" {use['share']:.0%}"
        scale = f" ({use['scale']} scale)" if use["scale"] in ("log", "rank") else ""
        texts.append(name + share + scale)
    return first_few(texts, 2 * NAMES_SHOWN)

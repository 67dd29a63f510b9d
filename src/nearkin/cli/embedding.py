"""`nearkin embed` and `cluster`."""

from nearkin.cli.commands import Cluster, Embed, Report
from nearkin.cli.estimators import (
    declared_target,
    metric_of,
    unweighted_metric,
    weight_factors,
    working,
)
from nearkin.cli.options import given
from nearkin.cli.reading import read_first, row_text, row_title
from nearkin.cli.terminal import NAMES_SHOWN, plain, show, show_notices, show_status
from nearkin.cli.writing import Results
from nearkin.cluster.kmeans import CLUSTER_NAME, MISFIT, EmbeddedKMeans
from nearkin.cluster.profiles import summarise_target
from nearkin.embedding.bourgain import BourgainEmbedding
from nearkin.embedding.landmarks import LandmarkEmbedding
from nearkin.files.applying import block_columns
from nearkin.files.reading import FileTable
from nearkin.runtime.messages import counted, first_few
from nearkin.table.estimator import CLUSTER

_TRAITS_SHOWN = 4


def embed(options: Embed) -> None:
    with Results(options.file, keep_formulas=options.keep_formulas) as outputs:
        output = outputs.table(options.out)
        save = outputs.model(options.save)
        table = read_first(options.file, options)
        output.check(table, [])
        with working("Choosing the axes", stages=False) as bar:
            method = BourgainEmbedding if options.method == "bourgain" else LandmarkEmbedding
            embedding = method(
                metric=metric_of(options, table),
                **given(n_components=options.components),
                **options.running,
            ).fit(table.inputs)
            advance = bar.stage("Embedding rows", len(table))
            for block, new in block_columns(embedding, [table]):
                output.write(block, new)
                advance(len(block))
            kept = None
            if len(table) > 2:
                kept = embedding.faithfulness(table.inputs, **given(random_state=options.seed))
            save(embedding)
    if kept:
        show_status(f"How well distances are kept, among {kept.n_rows:,} of these rows:")
        show_status(f"  rank correlation {kept.spearman:.3f}")
        show_status(f"  {kept.recall:.0%} of each row's {kept.n_neighbors} nearest are the same")
    outputs.show()


def cluster(options: Cluster) -> None:
    with Results(options.file, keep_formulas=options.keep_formulas) as outputs:
        output = outputs.table(options.out)
        save = outputs.model(options.save)
        table = read_first(options.file, options)
        output.check(table, [CLUSTER, MISFIT, *([CLUSTER_NAME] if options.names else [])])
        with working("Finding clusters"):
            model = clusters_of(options, table).fit(table.inputs).rename(options.names)
        n_misfits = 0
        with working("Writing the rows", stages=False):
            for block, new in block_columns(model, [table]):
                output.write(block, new)
                n_misfits += int(new[MISFIT].sum())
            save(model)
    _show_clusters(model, table)
    if n_misfits:
        show_notices([f"{MISFIT} marks {counted(n_misfits, 'row')} far from every cluster."])
    if not options.clusters and model.has_clusters_ and model.n_clusters_ == model.max_clusters:
        show_notices(
            [f"{model.n_clusters_} is the most that was tried; --max-clusters tries more."]
        )
    outputs.show()


def clusters_of(options: Cluster | Report, table: FileTable) -> EmbeddedKMeans:
    """Unfitted clusters for `table.inputs`."""
    weights = dict[str, float]() if options.base_weights == "equal" else options.base_weights
    return EmbeddedKMeans(
        metric=unweighted_metric(options, table).set_params(weights=weights),
        emphasis=weight_factors(options, table) or None,
        **given(n_clusters=options.clusters, max_clusters=getattr(options, "max_clusters", None)),
        **options.running,
    )


def _show_clusters(model: EmbeddedKMeans, table: FileTable) -> None:
    show()
    show(model.describe(0))
    show(f"Columns that counted: {_columns_text(model)}")
    target = table.role("target")
    kind = declared_target(table).get(table.roles.get("target"))
    outcomes = [] if target is None else summarise_target(target, model.labels_, kind)
    for number, profile in enumerate(model.profiles_):
        title, name = f"Cluster {number}", model.names_[number]
        title += "" if name == title else f", {plain(name, 60)}"
        show()
        show(f"{title}: {counted(profile['size'], 'row')} ({profile['share']:.0%})")
        for trait in profile["traits"][:_TRAITS_SHOWN]:
            show(f"  {plain(trait['text'], 300)}")
        if target is not None:
            show(f"  Target {plain(target.name, 30)}: {plain(outcomes[number], 100)}")
        typical = profile["typical_row"]
        show(f"  Typical: {row_title(table, typical)}: {row_text(table, typical)}")
    show()


def _columns_text(model: EmbeddedKMeans) -> str:
    """The first columns, each with its share of the distance and any scale but the usual."""
    texts = [
        plain(use["column"], 30)
        + (f" {use['share']:.0%}" if use["share"] is not None else "")
        + (f" ({use['scale']} scale)" if use["scale"] in ("log", "rank") else "")
        for use in model.column_table().iter_rows(named=True)
        if use["weight"]
    ]
    return first_few(texts, 2 * NAMES_SHOWN)

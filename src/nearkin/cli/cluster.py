"""`nearkin cluster`."""

import polars as pl

from nearkin.cli.commands import Cluster
from nearkin.cli.estimators import metric_of, working
from nearkin.cli.options import given
from nearkin.cli.reading import read_first, row_text, row_title
from nearkin.cli.terminal import plain, show, show_notices
from nearkin.cli.writing import save_model, show_writing
from nearkin.embedding.clusters import EmbeddedKMeans
from nearkin.files.column import as_text
from nearkin.files.outputs import Outputs
from nearkin.files.reading import Table
from nearkin.runtime.messages import counted, figure
from nearkin.table.estimator import CLUSTER

_TRAITS_SHOWN = 4


def cluster(options: Cluster) -> None:
    with Outputs(options.file, keep_formulas=options.keep_formulas) as outputs:
        output = outputs.table(options.out)
        model_draft = outputs.file(options.save, "--save") if options.save else None
        table = read_first(options.file, options)
        output.check(table, [CLUSTER])
        with working("Finding clusters"):
            model = EmbeddedKMeans(
                metric=metric_of(options, table, balanced=True),
                **given(n_clusters=options.clusters, max_clusters=options.max_clusters),
                **options.running,
            ).fit(table.inputs)
            output.write(table, pl.DataFrame({CLUSTER: model.labels_}))
            if model_draft:
                save_model(model, table, model_draft)
    _show_clusters(model, table)
    if not options.clusters and model.has_clusters_ and model.n_clusters_ == model.max_clusters:
        show_notices(
            [f"{model.n_clusters_} is the most that was tried; --max-clusters tries more."]
        )
    show_writing(outputs, output, model=options.save)


def _show_clusters(model: EmbeddedKMeans, table: Table) -> None:
    show()
    show(model.describe(0))
    target = table.role("target")
    overall = None if target is None else _usual(target)
    for profile in model.profiles_:
        number, typical = profile["cluster"], profile["typical_row"]
        show()
        show(f"Cluster {number}: {counted(profile['size'], 'row')} ({profile['share']:.0%})")
        for trait in profile["traits"][:_TRAITS_SHOWN]:
            show(f"  {plain(trait['text'], 300)}")
        if target is not None:
            own = _usual(target.filter(model.labels_ == number))
            show(f"  Target {plain(target.name, 30)}: {own}; overall {overall}")
        show(f"  Typical: {row_title(table, typical)}: {row_text(table, typical)}")
    show()


def _usual(values: pl.Series) -> str:
    """Return the mean of numbers, the middle one of dates, or else the commonest value."""
    values = values.drop_nulls()
    if values.is_empty():
        return "missing"
    if values.dtype.is_numeric():
        return f"mean {figure(values.to_numpy().mean(), 4)}"
    if values.dtype.is_temporal():
        return f"median {as_text(values.sort().slice((len(values) - 1) // 2, 1))[0]}"
    texts = as_text(values)
    commonest = texts.mode().sort()[0]
    return f"{(texts == commonest).sum() / len(texts):.0%} {plain(commonest, 30)}"

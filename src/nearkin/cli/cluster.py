"""`nearkin cluster`."""

from typing import TYPE_CHECKING, Annotated

import typer

from nearkin.cli.distance import Distance
from nearkin.cli.options import InputFile, KeepFormulas, OutFile, SaveFile
from nearkin.cli.summary import show_writing
from nearkin.cli.terminal import plain, show, show_notices
from nearkin.cli.unsupervised import ComparedReading
from nearkin.cli.work import Jobs, Seed, working
from nearkin.runtime.messages import counted, figure

if TYPE_CHECKING:
    import polars as pl

    from nearkin.embedding.clusters import EmbeddedKMeans
    from nearkin.files.reading import Table

_MOST_CLUSTERS, _MOST_TRIED, _TRAITS_SHOWN = 1000, 100, 4


def cluster(
    file: InputFile,
    out: OutFile,
    clusters: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, max=_MOST_CLUSTERS, help="How many. By default, what fits best."
        ),
    ] = None,
    max_clusters: Annotated[
        int,
        typer.Option(
            metavar="N", min=2, max=_MOST_TRIED, help="The most to try, without --clusters."
        ),
    ] = 10,
    save: SaveFile = None,
    *,
    reading: ComparedReading,
    keep_formulas: KeepFormulas = False,
    distance: Distance,
    seed: Seed = 0,
    jobs: Jobs = -1,
) -> None:
    """Group the rows, and say what sets each group apart. Weights are balanced by default."""
    import polars as pl

    from nearkin.cli.saved import save_model
    from nearkin.embedding.clusters import EmbeddedKMeans
    from nearkin.files.outputs import Outputs
    from nearkin.table.estimator import CLUSTER

    with Outputs(file, keep_formulas=keep_formulas) as outputs:
        output = outputs.table(out)
        model_draft = outputs.file(save, "--save") if save else None
        table = reading.read(file)
        output.check(table, [CLUSTER])
        with working("Finding clusters"):
            metric = distance.metric(table, balanced=True)
            model = EmbeddedKMeans(
                clusters or "auto", metric, seed, max_clusters=max_clusters, n_jobs=jobs
            ).fit(table.inputs)
            output.write(table, pl.DataFrame({CLUSTER: model.labels_}))
            if model_draft:
                save_model(model, table, model_draft)
    _show_clusters(model, table)
    if not clusters and model.has_clusters_ and model.n_clusters_ == max_clusters:
        show_notices([f"{max_clusters} is the most that was tried; --max-clusters tries more."])
    show_writing(outputs, output, model=save)


def _show_clusters(model: "EmbeddedKMeans", table: "Table") -> None:
    from nearkin.cli.shown_cells import row_text, row_title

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


def _usual(values: "pl.Series") -> str:
    """Return the mean of numbers, the middle one of dates, or else the commonest value."""
    from nearkin.files.column import as_text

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

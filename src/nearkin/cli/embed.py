"""`nearkin embed`."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from nearkin.cli.distance import Distance
from nearkin.cli.options import InputFile, KeepFormulas, OutFile, SaveFile
from nearkin.cli.summary import show_writing
from nearkin.cli.terminal import show_status
from nearkin.cli.unsupervised import ComparedReading
from nearkin.cli.work import Jobs, Seed, working

if TYPE_CHECKING:
    from nearkin.embedding.base import Embedding
    from nearkin.embedding.faithfulness import Faithfulness
    from nearkin.metrics.base import Metric

_COMPONENTS, _MAP_COMPONENTS, _LANDMARKS = 128, 3, 512


def embed(
    file: InputFile,
    out: OutFile,
    method: Annotated[
        Literal["landmark", "bourgain"],
        typer.Option(metavar="NAME", help="landmark, which keeps distances best, or bourgain."),
    ] = "landmark",
    components: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=1,
            max=_LANDMARKS,
            help=f"For landmark, the most columns to add; {_COMPONENTS} by default, 2 for a map.",
        ),
    ] = None,
    save: SaveFile = None,
    *,
    reading: ComparedReading,
    keep_formulas: KeepFormulas = False,
    distance: Distance,
    seed: Seed = 0,
    jobs: Jobs = -1,
) -> None:
    """Add columns of numbers that keep the distances between rows."""
    from nearkin.cli.new_columns import block_columns
    from nearkin.cli.saved import save_model
    from nearkin.files.outputs import Outputs

    if components is not None and method == "bourgain":
        raise ValueError("--components applies to --method landmark only. Leave one of them out.")
    with Outputs(file, keep_formulas=keep_formulas) as outputs:
        output = outputs.table(out)
        model_draft = outputs.file(save, "--save") if save else None
        table = reading.read(file)
        output.check(table, [])
        with working("Choosing the axes", stages=False) as bar:
            metric = distance.metric(table)
            embedding = _embedding(method, components or _COMPONENTS, metric, seed, jobs)
            embedding.fit(table.inputs)
            advance = bar.stage("Embedding rows", len(table))
            for block, new in block_columns(embedding, [table]):
                output.write(block, new)
                advance(len(block))
            kept = None
            if len(table) > 2:
                kept = embedding.faithfulness(table.inputs, random_state=seed)
            if model_draft:
                save_model(embedding, table, model_draft)
    if kept:
        _show_faithfulness(kept)
    show_writing(outputs, output, model=save)


def _embedding(method: str, components: int, metric: "Metric", seed: int, jobs: int) -> "Embedding":
    from nearkin.embedding.bourgain import BourgainEmbedding
    from nearkin.embedding.landmarks import LandmarkEmbedding

    if method == "bourgain":
        return BourgainEmbedding(metric, seed, n_jobs=jobs)
    squared = True if components <= _MAP_COMPONENTS else "auto"
    return LandmarkEmbedding(
        components, metric, seed, n_landmarks=_LANDMARKS, squared=squared, n_jobs=jobs
    )


def _show_faithfulness(kept: "Faithfulness") -> None:
    show_status(f"How well distances are kept, among {kept.n_rows:,} of these rows:")
    show_status(f"  rank correlation {kept.spearman:.3f}")
    show_status(f"  {kept.recall:.0%} of each row's {kept.n_neighbors} nearest are the same")

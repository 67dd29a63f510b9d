"""`nearkin embed`."""

from nearkin.cli.commands import Embed
from nearkin.cli.estimators import metric_of, working
from nearkin.cli.options import given
from nearkin.cli.reading import read_first
from nearkin.cli.terminal import show_status
from nearkin.cli.writing import block_columns, show_writing
from nearkin.embedding.bourgain import BourgainEmbedding
from nearkin.embedding.faithfulness import Faithfulness
from nearkin.embedding.landmarks import LandmarkEmbedding
from nearkin.files.outputs import Outputs
from nearkin.storage import save


def embed(options: Embed) -> None:
    with Outputs(options.file, keep_formulas=options.keep_formulas) as outputs:
        output = outputs.table(options.out)
        model_draft = outputs.file(options.save, "--save") if options.save else None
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
            if model_draft:
                save(embedding, model_draft)
    if kept:
        _show_faithfulness(kept)
    show_writing(outputs, output, model=options.save)


def _show_faithfulness(kept: Faithfulness) -> None:
    show_status(f"How well distances are kept, among {kept.n_rows:,} of these rows:")
    show_status(f"  rank correlation {kept.spearman:.3f}")
    show_status(f"  {kept.recall:.0%} of each row's {kept.n_neighbors} nearest are the same")

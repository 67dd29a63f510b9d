"""`nearkin report`."""

from dataclasses import replace

import polars as pl

from nearkin.cli.commands import Report
from nearkin.cli.embedding import clusters_of
from nearkin.cli.estimators import declared_target, metric_of, working
from nearkin.cli.options import given, worded
from nearkin.cli.reading import label_name, read_first
from nearkin.cli.terminal import show_status
from nearkin.files.cells import as_text, strip
from nearkin.files.outputs import Outputs
from nearkin.files.reading import FileTable
from nearkin.metrics.base import Metric
from nearkin.reporting.api import report as make_report
from nearkin.reporting.page import SUFFIXES
from nearkin.reporting.subject import Origin
from nearkin.runtime.arrays import Ints
from nearkin.runtime.messages import counted, quoted
from nearkin.table.frames import Table


def report(options: Report) -> None:
    file, out, hidden = options.file, options.out, options.hide or []
    with Outputs(file) as outputs:
        draft = outputs.file(out, "--out", SUFFIXES)
        table = read_first(file, replace(options, ignore=[*(options.ignore or ()), *hidden]))
        names, roles = _shown_names(table, hidden), table.roles
        shown = Table(pl.DataFrame(map(table.shown, names)))
        with working("Making the report"):
            page = make_report(
                shown,
                roles.get("target"),
                label if (label := label_name(table)) in names else None,
                metric=_widened(metric_of(options, table), table, names),
                clusters=clusters_of(options, table),
                title=options.title or file.name,
                evaluate=not options.no_evaluate,
                origin=_origin(table),
                **given(
                    layout=options.layout,
                    n_neighbors=options.neighbors,
                    max_rows=options.max_rows,
                    target_type=options.target_type,
                    group_column=roles.get("group"),
                    time_column=roles.get("time"),
                ),
                **options.running,
            )
            draft.write_bytes(page.html.encode())
    mapped = counted(page.n_rows, "row")
    if page.n_mapped < page.n_rows:
        mapped = f"a sample of {page.n_mapped:,} of the {mapped}"
    show_status(f"Wrote {out}, with {mapped} on its map. It holds their cells: share it with care.")


def _shown_names(table: FileTable, hide: list[str]) -> list[str]:
    hidden = {table.source.columns.find(name, "--hide") for name in hide}
    for role, name in table.roles.items():
        if name in hidden:
            raise ValueError(f"Column {quoted(name)} is given to --{role} and --hide. Keep one.")
    return [name for name in table.source.names if name not in hidden]


def _widened(metric: Metric, table: FileTable, names: list[str]) -> Metric:
    """Make a metric for the table's inputs leave out the further columns that the page shows."""
    # The report keeps the target out itself, and shows it as it was read.
    metric.kinds = {**dict.fromkeys(names, "ignore"), **declared_target(table), **table.kinds}
    return metric


def _origin(table: FileTable) -> Origin:
    """How the file was read, and its cells as they were."""

    def written(name: str, positions: Ints) -> list[str]:
        return strip(as_text(table.cells.get_column(name).gather(positions))).to_list()

    reasons = {field.name: table.schema.explanation(field) for field in table.schema.fields}
    return Origin(written, reasons, list(map(worded, table.notices)), first_row=1)

"""`nearkin report`."""

from dataclasses import replace

import polars as pl

from nearkin.cli.commands import Report
from nearkin.cli.embedding import clusters_of
from nearkin.cli.estimators import (
    EstimatorCommand,
    declared_target,
    unweighted_metric,
    weight_factors,
)
from nearkin.cli.options import given, worded
from nearkin.cli.reading import label_name, read_first
from nearkin.cli.terminal import show_status
from nearkin.files.cells import as_text, strip
from nearkin.files.reading import FileTable
from nearkin.metrics.base import Metric
from nearkin.reporting.api import report as make_report
from nearkin.reporting.data import Origin
from nearkin.reporting.page import SUFFIXES
from nearkin.runtime.arrays import Ints
from nearkin.runtime.messages import counted, quoted
from nearkin.table.notation import Reason


class ReportCommand(EstimatorCommand[Report]):
    task = "Making the report"

    def open(self) -> None:
        self.open_outputs(self.options.file)
        self.draft = self.outputs.file(self.options.out, "--out", SUFFIXES)

    def read(self) -> None:
        options = self.options
        hidden = options.hide or []
        ignored = [*(options.ignore or ()), *hidden]
        self.table = read_first(options.file, replace(options, ignore=ignored))
        self.names = _shown_names(self.table, hidden)

    def work(self) -> None:
        options = self.options
        table = self.table
        label = label_name(table)
        if label in table.compared:  # As the page's label, prose would no longer be compared.
            label = None
        metric = unweighted_metric(options, table)
        if options.base_weights == "balanced":
            metric.weights = "balanced"
        self.page = make_report(
            table.with_fields(pl.DataFrame([table.shown(name) for name in self.names])),
            table.roles.get("target"),
            label if label in self.names else None,
            metric=_widened(metric, table, self.names),
            emphasis=weight_factors(options, table),
            clusters=clusters_of(options, table),
            title=options.title or options.file.name,
            evaluate=not options.no_evaluate,
            origin=_origin(table),
            **given(
                layout=options.layout,
                n_neighbors=options.neighbors,
                max_rows=options.max_rows,
                target_type=options.target_type,
                group_column=table.roles.get("group"),
                time_column=table.roles.get("time"),
            ),
            **options.running,
        )

    def write(self) -> None:
        self.draft.write_bytes(self.page.html.encode())

    def show(self) -> None:
        mapped = counted(self.page.n_rows, "row")
        if self.page.n_mapped < self.page.n_rows:
            mapped = f"a sample of {self.page.n_mapped:,} of the {mapped}"
        show_status(
            f"Wrote {self.options.out}, with {mapped} on its map. It holds their cells: share it "
            "with care."
        )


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
    inferred = {field.name for field in table.schema.fields if field.reason is not Reason.DECLARED}
    inferred -= set(table.roles.values())
    notices = list(map(worded, table.notices))
    return Origin(written, reasons, notices, first_row=1, inferred=inferred)

"""`nearkin report`."""

from dataclasses import replace

from nearkin.cli.commands import Report
from nearkin.cli.estimators import clusters_of, metric_of, working
from nearkin.cli.reading import read_first
from nearkin.cli.report_table import ShownTable
from nearkin.cli.terminal import show_status
from nearkin.files.outputs import Outputs
from nearkin.reporting.findings import Request, study
from nearkin.reporting.limits import DEFAULT_MAX_ROWS, SUFFIXES
from nearkin.reporting.page import render
from nearkin.runtime.messages import counted


def report(options: Report) -> None:
    file, out, hidden = options.file, options.out, options.hide or []
    with Outputs(file) as outputs:
        draft = outputs.file(out, "--out", SUFFIXES)
        table = read_first(file, replace(options, ignore=[*(options.ignore or ()), *hidden]))
        shown, roles = ShownTable(table, hidden), table.typing.roles
        with working("Making the report"):
            clusters = clusters_of(options, table)
            shown.adapt(clusters.get_params()["metric"])
            request = Request(
                metric=shown.adapt(metric_of(options, table)),
                clusters=clusters,
                target=roles.get("target"),
                label=shown.label,
                layout=options.layout or "mds",
                n_neighbors=options.neighbors or 5,
                max_rows=options.max_rows or DEFAULT_MAX_ROWS,
                evaluate=not options.no_evaluate,
                target_type=options.target_type or "auto",
                group_column=roles.get("group"),
                time_column=roles.get("time"),
                seed=options.seed or 0,
                n_jobs=options.jobs or -1,
            )
            page = render(
                study(shown.values(), request, shown.origin()), options.title or file.name
            )
            draft.write_bytes(page.html.encode())
    mapped = counted(page.n_rows, "row")
    if page.n_mapped < page.n_rows:
        mapped = f"a sample of {page.n_mapped:,} of the {mapped}"
    show_status(f"Wrote {out}, with {mapped} on its map. It holds their cells: share it with care.")

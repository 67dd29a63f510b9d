"""`nearkin report`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from nearkin.cli.distance import Distance
from nearkin.cli.options import InputFile, Label, Reading, Texts, panel_option
from nearkin.cli.summary import show_reading
from nearkin.cli.terminal import progress, show_status
from nearkin.cli.work import Jobs, Seed, working
from nearkin.reporting.limits import DEFAULT_MAX_ROWS, MOST_CLUSTERS, MOST_NEIGHBORS, SUFFIXES
from nearkin.runtime.messages import counted

_TARGET = "Target"


def report(
    file: InputFile,
    out: Annotated[Path, typer.Option(metavar="FILE.html", help="Where to write the page.")],
    label: Label = None,
    hide: Annotated[
        Texts,
        typer.Option(
            metavar="COL",
            help="As --ignore, and also keeps the column out of the page. May be repeated.",
        ),
    ] = None,
    title: Annotated[
        str | None, typer.Option(metavar="TEXT", help="The heading; by default the file's name.")
    ] = None,
    layout: Annotated[
        Literal["mds", "tsne", "umap"],
        typer.Option(metavar="HOW", help="How the map is drawn: mds, tsne or umap."),
    ] = "mds",
    neighbors: Annotated[
        int,
        typer.Option(
            "-k",
            "--neighbors",
            metavar="N",
            min=1,
            max=MOST_NEIGHBORS,
            help="Nearest rows to show.",
        ),
    ] = 5,
    clusters: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, max=MOST_CLUSTERS, help="How many. By default, what fits best."
        ),
    ] = None,
    max_rows: Annotated[
        int, typer.Option(metavar="N", min=2, help="The map of a longer table is a sample.")
    ] = DEFAULT_MAX_ROWS,
    target: Annotated[
        str | None,
        panel_option(
            _TARGET,
            "--target",
            "COL",
            "An outcome. It is not compared, and adds learned weights and evaluate's result.",
        ),
    ] = None,
    no_evaluate: Annotated[
        bool, panel_option(_TARGET, "--no-evaluate", "", "Only show the target, which is quicker.")
    ] = False,
    target_type: Annotated[
        Literal["regression", "classification"] | None,
        panel_option(_TARGET, "--target-type", "TYPE", "regression or classification."),
    ] = None,
    group: Annotated[
        str | None, panel_option(_TARGET, "--group", "COL", "As for evaluate.")
    ] = None,
    time: Annotated[str | None, panel_option(_TARGET, "--time", "COL", "As for evaluate.")] = None,
    *,
    reading: Reading,
    distance: Distance,
    seed: Seed = 0,
    jobs: Jobs = -1,
) -> None:
    """Write a page with a map, nearest rows and clusters."""
    from nearkin.cli.report_table import ShownTable
    from nearkin.cli.supervised import require_roles
    from nearkin.files.outputs import Outputs
    from nearkin.files.reading import read_table
    from nearkin.reporting.findings import Request, study
    from nearkin.reporting.page import render

    if (target_type or group or time) and (target is None or no_evaluate):
        raise ValueError(
            "--target-type, --group and --time apply to the evaluation of a target. "
            "Give --target without --no-evaluate, or leave them out."
        )
    reading = replace(reading, kinds={**reading.kinds, **dict.fromkeys(hide or (), "ignore")})
    with Outputs(file) as outputs:
        draft = outputs.file(out, "--out", SUFFIXES)
        with progress(f"Reading {file.name}"):
            table = read_table(file, reading, target=target, label=label, group=group, time=time)
        require_roles(table)
        shown, roles = ShownTable(table, hide or ()), table.typing.roles
        show_reading(table)
        with working("Making the report"):
            request = Request(
                metric=shown.adapt(distance.metric(table)),
                cluster_metric=shown.adapt(distance.metric(table, balanced=True)),
                target_metric=shown.adapt(distance.metric(table, supervised=True)),
                target=roles.get("target"),
                label=shown.label,
                layout=layout,
                n_neighbors=neighbors,
                n_clusters=clusters or "auto",
                max_rows=max_rows,
                evaluate=not no_evaluate,
                target_type=target_type or "auto",
                group_column=roles.get("group"),
                time_column=roles.get("time"),
                seed=seed,
                n_jobs=jobs,
            )
            page = render(study(shown.values(), request, shown.origin()), title or file.name)
            draft.write_bytes(page.html.encode())
    mapped = counted(page.n_rows, "row")
    if page.n_mapped < page.n_rows:
        mapped = f"a sample of {page.n_mapped:,} of the {mapped}"
    show_status(f"Wrote {out}, with {mapped} on its map. It holds their cells: share it with care.")

"""`nearkin features` and `nearkin apply` on a cluster."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import polars as pl

from nearkin.cli.dask_files import Written, write_folder
from nearkin.cli.dask_options import ClusterOptions
from nearkin.cli.saved import SavedModel, save_model
from nearkin.cli.summary import show_reading, show_writing, show_written
from nearkin.cli.supervised import Training, require_roles, show_learning
from nearkin.cli.terminal import show_notices
from nearkin.cli.work import working
from nearkin.distributed.folders import Folder
from nearkin.distributed.tasks import DaskExecutor
from nearkin.files.options import ReadOptions
from nearkin.files.outputs import Outputs, refuse_taken
from nearkin.files.reading import Table
from nearkin.files.source import Block, Source


def apply_on_cluster(
    cluster: ClusterOptions, model: Path, path: Path, out: Path, reading: ReadOptions
) -> None:
    """Add a saved model's columns to every file of a folder."""
    folder = Folder.open(path)
    with folder.mirrored(out, "--out", model) as draft:
        with working(f"Reading {model.name}"):
            saved = SavedModel.open(model, 1)
        with cluster.running(), working(f"Reading {path.name}"):
            written = write_folder(saved, folder, reading, draft)
    show_notices([*saved.notices, *folder.notices, *written.notices])
    show_written(out, written.rows, written.added)


def features_on_cluster(
    cluster: ClusterOptions,
    paths: tuple[Path, Path | None],
    outs: tuple[Path, Path | None],
    save: Path | None,
    training: Training,
    reading: ReadOptions,
) -> None:
    """`paths` and `outs` are the folders of the training rows and of the test rows, if any."""
    (path, test), (out, test_out) = paths, outs
    folder, test_folder = Folder.open(path), Folder.open(test) if test else None
    with ExitStack() as claims:
        draft = claims.enter_context(folder.mirrored(out, "--out", test, test_out, save))
        if test_folder and test_out:
            claim = test_folder.mirrored(test_out, "--test-out", path, save)
            test_draft = claims.enter_context(claim)
        inputs = (
            each.path / name for each in (folder, test_folder) if each for name in each.lengths
        )
        outputs = claims.enter_context(Outputs(*inputs))
        model_draft = outputs.file(save, "--save") if save else None
        with working(f"Reading {path.name}"):
            # A column's type and spellings are chosen from all of its cells, so all are read here.
            roles = {"target": training.target, "group": training.group, "time": training.time}
            table, files = folder.read(reading, roles)
        require_roles(table)
        show_reading(table)
        show_notices(folder.notices)
        estimator, names = training.estimator(table), training.column_names(table)
        saved = SavedModel(estimator, table.typing, from_frame=False)
        refuse_taken(table, names, out)
        if test_folder and test_out:  # a slip in the test files should not cost the training
            first = test_folder.path / next(iter(test_folder.lengths))
            refuse_taken(next(saved.blocks(first, reading)), names, test_out)
        with cluster.running(), working("Learning from the target"):
            target = table.role("target")
            new = estimator.fit_new_columns(table.inputs, target, executor=DaskExecutor())
            _write_files(table, files, new, [draft / name for name in folder.lengths])
            written = [(out, Written(len(table), names, []))]
            if test_folder and test_out:
                written.append((test_out, write_folder(saved, test_folder, reading, test_draft)))
        if model_draft:
            save_model(estimator, table, model_draft)
    show_notices([*written[-1][1].notices, *(test_folder.notices if test_folder else [])])
    show_learning(estimator, table)
    for place, each in written:
        show_written(place, each.rows, each.added)
    show_writing(outputs, model=save)


def _write_files(
    table: Table, files: list[tuple[Source, Block]], new: pl.DataFrame, drafts: list[Path]
) -> None:
    start = 0
    for (source, block), draft in zip(files, drafts, strict=True):
        part = replace(table, source=source, block=block)
        with Outputs() as outputs:
            outputs.table(draft).write(part, new.slice(start, len(part)))
        start += len(part)

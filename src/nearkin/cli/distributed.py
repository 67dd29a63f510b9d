"""`nearkin features` and `nearkin apply` on a Dask cluster, for folders of Parquet files."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import polars as pl

from nearkin.cli.commands import Apply, Features
from nearkin.cli.estimators import working
from nearkin.cli.options import DaskOptions, worded
from nearkin.cli.reading import read_options, show_reading
from nearkin.cli.supervised import features_of, show_learning
from nearkin.cli.terminal import show_notices, show_status
from nearkin.cli.writing import Results, show_written
from nearkin.distributed.cluster import joined_cluster, large_models, local_cluster
from nearkin.distributed.estimators import WorkerCopy
from nearkin.distributed.folders import Folder
from nearkin.distributed.tasks import DaskExecutor
from nearkin.files.applying import block_columns, model_blocks, open_model
from nearkin.files.options import ReadOptions
from nearkin.files.outputs import Outputs, refuse_taken
from nearkin.files.reading import FileTable, read_blocks
from nearkin.files.source import Block, Source
from nearkin.runtime.messages import collecting_warnings, counted
from nearkin.runtime.progress import stage
from nearkin.table.estimator import ColumnMaker

_NOTICES_SHOWN = 10


class _Written(NamedTuple):
    """The rows of a folder that was written, their new columns, and the notices of its reading."""

    rows: int
    added: list[str]
    notices: list[str]


def apply(options: Apply) -> None:
    folder = Folder.open(options.file)
    with folder.mirrored(options.out, "--out", options.model) as draft:
        with working(f"Reading {options.model.name}"):
            estimator = open_model(options.model)
        with _cluster(options), working(f"Reading {options.file.name}"):
            written = _write_folder(estimator, folder, read_options(options), draft)
    show_notices([*folder.notices, *written.notices])
    show_written(options.out, written.rows, written.added)


def features(options: Features) -> None:
    path, test, out, test_out = options.file, options.test, options.out, options.test_out
    reading = read_options(options)
    folder, test_folder = Folder.open(path), Folder.open(test) if test else None
    with ExitStack() as claims:
        draft = claims.enter_context(folder.mirrored(out, "--out", test, test_out, options.save))
        if test_folder and test_out:
            claim = test_folder.mirrored(test_out, "--test-out", path, options.save)
            test_draft = claims.enter_context(claim)
        inputs = (
            each.path / name for each in (folder, test_folder) if each for name in each.lengths
        )
        outputs = claims.enter_context(Results(*inputs))
        save = outputs.model(options.save)
        with working(f"Reading {path.name}"):
            # A column's type and spellings are chosen from all of its cells, so all are read here.
            table, files = folder.read(reading, options.roles)
        show_reading(table)
        show_notices(folder.notices)
        estimator = features_of(options, table)
        names = estimator.new_column_names(table.inputs, table.role("target"))
        refuse_taken(table, names, out)
        if test_folder and test_out:  # a slip in the test files should not cost the training
            first = test_folder.path / next(iter(test_folder.lengths))
            refuse_taken(next(read_blocks(first, table.schema, reading)), names, test_out)
        with _cluster(options), working("Learning from the target"):
            target = table.role("target")
            new = estimator.fit_new_columns(table.inputs, target, executor=DaskExecutor())
            _write_files(table, files, new, [draft / name for name in folder.lengths])
            written = [(out, _Written(len(table), names, []))]
            if test_folder and test_out:
                written.append(
                    (test_out, _write_folder(estimator, test_folder, reading, test_draft))
                )
        save(estimator)
    show_notices([*written[-1][1].notices, *(test_folder.notices if test_folder else [])])
    show_learning(estimator, table)
    for place, each in written:
        show_written(place, each.rows, each.added)
    outputs.show()


def _write_files(
    table: FileTable, files: list[tuple[Source, Block]], new: pl.DataFrame, drafts: list[Path]
) -> None:
    start = 0
    for (source, block), draft in zip(files, drafts, strict=True):
        part = replace(table, source=source, block=block)
        with Outputs() as outputs:
            outputs.table(draft).write(part, new.slice(start, len(part)))
        start += len(part)


@contextmanager
def _cluster(options: DaskOptions) -> Iterator[None]:
    """Send Dask's work to the cluster meanwhile."""
    if options.workers is None:
        cluster = joined_cluster(str(options.scheduler))
    else:
        cluster = local_cluster(options.workers, dashboard=options.dashboard, quiet=True)
    with cluster as client, large_models():
        if not client.nthreads():
            show_notices(["the cluster has no workers yet; waiting for them."])
        if options.dashboard:
            show_status(f"Dashboard: {client.dashboard_link}")
        yield


def _write_folder(
    estimator: ColumnMaker, folder: Folder, reading: ReadOptions, draft: Path
) -> _Written:
    """Write each of the folder's files to `draft`. A worker reads and writes whole files."""
    paths = [(folder.path / name).absolute() for name in folder.lengths]
    write = partial(_write, WorkerCopy(estimator), reading)
    advance, files = stage(f"Writing {draft.name}", len(paths)), []
    for file in DaskExecutor().map(write, paths, [draft / name for name in folder.lengths]):
        files.append(file)
        advance(1)
    return _Written(sum(file.rows for file in files), files[0].added, _notices(paths, files))


def _write(copy: WorkerCopy, reading: ReadOptions, path: Path, draft: Path) -> _Written:
    """The file appears in one step, so a second attempt replaces the first."""
    with Outputs() as outputs, collecting_warnings() as heard:
        output, blocks = outputs.table(draft), model_blocks(copy.estimator, path, reading)
        for block, new in block_columns(copy.estimator, blocks, copy.new_columns):
            output.write(block, new)
    notices = dict.fromkeys(map(worded, [*block.notices, *heard]))
    return _Written(output.rows, output.added, list(notices))


def _notices(paths: list[Path], files: list[_Written]) -> list[str]:
    """The first few notices, each under the first file that gave it."""
    givers = defaultdict(list)
    for path, file in zip(paths, files, strict=True):
        for notice in file.notices:
            givers[notice.removeprefix(f"{path.name}: ")].append(path.name)
    notices = [
        f"{first} and {counted(len(others), 'other file')}: {text}"
        if others
        else f"{first}: {text}"
        for text, (first, *others) in givers.items()
    ]
    if (n_more := len(notices) - _NOTICES_SHOWN) > 0:
        notices[_NOTICES_SHOWN:] = [f"and {counted(n_more, 'more note')} on these files."]
    return notices

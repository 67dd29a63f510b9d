"""`nearkin features` and `nearkin apply` on a Dask cluster, for folders of Parquet files."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import polars as pl

from nearkin.cli.commands import Apply, Features
from nearkin.cli.estimators import EstimatorCommand, working
from nearkin.cli.features import features_of, show_learning
from nearkin.cli.options import DaskOptions, worded
from nearkin.cli.reading import read_options, show_reading
from nearkin.cli.skeleton import show_written
from nearkin.cli.terminal import Bar, progress, show_notices, show_status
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


class ApplyCommand(EstimatorCommand[Apply]):
    """The workers read, work on and write one file each."""

    def open(self) -> None:
        options = self.options
        self.folder = Folder.open(options.file)
        mirror = self.folder.mirrored(options.out, "--out", options.model)
        self.draft = self.claims.enter_context(mirror)
        self.open_outputs()
        self.task = f"Reading {options.file.name}"

    def read(self) -> None:
        with working(f"Reading {self.options.model.name}"):
            self.model = open_model(self.options.model)

    def progress(self) -> AbstractContextManager[Bar]:
        return _working_on_cluster(self.options, self.task)

    def write(self) -> None:
        reading = read_options(self.options)
        self.written = _write_folder(self.model, self.folder, reading, self.draft)

    def show(self) -> None:
        show_notices([*self.folder.notices, *self.written.notices])
        show_written(self.options.out, self.written.rows, self.written.added)


class FeaturesCommand(EstimatorCommand[Features]):
    task = "Learning from the target"

    def open(self) -> None:
        options = self.options
        self.reading = read_options(options)
        self.folder = Folder.open(options.file)
        self.test = Folder.open(options.test) if options.test else None
        others = (options.test, options.test_out, options.save)
        self.draft = self.claims.enter_context(self.folder.mirrored(options.out, "--out", *others))
        inputs = _paths(self.folder)
        if self.test and options.test_out:
            mirror = self.test.mirrored(options.test_out, "--test-out", options.file, options.save)
            self.test_draft = self.claims.enter_context(mirror)
            inputs += _paths(self.test)
        self.open_outputs(*inputs)
        self.open_model_file(options.save)

    def read(self) -> None:
        options = self.options
        with progress(f"Reading {options.file.name}"):
            # A column's type and spellings are chosen from all of its cells, so all are read here.
            self.table, self.files = self.folder.read(self.reading, options.roles)
        show_reading(self.table)
        show_notices(self.folder.notices)
        self.model = features_of(options, self.table)
        names = self.model.new_column_names(self.table.training_table, self.table.role("target"))
        refuse_taken(self.table, names, options.out)
        # A slip in the test files should not cost the training.
        if self.test and options.test_out:
            blocks = read_blocks(_paths(self.test)[0], self.table.schema, self.reading)
            refuse_taken(next(blocks), names, options.test_out)

    def progress(self) -> AbstractContextManager[Bar]:
        return _working_on_cluster(self.options, self.task)

    def work(self) -> None:
        self.new = self.model.fit_new_columns(
            self.table.training_table, self.table.role("target"), executor=DaskExecutor()
        )

    def write(self) -> None:
        drafts = [self.draft / name for name in self.folder.lengths]
        _write_files(self.table, self.files, self.new, drafts)
        if self.test:
            self.test_written = _write_folder(self.model, self.test, self.reading, self.test_draft)
        self.write_model(self.model)

    def show(self) -> None:
        if self.test:
            show_notices([*self.test_written.notices, *self.test.notices])
        show_learning(self.model, self.table)
        show_written(self.options.out, len(self.table), self.new.columns)
        if self.options.test_out:
            show_written(self.options.test_out, self.test_written.rows, self.test_written.added)


def _paths(folder: Folder) -> list[Path]:
    return [folder.path / name for name in folder.lengths]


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
def _working_on_cluster(options: DaskOptions, task: str) -> Iterator[Bar]:
    """Send Dask's work to the cluster meanwhile, and show its progress."""
    if options.workers is None:
        cluster = joined_cluster(str(options.scheduler))
    else:
        cluster = local_cluster(options.workers, dashboard=options.dashboard, quiet=True)
    with cluster as client, large_models():
        if not client.nthreads():
            show_notices(["the cluster has no workers yet; waiting for them."])
        if options.dashboard:
            show_status(f"Dashboard: {client.dashboard_link}")
        with working(task) as bar:
            yield bar


def _write_folder(
    estimator: ColumnMaker, folder: Folder, reading: ReadOptions, draft: Path
) -> _Written:
    """Write each of the folder's files to `draft`. A worker reads and writes whole files."""
    paths = [path.absolute() for path in _paths(folder)]
    write = partial(_write, WorkerCopy(estimator), reading)
    advance = stage(f"Writing {draft.name}", len(paths))
    files = []
    for file in DaskExecutor().map(write, paths, [draft / name for name in folder.lengths]):
        files.append(file)
        advance(1)
    return _Written(sum(file.rows for file in files), files[0].added, _notices(paths, files))


def _write(copy: WorkerCopy, reading: ReadOptions, path: Path, draft: Path) -> _Written:
    """The file appears in one step, so a second attempt replaces the first."""
    with Outputs() as outputs, collecting_warnings() as heard:
        output = outputs.table(draft)
        blocks = model_blocks(copy.estimator, path, reading)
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
    notices = []
    for text, names in givers.items():
        others = f" and {counted(len(names) - 1, 'other file')}" if len(names) > 1 else ""
        notices.append(f"{names[0]}{others}: {text}")
    n_more = len(notices) - _NOTICES_SHOWN
    if n_more > 0:
        notices[_NOTICES_SHOWN:] = [f"and {counted(n_more, 'more note')} on these files."]
    return notices

"""A model's columns for a folder of Parquet files. Each worker reads and writes whole files."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import dask
import polars as pl

from nearkin.cli.feature_columns import equals_training_rows, feature_columns, note_copies
from nearkin.cli.new_columns import block_columns
from nearkin.cli.saved import SavedModel
from nearkin.distributed.applying import prepare
from nearkin.distributed.folders import Folder
from nearkin.distributed.partitions import starts_of
from nearkin.distributed.places import needs_places, part_values
from nearkin.distributed.tasks import Parcel, run, send
from nearkin.files.options import ReadOptions
from nearkin.files.outputs import Outputs
from nearkin.files.reading import Table
from nearkin.runtime.messages import counted
from nearkin.supervised.features import NeighborFeatures
from nearkin.table.frames import as_table

_NOTICES_SHOWN = 10


class Written(NamedTuple):
    """The rows of a folder that was written, their new columns, and the notices of its reading."""

    rows: int
    added: list[str]
    notices: list[str]


@dataclass(frozen=True)
class _Job:
    saved: SavedModel
    reading: ReadOptions

    def is_training(self, path: Path, start: int) -> bool:
        assert isinstance(self.saved.estimator, NeighborFeatures)
        for block in self.saved.blocks(path, self.reading):
            if not equals_training_rows(self.saved.estimator, block.inputs, start):
                return False
            start += len(block)
        return True

    def columns(self, path: Path, start: int | None) -> Iterator[tuple[Table, pl.DataFrame]]:
        """`start` is the file's place in the training table, if the folder is that table."""
        estimator, blocks = self.saved.estimator, self.saved.blocks(path, self.reading)
        prepare(estimator)
        if not isinstance(estimator, NeighborFeatures):
            yield from block_columns(estimator, blocks)
            return
        for block in blocks:
            if start is None:
                note_copies(estimator, block)
            values = part_values(estimator, as_table(block.inputs), start)
            yield block, feature_columns(estimator, values)
            start = None if start is None else start + len(block)


def write_folder(saved: SavedModel, folder: Folder, reading: ReadOptions, draft: Path) -> Written:
    """Write each of the folder's files to `draft`, with the columns that it has in the whole."""
    (job,) = run("Sending the model", [send(_Job(saved, reading))])
    paths = [(folder.path / name).absolute() for name in folder.lengths]
    *starts, n_rows = starts_of(list(folder.lengths.values())).tolist()
    is_training = needs_places(saved.estimator) and n_rows == len(saved.estimator.model_.rows)
    if is_training:
        checks = map(dask.delayed(_is_training), [job] * len(paths), paths, starts)
        is_training = all(dask.compute(*checks))
    tasks = [
        dask.delayed(_write)(job, path, start if is_training else None, draft / name)
        for path, start, name in zip(paths, starts, folder.lengths, strict=True)
    ]
    files: tuple[Written, ...] = dask.compute(*run(f"Writing {draft.name}", tasks))
    return Written(sum(file.rows for file in files), files[0].added, _notices(paths, files))


def _notices(paths: list[Path], files: tuple[Written, ...]) -> list[str]:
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


def _is_training(job: Parcel[_Job], path: Path, start: int) -> bool:
    return job.open().is_training(path, start)


def _write(job: Parcel[_Job], path: Path, start: int | None, draft: Path) -> Written:
    """The file appears in one step, so a second attempt replaces the first."""
    with Outputs() as outputs:
        output = outputs.table(draft)
        for block, new in job.open().columns(path, start):
            output.write(block, new)
    return Written(output.rows, output.added, block.notices)

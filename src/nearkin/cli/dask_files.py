"""A model's columns for a folder of Parquet files. Each worker reads and writes whole files."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import dask

from nearkin.cli.new_columns import block_columns
from nearkin.cli.saved import SavedModel
from nearkin.distributed.applying import WorkerCopy
from nearkin.distributed.folders import Folder
from nearkin.distributed.tasks import Parcel, run, send
from nearkin.files.options import ReadOptions
from nearkin.files.outputs import Outputs
from nearkin.runtime.messages import counted

_NOTICES_SHOWN = 10


class Written(NamedTuple):
    """The rows of a folder that was written, their new columns, and the notices of its reading."""

    rows: int
    added: list[str]
    notices: list[str]


def write_folder(saved: SavedModel, folder: Folder, reading: ReadOptions, draft: Path) -> Written:
    """Write each of the folder's files to `draft`, with the model's new columns."""
    (job,) = run("Sending the model", [send((saved, WorkerCopy(saved.estimator), reading))])
    paths = [(folder.path / name).absolute() for name in folder.lengths]
    tasks = [
        dask.delayed(_write)(job, path, draft / name)
        for path, name in zip(paths, folder.lengths, strict=True)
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


def _write(
    job: Parcel[tuple[SavedModel, WorkerCopy, ReadOptions]], path: Path, draft: Path
) -> Written:
    """The file appears in one step, so a second attempt replaces the first."""
    saved, copy, reading = job.open()
    with Outputs() as outputs:
        output = outputs.table(draft)
        for block, new in block_columns(copy, saved.blocks(path, reading)):
            output.write(block, new)
    return Written(output.rows, output.added, block.notices)

"""A folder of Parquet files as one table, and one of results that appears whole or not at all."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import polars as pl
from dask.utils import natural_sort_key

from nearkin.files.formats import read_cells
from nearkin.files.options import ReadOptions
from nearkin.files.outputs import TABLE_SUFFIXES
from nearkin.files.parquet import scanned
from nearkin.files.reading import FileTable, first_table
from nearkin.files.source import Block, Source
from nearkin.runtime.atomic import AtomicWriter
from nearkin.runtime.messages import FileError, listed, quoted

# These systems keep a log of which files still count, and the files alone are not the table.
_TABLE_LOGS = {
    "_delta_log": "a Delta Lake",
    "metadata/*.metadata.json": "an Iceberg",
    ".hoodie": "a Hudi",
}


@dataclass(frozen=True)
class Folder:
    """A folder of Parquet files.

    Attributes
    ----------
    lengths : dict of pathlib.Path to int
        The number of rows of each file that has any, by its path within the folder, and in the
        order in which Dask would read them.
    skipped : list of str
        The files of other formats.
    """

    path: Path
    lengths: dict[Path, int]
    skipped: list[str]

    @classmethod
    def open(cls, path: Path) -> "Folder":
        """List a folder and its subfolders, less the names that begin with a dot or underscore."""
        for parent in path.resolve().parents:
            _check_no_table_log(parent)
        names = [file.relative_to(path) for file in _files(path, set())]
        names.sort(key=lambda name: natural_sort_key(str(name)))
        lengths = {}
        skipped = []
        for name in names:
            if name.suffix.lower() != ".parquet":
                skipped.append(str(name))
            elif n_rows := _count_rows(path / name):
                lengths[name] = n_rows
        if not lengths:
            raise FileError(f"{path} holds no Parquet file with rows. Give a folder that does.")
        return cls(path, lengths, sorted(skipped))

    @property
    def notices(self) -> list[str]:
        """What the user should know about how the folder is read."""
        hive_names = [part for name in self.lengths for part in name.parent.parts if "=" in part]
        notices = []
        if hive_names:
            notices.append(
                f"folder names such as {quoted(hive_names[0])} are kept, but not read as columns"
            )
        if self.skipped:
            notices.append(
                f"passed over {listed(self.skipped)}, since only *.parquet files are read"
            )
        return [f"{self.path.name}: {notice}." for notice in notices]

    def read(
        self, options: ReadOptions, roles: Mapping[str, str | None]
    ) -> tuple[FileTable, list[tuple[Source, Block]]]:
        """All the rows, typed as if they were one file, and each file's cells as they were."""
        files = [_read_file(self.path / name, options) for name in self.lengths]
        first, _ = files[0]
        for source, _ in files:
            differing = sorted(set(source.names) ^ set(first.names))
            if differing:
                raise FileError(
                    f"Only one of {first.path} and {source.path} has {listed(differing)}. "
                    "Give every file the same columns."
                )
        try:
            cells = pl.concat([block.cells for _, block in files], how="diagonal_relaxed")
        except pl.exceptions.PolarsError as error:
            raise FileError(
                f"The files in {self.path} store a column in types that do not mix "
                f"({quoted(error, 100)}). Give it one type in all of them."
            ) from error
        source = Source(self.path, "parquet", first.header, kinds=first.kinds)
        return first_table(source, _numbered(cells), options, roles, learns_target=True), files

    @contextmanager
    def mirrored(self, out: Path, flag: str, *others: Path | None) -> Iterator[Path]:
        """Claim `out`, and yield where to write meanwhile. It has this folder's subfolders.

        `others` are the command's other files and folders.
        """
        given = [other for other in others if other is not None]
        _check_destination(out, flag, [self.path, *given])
        with AtomicWriter() as writer:
            draft = writer.add(out, folder=True)
            for parent in {name.parent for name in self.lengths}:
                (draft / parent).mkdir(parents=True, exist_ok=True)
            yield draft


def _check_destination(out: Path, flag: str, others: list[Path]) -> None:
    destination = out.resolve()
    if out.suffix.lower() != ".parquet" and out.name.lower().endswith(TABLE_SUFFIXES):
        raise FileError(
            f"{flag} {out}: a folder is written as a folder of Parquet files. Name one."
        )
    for other in others:
        resolved = other.resolve()
        if destination.is_relative_to(resolved) or resolved.is_relative_to(destination):
            raise FileError(f"{flag} {out} overlaps {other}. Choose a folder of its own.")


def _files(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Yield the files below a folder, through links too."""
    if folder.resolve() in seen:
        raise FileError(f"{folder} is a link to rows that would be read twice. Remove the link.")
    seen.add(folder.resolve())
    _check_no_table_log(folder)
    # Links come last, so that the error names a link and not the folder to which it leads.
    for entry in sorted(folder.iterdir(), key=Path.is_symlink):
        if entry.name.startswith((".", "_")):
            continue
        if entry.is_dir():
            yield from _files(entry, seen)
        else:
            yield entry


def _check_no_table_log(folder: Path) -> None:
    for log, system in _TABLE_LOGS.items():
        if any(folder.glob(log)):
            raise FileError(
                f"{folder} is {system} table, by its {log}, and so may hold files of rows that "
                "were deleted or replaced. Export its current rows to a plain folder of Parquet."
            )


def _count_rows(path: Path) -> int:
    with scanned(path) as (scan, _):
        return int(scan.select(pl.len()).collect().item())


def _read_file(path: Path, options: ReadOptions) -> tuple[Source, Block]:
    source = Source(path, "parquet")
    cells = pl.concat([block.cells for block in read_cells(source, options)])
    return source, _numbered(cells)


def _numbered(cells: pl.DataFrame) -> Block:
    return Block(cells, pl.int_range(1, cells.height + 1, eager=True))

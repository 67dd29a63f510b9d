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

_TABLE_LOGS = {
    "_delta_log": "a Delta Lake",
    "metadata/*.metadata.json": "an Iceberg",
    ".hoodie": "a Hudi",
}


@dataclass(frozen=True)
class Folder:
    """The Parquet files that have rows, in Dask's order: each one's path within, and its rows."""

    path: Path
    lengths: dict[Path, int]
    skipped: list[str]

    @classmethod
    def open(cls, path: Path) -> "Folder":
        """List a folder and its subfolders, less the names that begin with a dot or underscore."""
        for parent in path.resolve().parents:
            _refuse_managed(parent)
        found = (each.relative_to(path) for each in _files(path, set()))
        shown = sorted(found, key=lambda name: natural_sort_key(str(name)))
        names = [name for name in shown if name.suffix.lower() == ".parquet"]
        lengths = {name: length for name in names if (length := _count_rows(path / name))}
        if not lengths:
            raise FileError(f"{path} holds no Parquet file with rows. Give a folder that does.")
        return cls(path, lengths, sorted(map(str, set(shown) - set(names))))

    @property
    def notices(self) -> list[str]:
        """What the user should know about how the folder is read."""
        keyed = [part for name in self.lengths for part in name.parent.parts if "=" in part]
        notices = []
        if keyed:
            notices.append(
                f"folder names such as {quoted(keyed[0])} are kept, but not read as columns"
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
        first = files[0][0]
        for source, _ in files:
            if differing := sorted(set(source.names) ^ set(first.names)):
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
        return first_table(source, _numbered(cells), options, roles), files

    @contextmanager
    def mirrored(self, out: Path, flag: str, *others: Path | None) -> Iterator[Path]:
        """Claim `out`, and yield where to write meanwhile. It has this folder's subfolders.

        `others` are the command's other files and folders.
        """
        _check_destination(out, flag, [self.path, *filter(None, others)])
        with AtomicWriter() as drafts:
            draft = drafts.add(out, folder=True)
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
        if destination.is_relative_to(other.resolve()) or other.resolve().is_relative_to(
            destination
        ):
            raise FileError(f"{flag} {out} overlaps {other}. Choose a folder of its own.")


def _files(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Yield the files below a folder, through links too."""
    if folder.resolve() in seen:
        raise FileError(f"{folder} is a link to rows that would be read twice. Remove the link.")
    seen.add(folder.resolve())
    _refuse_managed(folder)
    for entry in sorted(folder.iterdir(), key=Path.is_symlink):
        if entry.name[0] not in "._":
            yield from _files(entry, seen) if entry.is_dir() else [entry]


def _refuse_managed(folder: Path) -> None:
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
    return source, _numbered(pl.concat([block.cells for block in read_cells(source, options)]))


def _numbered(cells: pl.DataFrame) -> Block:
    return Block(cells, pl.int_range(1, cells.height + 1, eager=True))

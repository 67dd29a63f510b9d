"""The files that a command writes: checked first, and put in place together or not at all."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import polars as pl

from nearkin.files.number_formats import number_format_of
from nearkin.files.reading import FileTable
from nearkin.files.source import Notices
from nearkin.files.writers import CsvWriter, OutputRows, ParquetWriter, Writer
from nearkin.runtime.atomic import AtomicWriter
from nearkin.runtime.messages import FileError, listed, quoted
from nearkin.table.text import folded

TABLE_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet", ".xlsx")


def refuse_taken(table: FileTable, new_names: Sequence[str], path: Path) -> None:
    """Refuse new columns for `path` whose names the table has already."""
    existing = {folded(name): name for name in table.source.names}
    taken = [existing[key] for key in map(folded, new_names) if key in existing]
    if taken:
        raise FileError(
            f"{table.source.path} already has {listed(taken)}, which nearkin would add to "
            f"{path}. Rename or remove what is there, or start from the original file."
        )


class TableOutput:
    """One table that is being written, at once or in blocks. `Outputs.table` makes it.

    Attributes
    ----------
    path : pathlib.Path
        Where it will be.
    rows : int
        How many rows have been written.
    added : list of str
        The columns that were put after the input's.
    """

    def __init__(self, path: Path, writer: Writer) -> None:
        self.path = path
        self.rows = 0
        self.added: list[str] = []
        self._writer = writer
        self._number_formats: dict[str, str] = {}

    def format_like(self, table: FileTable, column: str, new_names: Iterable[str]) -> None:
        """Have a sheet show the numbers of these new columns as `table` shows that column's.

        The values stay exact. `table` need not be the one that is written, nor have the column.
        """
        number_format = number_format_of(table, column)
        if number_format is not None:
            self._number_formats.update(dict.fromkeys(new_names, number_format))

    def check(self, table: FileTable, new_names: Sequence[str]) -> None:
        """Refuse, before the work of computing them, new columns that could not be written."""
        refuse_taken(table, new_names, self.path)
        self._writer.check_size(self.rows + len(table), table.cells.width + len(new_names))

    def write(self, table: FileTable, new: pl.DataFrame) -> None:
        """Append the table's rows as they were, each followed by its row of `new`."""
        self.check(table, new.columns)
        if new.width and new.height != len(table):
            raise ValueError(f"{len(table)} rows were read, but there are {new.height} to add.")
        header = [*table.source.header, *new.columns]
        cells = table.cells.hstack(_without_nan(new))
        self._append(OutputRows(header, cells, table, table.cells.width, self._number_formats))
        self.added = new.columns

    def write_results(self, results: pl.DataFrame, like: FileTable | None = None) -> None:
        """Append rows of nearkin's own; CSV gets the separator and decimal mark of `like`."""
        self._writer.check_size(self.rows + results.height, results.width)
        cells = _without_nan(results)
        self._append(OutputRows(results.columns, cells, like, number_formats=self._number_formats))

    def _append(self, rows: OutputRows) -> None:
        with _writing(self.path):
            self._writer.append(rows)
        self.rows += rows.cells.height


def _without_nan(new: pl.DataFrame) -> pl.DataFrame:
    return new.with_columns(pl.selectors.float().fill_nan(None))


class Outputs(ExitStack):
    """A context in which a command claims its output files, and then writes them.

    Each is written beside its destination under another name. Leaving the context puts all in
    place; leaving it by an error removes them, and files that were there stay as they were.

    Parameters
    ----------
    *inputs : pathlib.Path or None
        Every file that the command reads. No output may be one of them.
    keep_formulas : bool, default=False
        Whether to write text that a spreadsheet would run into CSV as it is.

    Attributes
    ----------
    notices : Notices
        What the user should know about the writing.
    tables : list of TableOutput
        Those that have been claimed.
    """

    def __init__(self, *inputs: Path | None, keep_formulas: bool = False) -> None:
        super().__init__()
        self.notices = Notices()
        self.tables: list[TableOutput] = []
        self._keep_formulas = keep_formulas
        self._claims = [(path, "an input") for path in inputs if path is not None]
        self._atomic_writer = self.enter_context(AtomicWriter())

    def file(self, path: Path, flag: str, suffixes: Iterable[str] = ()) -> Path:
        """Claim `path`, given to the option `flag`, and return where to write it meanwhile."""
        endings = tuple(suffixes)
        if endings and not path.name.lower().endswith(endings):
            raise FileError(f"{flag} {path}: the name must end in one of {', '.join(endings)}.")
        destination = Path(os.path.realpath(path))
        for other, what in self._claims:
            if _same_file(destination, other):
                raise FileError(f"{flag} {path} would overwrite {what}. Choose another name.")
        self._claims.append((destination, f"the file of {flag}"))
        try:
            return self._atomic_writer.add(path)
        except OSError as error:
            raise FileError(f"{flag} {path}: {error.strerror}.") from error

    def table(self, path: Path, flag: str = "--out") -> TableOutput:
        """Claim `path` for a table, in the format that its name ends in."""
        draft = self.file(path, flag, TABLE_SUFFIXES)
        writer = self._writer_for(path.suffix.lower(), draft)
        self.enter_context(_finishing(writer, path))
        output = TableOutput(path, writer)
        self.tables.append(output)
        return output

    def _writer_for(self, suffix: str, draft: Path) -> Writer:
        if suffix == ".xlsx":
            from nearkin.files.sheet_writer import SheetWriter  # XlsxWriter is slow to import.

            return SheetWriter(draft)
        if suffix == ".parquet":
            return ParquetWriter(draft)
        return CsvWriter(draft, self.notices, keep_formulas=self._keep_formulas)


@contextmanager
def _finishing(writer: Writer, path: Path) -> Iterator[None]:
    """Complete the file unless there was an error, and close it in any case."""
    try:
        yield
        with _writing(path):
            writer.finish()
    finally:
        with suppress(OSError):  # Closing flushes, which on a full disk fails a second time.
            writer.release()


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    """Name the file in an error of the system, which Polars passes on as one of its own."""
    try:
        yield
    except (OSError, pl.exceptions.PolarsError) as error:
        reason = getattr(error, "strerror", None) or error
        raise FileError(f"{path} could not be written ({quoted(reason, 120)}).") from error


def _same_file(destination: Path, other: Path) -> bool:
    if destination.exists() and other.exists():
        return destination.samefile(other)
    # Names that differ only in case are one file on Windows and macOS.
    same_name = os.path.realpath(other).casefold() == str(destination).casefold()
    return same_name and destination.exists() == other.exists()

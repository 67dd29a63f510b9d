"""Reading a user's table: the first file of a command, a second one, or one in blocks."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from nearkin.files.choices import Typing
from nearkin.files.column import Column
from nearkin.files.conversion import Converter
from nearkin.files.formats import identify, read_cells
from nearkin.files.inference import infer
from nearkin.files.names import Names
from nearkin.files.options import Kind, ReadOptions
from nearkin.files.source import Block, Source
from nearkin.runtime.messages import FileError


@dataclass(frozen=True)
class Table:
    """The rows of a file, or a block of them, both as they were and typed.

    Attributes
    ----------
    source : Source
        The file and its layout.
    block : Block
        The cells as they were, and their lines.
    typed : polars.DataFrame
        Every column that is not ignored, under the first file's names, with nulls for holes.
    typing : Typing
        The choices that typed it.
    found : dict of str to str
        For each column of `typed`, its name in `cells`.
    decimal_comma : bool
        Whether the file writes its numbers with a decimal comma.
    """

    source: Source
    block: Block
    typed: pl.DataFrame
    typing: Typing
    found: dict[str, str]
    decimal_comma: bool

    def __len__(self) -> int:
        return self.block.cells.height

    @property
    def cells(self) -> pl.DataFrame:
        """The cells as they were: text, unless the file stores a column in another type."""
        return self.block.cells

    @property
    def kinds(self) -> dict[str, Kind]:
        """The kind of each column of `inputs`, for `Gower(kinds=...)`."""
        return self.typing.kinds

    @property
    def inputs(self) -> pl.DataFrame:
        """What an estimator takes as X: the distance's columns, with the group and the time."""
        if all(kind == "ignore" for kind in self.kinds.values()):
            raise FileError(
                f"{self.source.path} has no column left to compare rows by. "
                "See why with `nearkin columns`, and bring one in with --kind COL=KIND."
            )
        return pl.DataFrame([self.typed.get_column(name) for name in self.kinds])

    @property
    def notices(self) -> list[str]:
        """What the user should know about how the file was read, up to and with this block."""
        return self.source.notices.texts()

    def role(self, role: str) -> pl.Series | None:
        """Return the typed "target", "group", "time" or "label" column, if the file has one."""
        name = self.typing.roles.get(role)
        return self.typed.get_column(name) if name in self.found else None

    def parts(self, n_rows: int) -> Iterator["Table"]:
        """Yield the table in parts of at most `n_rows` rows."""
        for start in range(0, len(self), n_rows):
            block, typed = self.block.part(start, n_rows), self.typed.slice(start, n_rows)
            yield replace(self, block=block, typed=typed)

    def column_name(self, wanted: str, asker: str) -> str:
        """Return the exact name of a column that the user gave to the option `asker`."""
        names = (column.name for column in self.typing.columns)
        return Names(names, str(self.source.path)).find(wanted, asker)


def read_table(
    path: Path,
    options: ReadOptions | None = None,
    *,
    target: str | None = None,
    group: str | None = None,
    time: str | None = None,
    label: str | None = None,
) -> Table:
    """Read a whole file and choose the type of each column.

    Parameters
    ----------
    path : pathlib.Path
        A CSV, TSV (either may be gzipped), xlsx or Parquet file.
    options : ReadOptions, optional
    target, group, time, label : str, optional
        Columns with a role, in any spelling. They are never left out as identifiers.

    Returns
    -------
    Table

    Raises
    ------
    FileError
        If the file cannot be read, or could be read in two ways.
    """
    options = options or ReadOptions()
    source, block = _whole(path, options)
    roles = {"target": target, "group": group, "time": time, "label": label}
    return first_table(source, block, options, roles)


def first_table(
    source: Source, block: Block, options: ReadOptions, roles: Mapping[str, str | None]
) -> Table:
    """Choose the type of each column of a whole table's cells."""
    columns = _columns(source, block)
    typing = infer(columns, options, roles)
    return _table(columns, typing, Converter(typing, source, options, learning=True))


def read_second(path: Path, typing: Typing, options: ReadOptions | None = None) -> Table:
    """Read the whole of a command's second file, such as --test, by the first file's types.

    Parameters
    ----------
    path : pathlib.Path
    typing : Typing
        The first table's `typing`.
    options : ReadOptions, optional
        The same as for the first file; its `second_layout` is used.

    Returns
    -------
    Table
    """
    options = (options or ReadOptions()).for_second_file()
    source, block = _whole(path, options)
    return _table(
        _columns(source, block), typing, Converter(typing, source, options, learning=False)
    )


def read_blocks(path: Path, typing: Typing, options: ReadOptions | None = None) -> Iterator[Table]:
    """Read a file of any length by a saved model's types, a block of rows at a time.

    Parameters
    ----------
    path : pathlib.Path
    typing : Typing
    options : ReadOptions, optional

    Yields
    ------
    Table
        At least one, and none without rows. The last one's `notices` cover the whole file.
    """
    options = options or ReadOptions()
    source, converter = identify(path), None
    for block in read_cells(source, options):
        converter = converter or Converter(typing, source, options, learning=False)
        yield _table(_columns(source, block), typing, converter)


def _whole(path: Path, options: ReadOptions) -> tuple[Source, Block]:
    source = identify(path)
    blocks = list(read_cells(source, options))
    styles = [block.styles for block in blocks if block.styles is not None]
    return source, Block(
        pl.concat([block.cells for block in blocks]),
        pl.concat([block.lines for block in blocks]),
        pl.concat(styles) if styles else None,
    )


def _columns(source: Source, block: Block) -> list[Column]:
    return [Column(name, block, source) for name in source.names]


def _table(columns: list[Column], typing: Typing, converter: Converter) -> Table:
    source, block, typed = columns[0].source, columns[0].block, converter.convert(columns)
    return Table(source, block, typed, typing, converter.found, converter.conventions.decimal_comma)

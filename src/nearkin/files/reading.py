"""Reading a user's table: the first file of a command, a second one, or one in blocks."""

from collections.abc import Collection, Hashable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from nearkin.files.cells import as_series, as_text, stored_family, strip, unguarded, unwrapped
from nearkin.files.formats import identify, read_cells
from nearkin.files.options import ReadOptions
from nearkin.files.reader import column_of, file_policy
from nearkin.files.source import Block, Names, Source
from nearkin.runtime.arrays import blocks
from nearkin.runtime.messages import FileError, Setting, TableWarning, counted, listed, quoted
from nearkin.table.columns import Column
from nearkin.table.dates import RECENT_SERIALS
from nearkin.table.fields import Field, Kind, Typed, read_columns
from nearkin.table.frames import Table, TypedTable
from nearkin.table.inference import learn_columns
from nearkin.table.kinds import Ignored
from nearkin.table.notation import Reason
from nearkin.table.pairing import by_column, kind_name
from nearkin.table.policy import Parts, joined_sentences
from nearkin.table.reader import Evidence, Reader
from nearkin.table.schema import Schema
from nearkin.table.text import differ_when_folded, folded

_MAX_PROBLEMS = 20
# In fewer rows, a column may well be empty or lie in a narrow range by chance.
_FEW_ROWS = 10


@dataclass(frozen=True)
class FileTable:
    """The rows of a file, or a block of them, both as they were and typed.

    Attributes
    ----------
    source : Source
        The file and its layout.
    block : Block
        The cells as they were, and their lines.
    typed : polars.DataFrame
        Every column that is not left out, under the schema's names, with nulls for missing values.
    schema : Schema
        What typed it.
    found : dict of str to str
        For each column of `typed`, its name in `cells`.
    decimal_comma : bool
        Whether the file writes its numbers with a decimal comma.
    """

    source: Source
    block: Block
    typed: pl.DataFrame
    schema: Schema
    found: dict[str, str]
    decimal_comma: bool

    def __len__(self) -> int:
        return self.block.cells.height

    @property
    def cells(self) -> pl.DataFrame:
        """The cells as they were: text, unless the file stores a column in another type."""
        return self.block.cells

    @property
    def roles(self) -> dict[str, str]:
        """The column of each of "target", "group", "time" and "label" that has one."""
        return {role: str(name) for role, name in self.schema.roles.items()}

    @cached_property
    def compared(self) -> list[str]:
        """The columns of the distance."""
        return [str(field.name) for field in self.schema.fields if _is_compared(self.schema, field)]

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        """For `Gower(kinds=...)`: how each column of `inputs` was read, which a model keeps."""
        compared = set(self.compared)
        kinds = {}
        for field in _inputs(self.schema):
            own = field if field.name in compared else Ignored(field.name, notation=field.notation)
            kinds[str(field.name)] = own.declaration
        return kinds

    @property
    def inputs(self) -> pl.DataFrame:
        """What an estimator takes as X: the distance's columns, with the group and the time."""
        if not self.compared:
            raise FileError(
                f"{self.source.path} has no column left to compare rows by. "
                "See why with `nearkin columns`, and bring one in with ",
                Setting("kinds"),
                ".",
            )
        return pl.DataFrame([self.typed.get_column(name) for name in self.kinds])

    @cached_property
    def training_table(self) -> TypedTable:
        """A first file's `inputs` with their fields, so that a fit need not type them again."""
        return self.with_fields(self.inputs)

    def with_fields(self, frame: pl.DataFrame) -> TypedTable:
        """Return a frame that has a first file's `inputs`, or some of their rows, for a fit."""
        plain = Table(frame)
        fields = []
        for field in _inputs(self.schema):
            # Other rows have other levels, and so may a column without its stand-ins, like -999.0.
            if frame.height < len(self) or field.notation.holes:
                field = field.unlearned().learned(field.typed(plain[field.name]))
            fields.append(field)
        return TypedTable(frame, fields, group=self.roles.get("group"))

    @property
    def notices(self) -> list[TableWarning]:
        """What the user should know about how the file was read, up to and with this block."""
        return self.source.notices.warnings()

    def role(self, role: str) -> pl.Series | None:
        """Return the typed "target", "group", "time" or "label" column, if the file has one."""
        name = self.roles.get(role)
        return self.shown(str(name)) if name in self.found else None

    def parts(self, n_rows: int) -> Iterator["FileTable"]:
        """Yield the table in parts of at most `n_rows` rows."""
        for rows in blocks(len(self), n_rows):
            block = self.block.part(rows.start, n_rows)
            yield replace(self, block=block, typed=self.typed[rows])

    def shown(self, name: str) -> pl.Series:
        """Return a first file's column. One that is left out is typed if that needs no settling."""
        if name in self.found:
            values = self.typed.get_column(name)
            is_label = name == self.roles.get("target") and values.dtype == pl.String
            # The library merges a target's spellings, unless its dtype says to keep them.
            if is_label and not differ_when_folded(values.drop_nulls().unique().to_list()):
                return values.cast(pl.Categorical)
            return values
        cells = unwrapped(self.cells[name])
        if stored_family(cells.dtype):
            policy = file_policy(self.source, self.block, ReadOptions(exact_labels=True))
            reader = Reader(policy, learning=True, cleans=True)
            with suppress(FileError):
                field, column = learn_columns([_column(cells, self.source)], {}, reader, [name])[0]
                return as_series(field, column)
        return strip(as_text(cells)).alias(name)

    def describe(self) -> dict[str, list[Any]]:
        """Return the columns of `describe_columns`."""
        columns = [self.shown(name) for name in self.source.names]
        return self.schema.describe(Table(pl.DataFrame(columns)))


def _is_compared(schema: Schema, field: Field) -> bool:
    is_ignored = field.is_ignored or field.reason is Reason.ROLE_ONLY
    return not is_ignored and set(schema.roles_of(field.name)) <= {"time"}


def _inputs(schema: Schema) -> list[Field]:
    """Return the fields that an estimator needs: those compared, the group and the time."""
    return [
        field
        for field in schema.fields
        if _is_compared(schema, field) or {"group", "time"} & set(schema.roles_of(field.name))
    ]


def read_file(
    path: Path,
    options: ReadOptions | None = None,
    *,
    keep: Collection[str] | None = (),
    learns_target: bool = False,
    **roles: str | None,
) -> FileTable:
    """Read a whole file and choose the kind of each column.

    Parameters
    ----------
    path : pathlib.Path
    options : ReadOptions, optional
    keep : collection of str, or None
        Columns that are not to be left out as identifiers or their like; None for all.
    learns_target : bool
        Whether a model will learn from the target. Then names and titles count by their words.
    **roles
        The "target", "group", "time" and "label" column, in any spelling. They are kept too.

    Raises
    ------
    FileError
        If the file cannot be read, or could be read in two ways.
    """
    options = options or ReadOptions()
    source = identify(path)
    block = Block.joined(list(read_cells(source, options)))
    return first_table(source, block, options, roles, keep, learns_target=learns_target)


class FileProblems(FileError):
    """A refusal that has a line for each of its `problems`."""

    problems: list[FileError]


def inspect_file(path: Path, options: ReadOptions, **roles: str | None) -> FileTable:
    """Read a file as `read_file` does, but refuse it with all its problems and not just the first.

    Each problem is set aside, by the remedy that it names, so that the next can show itself.
    """
    problems: list[FileError] = []
    learns_target = roles.get("target") is not None
    while len(problems) < _MAX_PROBLEMS:
        try:
            table = read_file(path, options, keep=(), learns_target=learns_target, **roles)
        except FileError as error:
            if problems and error.args == problems[-1].args:
                break
            problems.append(error)
            lenient = _set_aside(error, options)
            if lenient == options:
                break
            options = lenient
        else:
            if not problems:
                return table
            break
    lines = joined_sentences((problem.args for problem in problems), "\n")
    refusal = FileProblems(*lines, column=problems[0].column)
    refusal.problems = problems
    raise refusal


def _set_aside(error: FileError, options: ReadOptions) -> ReadOptions:
    """Return options under which a problem does not arise, or the same if there are none."""
    for part in error.args:
        if isinstance(part, Setting) and part.name == "holes" and isinstance(part.value, list):
            return replace(options, holes=(*options.holes, *part.value))
    if error.column is not None:
        # The column cannot be words and part of a place as well.
        kinds = {name: kind for name, kind in options.kinds.items() if kind_name(kind) != "place"}
        return replace(options, kinds={**kinds, str(error.column): "words"})
    for part in reversed(error.args):
        if isinstance(part, Setting) and part.value == "skip":
            return replace(options, **{part.name: part.value})  # type: ignore[arg-type]
    return options


def first_table(
    source: Source,
    block: Block,
    options: ReadOptions,
    roles: Mapping[str, str | None],
    keep: Collection[str] | None = (),
    *,
    learns_target: bool = False,
) -> FileTable:
    """Choose the kind of each column of a whole table's cells."""
    names = source.columns
    held = {role: names.find(name, f"--{role}") for role, name in roles.items() if name is not None}
    if "target" in held and held["target"] in (held.get("group"), held.get("time")):
        raise FileError("The target cannot be the group or the time as well. Name another column.")
    kinds = _given_kinds(names, options)
    _note_made_up_names(source, options)
    coerced = {names.find(name, Setting("coerce")) for name in options.coerce}
    policy = file_policy(source, block, options, coerced)
    reader = Reader(policy, learning=True, cleans=True, roles=held, has_target=learns_target)

    columns = [_column(cells, source) for cells in block.cells.iter_columns()]
    reasons = {}
    for column in columns:
        kind, reason = _declared(column, kinds.get(column.name), reader, source, options)
        kinds[column.name] = kind
        reasons[column.name] = reason
    kept = set(source.names) if keep is None else {names.get(name) for name in keep}
    typed = [
        (replace(field, reason=reasons[field.name] or field.reason), column)
        for field, column in learn_columns(columns, kinds, reader, kept)
    ]
    for field, column in typed:
        _note_counts_of_days(field, column, reader)
    schema = Schema(tuple(field for field, _ in typed), held)
    return _table(source, block, schema, typed, reader)


def _note_counts_of_days(field: Field, column: Column, reader: Reader) -> None:
    """A date that has lost its format in a spreadsheet is a number, which could be one too."""
    is_plain = (
        field.kind == "numeric" and field.reason is Reason.NUMBERS and not field.notation.unit
    )
    if not is_plain or field.is_empty or len(column) < _FEW_ROWS:
        return
    for values in column.growing_numbers():
        if ((values < RECENT_SERIALS.start) | (values >= RECENT_SERIALS.stop)).any():
            return
    reader.note(
        column,
        f"read {quoted(column.name)} as numbers, though all could be a spreadsheet's dates; ",
        Setting("kinds", "datetime", column.name),
        " reads them so",
    )


def _given_kinds(names: Names, options: ReadOptions) -> dict[Any, Kind | None]:
    """The kinds that the options declare, under the file's own name for each column."""
    kinds: dict[Any, Kind | None] = {}
    for name, kind in options.kinds.items():
        find = names.find_one_or_pair if kind_name(kind) == "place" else names.find
        kinds[find(name, Setting("ignore" if kind == "ignore" else "kinds"))] = kind
    return dict(by_column(kinds) or {})


def _declared(
    column: Column, kind: Kind | None, reader: Reader, source: Source, options: ReadOptions
) -> tuple[Kind | None, Reason | None]:
    """The kind that a column gets without inference, and why, if the user did not ask for it.

    A column with a role is typed for that role, even if the user's `kind` is "ignore".
    """
    roles = {role for role in reader.roles if reader.has_role(column.name, role)}
    if roles == {"label"}:
        return "ignore", Reason.TEXT
    if kind is not None and not (kind == "ignore" and roles):
        return kind, None
    if roles and not roles & {"target", "time"}:
        # A group is only matched, so no cell of it is ambiguous.
        return "categorical", Reason.TEXT
    cells: pl.Series = column.native
    stored: Any = source.kinds.get(cells.name)
    if stored == "ordinal" and cells.dtype.is_numeric():  # Parquet keeps no list of such levels.
        stored = cells.drop_nulls().unique().sort().to_list()
    if stored not in (None, "ignore") and "time" not in roles:
        return stored, Reason.ROLE_ONLY if kind else Reason.CATEGORIES
    if _is_blank(column, reader, options):
        reason = Reason.EMPTY
    elif stored == "ignore" and not roles:
        reason = Reason.ROW_LABELS
    elif stored_family(cells.dtype) is None:
        reason = Reason.NESTED
    else:
        return None, Reason.ROLE_ONLY if kind else None
    if roles:
        raise FileError(
            f"{source.path}, column {column.name!r} has no values that can serve as the "
            f"{min(roles)} ({reason.value}). Name another column."
        )
    reader.note(column, f"left {quoted(column.name)} out of the distance ({reason.value})")
    return "ignore", reason


def _is_blank(column: Column, reader: Reader, options: ReadOptions) -> bool:
    """Return whether every cell is empty, or is a word for a missing value."""
    cells: pl.Series = column.native
    if cells.null_count() == len(cells):
        return True
    return cells.dtype == pl.String and not reader.sample(column, options.holes)


def _note_made_up_names(source: Source, options: ReadOptions) -> None:
    """Point out made-up names, since they may mean that the wrong row was taken for the header."""
    # A first column without a name is the index that pandas and R write.
    pairs = list(zip(source.header, source.names, strict=True))[1:]
    made_up = [name for cell, name in pairs if not folded(cell).endswith(folded(name))]
    if made_up and options.layout.header_line != 0:
        source.note(f"columns with a missing or repeated name are called {listed(made_up)}")


def read_second(
    path: Path, schema: Schema, options: ReadOptions | None = None, *, partial: bool = False
) -> FileTable:
    """Read the whole of a command's second file, such as --test, by the first file's schema.

    `options` are the first file's, whose `second_layout` is used. A `partial` file may lack
    columns.
    """
    options = (options or ReadOptions()).for_second_file()
    source = identify(path)
    block = Block.joined(list(read_cells(source, options)))
    return next(_later_tables(source, iter([block]), schema, options, partial, can_ignore=True))


def read_blocks(
    path: Path, schema: Schema, options: ReadOptions | None = None
) -> Iterator[FileTable]:
    """Read a file of any length by a schema, a block of rows at a time.

    There is at least one block, and none without rows. The last one's `notices` cover the file.
    """
    options = options or ReadOptions()
    source = identify(path)
    return _later_tables(source, read_cells(source, options), schema, options)


def _later_tables(
    source: Source,
    file_blocks: Iterator[Block],
    schema: Schema,
    options: ReadOptions,
    partial: bool = False,
    *,
    can_ignore: bool = False,
) -> Iterator[FileTable]:
    evidence = Evidence()
    found = None
    for block in file_blocks:
        # A file's last few rows may well all lack a value.
        is_telling = found is None or block.cells.height >= _FEW_ROWS
        if found is None:  # The file's names are known only now.
            coerced = {source.columns.get(name) for name in options.coerce}
            found = _matched(schema, source)
            if not partial:
                _require_inputs(schema, source, found, can_ignore=can_ignore)
            # A later file's target is only shown.
            coerced.add(found.get(schema.roles.get("target")))
        policy = file_policy(source, block, options, coerced)
        reader = Reader(policy, cleans=True, roles=schema.roles, evidence=evidence)
        columns = [
            (field, _column(block.cells[found[field.name]], source))
            for field in schema.fields
            if field.name in found
        ]
        typed = read_columns(reader, columns)
        if is_telling:
            _note_empty_columns(typed, reader)
        yield _table(source, block, schema, typed, reader)


def _note_empty_columns(typed: list[Typed], reader: Reader) -> None:
    for field, column in typed:
        is_compared = field.is_used and field.name not in reader.roles.values()
        if is_compared and column.is_empty:
            notice = f"found only missing values in {quoted(column.name)}"
            reader.note(column, notice, n_cells=len(column))


def _matched(schema: Schema, source: Source) -> dict[Hashable, str]:
    """Find a schema's columns in a file. The target and the label may be absent."""
    exact = set(schema.names) & set(source.names)
    # A column that is spelt exactly as one of the schema's cannot stand in for another as well.
    spare = Names((name for name in source.names if name not in exact), str(source.path))
    found = {}
    for field in schema.fields:
        if not _is_typed(schema, field):
            continue
        name = str(field.name) if field.name in exact else spare.get(str(field.name))
        if name is not None:
            found[field.name] = name
    return found


def _require_inputs(
    schema: Schema, source: Source, found: Collection[Hashable], *, can_ignore: bool
) -> None:
    """Refuse a file that lacks a column. A saved model has no way to ignore one."""
    absent = [field.name for field in _inputs(schema) if field.name not in found]
    if not absent:
        return
    remedy: Parts = ("Add or rename what is missing.",)
    has_others = any(name in found for name in schema.names if not schema.roles_of(name))
    if can_ignore and has_others and not any(map(schema.roles_of, absent)):
        ignoring = Setting("ignore", absent[:_MAX_PROBLEMS])
        remedy = ("Leave it out of both with ", ignoring, ", or add or rename what is missing.")
        # A column that the first file lacks may be the same under another name.
        known = {folded(str(name)) for name in schema.names}
        if not known.issuperset(map(folded, source.names)):
            remedy = ("Rename or add what is missing, or leave it out of both with ", ignoring, ".")
    raise FileError(
        f"{source.title} lacks {counted(len(absent), 'column')} of the first file: "
        f"{listed(absent)}. It has {listed(source.names, 8)}. ",
        *remedy,
        column=absent[0],
    )


def _is_typed(schema: Schema, field: Field) -> bool:
    return not field.is_ignored or field.name in schema.roles.values()


def _column(cells: pl.Series, source: Source) -> Column:
    """Return a file's cells in a type that the reader takes."""
    cells = unguarded(cells) if source.format == "text" else unwrapped(cells)
    if source.format == "xlsx" and cells.dtype == pl.Time:
        # A sheet stores a short duration as it does a time of day, so both are read as text is.
        cells = as_text(cells)
    if cells.dtype.is_decimal() and (cells.cast(pl.Float64).abs() < 2**53).all():
        cells = cells.cast(pl.Float64)
    return column_of(cells.cast(pl.String) if cells.dtype == pl.Null else cells)


def _table(
    source: Source, block: Block, schema: Schema, typed: list[Typed], reader: Reader
) -> FileTable:
    """Return a block that has been read, and pass the reader's notes on to the file's notices."""
    for note in reader.notes:
        source.note(note.parts, note.n_cells, "cell" if note.n_cells else "")
    typed = [(field, column) for field, column in typed if _is_typed(schema, field)]
    frame = pl.DataFrame([as_series(field, column) for field, column in typed])
    found = {str(field.name): str(column.name) for field, column in typed}
    table = FileTable(source, block, frame, schema, found, _has_decimal_comma(reader))
    _require_values(table, "group")
    _require_values(table, "time")
    return table


def _has_decimal_comma(reader: Reader) -> bool:
    marks = {"point", "comma"} & set(reader.evidence.conventions.values())
    if marks:
        return marks == {"comma"}
    given = reader.policy.given
    return given is not None and given.decimal == "comma"


def _require_values(table: FileTable, role: str) -> None:
    values = table.role(role)
    if values is not None and values.has_nulls():
        name = table.found[values.name]
        line = table.block.lines[values.is_null().arg_true()[0]]
        raise FileError(
            f"{table.source.at(line, name)}: the {role} is missing "
            f"({counted(values.null_count(), 'such row')}). Without it the row could see "
            "what it must not. Fill it in, or remove the row.",
            column=name,
        )

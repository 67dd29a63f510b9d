"""A file's `Policy` for the one reader: its options, its lines in messages, and Polars' speed."""

import re
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from nearkin.files.cells import (
    NUMBER_STYLE,
    as_text,
    blank,
    spread_sample,
    stored_family,
    strip,
    unguarded,
)
from nearkin.files.options import Layout, ReadOptions
from nearkin.files.source import Block, Source
from nearkin.runtime.messages import FileError, Setting, quoted
from nearkin.runtime.threads import R, T, map_ahead
from nearkin.table.columns import Coded, Column
from nearkin.table.numbers import CODE
from nearkin.table.parsing import Parsed, first_row, is_absent, parse, sample_cells
from nearkin.table.policy import Note, ParsedColumn, Parser, Policy, Readable, Wording


def column_of(cells: pl.Series) -> Column:
    return Column(cells.name, nw.from_native(cells, series_only=True))


def file_policy(
    source: Source, block: Block, options: ReadOptions, coerced: Collection[Hashable] = ()
) -> Policy:
    """The policy for one block of a file. `coerced` has the file's names for `options.coerce`."""
    return Policy.for_file(
        separator=source.separator or "",
        given=options.notation,
        coerced=coerced,
        wording=_FileWording(source, block, options.layout),
        parser=_PolarsParser(block.styles),
    )


@dataclass
class _FileWording(Wording):
    """Messages name the file and the line, and remedies are options for the whole file."""

    source: Source
    block: Block
    layout: Layout
    noun = "file"

    def error(self, column: Column, cell: Any, problem: str, *remedy: str | Setting) -> FileError:
        place = self.source.at(self.block.lines[first_row(column, cell)], str(column.name))
        return FileError(f"{place}: {quoted(cell)} {problem} ", *remedy, column=column.name)

    def setting(self, field: Readable, column: Column, part: str, value: Any) -> Setting:
        if part == "spellings":
            return Setting("exact_labels", True)
        if part == "coerce":
            return Setting("coerce", column.name)
        return Setting(part, list(value) if isinstance(value, tuple) else value)

    def holes(
        self, columns: Sequence[ParsedColumn], texts: Sequence[str]
    ) -> tuple[Setting, dict[Hashable, int]]:
        """The option reaches every column, those of labels too."""
        counts: dict[Hashable, int] = {}
        for cells in self.block.cells:
            if stored_family(cells.dtype) in ("text", "number"):
                text = unguarded(as_text(cells))
                if count := int(strip(text).is_in(texts).sum()):
                    counts[cells.name] = count
        return Setting("holes", list(texts)), counts

    def skip_row(self, column: Column, cell: Any) -> Setting | None:
        row = first_row(column, cell)
        if row not in (0, len(column) - 1):
            return None
        return self.layout.setting("skip_lines", [self.block.lines[row]])


@dataclass
class _PolarsParser(Parser):
    """Works on Polars' threads, and lets Polars read the cells that are as programs write them."""

    styles: pl.DataFrame | None

    def map(self, work: Callable[[T], R], items: Iterable[T]) -> Iterable[R]:
        return list(map_ahead(work, items, pl.thread_pool_size()))

    def adapt(self, field: Readable, column: Column, notes: list[Note]) -> Column:
        """Cells that the file stores as another type than the field's are read as their text."""
        cells: pl.Series = column.native
        if stored_family(cells.dtype) == "text" or field.is_ignored:
            return column
        if not _suits(cells, field):
            return column_of(as_text(cells))
        if not field.notation.holes:
            return column
        is_missing = as_text(cells).is_in(field.notation.holes)
        if not is_missing.any():
            return column
        example = as_text(cells.filter(is_missing))[0]
        notice = f"read {quoted(example)} in {quoted(column.name)} as missing values"
        notes.append(Note(column.name, (notice,), int(is_missing.sum())))
        return column_of(blank(cells, is_missing).alias(cells.name))

    def sample(self, column: Column, holes: Sequence[str]) -> list[Any]:
        if "sample" not in column.parsed:
            cells = strip(spread_sample(column.native).cast(pl.String)).drop_nulls()
            # Where nearly every cell is missing, the few others may all lie between the samples.
            is_enough = sum(not is_absent(cell, holes) for cell in cells) >= 20
            column.parsed["sample"] = sample_cells(column_of(cells) if is_enough else column, holes)
        return list(column.parsed["sample"])

    def parse(self, column: Column, family: str, holes: Sequence[str], *, expected: bool) -> Parsed:
        cells: pl.Series = column.native
        if family == "number" and self.styles is not None and cells.name in self.styles:
            # The file stores these as numbers, so their decimal mark is not in doubt.
            is_stored = self.styles[cells.name].str.starts_with(NUMBER_STYLE) & ~cells.is_in(holes)
            if is_stored.any():
                return parse(_with_numbers(cells, is_stored), family, holes, expected=expected)
        parsed = None
        if family in _FAST_PATHS and cells.dtype == pl.String:
            parsed = _fast_parse(cells, family, holes, expected=expected)
            # Most files need no trimming, which would take longer than reading their numbers.
            if parsed is None and spread_sample(cells).str.contains(r"^\s|\s$").any():
                parsed = _fast_parse(strip(cells), family, holes, expected=expected)
        return parsed or parse(column, family, holes, expected=expected)


def _suits(cells: pl.Series, field: Readable) -> bool:
    """Whether cells that the file stores as values, and not as text, can serve as they are."""
    family = stored_family(cells.dtype)
    if cells.dtype.is_float() and cells.is_infinite().any():
        return False
    if family == field.family:
        return True
    are_codes = family == "number" and field.family == "text" and not field.is_set
    has_text_levels = bool(field.levels) and isinstance(field.levels[0], str)
    return are_codes and not has_text_levels


def _with_numbers(cells: pl.Series, is_number: pl.Series) -> Column:
    pairs = zip(cells, is_number, strict=True)
    mixed = [float(cell) if stored else cell for cell, stored in pairs]
    return Column(cells.name, np.array(mixed, object))


def _fast_parse(
    cells: pl.Series, family: str, holes: Sequence[str], *, expected: bool
) -> Parsed | None:
    """The column as Polars reads it, if that leaves nothing but words for a missing value.

    The result has only a few cells, which show the column's convention: those words, and examples
    that stand for all the others.
    """
    values, examples = _FAST_PATHS[family](cells)
    if holes:
        values = blank(values, cells.is_in(holes))
    words = _missing_words(cells, values, holes)
    if words is None:
        return None
    if family == "number" and not expected:
        # One code, such as 007, makes the column one of labels.
        examples += cells.filter(cells.str.contains(f"^({CODE})$")).head(1).to_list()
    few = [*words, *dict.fromkeys(examples)]
    parsed = parse(
        Column(cells.name, Coded(np.arange(len(few)), few)), family, holes, expected=True
    )
    counts = np.array([words.get(cell, 1) for cell in few], np.int64)
    return replace(parsed, counts=counts, column=lambda _: column_of(values.alias(cells.name)))


def _missing_words(
    cells: pl.Series, values: pl.Series, holes: Sequence[str]
) -> dict[str, int] | None:
    """The texts that gave no value with their counts, or None if one of them means something."""
    if values.null_count() == cells.null_count():
        return {}
    unread = strip(cells.filter(values.is_null())).drop_nulls()
    # A look at the first ones spares counting a column that Polars could not read at all.
    if not all(is_absent(cell, holes) for cell in unread.head(100)):
        return None
    words = dict(unread.alias("cell").to_frame().group_by("cell").len().sort("cell").rows())
    return words if all(is_absent(word, holes) for word in words) else None


def _plain_numbers(cells: pl.Series) -> tuple[pl.Series, list[str]]:
    """Numbers without groups or signs beside them, and a cell that shows their decimal mark."""
    sample = spread_sample(cells)
    for mark in ".,":
        # A cell such as 0.25 shows that the mark does not group thousands.
        pattern = rf"^-?([0-9]*[{mark}]([0-9]{{1,2}}|[0-9]{{4,}})|0[{mark}][0-9]+)$"
        proofs = sample.filter(sample.str.contains(pattern))
        if len(proofs):
            swapped = cells if mark == "." else cells.str.replace_many([",", "."], [".", ","])
            values = swapped.cast(pl.Float64, strict=False)
            return blank(values, ~values.is_finite()), [proofs[0]]
    whole = sample.filter(sample.str.contains("^[1-9][0-9]*$"))
    return cells.cast(pl.Int64, strict=False), whole.head(1).to_list()


def _iso_dates(cells: pl.Series) -> tuple[pl.Series, list[str]]:
    """Dates in the one ISO 8601 form that the first of a sample has. They show no convention."""
    dates = spread_sample(cells).str.extract(r"^\d{4}-\d\d-\d\d.*", 0).drop_nulls()
    if dates.is_empty():
        return pl.Series(dtype=pl.Date).extend_constant(None, len(cells)), []
    first = dates[0]
    if len(first) == 10:
        values = cells.str.to_date("%Y-%m-%d", strict=False)
    else:
        joint = "T" if first[10] == "T" else " "
        zone = "%#z" if re.search(r"Z$|[+-]\d\d(:?\d\d)?$", first[11:]) else ""
        form = f"%Y-%m-%d{joint}%H:%M:%S%.f{zone}"
        values = cells.str.to_datetime(form, time_unit="us", strict=False, cache=False)
        values = values.dt.replace_time_zone(None)
    # Polars would take 24-01-02 for the year 24.
    return blank(values, values.dt.year() < 100), []


_FAST_PATHS = {"number": _plain_numbers, "date": _iso_dates}

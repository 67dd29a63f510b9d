"""The reader of text, for a file: with its lines, its options and Polars' speed."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from nearkin.files.cells import as_text, blank, spread_sample, stored_family, strip
from nearkin.files.options import ReadOptions
from nearkin.files.source import Block, Source
from nearkin.runtime.messages import FileError, Setting, quoted
from nearkin.runtime.threads import R, T, map_ahead
from nearkin.table import text
from nearkin.table.columns import Coded, Column
from nearkin.table.fields import Field
from nearkin.table.kinds import WithLevels
from nearkin.table.notation import CONVENTION_OF, Notation
from nearkin.table.numbers import CODE
from nearkin.table.parsing import Parsed, first_row, is_absent, parse
from nearkin.table.reader import Parts, Reader, Typed

_FEW_ROWS = 10  # fewer may well all lack a value in one column
_PUNCTUATION = r"[.,'\s]|\b[-_]\b"


def column_of(cells: pl.Series) -> Column:
    return Column(cells.name, nw.from_native(cells, series_only=True))


class FileReader(Reader):
    """Types the blocks of one file. What a block shows of its conventions holds for the next."""

    is_file = True

    def __init__(
        self, source: Source, options: ReadOptions, roles: Mapping[str, Hashable], *, learning: bool
    ) -> None:
        super().__init__(learning=learning, cleans=True, roles=roles)
        self.block: Block
        self.source, self._options = source, options
        self.coerced = {
            source.columns.find(name, Setting("coerce")) if learning else source.columns.get(name)
            for name in options.coerce
        }
        self.holes = options.holes
        self._first_unseen: dict[Hashable, str] = {}

    @property
    def decimal_comma(self) -> bool:
        """Whether numbers added to this file should have a decimal comma."""
        marks = {"point", "comma"} & set(self._used.values())
        return marks == {"comma"} if marks else self._options.decimal == "comma"

    def map(self, work: Callable[[T], R], items: Iterable[T]) -> Iterable[R]:
        held = len(self.notes)
        done = list(map_ahead(work, items, pl.thread_pool_size()))
        # Threads take notes in any order.
        places = {name: place for place, name in enumerate(self.source.names)}
        self.notes[held:] = sorted(self.notes[held:], key=lambda note: places[str(note[0])])
        return done

    def read(self, columns: Sequence[Typed]) -> list[Typed]:
        typed = super().read(
            [(field, self._in_field_type(field, column)) for field, column in columns]
        )
        for field, column in () if self.learning else typed:
            is_compared = field.is_used and field.name not in self.roles.values()
            if is_compared and len(column) >= _FEW_ROWS and column.is_empty:
                notice = f"found only missing values in {quoted(column.name)}"
                self.note(column, notice, count=len(column))
        for _, parts, count in self.notes:
            self.source.note(parts, count, "cell" if count else "")
        self.notes.clear()
        return typed

    def _in_field_type(self, field: Field, column: Column) -> Column:
        """Cells that the file stores as another type than the field's are read as their text."""
        cells: pl.Series = column.native
        family = stored_family(cells.dtype)
        if family == "text" or field.kind == "ignore":
            return column
        if family == "number" and cells.dtype.is_float() and cells.is_infinite().any():
            return column_of(as_text(cells))
        are_codes = family == "number" and field.family == "text" and not field.is_set
        has_text_levels = bool(field.levels) and isinstance(field.levels[0], str)
        if family != field.family and (has_text_levels or not are_codes):
            return column_of(as_text(cells))
        holes = self.notation(column, field.notation).holes
        if holes and (is_missing := as_text(cells).is_in(holes)).any():
            notice = f"read {quoted(as_text(cells.filter(is_missing))[0])} in {quoted(column.name)}"
            self.note(column, f"{notice} as missing values", count=int(is_missing.sum()))
            return column_of(blank(cells, is_missing).alias(cells.name))
        return column

    # The user's options, and the places and remedies in messages

    def notation(self, column: Column, known: Notation) -> Notation:
        options = self._options
        return known.but(
            holes=tuple(dict.fromkeys([*known.holes, *options.holes])),
            not_holes=tuple(dict.fromkeys([*known.not_holes, *options.not_holes])),
            coerce=known.coerce or column.name in self.coerced,
            set_separator=known.set_separator or options.set_separator,
            spellings="exact" if options.exact_labels else known.spellings,
        )

    def setting(self, field: Field, column: Column, name: str, value: Any) -> Setting:
        if name == "spellings":
            return Setting("exact_labels", True)
        value = column.name if name == "coerce" else value
        return Setting(name, list(value) if isinstance(value, tuple) else value)

    def error(self, column: Column, cell: Any, problem: str, *remedy: str | Setting) -> FileError:
        place = self.source.at(self.block.lines[first_row(column, cell)], str(column.name))
        return FileError(f"{place}: {quoted(cell)} {problem} ", *remedy, column=column.name)

    def _remedies(self, field: Field, column: Column, cell: Any, count: int) -> list[Parts]:
        ways = super()._remedies(field, column, cell, count)
        if count == 1 and (row := first_row(column, cell)) in (0, len(column) - 1):
            skip = self._options.layout.setting("skip_lines", [self.block.lines[row]])
            ways.append((skip, " if the row is not data"))
        return ways

    def _declared_missing(self, field: Field) -> Sequence[str]:
        return field.notation.holes if self.learning else self.holes

    def _declared_convention(self, field: Field) -> str | None:
        given: str | None = getattr(self._options, CONVENTION_OF.get(field.family, ""), None)
        return (super()._declared_convention(field) if self.learning else None) or given

    def _inherited(self, field: Field) -> str | None:
        is_alike = field.notation.separator in (None, self.source.separator or "")
        return field.notation.convention(field.family) if is_alike else None

    def _suggests_decimal_comma(self) -> bool:
        return self.source.separator == ";" or super()._suggests_decimal_comma()

    def _inferred(self, field: Field, column: Column, doubtful: Iterable[str]) -> str | None:
        convention = super()._inferred(field, column, doubtful)
        # Where the decimal mark is a comma, spreadsheets separate cells by semicolons.
        has_thousands = self.source.separator == "," and not self._suggests_decimal_comma()
        if convention is None and field.family == "number" and has_thousands:
            notice = f"read the commas in {quoted(column.name)} as thousands separators; "
            self.note(column, notice, Setting("decimal", "comma"), " overrules that")
            return "point"
        return convention

    def _values(self, field: Field, column: Column, parsed: Parsed) -> Typed:
        field, column = super()._values(field, column, parsed)
        if self.learning and field.notation.decimal:
            notation = field.notation.but(separator=self.source.separator or "")
            field = replace(field, notation=notation)
        return field, column

    # Fast paths for cells as programs write them, which are most of the cells of long files

    def sample(self, column: Column, holes: Sequence[str]) -> list[Any]:
        if "sample" not in column.parsed:
            cells = strip(spread_sample(column.native).cast(pl.String)).drop_nulls()
            # Where nearly every cell is missing, the few others may all lie between the samples.
            is_enough = sum(not is_absent(cell, holes) for cell in cells) >= 20
            column.parsed["sample"] = super().sample(
                column_of(cells) if is_enough else column, holes
            )
        return list(column.parsed["sample"])

    def _parse(
        self, column: Column, family: str, holes: Sequence[str], *, expected: bool
    ) -> Parsed:
        cells: pl.Series = column.native
        styles = self.block.styles
        if family == "number" and styles is not None:
            # A sheet stores these as numbers, so their decimal mark is not in doubt.
            is_stored = styles[cells.name].str.starts_with("number:") & ~cells.is_in(holes)
            if is_stored.any():
                pairs = zip(cells, is_stored, strict=True)
                mixed = np.array(
                    [float(cell) if stored else cell for cell, stored in pairs], object
                )
                return parse(Column(column.name, mixed), family, holes, expected=expected)
        if family not in _FAST_PATHS or cells.dtype != pl.String:
            return parse(column, family, holes, expected=expected)
        # Most files need no trimming, which would take longer than reading their numbers.
        for tidy in (lambda cells: cells, strip):
            trimmed = tidy(cells)
            values, examples = _FAST_PATHS[family](trimmed)
            if holes:
                values = blank(values, trimmed.is_in(holes))
            unread = trimmed.clear()
            if values.null_count() > trimmed.null_count():
                unread = strip(trimmed.filter(values.is_null())).drop_nulls()
            if all(is_absent(cell, holes) for cell in unread.head(100)):
                words = dict(
                    unread.alias("cell").to_frame().group_by("cell").len().sort("cell").rows()
                )
                if all(is_absent(cell, holes) for cell in words):
                    if family == "number" and not expected:
                        examples += trimmed.filter(trimmed.str.contains(_CODE)).head(1).to_list()
                    return _parsed_by(values.alias(cells.name), words, examples, family, holes)
            if not spread_sample(cells).str.contains(r"^\s|\s$").any():
                break
        return parse(column, family, holes, expected=expected)

    # Labels

    def respellings(
        self, field: Field, column: Column, counts: Callable[[], dict[str, int]]
    ) -> tuple[Field, dict[str, str]]:
        if isinstance(field, WithLevels) and (field.levels or not self.learning):
            return field, self._matched(field, column, counts())
        if column.is_categorical:
            return field, {}
        totals = counts()
        cells = pl.Series(list(totals), dtype=pl.String)
        tidy = cells.str.strip_chars(text.SPACES)
        if field.notation.spellings != "exact" and tidy.str.contains(r"[^\x00-\x7f]").any():
            tidy = tidy.str.normalize("NFC")
        if tidy.str.contains(f"^{text.WHOLE_NUMBER}$").all():
            tidy = tidy.str.extract(text.WHOLE_NUMBER)
        differs = tidy != cells
        changes: dict[str, str] = dict(
            zip(cells.filter(differs), tidy.filter(differs), strict=True)
        )
        if changes:
            merged = Counter[str]()
            for cell, count in totals.items():
                merged[changes.get(cell, cell)] += count
            totals = merged
        names = tidy.filter(~tidy.str.contains(r"\d")).unique(maintain_order=True)
        if not self.has_role(field.name, "group"):  # other columns' codes are never merged
            totals = {name: totals[name] for name in names}
        field, merges = super().respellings(field, column, lambda: totals)
        self._note_similar_labels(column, names.replace(merges).unique(maintain_order=True))
        return field, merges | {cell: merges.get(new, new) for cell, new in changes.items()}

    def _note_similar_labels(self, column: Column, labels: pl.Series) -> None:
        """Point out two labels that differ only in punctuation, such as USA and U.S.A."""
        keys = labels.str.to_lowercase().str.replace_all(_PUNCTUATION, "")
        if len(similar := (keys.is_duplicated() & (keys != "")).arg_true()):
            one, other = labels.filter(keys == keys[similar[0]]).head(2)
            if text.folded(one) != text.folded(other):
                self.note(
                    column,
                    f"{quoted(one)} and {quoted(other)} in {quoted(column.name)} count as "
                    "different labels; correct the file if they are one",
                )

    def _matched(self, field: WithLevels, column: Column, counts: dict[str, int]) -> dict[str, str]:
        """For each text that is not exactly a level, the level it stands for, or else it tidied."""
        levels, is_group = field.index, self.has_role(field.name, "group")
        changes, merges, n_unseen = {}, [], 0
        for cell in (cell for cell in counts if cell not in levels.codes):
            tidy = text.tidied(cell)
            whole = text.whole_number(tidy) if levels.are_whole_numbers else None
            tidy = whole[1] if whole else tidy
            code = levels.find(tidy, loosely=False)
            if code is None and whole and (code := levels.padded(tidy)) is not None:
                self.note(
                    column,
                    f"matched codes in {quoted(column.name)} to the first file's, which differ "
                    "only in leading zeros",
                )
            if code is None and field.notation.spellings != "exact":
                code = levels.respelt(tidy, codes=is_group or field.notation.spellings != "files")
                merges += [] if code is None else [cell]
            changes[cell] = tidy if code is None else str(field.levels[code])
            if code is None and field.is_label and field.name not in self.roles.values():
                self._first_unseen.setdefault(field.name, tidy)
                n_unseen += counts[cell]
        if merges:
            self._note_merge(field, column, merges[0], changes[merges[0]])
        if n_unseen:
            self.note(
                column,
                f"{quoted(column.name)} has labels that the first file lacks, such as "
                f"{quoted(self._first_unseen[field.name])}; they match none of its rows",
                count=n_unseen,
            )
        return changes


def _parsed_by(
    values: pl.Series,
    words: dict[str, int],
    examples: list[str],
    family: str,
    holes: Sequence[str],
) -> Parsed:
    """A column that Polars has read, but for `words`. `examples` stand for its other cells."""
    cells = [*words, *dict.fromkeys(examples)]
    few = Column(values.name, Coded(np.arange(len(cells)), cells))
    counts = np.array([words.get(cell, 1) for cell in cells], np.int64)
    parsed = parse(few, family, holes, expected=True)
    return replace(parsed, counts=counts, column=lambda _: column_of(values))


def _plain_numbers(cells: pl.Series) -> tuple[pl.Series, list[str]]:
    sample = spread_sample(cells)
    for mark in ".,":
        # A cell such as 0.25 shows that the mark does not group thousands.
        pattern = rf"^-?([0-9]*[{mark}]([0-9]{{1,2}}|[0-9]{{4,}})|0[{mark}][0-9]+)$"
        if len(proofs := sample.filter(sample.str.contains(pattern))):
            swapped = cells if mark == "." else cells.str.replace_many([",", "."], [".", ","])
            values = swapped.cast(pl.Float64, strict=False)
            return blank(values, ~values.is_finite()), [proofs[0]]
    whole = sample.filter(sample.str.contains("^[1-9][0-9]*$"))
    return cells.cast(pl.Int64, strict=False), whole.head(1).to_list()


def _iso_dates(cells: pl.Series) -> tuple[pl.Series, list[str]]:
    dates = spread_sample(cells).str.extract(r"^\d{4}-\d\d-\d\d.*", 0).drop_nulls()
    if dates.is_empty():
        return pl.Series(dtype=pl.Date).extend_constant(None, len(cells)), []
    if len(first := dates[0]) == 10:
        values = cells.str.to_date("%Y-%m-%d", strict=False)
    else:
        zone = "%#z" if re.search(r"Z$|[+-]\d\d(:?\d\d)?$", first[11:]) else ""
        form = f"%Y-%m-%d{'T' if first[10] == 'T' else ' '}%H:%M:%S%.f{zone}"
        values = cells.str.to_datetime(form, time_unit="us", strict=False, cache=False)
        values = values.dt.replace_time_zone(None)
    # Polars would take 24-01-02 for the year 24.
    return blank(values, values.dt.year() < 100), []


_FAST_PATHS = {"number": _plain_numbers, "date": _iso_dates}
_CODE = f"^({CODE})$"

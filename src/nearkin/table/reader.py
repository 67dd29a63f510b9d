"""Giving text its meaning, by the same rules for a frame, a first file and a later one."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from nearkin.runtime.arrays import Floats
from nearkin.runtime.messages import InputError, Setting, counted, listed, quoted, warn
from nearkin.runtime.threads import R, T
from nearkin.table import dates, text
from nearkin.table.columns import Coded, Column
from nearkin.table.notation import CONVENTION_OF, CONVENTIONS, Notation
from nearkin.table.numbers import POINT_CURRENCIES
from nearkin.table.parsing import NOUNS, Parsed, first_row, is_absent, parse, trimmed

if TYPE_CHECKING:
    from nearkin.table.fields import Field

Parts: TypeAlias = tuple[str | Setting, ...]
Typed: TypeAlias = "tuple[Field, Column]"

_SAMPLE_SIZE = 32


class Reader:
    """Reads the text of one frame, and gathers what its columns show about each other.

    Parameters
    ----------
    learning : bool
        Whether this is the training table, whose notation the fields are to record.
    cleans : bool
        Whether to merge the spellings of a label, and to leave out columns such as identifiers,
        as estimators and commands do.
    roles : dict
        The column of each of "target", "group", "time" and "label" that has one.
    """

    is_file = False

    def __init__(
        self,
        *,
        learning: bool = False,
        cleans: bool = False,
        roles: Mapping[str, Hashable] | None = None,
    ) -> None:
        self.learning, self.cleans, self.roles = learning, cleans, roles or {}
        self.notes: list[tuple[Hashable, Parts, int]] = []
        self._shown: dict[str, set[str]] = {family: set() for family in CONVENTION_OF}
        self._used: dict[Hashable, str] = {}
        self._missing_words: set[str] = set()

    def has_role(self, name: Hashable, role: str) -> bool:
        return role in self.roles and self.roles[role] == name

    def map(self, work: Callable[[T], R], items: Iterable[T]) -> Iterable[R]:
        """Work on each column, in any order."""
        return map(work, items)

    def notation(self, column: Column, known: Notation) -> Notation:
        """What is known of a column's notation before it is read."""
        return known

    def note(self, column: Column, *parts: str | Setting, count: int = 0) -> None:
        """Tell the user of something that was decided about a column, or about `count` cells."""
        self.notes.append((column.name, parts, count))

    def error(self, column: Column, cell: Any, problem: str, *remedy: str | Setting) -> InputError:
        """An error about the first row that holds this cell."""
        place = f"{self._title(column)}, row {first_row(column, cell)}: {quoted(cell)} "
        return InputError(place, problem, " ", *remedy, column=column.name)

    def _title(self, column: Column) -> str:
        return f"Column {column.name!r}"

    def setting(self, field: "Field", column: Column, name: str, value: Any) -> Setting:
        """How the user sets one part of a column's notation."""
        declared = replace(field, notation=field.notation.but(**{name: value})).declaration
        return Setting("kinds", declared, column.name)

    def sample(self, column: Column, holes: Sequence[str]) -> list[Any]:
        """A few distinct cells from all over the column, less those that stand for none."""
        cells = column.coded_by_appearance.cells
        spread = cells[:: 1 + len(cells) // _SAMPLE_SIZE]
        return [cell for cell in map(trimmed, spread) if not is_absent(cell, holes)]

    def likeliest_family(self, column: Column, holes: Sequence[str]) -> str:
        """What a column's cells are, or what most of a sample of its text can be read as."""
        if not column.holds_text:
            return max(column.families, default="text")
        cells = self.sample(column, holes)
        if all(isinstance(cell, str) for cell in cells) and not text.has_digit("".join(cells)):
            is_boolean = cells and all(cell.lower() in text.TRUTHS for cell in cells)
            return "boolean" if is_boolean else "text"
        sample = Column(column.name, Coded(np.arange(len(cells)), cells))
        likeliest, most = "text", (len(cells) - 1) // 4
        for family in NOUNS:
            n_read = int(np.isfinite(parse(sample, family, (), expected=False).best).sum())
            if n_read > most:
                likeliest, most = family, n_read
            if n_read == len(cells):
                break
        if likeliest == "time of day":  # unless a cell outside the sample is longer than a day
            times, lengths = (
                np.isnan(self.parse(column, family, holes, expected=False).best).sum()
                for family in (likeliest, "duration")
            )
            return "duration" if lengths < times else likeliest
        return likeliest

    def parse(self, column: Column, family: str, holes: Sequence[str], *, expected: bool) -> Parsed:
        known: dict[Any, Parsed] = column.parsed
        guessed = known.get((family, holes, False))
        # Expecting a family only adds spellings.
        if guessed and (not expected or not guessed.unread(holes)):
            return guessed
        if (family, holes, expected) not in known:
            known[family, holes, expected] = self._parse(column, family, holes, expected=expected)
        return known[family, holes, expected]

    def _parse(
        self, column: Column, family: str, holes: Sequence[str], *, expected: bool
    ) -> Parsed:
        return parse(column, family, holes, expected=expected)

    def read(self, columns: Sequence[Typed]) -> list[Typed]:
        """Type the columns of a table or a block. The fields come back with their notation."""
        pairs = [(self._informed(field, column), column) for field, column in columns]
        parsed = list(self.map(lambda pair: self._parsed(*pair), pairs))
        for pair, each in zip(pairs, parsed, strict=True):
            if each:
                self._observe(*pair, each)
        done = [
            self._values(*pair, each) if each else None
            for pair, each in zip(pairs, parsed, strict=True)
        ]
        # Text comes last, because the other columns show which words stand for missing values.
        return [
            each or field.read_text(column, self)
            for (field, column), each in zip(pairs, done, strict=True)
        ]

    def _informed(self, field: "Field", column: Column) -> "Field":
        notation = self.notation(column, field.notation)
        # A copy would have to index its levels again.
        return field if notation == field.notation else replace(field, notation=notation)

    def _parsed(self, field: "Field", column: Column) -> Parsed | None:
        if field.family not in NOUNS or not column.holds_text:
            return None
        return self.parse(column, field.family, field.notation.holes, expected=True)

    # Numbers, dates and booleans

    def _declared_convention(self, field: "Field") -> str | None:
        return field.notation.convention(field.family)

    def _observe(self, field: "Field", column: Column, parsed: Parsed) -> None:
        """Take in the convention that a column proves, before any column is settled."""
        if (proof := parsed.proof) is None:
            return
        # A single slip such as 01/13/2024 must not overrule the user.
        declared = self._declared_convention(field) if field.family == "date" else None
        earlier = self._used.setdefault(field.name, declared or proof)
        if earlier != proof and not declared:
            is_witness = np.isnan(parsed.readings[earlier]) & ~np.isnan(parsed.best)
            raise self.error(
                column,
                parsed.cells[is_witness.argmax()],
                f"has {CONVENTIONS[proof]}, but earlier rows were read with "
                f"{CONVENTIONS[earlier]}.",
                "Write the column in one way, or settle it with ",
                *self._choices(field, column, parsed),
            )
        self._shown[field.family].add(proof)

    def _settled(self, field: "Field", column: Column, parsed: Parsed) -> Floats:
        """The one reading of a column, from evidence or not at all."""
        one, other = (list(parsed.readings.values())[i] for i in (0, -1))
        is_doubtful = (one != other) & ~(np.isnan(one) & np.isnan(other))
        if not is_doubtful.any():
            return one
        convention = self._used.get(field.name) or self._declared_convention(field)
        convention = convention or self._inferred(field, column, parsed.where(is_doubtful))
        convention = convention or ("point" if parsed.unit in POINT_CURRENCIES else None)
        if convention is None:
            i = int(is_doubtful.argmax())
            ways = {name: each[i] for name, each in parsed.readings.items() if each[i] == each[i]}
            said = (f"{field.text_of(value)} ({CONVENTIONS[name]})" for name, value in ways.items())
            problem = f"could be {' or '.join(said)}."
            if len(ways) == 1:
                problem = f"has {CONVENTIONS[min(ways)]}, but as many other cells do not."
            choices = self._choices(field, column, parsed)
            raise self.error(column, parsed.cells[i], problem, "Use ", *choices)
        self._used[field.name] = convention
        return parsed.readings[convention]

    def _choices(self, field: "Field", column: Column, parsed: Parsed) -> Parts:
        name = CONVENTION_OF[field.family]
        one, other = (self.setting(field, column, name, each) for each in parsed.readings)
        return one, " or ", other, "."

    def _unanimous(self, family: str) -> str | None:
        shown = self._shown.get(family, set())
        return next(iter(shown)) if len(shown) == 1 else None

    def _inherited(self, field: "Field") -> str | None:
        """The first table's convention, where it is only a hint."""
        return None

    def _suggests_decimal_comma(self) -> bool:
        return "comma" in self._shown["number"]

    def _inferred(self, field: "Field", column: Column, doubtful: Iterable[str]) -> str | None:
        convention, witness = self._unanimous(field.family), "other columns have"
        if convention is None:
            convention, witness = self._inherited(field), "the first file has"
        # 1.234 is as ordinary as a number gets, unless something hints at decimal commas.
        if (
            field.family == "number"
            and convention != "comma"
            and not any("," in cell for cell in doubtful)
            and (convention or not self._suggests_decimal_comma())
        ):
            return "point"
        if convention is not None:
            other = {"point": "comma", "comma": "point", "day": "month", "month": "day"}[convention]
            self.note(
                column,
                f"read {quoted(column.name)} with {CONVENTIONS[convention]}, as {witness}; ",
                self.setting(field, column, CONVENTION_OF[field.family], other),
                " overrules that",
            )
        return convention

    def _values(self, field: "Field", column: Column, parsed: Parsed) -> Typed:
        values, notation = self._settled(field, column, parsed), field.notation
        if not self.learning and parsed.unit != notation.unit:
            self._compare_units(field, column, parsed)
        if unread := {cell: n for cell, n in parsed.where(np.isnan(values)).items() if cell != ""}:
            self._check_unread(field, column, unread)
        if field.family == "date" and any(dates.is_serial(str(each)) for each in parsed.cells[:99]):
            self.note(column, f"read the numbers in {quoted(column.name)} as a spreadsheet's dates")
        if self.learning:
            changes = {"unit": parsed.unit or notation.unit}
            if name := CONVENTION_OF.get(field.family):
                used = self._used.get(field.name) or self._declared_convention(field)
                changes[name] = used or self._unanimous(field.family)
            field = replace(field, notation=notation.but(**changes))
        return field, parsed.column(values)

    def _compare_units(self, field: "Field", column: Column, parsed: Parsed) -> None:
        unit = field.notation.unit
        if parsed.unit and unit:
            raise self.error(
                column,
                next((cell for cell in parsed.cells if parsed.unit in str(cell)), parsed.cells[0]),
                f"is in {parsed.unit}, but the first {self._noun}'s column was in {unit}.",
                "Convert the column, or remove the signs if they mean the same.",
            )
        texts = (cell for cell in parsed.where(np.abs(parsed.best) > 0) if isinstance(cell, str))
        if "%" in (parsed.unit, unit) and any(texts):
            notice = (
                f"only one of the two {self._noun}s has percent signs in {quoted(column.name)}; "
                "25% is read as 0.25, and 25 as 25"
            )
            if self.is_file:
                self.note(column, notice)
            else:
                warn(f"{notice[0].upper()}{notice[1:]}.", column=column.name)

    @property
    def _noun(self) -> str:
        return "file" if self.is_file else "table"

    def _check_unread(self, field: "Field", column: Column, unread: dict[Any, int]) -> None:
        """Let the cells that gave no value be missing values, if they are meant as such."""
        notation = field.notation
        self._missing_words.update(cell for cell in unread if is_absent(cell, ()))
        unreadable = {cell: n for cell, n in unread.items() if not is_absent(cell, notation.holes)}
        if unreadable and not notation.coerce:
            cell, count = next(iter(unreadable)), sum(unreadable.values())
            like = " like the rest of the column"
            *ways, last = self._remedies(field, column, cell, count)
            raise self.error(
                column,
                cell,
                f"is not {NOUNS[field.family]}"
                + (like if self.learning else f", as the first {self._noun} had here")
                + (f" ({counted(count, 'such cell')})" if count > 1 else "")
                + ".",
                "Correct it, or use ",
                *(part for way in ways for part in (*way, ", ")),
                "or " if ways else "",
                *last,
                ".",
            )
        what = "unreadable cells" if unreadable else listed(sorted(unread))
        notice = f"read {what} in {quoted(column.name)} as missing values"
        self.note(column, notice, count=sum(unread.values()))

    def _remedies(self, field: "Field", column: Column, cell: Any, count: int) -> list[Parts]:
        ways: list[Parts] = [
            (self.setting(field, column, "coerce", True), " to make all such cells missing values")
        ]
        if isinstance(cell, str) and len(cell) <= 40:
            ways.insert(0, (self.setting(field, column, "holes", (cell,)), " if it means no value"))
        if self.learning:
            ways.append((Setting("kinds", "categorical", column.name), " to read them as text"))
        return ways

    # Text that stays text

    def without_missing(self, field: "Field", column: Column) -> Typed:
        """The column without the texts that stand for missing values, and the field with them."""
        notation = field.notation
        is_detected = self.cleans and (self.is_file or not column.is_categorical)
        if not column.holds_text:
            return field, _without_sentinels(column, notation.holes)
        if not (is_detected or notation.holes):
            return field, column
        coded = column.coded_by_appearance
        cells = [cell.strip(text.SPACES) if isinstance(cell, str) else None for cell in coded.cells]
        holes = set(notation.holes)
        if is_detected:
            found = set(text.MISSING_WORDS.intersection(cells))
            holes = self._missing_in_text(field, column, found, cells)
        if self.learning and holes != set(notation.holes):
            field = replace(field, notation=notation.but(holes=tuple(sorted(holes))))
        if self.is_file:
            holes.add("")
        if holes.isdisjoint(cells):
            return field, column
        kept = (
            None if key in holes else cell for key, cell in zip(cells, coded.cells, strict=True)
        )
        return field, Column(column.name, coded.replaced(kept))

    def _missing_in_text(
        self, field: "Field", column: Column, found: set[str], cells: list[str | None]
    ) -> set[str]:
        """NA is also Namibia, so it is missing only if the table's numbers or dates use it too."""
        notation = field.notation
        usual = self._missing_words | (found & {"#N/A"})
        if found and field.is_label:
            others = [cell for cell in cells if cell and cell not in found]
            usual |= found if others and all(map(text.whole_number, others)) else set()
        kept = {*notation.not_holes, *(found.intersection(field.levels) if found else ())}
        declared = set(self._declared_missing(field))
        holes = (usual | set(notation.holes)) - kept | declared
        for word in sorted(found - kept - declared):
            what = f"read {quoted(word)} in {quoted(column.name)} as a"
            if word in holes:
                keep = self.setting(field, column, "not_holes", (word,))
                self.note(column, f"{what} missing value; ", keep, " keeps it")
            elif self.is_file:
                drop = self.setting(field, column, "holes", (word,))
                self.note(column, f"{what} value; ", drop, " makes it a missing value")
        return holes

    def _declared_missing(self, field: "Field") -> Sequence[str]:
        return field.notation.holes

    def respellings(
        self, field: "Field", column: Column, counts: Callable[[], dict[str, int]]
    ) -> "tuple[Field, dict[str, str]]":
        """For each text of a training column that is one of several spellings, the commonest."""
        spellings = field.notation.spellings
        is_wanted = spellings == "merged" or (self.cleans and not column.is_categorical)
        if not (self.learning and is_wanted) or spellings == "exact" or field.levels:
            return field, {}
        totals = counts()
        if text.differ_when_folded(totals):
            return field, {}
        # Two spellings of one group would see each other's targets, so its codes are merged too.
        key = text.folded if self.has_role(field.name, "group") else text.spelling_key
        usual: dict[str, str] = {}
        commonest_first = sorted(totals, key=totals.__getitem__, reverse=True)
        changes = {each: usual.setdefault(key(each), each) for each in commonest_first}
        changes = {each: changes[each] for each in totals if changes[each] != each}
        if changes:
            self._note_merge(field, column, *next(iter(changes.items())))
            field = replace(field, notation=field.notation.but(spellings="merged"))
        return field, changes

    def _note_merge(self, field: "Field", column: Column, old: str, new: str) -> None:
        notice = (
            f"merged spellings in {quoted(column.name)}, such as {quoted(old)} with {quoted(new)}"
        )
        remedy = "; ", self.setting(field, column, "spellings", "exact"), " keeps them apart"
        self.note(column, notice, *(remedy if self.learning and not field.levels else ()))


def _without_sentinels(column: Column, holes: Sequence[str]) -> Column:
    """A number such as -999 may have been declared a missing value."""
    sentinels = [float(each) for each in holes if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", each)]
    if not sentinels or column.families != {"number"}:
        return column
    values = column.numbers()
    is_missing = np.isin(values, sentinels)
    return Column(column.name, np.where(is_missing, np.nan, values)) if is_missing.any() else column

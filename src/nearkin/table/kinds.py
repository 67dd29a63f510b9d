"""The column kinds. Each says how it is inferred, read, encoded, described and checked."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from dataclasses import replace
from functools import cached_property
from itertools import chain, pairwise
from numbers import Real
from typing import Any, Self, cast

import numpy as np

from nearkin.runtime.arrays import Floats
from nearkin.runtime.messages import InputError, Setting, listed
from nearkin.runtime.state import Node
from nearkin.table import text
from nearkin.table.columns import TIME_FAMILIES, Column, Label, as_label, family_of, is_missing
from nearkin.table.dates import HOUR
from nearkin.table.fields import Field, Kind, Unseen, level_counts, short, written
from nearkin.table.levels import Levels
from nearkin.table.reader import Reader


class Numeric(Field):
    kind, comparison = "numeric", "number"
    is_amount = is_rankable = True
    default_for = ("number",)

    @property
    def family(self) -> str:
        return "number"

    def _encode(self, column: Column, unseen: Unseen, sets: list[list[int]]) -> Floats:
        return _numbers(self, column)


class Datetime(Field):
    kind, comparison, is_rankable = "datetime", "number", True
    default_for, _forms = ("date", "duration"), TIME_FAMILIES

    @property
    def family(self) -> str:
        return self.form or "date"

    def chosen(self, column: Column, reader: Reader, family: str | None, argument: Any) -> Self:
        family = family or reader.likeliest_family(column, self.notation.holes)
        return replace(self, form=family if family in TIME_FAMILIES else "date")

    def _encode(self, column: Column, unseen: Unseen, sets: list[list[int]]) -> Floats:
        self._require(column, f"{self.form} values", self.form)
        return column.numbers()


class Cyclic(Field):
    """A quantity on a circle, encoded from 0 to its period. Users give that of times in hours."""

    kind, comparison, takes_number = "cyclic", "circle", True
    default_for, _forms = ("time of day",), ("", *TIME_FAMILIES)

    @property
    def family(self) -> str:
        return self.form or "number"

    def chosen(self, column: Column, reader: Reader, family: str | None, argument: Any) -> Self:
        family = family or reader.likeliest_family(column, self.notation.holes)
        period = 24 if argument is None and family == "time of day" else argument
        if isinstance(period, bool) or not (
            isinstance(period, Real) and 1e-9 < float(period) < 1e18
        ):
            raise InputError(
                f"Column {self.name!r} is cyclic and needs a positive period, as in ",
                Setting("kinds", ("cyclic", 24), self.name),
                ".",
                column=self.name,
            )
        if family in TIME_FAMILIES:
            return replace(self, form=family, period=float(period) * HOUR)
        return replace(self, period=float(period))

    @property
    def _declared(self) -> Kind:
        assert self.period
        return self.kind, self.period / (HOUR if self.form else 1)

    def _encode(self, column: Column, unseen: Unseen, sets: list[list[int]]) -> Floats:
        assert self.period
        if self.form:
            self._require(column, f"{self.form} values", self.form)
        values = np.mod(column.numbers() if self.form else _numbers(self, column), self.period)
        return np.where(values == self.period, 0.0, values)  # a tiny negative number rounds to it


class Boolean(Field):
    kind, comparison = "boolean", "label"
    default_for = ("boolean",)

    @property
    def family(self) -> str:
        return "boolean"

    @property
    def n_codes(self) -> int:
        return 2

    def cell(self, value: float) -> Any:
        return bool(value)

    def _encode(self, column: Column, unseen: Unseen, sets: list[list[int]]) -> Floats:
        self._require(column, "true and false, or 1 and 0", "number", "boolean")
        values = column.numbers()
        if len(others := values[(values != 0) & (values != 1) & ~np.isnan(values)]):
            raise InputError(
                f"Column {self.name!r} is {self.kind} and needs true and false, or 1 and 0, but "
                f"holds {others[0]:g}. Convert the column, or declare ",
                Setting("kinds", "categorical", self.name),
                ".",
                column=self.name,
            )
        return values


class Asymmetric(Boolean):
    kind, comparison = "asymmetric", "flag"


class WithLevels(Field):
    """A kind whose cells, or their members, are coded by their place among the levels."""

    @cached_property
    def index(self) -> Levels:
        return Levels(self.levels)

    def find(self, label: Label) -> int | None:
        """A label's code, or None if it is new."""
        return self.index.find(label, loosely=self.notation.spellings in ("new", "merged"))

    def read_text(self, column: Column, reader: Reader) -> tuple[Field, Column]:
        field, column = reader.without_missing(self, column)
        if not column.holds_text:
            return field, column
        coded = column.coded_by_appearance

        def counts() -> dict[str, int]:
            pairs = zip(coded.cells, coded.counts().tolist(), strict=True)
            return {cell: count for cell, count in pairs if isinstance(cell, str)}

        field, changes = reader.respellings(field, column, counts)
        if changes:
            column = Column(column.name, coded.replaced(map(changes.get, coded.cells, coded.cells)))
        return field, column

    def _codes(self, labels: Collection[Label], unseen: Unseen) -> list[int]:
        codes = list(map(self.index.codes.get, labels))
        if None in codes:
            codes = [
                self._code(label, unseen) if code is None else code
                for label, code in zip(labels, codes, strict=True)
            ]
        return codes  # type: ignore[return-value]

    def _code(self, label: Label, unseen: Unseen) -> int:
        if (code := self.find(label)) is not None:
            return code
        return unseen.setdefault(str(label), len(self.levels) + len(unseen))

    def _check_types(self, labels: Iterable[Label]) -> None:
        """Refuse names where there were numbers, or the reverse: no row would match any."""
        label = None
        for label in labels:
            if label in self.index.codes or self.index.could_hold(label):
                return
        if label is not None and self.levels:
            raise InputError(
                f"Column {self.name!r} held values like {short(self.levels[0])} in fit, but "
                f"now holds {short(label)}. Give it the same type as in the training table.",
                column=self.name,
            )

    def _check_levels(self, node: Node) -> None:
        node.require(self.levels or self.is_empty or self.is_set, "not be empty")


class Categorical(WithLevels):
    kind, comparison = "categorical", "label"
    default_for = ("text",)

    def _with_levels(self, column: Column) -> Self:
        return replace(self, levels=Levels.distinct(column.labels().cells))

    def joined(self, others: Sequence[Field]) -> Self:
        labels = dict.fromkeys(chain.from_iterable(other.levels for other in others))
        new = [label for label in labels if self.find(label) is None]
        return replace(self, levels=Levels.distinct([*self.levels, *new]))

    def extent(self, column: Column) -> str:
        labels, counts = column.labels(), Counter[Label]()
        for label, count in zip(labels.cells, labels.counts().tolist(), strict=True):
            counts[label if (code := self.find(label)) is None else self.levels[code]] += count
        return level_counts(column, "level", counts)

    def _encode(self, column: Column, unseen: Unseen, sets: list[list[int]]) -> Floats:
        labels = [cell if type(cell) is str else as_label(cell) for cell in column.coded.cells]
        self._check_types(labels)
        return column.coded.spread(self._codes(labels, unseen))


class Ordinal(WithLevels):
    kind, comparison = "ordinal", "number"
    _forms = ("", "numbers")

    @property
    def family(self) -> str:
        return "number" if self.form else "text"

    @property
    def _declared(self) -> Kind:
        return list(self.levels) if self.levels and not self.form else self.kind

    def chosen(self, column: Column, reader: Reader, family: str | None, argument: Any) -> Self:
        given = column.ordered_levels(declared=True) if argument is None else argument
        if given is not None:
            is_ordered = isinstance(given, Iterable) and not isinstance(given, Set | Mapping)
            levels = tuple(map(as_label, given)) if is_ordered else ()
            if not levels or len(set(levels)) < len(levels):
                raise InputError(
                    f"Column {self.name!r} needs a kind or a list of distinct ordinal levels, "
                    f"lowest first; got {short(given)}.",
                    column=self.name,
                )
            return replace(self, levels=levels)
        family = reader.likeliest_family(column, self.notation.holes)
        if family in ("number", "boolean") or not column.coded.cells:
            return replace(self, form="numbers")
        raise InputError(
            f"Column {self.name!r} is declared ordinal, but its levels have no order. "
            "List them, lowest first, as in ",
            Setting("kinds", ["S", "M", "L"], self.name),
            ".",
            column=self.name,
        )

    def read_text(self, column: Column, reader: Reader) -> tuple[Field, Column]:
        if self.form:
            return reader.without_missing(self, column)
        field, column = super().read_text(column, reader)
        self._level_codes(column, reader)
        return field, column

    def _with_levels(self, column: Column) -> Self:
        if self.form and column.families <= {"number", "boolean"}:
            return replace(self, levels=tuple(sorted(column.labels().cells)))
        return self

    def joined(self, others: Sequence[Field]) -> Self:
        if self.form and all(other.form for other in others):
            levels = set(self.levels).union(*(other.levels for other in others))
            return replace(self, levels=tuple(sorted(levels)))
        if any(other.levels != self.levels for other in others):
            raise InputError(
                f"Column {self.name!r} has different ordered levels in different partitions. "
                "List them all, lowest first, as in ",
                Setting("kinds", list(self.levels[:3]), self.name),
                ".",
                column=self.name,
            )
        return self

    def _encode(self, column: Column, unseen: Unseen, sets: list[list[int]]) -> Floats:
        if not self.form:
            return column.coded.spread(self._level_codes(column, None))
        values, levels = _numbers(self, column), np.array(self.levels, dtype=np.float64)
        between = np.searchsorted(levels, values) + np.searchsorted(levels, values, "right")
        return np.where(np.isnan(values), np.nan, (between - 1) / 2)

    def _level_codes(self, column: Column, reader: Reader | None) -> list[Any]:
        codes = [self.find(as_label(cell)) for cell in column.coded.cells]
        if None in codes:
            reader = reader or Reader()
            cells = column.coded_by_appearance.cells
            cell = next(each for each in cells if self.find(as_label(each)) is None)
            raise reader.error(
                column,
                cell,
                f"is not one of the levels {listed(self.levels, 8)}.",
                "Correct it, or fit with every level, lowest first, in ",
                Setting("kinds"),
                ".",
            )
        return codes

    def extent(self, column: Column) -> str:
        return super().extent(column) if self.form else " < ".join(map(written, self.levels))

    def _check_levels(self, node: Node) -> None:
        super()._check_levels(node)
        if self.form:
            node.require(not any(isinstance(level, str) for level in self.levels), "be numbers")
            numbers: Any = self.levels
            node.require(all(a < b for a, b in pairwise(numbers)), "ascend")
            node.require(np.isfinite(np.array(numbers, np.float64)).all(), "be finite")


class Members(WithLevels):
    """A kind whose cells are sets of members, which `members` finds in a cell."""

    comparison = "set"
    _noun: str

    def members(self, cell: Any) -> Iterable[Label]:
        raise NotImplementedError

    def _with_levels(self, column: Column) -> Self:
        cells = (cell for cell in column.coded.cells if family_of(cell) == self.family)
        return self._with_members(chain.from_iterable(map(self.members, cells)))

    def joined(self, others: Sequence[Field]) -> Self:
        return self._with_members(chain(self.levels, *(other.levels for other in others)))

    def _with_members(self, members: Iterable[Label]) -> Self:
        return replace(self, levels=Levels.distinct(sorted(set(members), key=repr)))

    def _encode(self, column: Column, unseen: Unseen, sets: list[list[int]]) -> Floats:
        self._require(column, "text" if self.family == "text" else "lists", self.family)
        positions: dict[tuple[int, ...], int] = {}
        cells = column.coded.cells
        keys = (sorted(set(self._codes(set(self.members(cell)), unseen))) for cell in cells)
        found = [positions.setdefault(tuple(key), len(sets) + len(positions)) for key in keys]
        sets.extend(map(list, positions))
        return column.coded.spread(found)

    def _member_counts(self, column: Column) -> Counter[Any]:
        coded, counts = column.coded_by_appearance, Counter[Any]()
        for cell, count in zip(coded.cells, coded.counts().tolist(), strict=True):
            counts.update(dict.fromkeys(sorted(self.members(cell), key=repr), count))
        return counts

    def extent(self, column: Column) -> str:
        return level_counts(column, self._noun, self._member_counts(column))


class Sets(Members):
    kind, _noun = "set", "member"
    default_for = ("set",)

    @property
    def family(self) -> str:
        return "set"

    def members(self, cell: Any) -> Iterable[Label]:
        if all(type(member) is str for member in cell):
            return cast(Iterable[Label], cell)
        return (as_label(member) for member in cell if not is_missing(member))

    def read_text(self, column: Column, reader: Reader) -> tuple[Field, Column]:
        field, column = reader.without_missing(self, column)
        if column.holds_text:
            coded = column.coded_by_appearance
            marks = self._separators(coded.cells, reader)
            if reader.learning:
                field = replace(field, notation=field.notation.but(set_separator=marks[0]))
            cells = (
                frozenset(text.split_members(cell.strip(), marks))
                if isinstance(cell, str)
                else cell
                for cell in coded.cells
            )
            column = Column(column.name, coded.replaced(cells))
        self._require(column, "lists", "set")

        def counts() -> dict[str, int]:
            pairs = self._member_counts(column).items()
            return {member: count for member, count in pairs if isinstance(member, str)}

        field, changes = reader.respellings(field, column, counts)
        if changes:
            cells = (frozenset(map(changes.get, cell, cell)) for cell in column.coded.cells)
            column = Column(column.name, column.coded.replaced(cells))
        return field, column

    def _separators(self, cells: list[Any], reader: Reader) -> list[str]:
        if self.notation.set_separator:
            return [self.notation.set_separator]
        if reader.learning:
            whole = "".join(cell for cell in cells if isinstance(cell, str))
            return [next((mark for mark in text.SET_SEPARATORS if mark in whole), ";")]
        # The training cells were lists, so any mark that no member has can only stand between two.
        whole = "".join(map(str, self.levels))
        return [mark for mark in text.SET_SEPARATORS if mark not in whole] or [";"]

    def _encode(self, column: Column, unseen: Unseen, sets: list[list[int]]) -> Floats:
        self._require(column, "lists", "set")
        self._check_types(chain.from_iterable(map(self.members, column.coded.cells)))
        return super()._encode(column, unseen, sets)


class Words(Members):
    kind, _noun = "words", "word"

    def members(self, cell: Any) -> Iterable[Label]:
        return text.words(str(cell))

    def read_text(self, column: Column, reader: Reader) -> tuple[Field, Column]:
        return reader.without_missing(self, column)  # their case never counts

    def find(self, label: Label) -> int | None:
        return self.index.codes.get(label)


class Spelling(Words):
    """Text as the set of its letter triples (trigrams), so that a slip changes few of them."""

    kind = "spelling"

    def members(self, cell: Any) -> Iterable[Label]:
        return text.trigrams(str(cell))

    def cell(self, value: float) -> Any:
        """A triple as the part of a word that it is, such as "jo..." at its start."""
        triple = str(self.levels[int(value)])
        return "..." * (triple[0] != " ") + triple.strip() + "..." * (triple[-1] != " ")

    def extent(self, column: Column) -> str:
        return level_counts(column, "text")


class Ignored(Field):
    kind, comparison = "ignore", ""

    @property
    def is_used(self) -> bool:
        return False

    def read_text(self, column: Column, reader: Reader) -> tuple[Field, Column]:
        return self, column

    def learned(self, column: Column) -> Self:
        return self


def _numbers(field: Field, column: Column) -> Floats:
    field._require(column, "numbers", "number", "boolean")
    values = column.numbers()
    if np.isinf(values).any():
        raise InputError(
            f"Column {field.name!r} holds infinity, in row {np.isinf(values).argmax()}. "
            "Replace it with a finite number, or with NaN for a missing value.",
            column=field.name,
        )
    return values

"""The column kinds. Each says how it is inferred, read, encoded, described and checked."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from dataclasses import replace
from functools import cached_property
from itertools import chain, pairwise
from numbers import Real
from typing import Any, Self, cast

import numpy as np

from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.messages import InputError, Setting, listed
from nearkin.runtime.state import Node
from nearkin.table import text
from nearkin.table.columns import (
    TIME_FAMILIES,
    Coded,
    Column,
    Label,
    Lists,
    as_label,
    family_of,
    is_missing,
)
from nearkin.table.dates import HOUR
from nearkin.table.fields import Field, Kind, Typed, Unseen, level_counts, short, written
from nearkin.table.labels import Changes, matched_spellings, merged_spellings, without_missing
from nearkin.table.levels import Levels
from nearkin.table.policy import Wording
from nearkin.table.postcodes import is_postcode_name, ungrouped
from nearkin.table.reader import Reader
from nearkin.table.rows import SetPool
from nearkin.table.short_times import first_year_for

_TEXT_ONLY = frozenset([str])


class Numeric(Field):
    """Amounts, which differ by their gap."""

    kind = "numeric"
    comparison = "number"
    is_amount = True
    is_rankable = True
    default_for = ("number",)

    @property
    def family(self) -> str:
        return "number"

    def _encode(self, column: Column, unseen: Unseen, sets: list[SetPool]) -> Floats:
        return _numbers(self, column)


class Datetime(Field):
    """Dates, durations or times of day on a line, encoded as microseconds."""

    kind = "datetime"
    comparison = "number"
    is_rankable = True
    default_for = ("date", "duration")
    _forms = TIME_FAMILIES

    @property
    def family(self) -> str:
        return self.form or "date"

    def chosen(self, column: Column, reader: Reader, family: str | None, argument: Any) -> Self:
        family = family or reader.likeliest_family(column, self.notation.holes)
        return replace(self, form=family if family in TIME_FAMILIES else "date")

    def _with_levels(self, column: Column) -> Self:
        if self.notation.first_year or column.families != {"date"}:
            return self
        return self.with_notation(self.notation.but(first_year=first_year_for(column.numbers())))

    def _encode(self, column: Column, unseen: Unseen, sets: list[SetPool]) -> Floats:
        self._require(column, f"{self.form} values", self.form)
        return column.numbers()


class Cyclic(Field):
    """A quantity on a circle, encoded from 0 to its period. Users give that of times in hours."""

    kind = "cyclic"
    comparison = "circle"
    takes_number = True
    default_for = ("time of day",)
    _forms = ("", *TIME_FAMILIES)

    @property
    def family(self) -> str:
        return self.form or "number"

    def chosen(self, column: Column, reader: Reader, family: str | None, argument: Any) -> Self:
        family = family or reader.likeliest_family(column, self.notation.holes)
        period = 24 if argument is None and family == "time of day" else argument
        is_number = isinstance(period, Real) and not isinstance(period, bool)
        if not (is_number and 1e-9 < float(period) < 1e18):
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
    def declared_kind(self) -> Kind:
        assert self.period
        return self.kind, self.period / (HOUR if self.form else 1)

    def _encode(self, column: Column, unseen: Unseen, sets: list[SetPool]) -> Floats:
        assert self.period
        if self.form:
            self._require(column, f"{self.form} values", self.form)
            values = column.numbers()
        else:
            values = _numbers(self, column)
        values = np.mod(values, self.period)
        # A tiny negative number is rounded to the period itself.
        return np.where(values == self.period, 0.0, values)


class Boolean(Field):
    """True and false, encoded as 1 and 0."""

    kind = "boolean"
    comparison = "label"
    default_for = ("boolean",)

    @property
    def family(self) -> str:
        return "boolean"

    @property
    def n_codes(self) -> int:
        return 2

    def cell(self, value: float) -> Any:
        return bool(value)

    def _encode(self, column: Column, unseen: Unseen, sets: list[SetPool]) -> Floats:
        self._require(column, "true and false, or 1 and 0", "number", "boolean")
        values = column.numbers()
        others = values[(values != 0) & (values != 1) & ~np.isnan(values)]
        if len(others):
            raise InputError(
                f"Column {self.name!r} is {self.kind} and needs true and false, or 1 and 0, but "
                f"holds {others[0]:g}. Convert the column, or declare ",
                Setting("kinds", "categorical", self.name),
                ".",
                column=self.name,
            )
        return values


class Asymmetric(Boolean):
    """A rare flag, which does not count where both rows lack it."""

    kind = "asymmetric"
    comparison = "flag"


class WithLevels(Field):
    """A kind whose cells, or their members, are coded by their place among the levels."""

    @cached_property
    def index(self) -> Levels:
        return Levels(self.levels)

    def find(self, label: Label) -> int | None:
        """A label's code, or None if it is new."""
        return self.index.find(label, loosely=self.notation.spellings in ("new", "merged"))

    def read_text(self, column: Column, reader: Reader) -> Typed:
        notation, column = without_missing(reader, self, column)
        field = self.with_notation(notation)
        if not column.holds_text:
            return field, column
        coded = column.coded_by_appearance
        field, changes = field._respelt(column, reader, coded.text_counts)
        if changes:
            column = Column(column.name, coded.renamed(changes))
        return field, column

    def _respelt(
        self, column: Column, reader: Reader, count: Callable[[], dict[str, int]]
    ) -> tuple[Self, Changes]:
        """Which of the texts that `count` gives are to be spelt otherwise, and the field then."""
        has_levels = self.levels or not reader.learning
        # A frame's cells stay as they are, and `find` matches them when they are encoded.
        if has_levels and not reader.policy.text_is_deliberate:
            return self, matched_spellings(reader, self, self.index, column, count())
        notation, changes = merged_spellings(reader, self, column, count)
        return self.with_notation(notation), changes

    def _codes(self, labels: Collection[Label], unseen: Unseen) -> list[int]:
        codes = list(map(self.index.codes.get, labels))
        if None not in codes:
            return cast(list[int], codes)
        return [
            self._code(label, unseen) if code is None else code
            for label, code in zip(labels, codes, strict=True)
        ]

    def _code(self, label: Label, unseen: Unseen) -> int:
        code = self.find(label)
        if code is not None:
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
    """Labels without an order, which are equal or not."""

    kind = "categorical"
    comparison = "label"
    default_for = ("text",)

    def read_text(self, column: Column, reader: Reader) -> Typed:
        if not reader.policy.text_is_deliberate and is_postcode_name(self.name):
            coded = column.coded_by_appearance
            changes = ungrouped(set(coded.cells).difference(self.levels))
            if changes:
                column = Column(column.name, coded.renamed(changes))
        return super().read_text(column, reader)

    def _with_levels(self, column: Column) -> Self:
        return replace(self, levels=Levels.distinct(column.labels().cells))

    def joined(self, others: Sequence[Field]) -> Self:
        labels = dict.fromkeys(chain.from_iterable(other.levels for other in others))
        new = [label for label in labels if self.find(label) is None]
        return replace(self, levels=Levels.distinct([*self.levels, *new]))

    def extent(self, column: Column) -> str:
        labels = column.labels()
        counts: Counter[Label] = Counter()
        for label, count in zip(labels.cells, labels.counts().tolist(), strict=True):
            code = self.find(label)
            counts[label if code is None else self.levels[code]] += count
        return level_counts(column, "level", counts)

    def _encode(self, column: Column, unseen: Unseen, sets: list[SetPool]) -> Floats:
        labels = [cell if type(cell) is str else as_label(cell) for cell in column.coded.cells]
        self._check_types(labels)
        return column.coded.spread(self._codes(labels, unseen))


class Ordinal(WithLevels):
    """Levels in an order, encoded by their positions. They are listed, or they are numbers."""

    kind = "ordinal"
    comparison = "number"
    _forms = ("", "numbers")

    @property
    def family(self) -> str:
        return "number" if self.form else "text"

    @property
    def declared_kind(self) -> Kind:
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

    def read_text(self, column: Column, reader: Reader) -> Typed:
        if self.form:
            return Field.read_text(self, column, reader)
        field, column = super().read_text(column, reader)
        self._level_codes(column, reader.policy.wording)
        return field, column

    def unlearned(self) -> Self:
        # Levels that were listed do not come from the rows.
        return super().unlearned() if self.form else replace(self, is_empty=False)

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

    def _encode(self, column: Column, unseen: Unseen, sets: list[SetPool]) -> Floats:
        if not self.form:
            return column.coded.spread(self._level_codes(column, Wording()))
        values = _numbers(self, column)
        levels = np.array(self.levels, dtype=np.float64)
        # A new number gets the position halfway between those of the levels around it.
        between = np.searchsorted(levels, values) + np.searchsorted(levels, values, "right")
        return np.where(np.isnan(values), np.nan, (between - 1) / 2)

    def _level_codes(self, column: Column, wording: Wording) -> list[Any]:
        codes = [self.find(as_label(cell)) for cell in column.coded.cells]
        if None in codes:
            cells = column.coded_by_appearance.cells
            cell = next(each for each in cells if self.find(as_label(each)) is None)
            raise wording.error(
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

    def _encode(self, column: Column, unseen: Unseen, sets: list[SetPool]) -> Floats:
        self._require(column, "text" if self.family == "text" else "lists", self.family)
        return self._encode_members(column, unseen, sets)

    def _encode_members(self, column: Column, unseen: Unseen, sets: list[SetPool]) -> Floats:
        lists = self._lists(column)
        codes = np.array(self._codes(lists.members.cells, unseen), np.int64)
        owners, codes = _distinct_pairs(lists.owners, codes[lists.members.codes])
        sizes = np.bincount(owners, minlength=lists.n_lists)
        pool, places = SetPool(np.append(0, np.cumsum(sizes)), codes).distinct()
        places += sum(earlier.n_sets for earlier in sets)
        sets.append(pool)
        return np.append(places, np.nan)[lists.codes]

    def _lists(self, column: Column) -> Lists:
        """The members of each distinct cell."""
        codes, cells = column.coded_by_appearance
        by_cell = [tuple(self.members(cell)) for cell in cells]
        owners = np.repeat(np.arange(len(cells)), list(map(len, by_cell)))
        return Lists(codes, len(cells), owners, Coded.of(chain.from_iterable(by_cell)))

    def _member_counts(self, column: Column) -> Counter[Any]:
        """In the order of their first rows, which decides between equally common spellings."""
        lists = self._lists(column)
        labels = lists.members.cells
        owners, codes = _distinct_pairs(lists.owners, lists.members.codes)
        n_rows = np.bincount(lists.codes + 1)[1:]  # of each list
        counts = np.bincount(codes, n_rows[owners]).astype(np.int64).tolist()
        firsts = np.full(len(counts), lists.n_lists)
        np.minimum.at(firsts, codes, owners)
        keys = list(zip(firsts.tolist(), map(repr, labels), strict=True))
        order = sorted(range(len(counts)), key=keys.__getitem__)
        return Counter({labels[at]: counts[at] for at in order})

    def extent(self, column: Column) -> str:
        return level_counts(column, self._noun, self._member_counts(column))


def _distinct_pairs(owners: Ints, codes: Ints) -> tuple[Ints, Ints]:
    """Each pair once, in ascending order."""
    n_bits = int(codes.max(initial=0)).bit_length()
    keys = np.sort(owners << n_bits | codes)
    keys = keys[np.diff(keys, prepend=-1) > 0]
    return keys >> n_bits, keys & ((1 << n_bits) - 1)


class Sets(Members):
    """Lists of labels, or text that a separator splits into them."""

    kind = "set"
    _noun = "member"
    default_for = ("set",)

    @property
    def family(self) -> str:
        return "set"

    def members(self, cell: Any) -> Iterable[Label]:
        if _TEXT_ONLY.issuperset(map(type, cell)):
            return cast(Iterable[Label], cell)
        return (as_label(member) for member in cell if not is_missing(member))

    def _lists(self, column: Column) -> Lists:
        return column.lists or super()._lists(column)

    def _with_levels(self, column: Column) -> Self:
        if column.lists is None:
            return super()._with_levels(column)
        return self._with_members(column.lists.members.cells)

    def read_text(self, column: Column, reader: Reader) -> Typed:
        notation, column = without_missing(reader, self, column)
        if column.holds_text:
            coded = column.coded_by_appearance
            marks = self._separators(coded.cells, reader)
            if reader.learning:
                notation = notation.but(set_separator=marks[0])
            cells = (_as_set(cell, marks) for cell in coded.cells)
            column = Column(column.name, coded.replaced(cells))
        self._require(column, "lists", "set")

        def counts() -> dict[str, int]:
            pairs = self._member_counts(column).items()
            return {member: count for member, count in pairs if isinstance(member, str)}

        field, changes = self.with_notation(notation)._respelt(column, reader, counts)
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

    def _encode(self, column: Column, unseen: Unseen, sets: list[SetPool]) -> Floats:
        self._require(column, "lists", "set")
        if column.lists is None:
            self._check_types(chain.from_iterable(map(self.members, column.coded.cells)))
        else:
            self._check_types(column.lists.members.cells)
        return super()._encode(column, unseen, sets)


def _as_set(cell: Any, separators: list[str]) -> Any:
    if isinstance(cell, str):
        return frozenset(text.split_members(cell.strip(), separators))
    return cell


class Words(Members):
    """Text as the set of its words."""

    kind = "words"
    _noun = "word"

    def members(self, cell: Any) -> Iterable[Label]:
        return text.words(str(cell))

    def read_text(self, column: Column, reader: Reader) -> Typed:
        # The case of a word never counts, so there are no spellings to merge.
        return Field.read_text(self, column, reader)

    def find(self, label: Label) -> int | None:
        return self.index.codes.get(label)


class Spelling(Words):
    """Text as the set of its letter triples (trigrams), so that a slip changes few of them.

    Its `form` is "plain" if accents do not count, as in all but the models of older releases.
    """

    kind = "spelling"
    _forms = ("plain", "")

    def chosen(self, column: Column, reader: Reader, family: str | None, argument: Any) -> Self:
        return replace(self, form="plain")

    def members(self, cell: Any) -> Iterable[Label]:
        return text.trigrams(text.without_accents(str(cell)) if self.form else str(cell))

    def cell(self, value: float) -> Any:
        """A triple as the part of a word that it is, such as "jo..." at its start."""
        triple = str(self.levels[int(value)])
        before = "" if triple.startswith(" ") else "..."
        after = "" if triple.endswith(" ") else "..."
        return before + triple.strip() + after

    def extent(self, column: Column) -> str:
        return level_counts(column, "text")


class Ignored(Field):
    """A column that is left out."""

    kind = "ignore"
    comparison = ""

    def read_text(self, column: Column, reader: Reader) -> Typed:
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

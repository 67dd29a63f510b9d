"""Column kinds: how each is inferred, what it learns, and how its cells become numbers."""

import re
import unicodedata
from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from nearkin.runtime.arrays import Floats
from nearkin.table.columns import TIME_FAMILIES, Column, Label, as_label, family_of, is_missing
from nearkin.table.kind_names import KINDS

QUANTITY_KINDS = ("numeric", "datetime", "ordinal")
SET_KINDS = ("set", "words")

Kind: TypeAlias = str | Sequence[Any]
Kinds: TypeAlias = Mapping[Any, Kind]
Unseen: TypeAlias = dict[Label, int]

_KIND_OF_FAMILY = {
    "number": "numeric",
    "boolean": "boolean",
    "text": "categorical",
    "set": "set",
    **dict.fromkeys(TIME_FAMILIES, "datetime"),
}
# Letters and digits, and the combining marks of Latin, Hebrew, Arabic, Indic and Thai script.
_WORD = re.compile(r"[\w\u0300-\u036f\u05b0-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0e4e]+")


@dataclass(frozen=True)
class Field:
    """What `fit` learned about one column.

    Attributes
    ----------
    levels : tuple
        Categories, ordinal levels or set members, in the order of their codes.
    form : str
        For "datetime", the time family. For "ordinal", "numbers" if the levels are the sorted
        training numbers, between which new numbers may fall.
    is_empty : bool
        Whether every training cell was a hole, which leaves the column out.
    """

    name: Hashable
    kind: str
    levels: tuple[Label, ...] = ()
    form: str = ""
    is_empty: bool = False

    @property
    def is_used(self) -> bool:
        return self.kind != "ignore" and not self.is_empty

    @property
    def is_quantity(self) -> bool:
        """Whether the encoded cells are ordered numbers."""
        return self.kind in QUANTITY_KINDS

    @property
    def is_set(self) -> bool:
        """Whether the encoded cells are positions in a pool of sets."""
        return self.kind in SET_KINDS

    @property
    def is_label(self) -> bool:
        """Whether the encoded cells are codes, which are equal or not."""
        return self.kind in ("categorical", "boolean", "asymmetric")

    @property
    def period(self) -> float | None:
        """The length of the circle on which a cyclic quantity lies."""
        return None

    @cached_property
    def _codes(self) -> dict[Label, int]:
        return {level: code for code, level in enumerate(self.levels)}

    @cached_property
    def _has_text_levels(self) -> set[bool]:
        return {isinstance(level, str) for level in self.levels}

    def encode(self, column: Column, unseen: Unseen, sets: list[list[int]]) -> Floats:
        """The column's values. New labels are numbered in `unseen`; sets are added to `sets`."""
        if self.kind in SET_KINDS:
            return self._encode_sets(column, unseen, sets)
        if self.kind == "categorical":
            labels = [as_label(cell) for cell in column.coded.cells]
            self._check_label_types(labels)
            return column.coded.spread(self._number(labels, unseen))
        if self.kind == "ordinal" and not self.form:
            return self._encode_levels(column)
        if self.kind == "datetime":
            self._require(column, f"{self.form} values", self.form)
            return column.numbers()
        if self.kind in ("boolean", "asymmetric"):
            return self._encode_flags(column)
        self._require(column, "numbers", "number", "boolean")
        values = column.numbers()
        if np.isinf(values).any():
            raise ValueError(
                f"Column {self.name!r} holds infinity, in row {np.isinf(values).argmax()}. "
                "Replace it with a finite number, or with NaN for a hole."
            )
        if self.kind == "ordinal":
            levels = np.array(self.levels, dtype=np.float64)
            between = np.searchsorted(levels, values) + np.searchsorted(levels, values, "right")
            return np.where(np.isnan(values), np.nan, (between - 1) / 2)
        return values

    def _number(self, labels: Iterable[Label], unseen: Unseen) -> list[int]:
        known = self._codes
        return [
            known[label] if label in known else unseen.setdefault(label, len(known) + len(unseen))
            for label in labels
        ]

    def _require(self, column: Column, needed: str, *families: str) -> None:
        if (cell := column.example_outside(*families)) is not None:
            raise ValueError(
                f"Column {self.name!r} is {self.kind} and needs {needed}, but holds the "
                f"{family_of(cell)} {_short(cell)}. Convert the column, or declare another kind, "
                f"as in kinds={{{self.name!r}: {_KIND_OF_FAMILY[family_of(cell)]!r}}}."
            )

    def _check_label_types(self, labels: Iterable[Label]) -> None:
        # "4" and 4 are different categories, so every row would silently match nothing.
        label = None
        for label in labels:
            if isinstance(label, str) in self._has_text_levels:
                return
        if label is not None and self.levels:
            raise ValueError(
                f"Column {self.name!r} held values like {_short(self.levels[0])} in fit, but "
                f"now holds {_short(label)}. Give it the same type as in the training table."
            )

    def _encode_flags(self, column: Column) -> Floats:
        self._require(column, "true and false, or 1 and 0", "number", "boolean")
        values = column.numbers()
        if len(others := values[(values != 0) & (values != 1) & ~np.isnan(values)]):
            raise ValueError(
                f"Column {self.name!r} is {self.kind} and needs true and false, or 1 and 0, but "
                f"holds {others[0]:g}. Convert the column, or declare it 'categorical'."
            )
        return values

    def _encode_levels(self, column: Column) -> Floats:
        labels = [as_label(cell) for cell in column.coded.cells]
        if undeclared := [label for label in labels if label not in self._codes]:
            raise ValueError(
                f"Column {self.name!r} holds {_short(undeclared[0])}, which is not among its "
                f"ordinal levels {_short(list(self.levels))}. List every level, lowest first, in "
                f"kinds={{{self.name!r}: [...]}}."
            )
        return column.coded.spread(self._codes[label] for label in labels)

    def _encode_sets(self, column: Column, unseen: Unseen, sets: list[list[int]]) -> Floats:
        self._require(column, *(("text", "text") if self.kind == "words" else ("lists", "set")))
        positions: dict[tuple[int, ...], int] = {}
        cells = column.coded.cells
        self._check_label_types(member for cell in cells for member in _members(cell, self.kind))
        keys = (sorted(self._number(_members(cell, self.kind), unseen)) for cell in cells)
        found = [positions.setdefault(tuple(key), len(sets) + len(positions)) for key in keys]
        sets.extend(map(list, positions))
        return column.coded.spread(found)


def learn_field(column: Column, declared: Kind | None) -> Field:
    """Decide a training column's kind, unless declared, and learn its levels."""
    name = column.name
    if declared is not None and not isinstance(declared, str):
        return Field(name, "ordinal", _declared_levels(name, declared), "", _is_empty(column))
    if declared is not None and declared not in KINDS:
        raise ValueError(
            f"Column {name!r} has the unknown kind {declared!r}. Use one of {', '.join(KINDS)}, "
            "or a list of ordinal levels."
        )
    if declared == "ignore":
        return Field(name, "ignore")
    kind = declared or _infer_kind(column)
    if _is_empty(column):
        return Field(name, kind, is_empty=True)
    if kind == "categorical":
        return Field(name, kind, tuple(column.labels().cells))
    if kind == "datetime":
        return Field(name, kind, form=min(column.families & set(TIME_FAMILIES), default="date"))
    if kind in SET_KINDS:
        family = "text" if kind == "words" else "set"
        cells = (cell for cell in column.coded.cells if family_of(cell) == family)
        members = set().union(*(_members(cell, kind) for cell in cells))
        return Field(name, kind, tuple(sorted(members, key=repr)))
    if kind != "ordinal":
        return Field(name, kind)
    if (levels := column.ordered_levels()) is not None:
        return Field(name, kind, _declared_levels(name, levels))
    if column.families <= {"number", "boolean"}:
        return Field(name, kind, tuple(sorted(column.labels().cells)), form="numbers")
    raise ValueError(
        f"Column {name!r} is declared ordinal, but its levels have no order. "
        f"List them, lowest first, in kinds={{{name!r}: [...]}}."
    )


def _infer_kind(column: Column) -> str:
    if column.is_categorical:
        return "categorical" if column.ordered_levels() is None else "ordinal"
    families = column.families
    if families == {"number", "boolean"}:
        return "numeric"
    if len(families) > 1:
        first = column.coded_by_appearance().cells[0]
        other = column.example_outside(family_of(first))
        raise ValueError(
            f"Column {column.name!r} mixes the {family_of(first)} {_short(first)} with the "
            f"{family_of(other)} {_short(other)}. Clean it, with None for holes, or declare "
            f"kinds={{{column.name!r}: 'categorical'}}."
        )
    return _KIND_OF_FAMILY[min(families, default="text")]


def _is_empty(column: Column) -> bool:
    if column.families in ({"number"}, {"date"}, {"duration"}):
        return bool(np.isnan(column.numbers()).all())
    return not column.coded.cells


def _declared_levels(name: Hashable, declared: Any) -> tuple[Label, ...]:
    is_ordered = isinstance(declared, Iterable) and not isinstance(declared, Set | Mapping)
    levels = tuple(map(as_label, declared)) if is_ordered else ()
    if not levels or len(set(levels)) < len(levels):
        raise ValueError(
            f"Column {name!r} needs a kind or a list of distinct ordinal levels, lowest first; "
            f"got {_short(declared)}."
        )
    return levels


def _members(cell: Any, kind: str) -> set[Label]:
    if kind == "words":
        return set(_WORD.findall(unicodedata.normalize("NFKC", str(cell)).casefold()))
    return {as_label(member) for member in cell if not is_missing(member)}


def _short(value: Any) -> str:
    text = repr(set(value) if isinstance(value, frozenset) else value)
    return text if len(text) <= 80 else f"{text[:77]}..."

"""What every column kind can do. The kinds themselves are in `kinds`."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from nearkin.runtime.arrays import Floats
from nearkin.runtime.messages import InputError, Setting, counted, shortened
from nearkin.runtime.state import Node, read_labels, read_name, write_value
from nearkin.table.columns import TIME_FAMILIES, Column, Label, as_label, family_of, time_value
from nearkin.table.notation import CONVENTIONS, Notation, Reason
from nearkin.table.reader import Reader

# A kind's name; ordinal levels; ("cyclic", period); or a dict of "kind" and parts of a notation.
Kind: TypeAlias = str | Sequence[Any] | Mapping[str, Any]
Kinds: TypeAlias = Mapping[Any, Kind | None]
Unseen: TypeAlias = dict[Label, int]

KINDS: dict[str, type["Field"]] = {}
DEFAULT_KINDS: dict[str, type["Field"]] = {}

_PLAIN = Notation()
_LEVELS_SHOWN, _LONGEST_LEVEL = 3, 33


@dataclass(frozen=True)
class Field:
    """What `fit` learned about one column. Each kind is a subclass.

    Attributes
    ----------
    kind : str
        The name by which users declare it.
    default_for : tuple of str
        The families of cells (see `family_of`) that get this kind unless another is declared.
    comparison : {"number", "circle", "label", "flag", "set"}
        How two encoded cells differ.
    is_amount : bool
        Whether the encoded cells are the user's own numbers, so that their ratios mean something.
    is_rankable : bool
        Whether `scale="rank"` applies.
    takes_number : bool
        Whether it is declared as a pair of its name and a number.
    levels : tuple
        Categories, ordinal levels or set members, in the order of their codes.
    form : str
        For times, their family. For "ordinal", "numbers" if the levels are the sorted training
        numbers, between which new numbers may fall.
    is_empty : bool
        Whether every training cell was missing, which leaves the column out.
    period : float or None
        The length of the circle on which a cyclic quantity lies.
    """

    kind: ClassVar[str]
    default_for: ClassVar[tuple[str, ...]] = ()
    comparison: ClassVar[str]
    is_amount: ClassVar[bool] = False
    is_rankable: ClassVar[bool] = False
    takes_number: ClassVar[bool] = False
    _forms: ClassVar[tuple[str, ...]] = ("",)

    name: Hashable
    levels: tuple[Label, ...] = ()
    form: str = ""
    is_empty: bool = False
    period: float | None = None
    notation: Notation = _PLAIN
    reason: Reason = Reason.DECLARED

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            KINDS[cls.kind] = cls
            DEFAULT_KINDS.update(dict.fromkeys(vars(cls).get("default_for", ()), cls))

    @property
    def is_used(self) -> bool:
        return not self.is_empty

    @property
    def is_quantity(self) -> bool:
        """Whether the encoded cells are ordered numbers."""
        return self.comparison in ("number", "circle")

    @property
    def is_label(self) -> bool:
        """Whether the encoded cells are codes below `n_codes`, which are equal or not."""
        return self.comparison in ("label", "flag")

    @property
    def is_set(self) -> bool:
        """Whether the encoded cells are positions in a pool of sets of codes."""
        return self.comparison == "set"

    @property
    def n_codes(self) -> int:
        return len(self.levels)

    @property
    def family(self) -> str:
        """What text is read as."""
        return "text"

    # Learning

    def chosen(self, column: Column, reader: Reader, family: str | None, argument: Any) -> Self:
        """The field with all that must be known before its text is read.

        `family` is that of the cells if the kind was inferred from it. `argument` is what the user
        gave beside the kind.
        """
        return self

    def read_text(self, column: Column, reader: Reader) -> tuple["Field", Column]:
        """Read a column whose text is not parsed as numbers, times or booleans."""
        return reader.without_missing(self, column)

    def learned(self, column: Column) -> Self:
        """The field with the levels of its training column, which has been read."""
        return replace(self, is_empty=True) if column.is_empty else self._with_levels(column)

    def _with_levels(self, column: Column) -> Self:
        return self

    def joined(self, others: Sequence["Field"]) -> Self:
        """The field of a whole column, from those of its first and its further parts."""
        return self

    @property
    def declaration(self) -> Kind:
        """What to give in `kinds` to have a column read in this way again."""
        notation = {} if self.notation == _PLAIN else self.notation.as_dict()
        if notation.get("spellings") == "files":
            del notation["spellings"]
        return {"kind": self._declared, **notation} if notation else self._declared

    @property
    def _declared(self) -> Kind:
        return self.kind

    # Encoding

    def encode(self, column: Column, unseen: Unseen, sets: list[list[int]]) -> Floats:
        """The column's values. New labels are numbered in `unseen`; sets are added to `sets`."""
        return self._encode(self.typed(column), unseen, sets)

    def typed(self, column: Column) -> Column:
        """The column with its text read as in `fit`."""
        is_read = self.notation.holes or (self.family != "text" and column.holds_text)
        return Reader().read([(self, column)])[0][1] if is_read else column

    def _encode(self, column: Column, unseen: Unseen, sets: list[list[int]]) -> Floats:
        raise NotImplementedError

    def _require(self, column: Column, needed: str, *families: str) -> None:
        if (cell := column.example_outside(*families)) is not None:
            raise InputError(
                f"Column {self.name!r} is {self.kind} and needs {needed}, but holds the "
                f"{family_of(cell)} {short(cell)}. Convert the column, or declare another kind, "
                "as in ",
                Setting("kinds", DEFAULT_KINDS[family_of(cell)].kind, self.name),
                ".",
                column=self.name,
            )

    # Describing

    def cell(self, value: float) -> Any:
        """The cell, or the member of a set, that an encoded value stands for."""
        if self.form in TIME_FAMILIES:
            return time_value(value, self.form)
        return self.levels[int(value)] if self.levels else float(value)

    def text_of(self, value: float) -> str:
        """As `cell`, in writing."""
        return written(self.cell(value))

    @property
    def explanation(self) -> str:
        """Why the column has its kind, and how its text is read."""
        notation, reasons = self.notation, [self.reason.value]
        if unit := notation.unit:
            reasons.append("percentages as fractions" if unit == "%" else f"in {unit}")
        if (convention := notation.convention(self.family)) and convention != "point":
            reasons.append(f"with {CONVENTIONS[convention]}")
        if notation.set_separator and self.family == "set":
            reasons.append(f"split at {notation.set_separator!r}")
        return ", ".join(reasons)

    def overview(self, column: Column) -> tuple[int, str]:
        """How many of a column's cells are missing, and the extent of the others."""
        column = self.typed(column)
        try:
            return column.n_missing, self.extent(column)
        except TypeError:  # only an ignored column gets this far with nested cells
            return 0, ""

    def extent(self, column: Column) -> str:
        """The range or the commonest levels of a column that has been read."""
        return level_counts(column, "level") if self.is_label else extent_of(column)

    # Saving

    def save(self) -> dict[str, Any]:
        return {
            "name": write_value(self.name),
            "kind": self.kind,
            "levels": write_value(list(self.levels)),
            "form": self.form,
            "empty": self.is_empty,
            "period": self.period,
            "notation": self.notation.as_dict(),
            "reason": self.reason.name.lower(),
        }

    @staticmethod
    def load(node: Node) -> "Field":
        kind, is_empty = KINDS[node["kind"].choice(KINDS)], node["empty"].of(bool)
        levels = read_labels(node["levels"])
        node["levels"].require(len(set(levels)) == len(levels), "be distinct")
        period = node.optional("period")
        field = kind(
            read_name(node["name"]),
            tuple(levels),
            node["form"].choice([*kind._forms, *[""] * is_empty]),
            is_empty,
            None if period is None else period.number(1e-300, 1e300),
            node["notation"].of(Notation),
            Reason[node["reason"].choice([each.name.lower() for each in Reason]).upper()],
        )
        node["period"].require(bool(period) == (kind.comparison == "circle"), "suit the kind")
        field._check_levels(node["levels"])
        return field

    def _check_levels(self, node: Node) -> None:
        node.require(not self.levels, "be empty for this kind")


def written(cell: Any) -> str:
    """A cell as a person would write it."""
    if isinstance(cell, float):
        return repr(float(cell)).removesuffix(".0")
    label = as_label(cell)
    return str(label).lower() if isinstance(label, bool) else str(label).removesuffix(", 0:00:00")


def number_text(value: float) -> str:
    """Seven digits, which hide a float32's noise, but never fewer than the whole part and cents."""
    if 1e5 <= abs(value) < 1e16:
        return f"{value:.2f}".removesuffix(".00")
    return f"{value + 0.0:.7g}"


def extent_of(column: Column) -> str:
    """The range of a column of numbers or times, and the commonest levels of any other."""
    family, *others = column.families or {"text"}
    if others or family not in ("number", *TIME_FAMILIES):
        return level_counts(column, "level")
    values = column.numbers()
    if not len(values := values[~np.isnan(values)]):
        return ""
    ends = sorted({float(values.min()), float(values.max())})
    return " to ".join(
        number_text(end) if family == "number" else written(time_value(end, family)) for end in ends
    )


def level_counts(column: Column, noun: str, counts: Mapping[Any, int] | None = None) -> str:
    """How many levels there are, and the commonest, as in "3 levels: USA, Japan, Europe"."""
    if counts is None:
        labels = column.labels()
        counts = dict(zip(labels.cells, labels.counts().tolist(), strict=True))
    levels = sorted(counts, key=counts.__getitem__, reverse=True)
    shown = [shortened(written(level), _LONGEST_LEVEL) for level in levels[:_LEVELS_SHOWN]]
    more = ["..."] * (len(levels) > len(shown))
    return f"{counted(len(levels), noun)}: {', '.join(shown + more)}" if levels else ""


def short(value: Any) -> str:
    return shortened(repr(set(value) if isinstance(value, frozenset) else value), 80)

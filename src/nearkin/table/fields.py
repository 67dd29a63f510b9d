"""`Field`: what is known of one column, and how it is read. The kinds are in `kinds`."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from nearkin.runtime.arrays import Floats
from nearkin.runtime.messages import InputError, Setting, counted, shortened
from nearkin.runtime.state import Node, read_labels, read_name, write_value
from nearkin.table.columns import TIME_FAMILIES, Column, Label, as_label, family_of, time_value
from nearkin.table.conventions import observe_convention
from nearkin.table.labels import without_missing
from nearkin.table.notation import CONVENTIONS, Notation, Reason
from nearkin.table.parsing import NOUNS, Parsed
from nearkin.table.policy import ParsedColumn
from nearkin.table.reader import Reader
from nearkin.table.rows import SetPool
from nearkin.table.values import read_values

# A kind's name; ordinal levels; ("cyclic", period); or a dict of "kind" and parts of a notation.
Kind: TypeAlias = str | Sequence[Any] | Mapping[str, Any]
Kinds: TypeAlias = Mapping[Any, Kind | None]
# The codes that were given to labels which the training table lacks.
Unseen: TypeAlias = dict[Label, int]
# A column with its field.
Typed: TypeAlias = tuple["Field", Column]

KINDS: dict[str, type["Field"]] = {}
DEFAULT_KINDS: dict[str, type["Field"]] = {}

_PLAIN = Notation()
_LEVELS_SHOWN = 3
_MAX_LEVEL_LENGTH = 33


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
    name : hashable
        The column's name in the training table.
    levels : tuple
        Categories, ordinal levels or set members, in the order of their codes.
    form : str
        For times, their family. For "ordinal", "numbers" if the levels are the sorted training
        numbers, between which new numbers may fall.
    is_empty : bool
        Whether every training cell was missing, which leaves the column out.
    period : float or None
        The length of the circle on which a cyclic quantity lies.
    notation : Notation
        How its text is read.
    reason : Reason
        Why it has this kind.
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
    def is_ignored(self) -> bool:
        """Whether its kind leaves the column out."""
        return self.kind == "ignore"

    @property
    def is_used(self) -> bool:
        """Whether the column is encoded, being neither ignored nor empty."""
        return not (self.is_empty or self.is_ignored)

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
    def compared_as(self) -> Hashable:
        """The name of the distance's column: this one's own, or that of the place it is part of."""
        return self.name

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

    def with_notation(self, notation: Notation) -> Self:
        # A copy would have to index its levels again.
        return self if notation == self.notation else replace(self, notation=notation)

    def read_text(self, column: Column, reader: Reader) -> Typed:
        """Read a column whose text is not parsed as numbers, times or booleans."""
        notation, column = without_missing(reader, self, column)
        return self.with_notation(notation), column

    def learned(self, column: Column) -> Self:
        """The field with the levels of its training column, which has been read."""
        return replace(self, is_empty=True) if column.is_empty else self._with_levels(column)

    def _with_levels(self, column: Column) -> Self:
        return self

    def unlearned(self) -> Self:
        """The field as it was before `learned`, to learn the levels of other rows."""
        return replace(self, levels=(), is_empty=False)

    def joined(self, others: Sequence["Field"]) -> Self:
        """The field of a whole column, from those of its first and its further parts."""
        return self

    @property
    def declaration(self) -> Kind:
        """What to give in `kinds` to have a column read in this way again."""
        notation = {} if self.notation == _PLAIN else self.notation.as_dict()
        if notation.get("spellings") == "files":
            del notation["spellings"]
        return {"kind": self.declared_kind, **notation} if notation else self.declared_kind

    @property
    def declared_kind(self) -> Kind:
        """The `declaration` without the notation."""
        return self.kind

    # Encoding

    def encode(self, column: Column, unseen: Unseen, sets: list[SetPool]) -> Floats:
        """The column's values. New labels are numbered in `unseen`; sets are added to `sets`."""
        return self._encode(self.typed(column), unseen, sets)

    def typed(self, column: Column) -> Column:
        """The column with its text read as in `fit`."""
        if self.notation.holes or (self.family != "text" and column.holds_text):
            _, column = read_columns(Reader(), [(self, column)])[0]
        return column

    def _encode(self, column: Column, unseen: Unseen, sets: list[SetPool]) -> Floats:
        raise NotImplementedError

    def _require(self, column: Column, needed: str, *families: str) -> None:
        cell = column.example_outside(*families)
        if cell is not None:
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
        notation = self.notation
        reasons = [self.reason.value]
        if notation.unit == "%":
            reasons.append("percentages as fractions")
        elif notation.unit:
            reasons.append(f"in {notation.unit}")
        convention = notation.convention(self.family)
        if convention and convention != "point":
            reasons.append(f"with {CONVENTIONS[convention]}")
        if notation.set_separator and self.family == "set":
            reasons.append(f"split at {notation.set_separator!r}")
        return ", ".join(reasons)

    def overview(self, column: Column) -> tuple[int, str]:
        """How many of a column's cells are missing, and the extent of the others."""
        column = self.typed(column)
        try:
            return column.n_missing, self.extent(column)
        except TypeError:  # Only an ignored column gets this far with nested cells.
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
        kind = KINDS[node["kind"].choice(KINDS)]
        is_empty = node["empty"].of(bool)
        levels = read_labels(node["levels"])
        node["levels"].require(len(set(levels)) == len(levels), "be distinct")
        period = node.optional("period")
        forms = [*kind._forms, ""] if is_empty else list(kind._forms)
        reasons = [reason.name.lower() for reason in Reason]
        field = kind(
            name=read_name(node["name"]),
            levels=tuple(levels),
            form=node["form"].choice(forms),
            is_empty=is_empty,
            period=None if period is None else period.number(1e-300, 1e300),
            notation=node["notation"].of(Notation),
            reason=Reason[node["reason"].choice(reasons).upper()],
        )
        node["period"].require(bool(period) == (kind.comparison == "circle"), "suit the kind")
        field._check_levels(node["levels"])
        return field._with_saved_parts(node)

    def _with_saved_parts(self, node: Node) -> "Field":
        """The field with what only its own kind saves."""
        return self

    def _check_levels(self, node: Node) -> None:
        node.require(not self.levels, "be empty for this kind")


class TypedColumn(Column):
    """A column that has been read, with the field that was learned from it.

    A fit that is told that field's `declaration` takes the field, and does not read the column
    again. `is_group` says whether its spellings were merged as those of a group column are.
    """

    def __init__(self, data: Any, field: Field, *, is_group: bool) -> None:
        super().__init__(field.name, data)
        self.field = field
        self.is_group = is_group


def read_columns(reader: Reader, columns: Sequence[Typed]) -> list[Typed]:
    """Give the text of a table or a block its meaning. The fields come back with their notation."""
    policy = reader.policy
    pairs = []
    for field, column in columns:
        informed = field.with_notation(policy.notation(column, field.notation))
        pairs.append((informed, policy.parser.adapt(informed, column, reader.notes)))

    def parse(pair: Typed) -> Parsed | None:
        field, column = pair
        if field.family not in NOUNS or not column.holds_text:
            return None
        return reader.parse(column, field.family, field.notation.holes, expected=True)

    results = policy.parser.map(parse, pairs)
    parsed = {j: result for j, result in enumerate(results) if result is not None}
    reader.parsed = [ParsedColumn(*pairs[j], result) for j, result in parsed.items()]
    for each in reader.parsed:
        observe_convention(reader, *each)
    for j, result in parsed.items():
        field, column = pairs[j]
        notation, values = read_values(reader, field, column, result)
        pairs[j] = (field.with_notation(notation), values)
    # Text comes last, because the other columns show which words stand for missing values.
    for j, (field, column) in enumerate(pairs):
        if j not in parsed:
            pairs[j] = field.read_text(column, reader)
    return pairs


# Cells and columns in words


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
    values = values[~np.isnan(values)]
    if not len(values):
        return ""
    ends = sorted({float(values.min()), float(values.max())})
    if family == "number":
        return " to ".join(map(number_text, ends))
    return " to ".join(written(time_value(end, family)) for end in ends)


def level_counts(column: Column, noun: str, counts: Mapping[Any, int] | None = None) -> str:
    """How many levels there are, and the commonest, as in "3 levels: USA, Japan, Europe"."""
    if counts is None:
        labels = column.labels()
        counts = dict(zip(labels.cells, labels.counts().tolist(), strict=True))
    if not counts:
        return ""
    levels = sorted(counts, key=counts.__getitem__, reverse=True)
    shown = [shortened(written(level), _MAX_LEVEL_LENGTH) for level in levels[:_LEVELS_SHOWN]]
    if len(levels) > len(shown):
        shown.append("...")
    return f"{counted(len(levels), noun)}: {', '.join(shown)}"


def short(value: Any) -> str:
    """A cell or a parameter as Python writes it, cut to fit in a message."""
    return shortened(repr(set(value) if isinstance(value, frozenset) else value), 80)

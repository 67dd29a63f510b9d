"""The columns of a training table, and the encoding of any table by them."""

import dataclasses
from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from nearkin.runtime.messages import InputError, Setting, listed, warn
from nearkin.runtime.state import Node
from nearkin.table.columns import Column
from nearkin.table.fields import Field, Kind, Kinds, Unseen
from nearkin.table.frames import Table, require_column
from nearkin.table.inference import learn_columns, read_declaration
from nearkin.table.kinds import Categorical
from nearkin.table.notation import Reason
from nearkin.table.parsing import NOUNS
from nearkin.table.reader import Parts, Reader
from nearkin.table.rows import Rows, SetPool, read_codes, read_sets

_MAX_NOTES = 8


@dataclasses.dataclass(frozen=True)
class Schema:
    """A field for every training column, in order, ignored and empty ones included.

    A file's schema also has `roles`: the column of each of "target", "group", "time" and "label".
    """

    fields: tuple[Field, ...]
    roles: Mapping[str, Hashable] = dataclasses.field(default_factory=dict)

    def roles_of(self, name: Hashable) -> list[str]:
        return [role for role, holder in self.roles.items() if holder == name]

    @cached_property
    def names(self) -> list[Hashable]:
        return [field.name for field in self.fields]

    @cached_property
    def used(self) -> list[Field]:
        """The fields that are encoded: one for each column of `Rows.values`."""
        return [field for field in self.fields if field.is_used]

    @cached_property
    def set_columns(self) -> list[int]:
        return [j for j, field in enumerate(self.used) if field.is_set]

    def matches_by_name(self, table: Table) -> bool:
        are_both_named = table.has_names and self.names != list(range(len(self.names)))
        return are_both_named or (table.is_frame and set(table.names) == set(self.names))

    def columns_of(self, table: Table, names: list[Hashable], owner: str) -> list[Column]:
        """The table's columns for these fitted names: by name, or by position without names."""
        if self.matches_by_name(table):
            present = set(table.names)
            if absent := [name for name in names if name not in present]:
                raise ValueError(
                    f"The table lacks the column {absent[0]!r}, which was used in fit"
                    + (f", and {len(absent) - 1} more" if len(absent) > 1 else "")
                    + ". Add it, filled with missing values if it is unknown."
                )
            return [table[name] for name in names]
        if len(table.names) != len(self.names):
            raise ValueError(
                f"X has {len(table.names)} features, but {owner} is expecting {len(self.names)} "
                "features as input. Without names, columns are matched by position."
            )
        matched = dict(zip(self.names, table.names, strict=True))
        return [table[matched[name]] for name in names]

    def encode(self, table: Table, owner: str, unseen: dict[int, Unseen] | None = None) -> Rows:
        """Encode a table. Tables that share `unseen` give a new label the same code."""
        unseen = {} if unseen is None else unseen
        columns = self.columns_of(table, [field.name for field in self.used], owner)
        values = np.empty((table.n_rows, len(columns)))
        sets: list[list[int]] = []
        for j, (field, column) in enumerate(zip(self.used, columns, strict=True)):
            values[:, j] = field.encode(column, unseen.setdefault(j, {}), sets)
        return Rows(values, SetPool.of(sets))

    def describe_input(self, estimator: Any) -> None:
        """Set the attributes by which scikit-learn knows what an estimator was fitted on."""
        estimator.n_features_in_ = len(self.names)
        if all(isinstance(name, str) for name in self.names):
            estimator.feature_names_in_ = np.array(self.names, dtype=object)
        else:
            vars(estimator).pop("feature_names_in_", None)

    def explanation(self, field: Field) -> str:
        return ", ".join(
            [field.explanation, *(f"the {role}" for role in self.roles_of(field.name))]
        )

    def describe(self, table: Table) -> dict[str, list[Any]]:
        """For each column, its name, kind, missing cells, range or levels, and reason."""
        absent = set(self.names) - set(table.names) if table.has_names else set()
        fields = [field for field in self.fields if field.is_used or field.name not in absent]
        columns = self.columns_of(table, [field.name for field in fields], "describe_columns")
        rows = []
        for field, column in zip(fields, columns, strict=True):
            rows.append(
                (str(field.name), field.kind, *field.overview(column), self.explanation(field))
            )
        heads = ("column", "kind", "missing", "values", "reason")
        return {head: [row[j] for row in rows] for j, head in enumerate(heads)}

    def save(self) -> list[dict[str, Any]]:
        return [field.save() for field in self.fields]

    @classmethod
    def load(cls, node: Node) -> "Schema":
        schema = cls(tuple(map(Field.load, node.entries())))
        node.require(len(set(schema.names)) == len(schema.names), "have distinct names")
        node.require(schema.used, "include a column that is neither ignored nor empty")
        return schema

    def load_rows(self, node: Node) -> Rows:
        """What `Rows.save` gave, checked against these columns."""
        cells = node["cells"]
        values, sets = cells.floats(None, len(self.used), nan=True), read_sets(node["sets"])
        cells.require(len(values), "have a row")
        last_members = np.append(-1, sets.members)[sets.starts[1:]]
        highest = np.where(np.diff(sets.starts) > 0, last_members, -1)
        for field, column in zip(self.used, values.T, strict=True):
            if field.is_set:
                used = read_codes(cells, column, len(highest), f"column {field.name!r:.40}")
                node["sets"].require((highest[used] < field.n_codes).all(), "hold known members")
            elif field.is_label:
                read_codes(cells, column, field.n_codes, f"column {field.name!r:.40}")
        return Rows(values, sets)


def learn_schema(
    table: Table,
    kinds: Kinds | None,
    roles: Mapping[str, Hashable] | None = None,
    keep: Collection[Hashable] = (),
) -> Schema:
    """A field for each column, with a warning of what was decided without the user's word.

    With `roles`, which may be empty, the table is read for an estimator: the spellings of a label
    are merged, and columns such as identifiers are left out, except those in `roles` and `keep`.
    """
    reader = Reader(learning=True, cleans=roles is not None, roles=roles)
    schema = Schema(_fields(table, kinds, reader, keep))
    if table.n_rows == 0:
        raise ValueError("The table has no rows (0 samples). Fit on at least one row.")
    if not schema.used:
        raise ValueError("Every column is ignored or empty. Give at least one column with values.")
    _warn(table, schema.fields, kinds or {}, reader)
    return schema


def learn_fields(
    table: Table, kinds: Kinds | None, roles: Mapping[str, Hashable]
) -> tuple[Field, ...]:
    """As `learn_schema` for an estimator, without its refusals and its warning."""
    return _fields(table, kinds, Reader(learning=True, cleans=True, roles=roles), ())


def _fields(
    table: Table, kinds: Kinds | None, reader: Reader, keep: Collection[Hashable]
) -> tuple[Field, ...]:
    if kinds is not None and not isinstance(kinds, Mapping):
        raise ValueError(f"kinds must be a dict from column name to kind; got {kinds!r}.")
    names = set(table.names)
    for name in kinds or {}:
        if name not in names:
            require_column(name, table.names, "kinds")
    columns = [table[name] for name in table.names]
    return tuple(field for field, _ in learn_columns(columns, kinds or {}, reader, keep))


def learn_field(column: Column, declared: Kind | None = None, role: str | None = None) -> Field:
    """The field of one column. As a "group" or a "time", it is read as that role needs."""
    if role is not None:
        # How the distance treats the column does not matter here, but how it is written does.
        kind, levels, notation = read_declaration(column.name, declared)
        own = "categorical" if role == "group" else None
        if role == "time" and kind is not None and kind.comparison == "number":
            own = kind.kind if levels is None else levels
        declared = {"kind": own, **notation.as_dict()}
    roles = {} if role is None else {role: column.name}
    reader = Reader(learning=True, cleans=role == "group", roles=roles)
    return learn_columns([column], {column.name: declared}, reader)[0][0]


def read_target_text(
    column: Column, table: Table | None = None, target_type: str = "auto"
) -> Column:
    """A target, as numbers if its text holds them, or else with one spelling for each class.

    The warning of a later fit on `table` tells what was done.
    """
    reader, insist = _TargetReader(table), target_type == "regression"
    if not column.holds_text:
        return column
    if target_type == "classification" or reader.likeliest_family(column, ()) != "number":
        return _one_spelling_each(column, table)
    ((field, typed),) = learn_columns(
        [column], {column.name: "numeric" if insist else None}, reader
    )
    if field.family != "number":
        return _one_spelling_each(column, table)
    if table is not None and not insist:
        table.notes.append("Read the target's text as numbers.")
    return typed


def _one_spelling_each(column: Column, table: Table | None) -> Column:
    coded, reader = column.coded_by_appearance, Reader(learning=True, cleans=True)
    pairs = zip(coded.cells, coded.counts().tolist(), strict=True)
    counts = {cell: count for cell, count in pairs if isinstance(cell, str)}
    changes = reader.respellings(Categorical(column.name), column, lambda: counts)[1]
    if not changes:
        return column
    if table is not None:
        table.notes.append(
            "Merged the spellings of classes, such as {!r} with {!r}; a category dtype keeps them "
            "apart.".format(*next(iter(changes.items())))
        )
    return Column(column.name, coded.replaced(map(changes.get, coded.cells, coded.cells)))


class _TargetReader(Reader):
    def __init__(self, table: Table | None) -> None:
        super().__init__(learning=True)
        self._table = table

    def _unanimous(self, family: str) -> str | None:
        """The table's columns show the decimal mark, as they do for a target in a file."""
        for column in [self._table[name] for name in self._table.names] if self._table else ():
            if column.holds_text and self.likeliest_family(column, ()) == family:
                proof = self.parse(column, family, (), expected=False).proof
                self._shown[family].update(filter(None, [proof]))
        return super()._unanimous(family)

    def _title(self, column: Column) -> str:
        return "The target"

    def error(self, column: Column, cell: Any, problem: str, *remedy: str | Setting) -> InputError:
        classes = Setting("target_type", "classification")
        return super().error(column, cell, problem, "Convert the target, or use ", classes, ".")


def _warn(table: Table, fields: Sequence[Field], kinds: Kinds, reader: Reader) -> None:
    parsed: dict[Reason, list[Hashable]] = {}
    for field in fields:
        is_guess = kinds.get(field.name) is None and field.family in NOUNS and field.is_used
        if is_guess and table[field.name].holds_text:
            parsed.setdefault(field.reason, []).append(field.name)
    sentences: list[Parts] = [(note,) for note in table.notes]
    table.notes.clear()
    if parsed:
        what = ", and in ".join(f"{listed(names)} as {why.value}" for why, names in parsed.items())
        as_text = Setting("kinds", "categorical", next(iter(parsed.values()))[0])
        sentences.append((f"Read the text in {what}; ", as_text, " keeps it as text."))
    # A declared notation, such as that of a fitted metric, has been heard of before.
    told = {f.name for f in fields if isinstance(kinds.get(f.name), Mapping)} | {
        f.name for f in fields if f.reason is Reason.DECLARED and f.family in NOUNS
    }
    notes = [parts for name, parts, _ in reader.notes if name not in told]
    for first, *rest in notes[:_MAX_NOTES]:
        sentences.append((f"{str(first)[0].upper()}{str(first)[1:]}", *rest, "."))
    if len(notes) > _MAX_NOTES:
        sentences.append(("nearkin.describe_columns shows how the other columns were read.",))
    if sentences:
        parts = [part for sentence in sentences for part in (" ", *sentence)]
        warn(*parts[1:])

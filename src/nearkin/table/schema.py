"""The columns of a training table, and the encoding of any table by them."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from nearkin.runtime.arrays import Bools, Floats, Ints
from nearkin.runtime.messages import InputError, Setting, listed, quoted, warn
from nearkin.runtime.state import Node
from nearkin.table.columns import Column
from nearkin.table.fields import Field, Kind, Kinds, Unseen
from nearkin.table.frames import Table, require_column
from nearkin.table.inference import learn_columns, read_declaration
from nearkin.table.kinds import Categorical
from nearkin.table.labels import merged_spellings
from nearkin.table.notation import Reason
from nearkin.table.pairing import by_column
from nearkin.table.parsing import NOUNS, first_row
from nearkin.table.places import Coordinate, Place
from nearkin.table.policy import Parts, Policy, Wording, joined_sentences
from nearkin.table.reader import Reader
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

    @cached_property
    def places(self) -> dict[Place, tuple[int, int]]:
        """For each place, the positions of its latitude and its longitude among the used fields."""
        positions = {field.name: j for j, field in enumerate(self.used)}
        return {
            field.place: (positions[field.place.latitude], positions[field.place.longitude])
            for field in self.used
            if isinstance(field, Coordinate)
        }

    @cached_property
    def partners(self) -> Ints:
        """For each used field, the position of its place's other coordinate, or else its own."""
        partners = np.arange(len(self.used))
        for latitude, longitude in self.places.values():
            partners[[latitude, longitude]] = longitude, latitude
        return partners

    @property
    def are_coordinates(self) -> Bools:
        """Whether each used field is part of a place."""
        return np.array([isinstance(field, Coordinate) for field in self.used])

    @cached_property
    def compared(self) -> dict[Hashable, int]:
        """The distance's columns, with their positions. A place has that of its latitude."""
        longitudes = {longitude for _, longitude in self.places.values()}
        return {field.compared_as: j for j, field in enumerate(self.used) if j not in longitudes}

    def pooled(self, amounts: Floats) -> Floats:
        """An amount for each used field, with that of each longitude moved to its latitude."""
        pooled = amounts.copy()
        for latitude, longitude in self.places.values():
            pooled[[latitude, longitude]] = amounts[latitude] + amounts[longitude], 0.0
        return pooled

    def larger_of_pairs(self, values: Floats) -> Floats:
        """A value for each used field, in which both coordinates of a place get their larger."""
        larger: Floats = np.maximum(values, values[self.partners])
        return larger

    def with_places(self, kept: Collection[Hashable]) -> "Schema":
        """With only these places. The coordinates of any other become numbers of their own."""
        fields = [
            field.as_number()
            if isinstance(field, Coordinate) and field.place not in kept
            else field
            for field in self.fields
        ]
        return dataclasses.replace(self, fields=tuple(fields))

    def matches_by_name(self, table: Table) -> bool:
        are_both_named = table.has_names and self.names != list(range(len(self.names)))
        return are_both_named or (table.is_frame and set(table.names) == set(self.names))

    def columns_of(self, table: Table, names: list[Hashable], owner: str) -> list[Column]:
        """The table's columns for these fitted names: by name, or by position without names."""
        if self.matches_by_name(table):
            present = set(table.names)
            absent = [name for name in names if name not in present]
            if absent:
                others = f", and {len(absent) - 1} more" if len(absent) > 1 else ""
                raise InputError(
                    f"The table lacks the column {absent[0]!r}, which was used in fit{others}. "
                    "Add it, filled with missing values if it is unknown.",
                    column=absent[0],
                )
            return [table[name] for name in names]
        if len(table.names) != len(self.names):
            raise InputError(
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
        sets: list[SetPool] = []
        for j, (field, column) in enumerate(zip(self.used, columns, strict=True)):
            values[:, j] = field.encode(column, unseen.setdefault(j, {}), sets)
        return Rows(values, SetPool.joined(sets))

    def describe_input(self, estimator: Any) -> None:
        """Set the attributes by which scikit-learn knows what an estimator was fitted on."""
        estimator.n_features_in_ = len(self.names)
        if all(isinstance(name, str) for name in self.names):
            estimator.feature_names_in_ = np.array(self.names, dtype=object)
        else:
            vars(estimator).pop("feature_names_in_", None)

    def explanation(self, field: Field) -> str:
        """Why a column has its kind, how its text is read, and its roles."""
        roles = [f"the {role}" for role in self.roles_of(field.name)]
        return ", ".join([field.explanation, *roles])

    def describe(self, table: Table) -> dict[str, list[Any]]:
        """For each column, its name, kind, missing cells, range or levels, and reason."""
        absent = set(self.names) - set(table.names) if table.has_names else set()
        fields = [field for field in self.fields if field.is_used or field.name not in absent]
        columns = self.columns_of(table, [field.name for field in fields], "describe_columns")
        overviews = [field.overview(column) for field, column in zip(fields, columns, strict=True)]
        return {
            "column": [str(field.name) for field in fields],
            "kind": [field.kind for field in fields],
            "missing": [n_missing for n_missing, _ in overviews],
            "values": [extent for _, extent in overviews],
            "reason": [self.explanation(field) for field in fields],
        }

    def save(self) -> list[dict[str, Any]]:
        return [field.save() for field in self.fields]

    @classmethod
    def load(cls, node: Node) -> "Schema":
        schema = cls(tuple(map(Field.load, node.entries())))
        node.require(len(set(schema.names)) == len(schema.names), "have distinct names")
        node.require(schema.used, "include a column that is neither ignored nor empty")
        paired = Counter(field.place for field in schema.used if isinstance(field, Coordinate))
        node.require(set(paired.values()) <= {2}, "have both coordinates of each place")
        return schema

    def load_rows(self, node: Node) -> Rows:
        """What `Rows.save` gave, checked against these columns."""
        cells = node["cells"]
        values = cells.floats(None, len(self.used), nan=True)
        sets = read_sets(node["sets"])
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
    *,
    has_target: bool = False,
) -> Schema:
    """A field for each column, with a warning of what was decided without the user's word.

    With `roles`, which may be empty, the table is read for an estimator: the spellings of a label
    are merged, and columns such as identifiers are left out, except those in `roles` and `keep`.
    If it `has_target`, names and titles count by their words, as prose always does.
    """
    reader = Reader(
        learning=True, cleans=roles is not None, roles=roles or {}, has_target=has_target
    )
    schema = Schema(_fields(table, kinds, reader, keep))
    if table.n_rows == 0:
        raise InputError("The table has no rows (0 samples). Fit on at least one row.")
    if not schema.used:
        raise InputError("Every column is ignored or empty. Give at least one column with values.")
    _warn(table, schema.fields, by_column(kinds) or {}, reader)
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
        raise InputError(
            Setting("kinds"), f" must be a dict from column name to kind; got {kinds!r}."
        )
    kinds = by_column(kinds)
    names = set(table.names)
    for name in kinds or {}:
        if name not in names:
            require_column(name, table.names, Setting("kinds"))
    columns = [table[name] for name in table.names]
    return tuple(field for field, _ in learn_columns(columns, kinds or {}, reader, keep))


def learn_field(column: Column, declared: Kind | None = None, role: str | None = None) -> Field:
    """The field of one column. As a "group", a "time" or a "limit", it is read as that needs."""
    if role is not None:
        # How the distance treats the column does not matter here, but how it is written does.
        kind, argument, notation = read_declaration(column.name, declared)
        declared = {"kind": _kind_for(role, kind, argument), **notation.as_dict()}
    roles = {} if role is None else {role: column.name}
    reader = Reader(learning=True, cleans=role == "group", roles=roles)
    field, _ = learn_columns([column], {column.name: declared}, reader)[0]
    return field


def _kind_for(role: str, kind: type[Field] | None, argument: Any) -> Kind | None:
    """What a role keeps of a column's declared kind. None leaves it to inference."""
    if role == "group":
        return "categorical"
    if kind is Coordinate:
        return "numeric"
    if kind is not None and kind.comparison == "number":
        return kind.kind if argument is None else argument
    if kind is not None and kind.comparison == "circle" and role == "limit":
        return kind.kind if argument is None else (kind.kind, argument)
    return None


def learn_place(table: Table, place: Place, kinds: Kinds) -> list[Field]:
    """The fields of two columns as a declared place. `kinds` says only how their text is read."""
    declared = {}
    for name in place:
        notation = read_declaration(name, kinds.get(name)).notation
        declared[name] = {"kind": Coordinate.kind, "pair": place, **notation.as_dict()}
    columns = [table[name] for name in place]
    return [field for field, _ in learn_columns(columns, declared, Reader(learning=True))]


def _warn(table: Table, fields: Sequence[Field], kinds: Kinds, reader: Reader) -> None:
    """Issue the one warning of a fit, about all that was decided without the user's word."""
    sentences: list[Parts] = [(note,) for note in table.notes]
    table.notes.clear()
    sentences += _sentences_on_parsing(table, fields, kinds)
    sentences += _sentences_on_notes(fields, kinds, reader)
    if sentences:
        warn(*joined_sentences(sentences, " "))


def _sentences_on_parsing(table: Table, fields: Sequence[Field], kinds: Kinds) -> list[Parts]:
    parsed: dict[Reason, list[Hashable]] = {}
    for field in fields:
        is_guess = kinds.get(field.name) is None and field.family in NOUNS and field.is_used
        if is_guess and table[field.name].holds_text:
            parsed.setdefault(field.reason, []).append(field.name)
    if not parsed:
        return []
    what = ", and in ".join(f"{listed(names)} as {why.value}" for why, names in parsed.items())
    first_names = next(iter(parsed.values()))
    as_text = Setting("kinds", "categorical", first_names[0])
    return [(f"Read the text in {what}; ", as_text, " keeps it as text.")]


def _sentences_on_notes(fields: Sequence[Field], kinds: Kinds, reader: Reader) -> list[Parts]:
    # A declared notation, such as that of a fitted metric, has been heard of before.
    told = set()
    for field in fields:
        has_notation = isinstance(kinds.get(field.name), Mapping)
        if has_notation or (field.reason is Reason.DECLARED and field.family in NOUNS):
            told.add(field.name)
    notes = [note for note in reader.notes if note.column not in told]
    sentences: list[Parts] = []
    for note in notes[:_MAX_NOTES]:
        start = str(note.parts[0])
        sentences.append((start[0].upper() + start[1:], *note.parts[1:], "."))
    if len(notes) > _MAX_NOTES:
        sentences.append(("nearkin.describe_columns shows how the other columns were read.",))
    return sentences


# A target


def read_target_text(
    column: Column, table: Table | None = None, target_type: str = "auto"
) -> Column:
    """A target, as numbers if its text holds them, or else with one spelling for each class.

    The warning of a later fit on `table` tells what was done.
    """
    if not column.holds_text:
        return column
    reader = Reader(Policy(wording=_TargetWording()), learning=True)
    if target_type == "classification" or reader.likeliest_family(column, ()) != "number":
        return _one_spelling_each(column, table)
    if table is not None and reader.parse(column, "number", (), expected=False).proof is None:
        _observe_decimal_marks(reader, table)
    declared = "numeric" if target_type == "regression" else None
    field, typed = learn_columns([column], {column.name: declared}, reader)[0]
    if field.family != "number":
        return _one_spelling_each(column, table)
    if table is not None and declared is None:
        table.notes.append("Read the target's text as numbers.")
    return typed


def _observe_decimal_marks(reader: Reader, table: Table) -> None:
    """The table's columns show the decimal mark, as they do for a target in a file."""
    for name in table.names:
        column = table[name]
        if column.holds_text and reader.likeliest_family(column, ()) == "number":
            proof = reader.parse(column, "number", (), expected=False).proof
            if proof is not None:
                reader.evidence.proven["number"].add(proof)


def _one_spelling_each(column: Column, table: Table | None) -> Column:
    coded = column.coded_by_appearance
    reader = Reader(learning=True, cleans=True)
    _, changes = merged_spellings(reader, Categorical(column.name), column, coded.text_counts)
    if not changes:
        return column
    if table is not None:
        old, new = next(iter(changes.items()))
        table.notes.append(
            f"Merged the spellings of classes, such as {old!r} with {new!r}; a category dtype "
            "keeps them apart."
        )
    return Column(column.name, coded.renamed(changes))


class _TargetWording(Wording):
    """A target has no place in `kinds`, so its errors name another remedy."""

    def error(self, column: Column, cell: Any, problem: str, *remedy: str | Setting) -> InputError:
        return InputError(
            f"The target, row {first_row(column, cell)}: {quoted(cell)} {problem} ",
            "Convert the target, or use ",
            Setting("target_type", "classification"),
            ".",
            column=column.name,
        )

"""The choices made in typing a file, which are saved with a model and type later files."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any

from nearkin.files.options import Kind
from nearkin.runtime.messages import FileError, quoted
from nearkin.table.kind_names import KINDS

ROLES = ("target", "group", "time", "label")
PARSED_FORMS = ("number", "date", "time", "duration", "boolean")

# How the cells of each kind may be written. A code is a label made of digits; prose is text that
# is taken as it is. The form "unread" is that of a column which nothing uses.
_FORMS = {
    "numeric": ("number",),
    "datetime": ("date", "time", "duration"),
    "categorical": ("label", "code", "prose"),
    "ordinal": ("number", "label", "code"),
    "boolean": ("boolean",),
    "asymmetric": ("boolean",),
    "set": ("set",),
    "words": ("prose",),
    "ignore": (*PARSED_FORMS, "label", "code", "prose", "set", "unread"),
}
_CONVENTIONS = {"number": ("point", "comma"), "date": ("day", "month")}


@dataclass
class ColumnType:
    """How one column is read.

    Attributes
    ----------
    name, kind, form, reason : str
        The column, its kind for the metric, how its cells are written, and why.
    convention : str or None
        The decimal mark or the order of day and month, if the file showed it.
    unit : str or None
        The currency, percent sign or unit beside its numbers.
    separator : str or None
        What stands between the members of a set.
    labels : list of str
        The levels of an ordinal column in order, or else the spelling of each label or code.
    coerce : bool
        Whether a cell that cannot be read is a hole.
    """

    name: str
    kind: str
    form: str
    reason: str
    convention: str | None = None
    unit: str | None = None
    separator: str | None = None
    labels: list[str] = field(default_factory=list)
    coerce: bool = False

    @property
    def has_levels(self) -> bool:
        """Whether `labels` are ordered levels."""
        return self.kind == "ordinal" and self.form != "number"

    @property
    def is_identifier(self) -> bool:
        """Whether the column was left out because it only names the rows."""
        return self.reason.startswith("an identifier")


@dataclass
class Typing:
    """How a file's columns are read.

    Attributes
    ----------
    columns : list of ColumnType
    roles : dict of str to str
        The column of each of "target", "group", "time" and "label" that has one.
    separator : str or None
        The file's separator; a file with another may have another decimal mark too.
    holes : list of str
        Texts that are holes in every column.
    text_holes : list of str
        Words such as NA that the file's numeric columns use, and so are holes in text too.
    not_holes : list of str
        Such words that are values in text all the same.
    merge_labels : bool
        Whether the spellings of a label count as one.
    """

    columns: list[ColumnType]
    roles: dict[str, str] = field(default_factory=dict)
    separator: str | None = None
    holes: list[str] = field(default_factory=list)
    text_holes: list[str] = field(default_factory=list)
    not_holes: list[str] = field(default_factory=list)
    merge_labels: bool = True

    def roles_of(self, name: str) -> list[str]:
        """Return the roles of a column."""
        return [role for role, holder in self.roles.items() if holder == name]

    @property
    def kinds(self) -> dict[str, Kind]:
        """The kind of each column that an estimator is given, for `Gower(kinds=...)`.

        The target, the label and ignored columns are not among them. The group column is, as
        "ignore", and so is the time column, with its own kind.
        """
        kinds: dict[str, Kind] = {}
        for column in self.columns:
            roles = self.roles_of(column.name)
            if "group" in roles or ("time" in roles and "label" in roles):
                kinds[column.name] = "ignore"
            elif "time" in roles or not (roles or column.kind == "ignore"):
                kinds[column.name] = list(column.labels) if column.has_levels else column.kind
        return kinds

    def to_json(self) -> dict[str, Any]:
        """Return the choices as plain data for `json.dumps`."""
        return asdict(self)

    @classmethod
    def from_json(cls, data: object) -> "Typing":
        """Return the choices that `to_json` gave, or raise `FileError` if they were altered."""
        given = _checked_fields(cls, data)
        given["columns"] = [ColumnType(**_checked_fields(ColumnType, c)) for c in given["columns"]]
        typing = cls(**given)
        names = {column.name for column in typing.columns}
        _require(len(names) == len(typing.columns) > 0, "the column names")
        _require(set(typing.roles) <= set(ROLES), "the roles")
        _require(set(typing.roles.values()) <= names, "the roles")
        for column in typing.columns:
            _require(
                column.kind in KINDS
                and column.form in _FORMS[column.kind]
                and column.convention in (None, *_CONVENTIONS.get(column.form, ()))
                and bool(column.separator) == (column.form == "set")
                and len(set(column.labels)) == len(column.labels) >= column.has_levels
                and not (column.form == "unread" and typing.roles_of(column.name)),
                f"column {quoted(column.name)}",
            )
        return typing


def _checked_fields(cls: type, data: Any) -> dict[str, Any]:
    types = {entry.name: entry.type for entry in fields(cls)}
    _require(isinstance(data, dict) and set(data) == set(types), "the list of fields")
    for name, expected in types.items():
        _require(_has_type(data[name], expected), f"the field {name!r}")
    return dict(data)


def _has_type(value: Any, expected: Any) -> bool:
    if expected == dict[str, str]:
        return isinstance(value, dict) and _has_type([*value, *value.values()], list[str])
    if expected == list[str]:
        return isinstance(value, list) and all(isinstance(item, str) for item in value)
    return isinstance(value, list if expected == list[ColumnType] else expected)


def _require(condition: bool, what: str) -> None:
    if not condition:
        raise FileError(
            f"The model's record of column types is damaged, at {what}. Save the model again."
        )

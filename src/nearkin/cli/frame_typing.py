"""Typing files for a model that was fitted on a frame in Python, and so saved no typing."""

import unicodedata
from pathlib import Path

import polars as pl

from nearkin.files.choices import ColumnType, Typing
from nearkin.files.reading import Table
from nearkin.runtime.messages import FileError, quoted
from nearkin.supervised.features import NeighborFeatures
from nearkin.table.columns import family_of
from nearkin.table.estimator import ColumnMaker
from nearkin.table.kinds import Field

_REASON = "as in the model"
_TIME_FORMS = {"date": "date", "duration": "duration", "time of day": "time"}
_SET_SEPARATORS = ";|,"


def typing_of(estimator: ColumnMaker, path: Path) -> Typing:
    """Return the typing that gives each column the type that it had in `fit`."""
    fields, roles = _fields(estimator)
    for field in fields:
        if not isinstance(field.name, str):
            raise FileError(
                f"{path} was fitted on columns without names, which cannot be matched with a "
                "file's. Fit it on a frame with named columns, or use it from Python."
            )
        if len({isinstance(level, str) for level in field.levels}) > 1:
            raise FileError(
                f"{path} was fitted on both text and numbers in column {quoted(field.name)}, which "
                "a file does not tell apart. Fit it on text alone, or use it from Python."
            )
    return Typing([_column_type(field) for field in fields], roles)


def as_fitted(block: Table, estimator: ColumnMaker) -> pl.DataFrame:
    """Return a block's typed columns, with labels and members as the frame had them."""
    return block.typed.with_columns(
        _as_fitted(block.typed.get_column(str(field.name)), field, block)
        for field in _fields(estimator)[0]
        if field.kind != "words" and field.levels
    )


def _fields(estimator: ColumnMaker) -> tuple[list[Field], dict[str, str]]:
    """The columns that the estimator reads, and those of them that have a role."""
    fields, roles = {field.name: field for field in estimator.metric_.schema_.used}, {}
    if isinstance(estimator, NeighborFeatures):
        folds = estimator.model_.folds
        for role, name, field in (
            ("group", estimator.group_column, folds.group_field),
            ("time", estimator.time_column, folds.time_field),
        ):
            if name is not None and field is not None:
                fields[name], roles[role] = field, str(name)
    return list(fields.values()), roles


def _column_type(field: Field) -> ColumnType:
    name, families = str(field.name), set(map(family_of, field.levels))
    if field.kind == "datetime":
        return ColumnType(name, field.kind, _TIME_FORMS[field.form], _REASON)
    if field.kind == "words":
        return ColumnType(name, field.kind, "prose", _REASON)
    labels = list(_spellings(field))
    if field.kind == "set":
        return ColumnType(
            name, "set", "set", _REASON, separator=_separators(field)[0], labels=labels
        )
    if labels:
        return ColumnType(name, field.kind, "label", _REASON, labels=labels)
    if field.kind in ("boolean", "asymmetric") or families == {"boolean"}:
        return ColumnType(name, "boolean", "boolean", _REASON)
    return ColumnType(name, "numeric", "number", _REASON)


def _spellings(field: Field) -> dict[str, str]:
    """For each text level, from the way that a file's cell is read to the level itself."""
    texts = [level for level in field.levels if isinstance(level, str)]
    spellings = {unicodedata.normalize("NFC", text).strip(): text for text in texts}
    return spellings | {text: text for text in texts if text in spellings}


def _separators(field: Field) -> list[str]:
    """The marks that can only stand between members, since no known member contains them."""
    members = "".join(map(str, field.levels))
    return [mark for mark in _SET_SEPARATORS if mark not in members] or [_SET_SEPARATORS[0]]


def _as_fitted(values: pl.Series, field: Field, block: Table) -> pl.Series:
    changes = {read: level for read, level in _spellings(field).items() if read != level}
    if field.kind != "set":
        return values.replace(changes) if changes else values
    first, *others = _separators(field)
    members = pl.element().str.replace_many(others, [first] * len(others)).str.split(first)
    members = members.explode(empty_as_null=False).str.strip_chars()
    sets = values.list.eval(members.replace({"": None, **changes}).drop_nulls())
    if isinstance(field.levels[0], str):
        return sets
    numbers = sets.cast(pl.List(pl.Float64), strict=False)
    if (strays := numbers.list.drop_nulls().list.len() < sets.list.len()).any():
        place = block.source.at(block.block.lines[strays.arg_true()[0]], block.found[values.name])
        raise FileError(f"{place}: the model's sets hold numbers, but this has text. Correct it.")
    return numbers

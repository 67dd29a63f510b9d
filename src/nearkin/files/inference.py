"""Choosing each column's kind from the first file's cells and the user's word."""

import re
from collections.abc import Mapping, Sequence

import polars as pl

from nearkin.files.choices import PARSED_FORMS, ColumnType, Typing
from nearkin.files.column import (
    Column,
    Parsed,
    as_text,
    is_hole_word,
    spread_sample,
    strip,
)
from nearkin.files.labels import likeliest_set_separator
from nearkin.files.names import Names, name_key
from nearkin.files.numbers import has_codes
from nearkin.files.options import Kind, ReadOptions
from nearkin.files.parsing import parse_column, parse_text, stored_form, unread_cells
from nearkin.files.source import Source
from nearkin.files.threads import map_ahead
from nearkin.runtime.messages import FileError, listed, option, quoted
from nearkin.table.kind_names import KINDS

IDENTIFIER_ROWS = 50
# Features hold targets, and an embedding or a cluster may have been made with the target in it.
_OUR_COLUMNS = re.compile(
    "kin_(estimate|nearest|mean|median|mode|shares|distance|prediction|probability"
    "|landmark|bourgain|cluster|center)"
)
_NAMED_AS_IDENTIFIER = re.compile(r"(?i:(\b|_)(id|no|nr|key)\.?)$|[a-z]I[Dd]$")
# Where pandas and Dask store a frame's row labels, and what pandas calls them when it reads a CSV.
_ROW_LABELS = re.compile(r"__null_dask_index__|__index_level_\d+__|Unnamed: 0")
_KIND_AND_REASON = {
    "number": ("numeric", "numbers"),
    "date": ("datetime", "dates"),
    "time": ("datetime", "times of day"),
    "duration": ("datetime", "durations"),
    "boolean": ("boolean", "true and false"),
    "label": ("categorical", "text"),
    "code": ("categorical", "codes with leading zeros or very many digits"),
    "set": ("set", "lists"),
    "unread": ("ignore", "nested or binary cells"),
}
_DECLARED_FORMS = {
    "numeric": "number",
    "boolean": "boolean",
    "asymmetric": "boolean",
    "set": "set",
    "words": "prose",
    "ignore": "unread",
}


def infer(
    columns: Sequence[Column], options: ReadOptions, roles: Mapping[str, str | None]
) -> Typing:
    """Return the type of every column. What is parsed on the way is left in the columns."""
    source = columns[0].source
    names = Names(source.names, source.title)
    typing = Typing(
        [],
        {role: names.find(name, f"--{role}") for role, name in roles.items() if name is not None},
        source.separator,
        merge_labels=options.merge_labels,
    )
    declared = {
        names.find(name, "--ignore" if kind == "ignore" else "--kind"): kind
        for name, kind in options.kinds.items()
    }
    if "target" in typing.roles and {"group", "time"} & {*typing.roles_of(typing.roles["target"])}:
        raise FileError("The target cannot be the group or the time as well. Name another column.")
    guesser = _Guesser(options, {names.find(name, "--coerce") for name in options.coerce})
    typing.columns += map_ahead(
        lambda one: guesser.choose(one, declared.get(one.name), typing.roles_of(one.name)), columns
    )
    _note_names(source, options)
    for note in (note for column in columns for note in column.notes):
        source.note(note)
    return typing


def _note_names(source: Source, options: ReadOptions) -> None:
    """Point out made-up names, since they may mean that the wrong row was taken for the header."""
    # A first column without a name is the index that pandas and R write.
    pairs = list(zip(source.header, source.names, strict=True))[1:]
    made_up = [name for cell, name in pairs if name_key(cell) != name_key(name)]
    if made_up and options.layout.header_line != 0:
        source.note(f"columns with a missing or repeated name are called {listed(made_up)}")


class _Guesser:
    def __init__(self, options: ReadOptions, coerced: set[str]) -> None:
        self._options, self._coerced = options, coerced

    def choose(self, column: Column, kind: Kind | None, roles: Sequence[str]) -> ColumnType:
        if kind is not None and not (kind == "ignore" and roles):
            chosen = self._declared(column, kind)
        elif roles and not {"target", "time"} & set(roles):
            # Groups and labels are only compared or shown, so no cell of theirs is ambiguous.
            form = self._text_form(column) if "group" in roles else "prose"
            chosen = ColumnType(column.name, "categorical", form, "taken as text")
        else:
            chosen = self._guessed(column, has_role=bool(roles))
            chosen.kind = "ignore" if kind == "ignore" else chosen.kind
        if chosen.form == "set":
            chosen.separator = self._options.set_separator or (
                likeliest_set_separator(column.text) if column.cells.dtype == pl.String else ";"
            )
        return chosen

    def _declared(self, column: Column, kind: Kind) -> ColumnType:
        name, dtype, reason = column.name, column.cells.dtype, "as you asked"
        if kind == "ordinal" and isinstance(dtype, pl.Enum):
            kind = dtype.categories.to_list()
        if not isinstance(kind, str):
            return ColumnType(name, "ordinal", self._text_form(column), reason, labels=list(kind))
        if kind not in KINDS:
            raise FileError(f"There is no kind {quoted(kind)}. The kinds are {', '.join(KINDS)}.")
        if kind == "categorical":
            return ColumnType(name, kind, self._text_form(column), reason)
        if kind in _DECLARED_FORMS:
            return ColumnType(name, kind, _DECLARED_FORMS[kind], reason)
        form = stored_form(dtype) or self._likeliest_form(column)
        if kind == "datetime":
            return ColumnType(name, kind, form if form in ("time", "duration") else "date", reason)
        if form != "number":
            raise FileError(
                f"{column.source.path}, column {name!r}: the order of its text is unknown. List "
                f"the levels from lowest to highest: {option('--kind', f'{name}=ordinal:S,M,L')}."
            )
        return ColumnType(name, kind, form, reason)

    def _guessed(self, column: Column, *, has_role: bool) -> ColumnType:
        name, source = column.name, column.source
        form = stored_form(column.cells.dtype)
        if column.cells.null_count() == len(column.cells) or (
            form is None and self._sample(column).is_empty()
        ):
            if has_role:
                raise FileError(f"{source.path}, column {name!r} is empty. Name another column.")
            return ColumnType(name, "ignore", "unread", "empty")
        form = form or self._text_or_parsed(column)
        if form == "unread" and has_role:
            raise FileError(f"{source.path}, column {name!r} is nested or binary. Name another.")
        usual, reason = _KIND_AND_REASON[form]
        kind = usual
        if not has_role and (excuse := self._excuse(column, form)):
            kind, form, reason = "ignore", "unread", excuse
        if kind == "ignore":
            remedy = f"; {option('--kind', f'{name}={usual}')} keeps it in" * (usual != "ignore")
            column.notes.append(f"left {quoted(name)} out of the distance ({reason}){remedy}")
        return ColumnType(name, kind, form, reason)

    def _excuse(self, column: Column, form: str) -> str | None:
        """Return the reason to leave a column out of the distance, if there is one."""
        if _OUR_COLUMNS.match(column.name):
            return "added by an earlier run, and may hold the target"
        first, *others = column.source.header
        is_unnamed_first = not first.strip() and column.name == column.source.names[0]
        if _ROW_LABELS.fullmatch(column.name) or (
            is_unnamed_first and any(others) and form == "number" and column.cells.is_unique().all()
        ):
            return "the row labels that pandas or R wrote"
        return self._identifier(column, form)

    def _values(self, text: pl.Series) -> pl.Series:
        text = text.drop_nulls()
        return text.filter(~(is_hole_word(text) | text.is_in(self._options.holes)))

    def _sample(self, column: Column) -> pl.Series:
        sample = self._values(strip(as_text(spread_sample(column.cells))))
        # Where nearly every cell is a hole, the few others may all lie between the samples.
        return spread_sample(self._values(column.text)) if len(sample) < 20 else sample

    def _text_form(self, column: Column) -> str:
        digits = self._values(column.text.unique()).str.contains(r"^-?[0-9]+([.,]0+)?$")
        return "code" if digits.all() else "label"

    def _likeliest_form(self, column: Column) -> str | None:
        """Return the form that reads the most of a sample, if any reads some of it."""
        sample = self._sample(column)
        likeliest, fewest = None, len(sample)
        for form in PARSED_FORMS if sample.str.contains(r"\d").any() else ["boolean"]:
            failures = parse_text(sample, form, expected=False).best.null_count()
            if failures < fewest:
                likeliest, fewest = form, failures
            if not fewest:
                break
        return likeliest

    def _text_or_parsed(self, column: Column) -> str:
        form = self._likeliest_form(column)
        if form is None:
            return "label"
        if form == "number" and has_codes(column.cells):
            return "code"
        holes = self._options.holes
        parsed = parse_column(column, form, holes, expected=False)
        if form == "time":
            durations = parse_column(column, "duration", holes, expected=False)
            if durations.best.null_count() < parsed.best.null_count():
                form, parsed = "duration", durations
        strays = self._values(strip(column.cells.filter(unread_cells(column, parsed.best))))
        if (
            len(strays)
            and column.name not in self._coerced
            and _is_text(column, form, parsed, strays)
        ):
            return "label"
        column.parsed = parsed
        return form

    def _identifier(self, column: Column, form: str) -> str | None:
        if form == "number":
            values = column.cells if column.parsed is None else column.parsed.best
        elif form in ("label", "code"):
            if self._values(strip(as_text(column.cells.head(1000)))).is_duplicated().any():
                return None
            values = self._values(column.text)
        else:
            return None
        values = values.drop_nulls()
        if len(values) < IDENTIFIER_ROWS or values.head(1000).is_duplicated().any():
            return None
        if form != "number":
            return "an identifier: all different" if values.n_unique() == len(values) else None
        values = values.cast(pl.Float64 if not values.dtype.is_integer() else pl.Int128).sort()
        consecutive = (values.diff() == 1).all() and values[0] % 1 == 0
        if consecutive:
            return "an identifier: consecutive whole numbers"
        if _NAMED_AS_IDENTIFIER.search(column.name) and values.n_unique() == len(values):
            column.notes.append(
                f"{quoted(column.name)} is compared as a number; if it only names the rows, use "
                f"{option('--ignore', column.name)}"
            )
        return None


def _is_text(column: Column, form: str, parsed: Parsed, strays: pl.Series) -> bool:
    """Whether the cells that are not in the form are too many to be slips that need settling."""
    if form == "boolean":
        return True
    values = parsed.best.drop_nulls()
    # Amounts in two currencies, or with two decimal marks, are not labels however many there are.
    amounts = r"^[-+(]?\p{Sc}? ?-?[0-9][0-9., ]*[\p{Sc}%]?\)?$"
    if form == "number" and (parsed.unit or parsed.proof) and strays.str.contains(amounts).all():
        return False
    if any(reading.count() < len(values) for reading in parsed.readings.values()):
        either = pl.select(pl.coalesce(*parsed.readings.values())).to_series()
        if either.count() == len(values) + len(strays):
            return False
    few_words = strays.n_unique() <= 3
    if 4 * len(strays) <= len(values) or (
        few_words and (len(strays) <= len(values) or values.n_unique() > 20)
    ):
        return False
    if len(values) > len(strays):
        column.notes.append(
            f"read {quoted(column.name)} as text: beside its {form}s it has many cells such as "
            f"{listed(strays.unique(maintain_order=True).head(3))}; "
            f"{option('--coerce', column.name)} makes those holes"
        )
    return True

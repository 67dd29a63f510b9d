"""What the user says about how files are to be read, in options or in a settings file."""

import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, Literal, TypeAlias, get_args, get_origin

import msgspec

from nearkin.runtime.messages import FileError, Setting, quoted
from nearkin.table.notation import FirstYear, Notation

Kind: TypeAlias = str | list[str]
"""The name of a kind, or the levels of an ordinal column from lowest to highest."""

SECOND = "second:"
"""Put before an option's value, this aims it at a command's second file."""

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}
# Any one ASCII character but a letter, a digit, a quotation mark and a line end.
_SEPARATOR = re.compile(r"[\x01-\t\x0e-!#-/:-@\[-`{-~]")
_Line: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=10**12)]


@dataclass(frozen=True)
class Layout:
    """Where the table is in one file. What is None is found from the file.

    Attributes
    ----------
    sheet : str or None
        A sheet's name, or its number from 1.
    separator, encoding : str or None
        Of a text file.
    header_line : int or None
        The line of the column names, from 1; 0 if there are none.
    skip_lines : tuple of int
        Lines to leave out.
    usual_sheet : str or None
        The sheet to prefer, if the workbook has it and `sheet` is None.
    prefix : str
        What an option's value must start with to reach this file.
    """

    sheet: str | None = None
    separator: str | None = None
    encoding: str | None = None
    header_line: _Line | None = None
    skip_lines: tuple[_Line, ...] = ()
    usual_sheet: str | None = None
    prefix: str = ""

    def setting(self, name: str, value: object) -> Setting:
        """Return an option with a value, or a list of them, as a remedy for this file."""
        if self.prefix and isinstance(value, list):
            value = [f"{self.prefix}{each}" for each in value]
        elif self.prefix:
            value = f"{self.prefix}{value}"
        return Setting(name, value)


@dataclass(frozen=True)
class ReadOptions:
    """The reading options; docs/files.md and docs/columns.md describe each of them.

    This class and `Layout` are the one list of the options. The keywords of `read_table`, the keys
    of a settings file, their types, and what a command passes on all follow from their fields.
    """

    layout: Layout = Layout()
    second_layout: Layout = Layout()
    decimal: Literal["point", "comma"] | None = None
    date_order: Literal["day", "month"] | None = None
    first_year: FirstYear | None = None
    ragged: Literal["pad", "skip"] | None = None
    totals: Literal["keep", "skip"] | None = None
    notes: Literal["keep", "skip"] | None = None
    holes: tuple[str, ...] = ()
    not_holes: tuple[str, ...] = ()
    coerce: tuple[str, ...] = ()
    kinds: Mapping[str, Any] = field(default_factory=dict)
    set_separator: str | None = None
    exact_labels: bool = False

    @classmethod
    def of(cls, settings: str | os.PathLike[str] | None = None, **given: Any) -> "ReadOptions":
        """Check the options of `read_table` or a command, and lay them over a settings file's.

        None is an option that was not given. `second` holds the layout of a second file.
        """
        stored = {} if settings is None else _read_settings(Path(settings).expanduser())
        where = f"{settings}: "
        second = _merged(
            _checked(stored.pop("second", {}), LAYOUT_TYPES, where),
            _checked(given.pop("second", {}), LAYOUT_TYPES),
        )
        chosen = _merged(_checked(stored, OPTION_TYPES, where), _checked(given, OPTION_TYPES))
        layout = {name: chosen.pop(name) for name in LAYOUT_TYPES if name in chosen}
        return cls(Layout(**layout), Layout(**second), **chosen)

    @property
    def notation(self) -> Notation:
        """What the options say of how every column's text is read."""
        return Notation(
            decimal=self.decimal,
            date_order=self.date_order,
            first_year=self.first_year,
            set_separator=self.set_separator,
            holes=self.holes,
            not_holes=self.not_holes,
            spellings="exact" if self.exact_labels else "new",
        )

    def for_second_file(self) -> "ReadOptions":
        """Return the options for a command's second file, which has a layout of its own."""
        layout = replace(self.second_layout, usual_sheet=self.layout.sheet, prefix=SECOND)
        return replace(self, layout=layout)


def _option_types(cls: type, *internal: str) -> dict[str, Any]:
    """Return the type of each field that users set, less the None that stands for no value."""
    types = {}
    for each in fields(cls):
        if each.name not in internal:
            parts = get_args(each.type)
            types[each.name] = parts[0] if NoneType in parts else each.type
    return types


LAYOUT_TYPES = _option_types(Layout, "usual_sheet", "prefix")
OPTION_TYPES = {
    **LAYOUT_TYPES,
    **_option_types(ReadOptions, "layout", "second_layout"),
    # This is short for the kind "ignore", and is kept in `kinds`.
    "ignore": tuple[str, ...],
}


def is_list_option(name: str) -> bool:
    """Return whether an option takes several values."""
    return get_origin(OPTION_TYPES[name]) is tuple


def _read_settings(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise FileError(f"The settings file {path} cannot be read ({error.strerror}).") from error
    except (ValueError, RecursionError) as error:
        raise FileError(
            f'{path} is not TOML in UTF-8 ({error}). Write lines such as decimal = "comma".'
        ) from error


def _checked(options: object, types: Mapping[str, Any], where: str = "") -> dict[str, Any]:
    """Return the options in their one form. `where` starts a message about a settings file."""
    if not isinstance(options, dict):
        raise FileError(f"{where}second must be a table of {', '.join(types)}.")
    chosen = {}
    for name, value in options.items():
        if name not in types:
            raise FileError(f"{where}{quoted(name)} is not an option. Use {', '.join(types)}.")
        if value is not None:
            chosen[name] = _converted(name, value, f"{where}{name}" if where else Setting(name))
    for name in chosen.pop("ignore", ()):
        kinds = chosen.setdefault("kinds", {})
        if kinds.setdefault(name, "ignore") != "ignore":
            raise FileError(
                f"{where}Column {quoted(name)} is given two kinds. Keep one.", column=name
            )
    return chosen


def _converted(name: str, given: Any, title: str | Setting) -> Any:
    """Return one option's value in its type. `title` names the option in a refusal."""
    wanted = OPTION_TYPES[name]
    try:
        value = msgspec.convert(_loosened(name, given), wanted, strict=False)
    except msgspec.ValidationError as error:
        reason = f"Use {' or '.join(get_args(wanted))}" if get_origin(wanted) is Literal else error
        raise FileError(title, f" cannot be {quoted(given)}. {reason}.") from error
    if name in ("separator", "set_separator"):
        value = _SEPARATOR_NAMES.get(value, value)
    if name == "separator" and not _SEPARATOR.fullmatch(value):
        raise FileError(title, f" needs one sign, such as ; or 'tab', not {quoted(given)}.")
    if name in ("holes", "not_holes"):
        value = tuple(text.strip() for text in value)
    return value


def _loosened(name: str, value: Any) -> Any:
    """Take one value for a list of one, and a number for a sheet or a stand-in such as -999."""
    if name == "sheet":
        return _whole_as_text(value)
    if name == "kinds" and isinstance(value, Mapping):
        return {_pair_as_text(key): kind for key, kind in value.items()}
    if not is_list_option(name):
        return value
    is_several = isinstance(value, Iterable) and not isinstance(value, str)
    values = list(value) if is_several else [value]
    return list(map(_whole_as_text, values)) if name == "holes" else values


def _pair_as_text(key: Any) -> Any:
    """A place's two columns as a command and a settings file name them."""
    return ",".join(map(str, key)) if isinstance(key, tuple) else key


def _whole_as_text(value: Any) -> Any:
    is_whole = type(value) is int or (isinstance(value, float) and value.is_integer())
    return str(int(value)) if is_whole else value


def _merged(stored: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """What is given overrules what is stored, but lists add up, and kinds go column by column."""
    merged = stored | given
    for name in stored.keys() & given.keys():
        if name == "kinds":
            merged[name] = stored[name] | given[name]
        elif is_list_option(name):
            merged[name] = stored[name] + given[name]
    return merged

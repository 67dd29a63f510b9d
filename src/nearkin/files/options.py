"""What the user says about how files are to be read, in options or in a settings file."""

import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias, get_args, get_origin

import msgspec

from nearkin.runtime.messages import FileError, Setting, quoted

Kind: TypeAlias = str | list[str]
"""The name of a kind, or the levels of an ordinal column from lowest to highest."""

SECOND = "second:"
"""Put before an option's value, this aims it at a command's second file."""

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}
_Line: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=10**12)]
_LAYOUT_TYPES: dict[str, Any] = {
    "sheet": str | int,
    "separator": str,
    "encoding": str,
    "header_line": _Line,
    "skip_lines": tuple[_Line, ...],
}
_TYPES: dict[str, Any] = _LAYOUT_TYPES | {
    "decimal": Literal["point", "comma"],
    "date_order": Literal["day", "month"],
    "ragged": Literal["pad", "skip"],
    "totals": Literal["keep", "skip"],
    "notes": Literal["keep", "skip"],
    "holes": tuple[str | int, ...],
    "not_holes": tuple[str, ...],
    "coerce": tuple[str, ...],
    "kinds": dict[str, Any],
    "ignore": tuple[str, ...],
    "set_separator": str,
    "exact_labels": bool,
}
_LISTS = ("skip_lines", "holes", "not_holes", "coerce", "ignore")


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
    header_line: int | None = None
    skip_lines: tuple[int, ...] = ()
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
    """The reading options of a command; each attribute is described in docs/files.md."""

    layout: Layout = Layout()
    second_layout: Layout = Layout()
    decimal: Literal["point", "comma"] | None = None
    date_order: Literal["day", "month"] | None = None
    ragged: Literal["pad", "skip"] | None = None
    totals: Literal["keep", "skip"] | None = None
    notes: Literal["keep", "skip"] | None = None
    holes: tuple[str, ...] = ()
    not_holes: tuple[str, ...] = ()
    coerce: tuple[str, ...] = ()
    kinds: Mapping[str, Kind] = field(default_factory=dict)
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
            _checked(stored.pop("second", {}), _LAYOUT_TYPES, where),
            _checked(given.pop("second", {}), _LAYOUT_TYPES),
        )
        chosen = _merged(_checked(stored, _TYPES, where), _checked(given, _TYPES))
        layout = {name: chosen.pop(name) for name in _LAYOUT_TYPES if name in chosen}
        return cls(Layout(**layout), Layout(**second), **chosen)

    def for_second_file(self) -> "ReadOptions":
        """Return the options for a command's second file, which has a layout of its own."""
        layout = replace(self.second_layout, usual_sheet=self.layout.sheet, prefix=SECOND)
        return replace(self, layout=layout)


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

    def refusal(name: str, problem: str) -> FileError:
        return FileError(f"{where}{name}" if where else Setting(name), f" {problem}.")

    chosen = {}
    for name, value in options.items():
        if name not in types:
            raise FileError(f"{where}{quoted(name)} is not an option. Use {', '.join(types)}.")
        if value is None:
            continue
        if name in _LISTS:
            value = (
                list(value)
                if isinstance(value, Iterable) and not isinstance(value, str)
                else [value]
            )
        try:
            chosen[name] = msgspec.convert(value, types[name], strict=False)
        except msgspec.ValidationError as error:
            choices = (
                " or ".join(get_args(types[name])) if get_origin(types[name]) is Literal else ""
            )
            reason = f"Use {choices}" if choices else error
            raise refusal(name, f"cannot be {quoted(options[name])}. {reason}") from error
    for name in chosen.keys() & {"separator", "set_separator"}:
        chosen[name] = _SEPARATOR_NAMES.get(chosen[name], chosen[name])
    if not re.fullmatch(r"[\x01-\t\x0e-!#-/:-@\[-`{-~]", chosen.get("separator", ",")):
        found = quoted(options["separator"])
        raise refusal("separator", f"needs one sign, such as ; or 'tab', not {found}")
    for name in chosen.keys() & {"holes", "not_holes"}:
        chosen[name] = tuple(str(text).strip() for text in chosen[name])
    if "sheet" in chosen:
        chosen["sheet"] = str(chosen["sheet"])
    for name in chosen.pop("ignore", ()):
        if chosen.setdefault("kinds", {}).setdefault(name, "ignore") != "ignore":
            raise FileError(f"{where}Column {quoted(name)} is given two kinds. Keep one.")
    return chosen


def _merged(stored: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """What is given overrules what is stored, but lists add up, and kinds go column by column."""
    merged = stored | given
    for name in stored.keys() & given.keys():
        if name == "kinds":
            merged[name] = stored[name] | given[name]
        elif name in _LISTS:
            merged[name] = stored[name] + given[name]
    return merged

"""Reading JSON Lines: an object a line, whose keys are the columns.

Polars' reader turns `true` into 1 and rounds long ids where a column mixes types, and names no
line in its errors. So a first pass finds each column's one type, and a second reads the cells.
"""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import IO, Any, TypeAlias

import polars as pl

from nearkin.files.cells import NUMBER_STYLE
from nearkin.files.limits import check_columns
from nearkin.files.options import ReadOptions
from nearkin.files.source import Block, Source, block_rows
from nearkin.files.text_stream import open_text, read_lines
from nearkin.runtime.messages import FileError

_Key: TypeAlias = tuple[str, ...]  # the keys that lead to a value in nested objects
_SURROGATE = re.compile("[\ud800-\udfff]")
_DOCUMENT = (
    "If the file is one JSON document, write an object a line, as "
    "pandas.read_json(path).to_json(out, orient='records', lines=True) does."
)


def read_json_lines(source: Source, options: ReadOptions) -> Iterator[Block]:
    """Yield the rows. A column has the type of its values, or is text if they have several."""
    with open_text(source, options.layout) as stream:
        dtypes = _column_dtypes(_objects(stream, source, options), source)
        source.header = [".".join(key) for key in dtypes]
        stream.seek(0)
        objects = _objects(stream, source, options)
        # Blocks are smaller than usual, since cells take far more room as Python's objects.
        size = block_rows(10 * len(dtypes))
        while rows := list(islice(objects, size)):
            columns = [
                _column(name, [row.get(key) for _, row in rows], dtype)
                for name, (key, dtype) in zip(source.names, dtypes.items(), strict=True)
            ]
            styles = [
                _number_styles(name, [row.get(key) for _, row in rows])
                for name, key in zip(source.names, dtypes, strict=True)
                if dtypes[key] == pl.String
            ]
            lines = pl.Series([line for line, _ in rows])
            yield Block(pl.DataFrame(columns), lines, pl.DataFrame(styles) if styles else None)


def _objects(
    stream: IO[str], source: Source, options: ReadOptions
) -> Iterator[tuple[int, dict[_Key, Any]]]:
    for line, text in enumerate(read_lines(stream, source), start=1):
        if text.isspace() or line in options.layout.skip_lines:
            continue
        try:
            row = dict(_flatten(json.loads(text), ()))
        except (ValueError, AttributeError, RecursionError) as error:
            raise FileError(
                f"{source.at(line)} is not a whole JSON object. Correct it, or leave it out with ",
                options.layout.setting("skip_lines", [line]),
                f". {_DOCUMENT}",
            ) from error
        if "\\ud" in text or "\\uD" in text:
            _check_whole_characters(row, line, source, options)
        yield line, row


def _check_whole_characters(
    row: dict[_Key, Any], line: int, source: Source, options: ReadOptions
) -> None:
    """JSON writes an emoji as two escapes (surrogates), and one alone is no character."""
    for key, value in row.items():
        half = _SURROGATE.search(json.dumps([key, value], ensure_ascii=False))
        if half:
            raise FileError(
                f"{source.at(line, '.'.join(key))}: \\u{ord(half[0]):x} is half of a character, as "
                "when a text was cut within an emoji. Delete it, or leave the row out with ",
                options.layout.setting("skip_lines", [line]),
                ".",
                column=".".join(key),
            )


def _flatten(values: dict[str, Any], path: _Key) -> Iterator[tuple[_Key, Any]]:
    for key, value in values.items():
        if type(value) is dict:
            yield from _flatten(value, (*path, key))
        else:
            yield (*path, key), value


def _column_dtypes(
    objects: Iterator[tuple[int, dict[_Key, Any]]], source: Source
) -> dict[_Key, Any]:
    """Return the Polars type of each column, in the order in which they first appear."""
    types: defaultdict[_Key, set[object]] = defaultdict(set)
    n_rows = 0
    for line, row in objects:
        n_rows += 1
        for key, value in row.items():
            kind: object = type(value)
            if kind is int and abs(value) > 2**53:  # A float would round it.
                kind = "long" if abs(value) < 2**63 else str
            elif kind is list and any(isinstance(member, list | dict) for member in value):
                kind = str
            types[key].add(kind)
        check_columns(len(types), source.at(line))
    is_nested = any(len(key) > 1 or list in found for key, found in types.items())
    is_one_document = n_rows == 1 and is_nested and ".json" in source.path.suffixes
    if not types or is_one_document:
        raise FileError(f"{source.path} is JSON, but has no rows of cells. {_DOCUMENT}")
    parents = {key[:end] for key in types for end in range(len(key))}
    dtypes = {}
    for key, found in types.items():
        found.discard(type(None))
        # A null where other rows have an object is no column of its own.
        if found or key not in parents:
            dtypes[key] = _common_dtype(found)
    return dtypes


def _common_dtype(types: set[object]) -> Any:
    """Return the Polars type that holds all such values exactly. Text holds any."""
    if not types:
        return pl.String
    if types <= {int, "long"}:
        return pl.Int64
    if types <= {int, float}:
        return pl.Float64
    if types == {bool}:
        return pl.Boolean
    if types == {list}:
        return pl.List(pl.String)
    return pl.String


def _column(name: str, values: list[Any], dtype: Any) -> pl.Series:
    if dtype == pl.String:
        values = list(map(_text, values))
    elif dtype == pl.List:
        values = [None if members is None else list(map(_text, members)) for members in values]
    return pl.Series(name, values, dtype)


def _number_styles(name: str, values: list[Any]) -> pl.Series:
    """Mark the numbers among text as a sheet does, so that their decimal mark is not in doubt."""
    are_numbers = (type(value) is float and math.isfinite(value) for value in values)
    return pl.Series(
        name, [f"{NUMBER_STYLE}General" if each else None for each in are_numbers], pl.String
    )


def _text(value: Any) -> str | None:
    if value is None or type(value) is str:
        return value
    return json.dumps(value, ensure_ascii=False)

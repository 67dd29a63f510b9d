"""Reading JSON Lines: an object a line, whose keys are the columns.

Polars' reader turns `true` into 1 and rounds long ids where a column mixes types, and names no
line in its errors. So a first pass finds each column's one type, and a second reads the cells.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import IO, Any, TypeAlias

import polars as pl

from nearkin.files.limits import check_columns
from nearkin.files.options import ReadOptions
from nearkin.files.source import Block, Source, block_rows
from nearkin.files.text_stream import open_text, read_lines
from nearkin.runtime.messages import FileError

_Key: TypeAlias = tuple[str, ...]  # the keys that lead to a value in nested objects
_DOCUMENT = (
    "If the file is one JSON document, write an object a line, as "
    "pandas.read_json(path).to_json(out, orient='records', lines=True) does."
)


def read_json_lines(source: Source, options: ReadOptions) -> Iterator[Block]:
    """Yield the rows. A column has the type of its values, or is text if they have several."""
    with open_text(source, options.layout) as stream:
        dtypes = _survey(_objects(stream, source, options), source)
        source.header = [".".join(key) for key in dtypes]
        stream.seek(0)
        objects = _objects(stream, source, options)
        while rows := list(islice(objects, block_rows(10 * len(dtypes)))):
            columns = [
                _column(name, [row.get(key) for _, row in rows], dtype)
                for name, (key, dtype) in zip(source.names, dtypes.items(), strict=True)
            ]
            yield Block(pl.DataFrame(columns), pl.Series([line for line, _ in rows]))


def _objects(
    stream: IO[str], source: Source, options: ReadOptions
) -> Iterator[tuple[int, dict[_Key, Any]]]:
    for line, text in enumerate(read_lines(stream, source), start=1):
        if text.isspace() or line in options.layout.skip_lines:
            continue
        try:
            row = dict(_flat(json.loads(text), ()))
        except (ValueError, AttributeError, RecursionError) as error:
            raise FileError(
                f"{source.at(line)} is not a whole JSON object. Correct it, or leave it out with ",
                options.layout.setting("skip_lines", [line]),
                f". {_DOCUMENT}",
            ) from error
        yield line, row


def _flat(values: dict[str, Any], path: _Key) -> Iterator[tuple[_Key, Any]]:
    for key, value in values.items():
        if type(value) is dict:
            yield from _flat(value, (*path, key))
        else:
            yield (*path, key), value


def _survey(objects: Iterator[tuple[int, dict[_Key, Any]]], source: Source) -> dict[_Key, Any]:
    """Return the Polars type of each column, in the order in which they first appear."""
    types: defaultdict[_Key, set[object]] = defaultdict(set)
    n_rows = 0
    for line, row in objects:
        n_rows += 1
        for key, value in row.items():
            kind: object = type(value)
            if kind is int and abs(value) > 2**53:  # which a float would round
                kind = "long" if abs(value) < 2**63 else str
            elif kind is list and any(isinstance(member, list | dict) for member in value):
                kind = str
            types[key].add(kind)
        check_columns(len(types), source.at(line))
    is_nested = any(len(key) > 1 or list in found for key, found in types.items())
    if not types or (n_rows == 1 and is_nested and ".json" in source.path.suffixes):
        raise FileError(f"{source.path} is JSON, but has no rows of cells. {_DOCUMENT}")
    choices: list[tuple[set[object], Any]] = [
        ({str}, pl.String),
        ({int, "long"}, pl.Int64),
        ({int, float}, pl.Float64),
        ({bool}, pl.Boolean),
        ({list}, pl.List(pl.String)),
    ]
    parents = {key[:end] for key in types for end in range(len(key))}
    return {
        key: next((dtype for held, dtype in choices if found - {type(None)} <= held), pl.String)
        for key, found in types.items()
        if key not in parents or found != {type(None)}
    }


def _column(name: str, values: list[Any], dtype: Any) -> pl.Series:
    if dtype == pl.String:
        values = list(map(_text, values))
    elif dtype == pl.List:
        values = [members and list(map(_text, members)) for members in values]
    return pl.Series(name, values, dtype)


def _text(value: Any) -> str | None:
    return value if value is None or type(value) is str else json.dumps(value, ensure_ascii=False)

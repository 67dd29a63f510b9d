"""What pandas notes of a frame in a Parquet file, as its developer guide describes it."""

from typing import Any

import msgspec

from nearkin.files.source import IndexLevel, Source


class _Categories(msgspec.Struct):
    ordered: bool = False


class _Column(msgspec.Struct):
    name: str | int | float | None = None
    field_name: str | None = None
    pandas_type: str | None = None
    metadata: _Categories | None = None


class _Range(msgspec.Struct):
    """An index of evenly spaced whole numbers, which pandas stores in no column."""

    start: int
    stop: int
    step: int
    name: str | int | float | None = None


class _Frame(msgspec.Struct):
    index_columns: list[str | _Range] = []
    columns: list[_Column] = []
    column_indexes: list[_Column] = []


def describe_frame(source: Source, pandas: str, n_rows: int) -> range | None:
    """Fill in the index, the kinds and the `pandas` of a source that has its header.

    A named index that no column holds becomes the last of the header, and its values are returned.
    """
    try:
        frame = msgspec.json.decode(pandas, type=_Frame)
    except msgspec.DecodeError:
        source.note("its pandas metadata is damaged, so an index is read as any other column")
        return None
    document = msgspec.json.decode(pandas)
    # pandas would convert the names of added columns to numbers or tuples, as the others were.
    if [level.pandas_type for level in frame.column_indexes] != ["unicode"]:
        document["column_indexes"] = []

    added = None
    counted = _range_index(frame, n_rows)
    if counted is not None:
        name, values = counted
        if name is not None and str(name) not in source.header:
            added = values
            _add_index_column(source, frame, document, str(name))
        elif name is not None or values != range(n_rows):
            source.index.append(IndexLevel(name, values))
    _note_columns(source, frame)
    source.pandas = msgspec.json.encode(document).decode()
    return added


def _range_index(frame: _Frame, n_rows: int) -> tuple[Any, range] | None:
    """The name and the values of an index that is a range, unless the rows have changed since."""
    match frame.index_columns:
        case [_Range(start, stop, step, name)] if step and max(abs(start), abs(stop)) < 2**62:
            values = range(start, stop, step)
            return (name, values) if len(values) == n_rows else None
    return None


def _add_index_column(source: Source, frame: _Frame, document: dict[str, Any], name: str) -> None:
    source.header.append(name)
    frame.index_columns = [name]
    frame.columns.append(_Column(name, name))
    types = {"pandas_type": "int64", "numpy_type": "int64", "metadata": None}
    document["index_columns"] = [name]
    document.setdefault("columns", []).append({"name": name, "field_name": name, **types})


def _note_columns(source: Source, frame: _Frame) -> None:
    names = dict(zip(source.header, source.names, strict=True))
    described = {each.field_name: each for each in frame.columns if each.field_name in names}
    for stored, column in described.items():
        if column.pandas_type == "categorical":
            is_ordered = column.metadata is not None and column.metadata.ordered
            source.kinds[names[str(stored)]] = "ordinal" if is_ordered else "categorical"
    for level in frame.index_columns:
        if isinstance(level, str) and level in described:
            source.kinds[names[level]] = "ignore"
            source.index.append(IndexLevel(described[level].name, names[level]))

"""Reading a Parquet file, with what pandas' metadata says about its columns.

PyArrow is optional. Only it can read the order of categories, and write an index for pandas.
"""

import base64
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from nearkin.files.limits import check_columns
from nearkin.files.source import Block, Source, block_rows
from nearkin.runtime.messages import FileError, quoted

# In the Arrow schema, a text of six bytes such as +05:30. Polars panics at all but whole hours.
_ODD_ZONE = re.compile(rb"\x06\0\0\0([+-]\d\d:(?!00)\d\d)\0")


@contextmanager
def scanned(path: Path) -> Iterator[tuple[pl.LazyFrame, dict[str, str]]]:
    """Yield a file's rows and its metadata, in a context that explains a failure to read them."""
    file = path.absolute()
    try:
        with file.open("rb") as stream:  # By its name, Polars would take [1] for a pattern.
            metadata = pl.read_parquet_metadata(stream)
        arrow_schema = base64.b64decode(metadata.get("ARROW:schema", ""))
        zone = _ODD_ZONE.search(arrow_schema)
        if zone:
            raise FileError(
                f"{path} has a column in the time zone {zone[1].decode()}, which Polars cannot "
                "read. Save it in UTC or in a named zone, such as Asia/Kolkata."
            )
        scan = scan_file(file)
        schema = scan.collect_schema()
        check_columns(len(schema), str(path))
        # Spark's and Impala's INT96 times come as nanoseconds, which end in the years 1677 and
        # 2262. Polars moves what lies beyond to those ends, unless asked for a coarser unit.
        for position, (name, dtype) in enumerate(list(schema.items())):
            if dtype == pl.Datetime("ns", None) and _has_clipped_times(scan, position):
                schema[name] = pl.Datetime("us")
        yield scan_file(file, schema), metadata
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise FileError(
            f"{path} is damaged or is not a Parquet file ({quoted(error, 80)}). Get a new copy."
        ) from error


def scan_file(path: Path, schema: pl.Schema | None = None) -> pl.LazyFrame:
    """Scan one file, whose path is neither a pattern nor a source of further columns."""
    return pl.scan_parquet(path, schema=schema, glob=False, hive_partitioning=False)


def _has_clipped_times(scan: pl.LazyFrame, position: int) -> bool:
    ticks = pl.nth(position).to_physical()
    is_at_an_end = ticks.is_in([-(2**63), 2**63 - 1])
    return bool(scan.select(is_at_an_end.any()).collect().item())


class _Categories(msgspec.Struct):
    ordered: bool = False


class _PandasColumn(msgspec.Struct):
    field_name: str | None = None
    pandas_type: str | None = None
    metadata: _Categories | None = None


class _PandasFrame(msgspec.Struct):
    """The part that matters here of the "pandas" key, as pandas' developer guide describes it."""

    index_columns: list[str | dict[str, object]] = []
    columns: list[_PandasColumn] = []


def read_parquet(source: Source) -> Iterator[Block]:
    """Yield the rows, and fill in the header and the kinds of `source`."""
    with scanned(source.path) as (scan, metadata):
        schema = scan.collect_schema()
        source.header = schema.names()
        ordered = _read_pandas_metadata(source, schema, metadata.get("pandas"))
        row = 1
        for cells in scan.collect_batches(chunk_size=block_rows(len(source.header))):
            cells.columns = source.names
            yield Block(cells.cast(ordered), pl.int_range(row, row + cells.height, eager=True))
            row += cells.height


def _read_pandas_metadata(source: Source, schema: pl.Schema, pandas: str | None) -> dict[Any, Any]:
    """Note the index and the categories of a pandas frame, and return the ordered ones' types."""
    try:
        frame = msgspec.json.decode(pandas or "{}", type=_PandasFrame)
    except msgspec.DecodeError:
        source.note("its pandas metadata is damaged, so an index is read as any other column")
        return {}
    source.pandas = pandas
    names = dict(zip(source.header, source.names, strict=True))
    ordered = {}
    for column in frame.columns:
        stored = column.field_name
        if stored is None or stored not in names:
            continue
        name = names[stored]
        is_ordered = column.metadata is not None and column.metadata.ordered
        if stored in frame.index_columns:
            source.kinds[name] = "ignore"
        elif column.pandas_type == "categorical":
            source.kinds[name] = "ordinal" if is_ordered else "categorical"
        if is_ordered and schema[stored] == pl.Categorical and find_spec("pyarrow"):
            ordered[name] = pl.Enum(_stored_levels(source.path, stored))
    return ordered


def _stored_levels(path: Path, column: str) -> list[str]:
    """Return the categories of a column in the order of its dictionaries."""
    import pyarrow.parquet

    codes = pyarrow.parquet.ParquetFile(path).read([column]).column(0)
    levels = [level for chunk in codes.chunks for level in chunk.dictionary.to_pylist()]
    return list(dict.fromkeys(levels))


def pandas_metadata(pandas: str, context: Any) -> dict[str, str]:
    """Return the metadata by which pandas restores the index of a file that Polars is writing."""
    if not find_spec("pyarrow"):
        return {"pandas": pandas}
    import pyarrow as pa

    # PyArrow looks for it within the Arrow schema alone.
    schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(context.arrow_schema)))
    packed = schema.with_metadata({**(schema.metadata or {}), "pandas": pandas}).serialize()
    return {"pandas": pandas, "ARROW:schema": base64.b64encode(packed).decode()}

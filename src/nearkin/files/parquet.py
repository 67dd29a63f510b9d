"""Reading a Parquet file, with what its metadata says about its columns.

PyArrow is optional. Only it can read the order of categories, and write an index for pandas.
"""

import base64
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import polars as pl

from nearkin.files.limits import check_columns
from nearkin.files.pandas_metadata import describe_frame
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


def read_parquet(source: Source) -> Iterator[Block]:
    """Yield the rows, and fill in the header, the kinds and the index of `source`."""
    with scanned(source.path) as (scan, metadata):
        schema = scan.collect_schema()
        source.header = schema.names()
        index = None
        if "pandas" in metadata:
            n_rows = scan.select(pl.len()).collect().item()
            index = describe_frame(source, metadata["pandas"], n_rows)
        ordered = _ordered_types(source, schema, metadata)
        start = 0
        for cells in scan.collect_batches(chunk_size=block_rows(len(source.header))):
            end = start + cells.height
            cells.columns = source.names[: cells.width]
            if index is not None:
                labels = pl.Series(source.names[-1], index[start:end], pl.Int64)
                cells.insert_column(cells.width, labels)
            yield Block(cells.cast(ordered), pl.int_range(start + 1, end + 1, eager=True))
            start = end


def _ordered_types(source: Source, schema: pl.Schema, metadata: dict[str, str]) -> dict[Any, Any]:
    """Note which categories of text have an order, and return the types that hold it."""
    if pl.Categorical not in schema.dtypes() or not find_spec("pyarrow"):
        return {}
    arrow_schema = _arrow_schema(metadata["ARROW:schema"])
    ordered = {}
    # A Polars Enum is stored as ordered whether or not it means an order, and is not among these.
    for field, name in zip(arrow_schema, source.names, strict=False):
        if schema.get(field.name) == pl.Categorical and getattr(field.type, "ordered", False):
            source.kinds.setdefault(name, "ordinal")
            ordered[name] = pl.Enum(_stored_levels(source.path, field.name))
    return ordered


def _arrow_schema(packed: str) -> Any:
    import pyarrow as pa

    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(packed)))


def _stored_levels(path: Path, column: str) -> list[str]:
    """Return the categories of a column in the order of its dictionaries."""
    import pyarrow.parquet

    codes = pyarrow.parquet.ParquetFile(path).read([column]).column(0)
    levels = [level for chunk in codes.chunks for level in chunk.dictionary.to_pylist()]
    return list(dict.fromkeys(levels))


def output_metadata(source: Source, context: Any) -> dict[str, str]:
    """Return the metadata that keeps a source's index and orders in a file that Polars writes."""
    pandas = {} if source.pandas is None else {"pandas": source.pandas}
    if not find_spec("pyarrow"):
        return pandas
    schema = _arrow_schema(context.arrow_schema)
    for position, name in enumerate(source.names):
        if source.kinds.get(name) == "ordinal" and not pandas:
            # Without Polars' mark of an Enum, it is an ordered dictionary again.
            schema = schema.set(position, schema.field(position).remove_metadata())
    # PyArrow looks for pandas' part within the Arrow schema alone.
    packed = schema.with_metadata({**(schema.metadata or {}), **pandas}).serialize()
    return {**pandas, "ARROW:schema": base64.b64encode(packed).decode()}

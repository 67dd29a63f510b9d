"""Reading a Parquet file, with what its writer's metadata says about the columns."""

import base64
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from nearkin.files.limits import check_columns
from nearkin.files.options import ReadOptions
from nearkin.files.source import Block, Source, block_rows
from nearkin.runtime.messages import FileError, quoted

# In the Arrow schema, a text of six bytes such as +05:30. Polars panics at all but whole hours.
_ODD_ZONE = re.compile(rb"\x06\0\0\0([+-]\d\d:(?!00)\d\d)\0")


@contextmanager
def scanned(path: Path) -> Iterator[tuple[pl.LazyFrame, dict[str, str]]]:
    """Yield a file's rows and its metadata, in a context that explains a failure to read them."""
    file, plain = path.absolute(), {"glob": False, "hive_partitioning": False}
    try:
        with file.open("rb") as stream:  # By its name, Polars would take [1] for a pattern.
            metadata = pl.read_parquet_metadata(stream)
        if zone := _ODD_ZONE.search(base64.b64decode(metadata.get("ARROW:schema", ""))):
            raise FileError(
                f"{path} has a column in the time zone {zone[1].decode()}, which Polars cannot "
                "read. Save it in UTC or in a named zone, such as Asia/Kolkata."
            )
        scan = pl.scan_parquet(file, **plain)  # type: ignore[arg-type]
        check_columns(len(schema := scan.collect_schema()), str(path))
        # Spark's and Impala's INT96 times come as nanoseconds, which end in the years 1677 and
        # 2262. Polars moves what lies beyond to those ends, unless asked for a coarser unit.
        for name in (name for name in schema if schema[name] == pl.Datetime("ns", None)):
            ticks = pl.nth(schema.names().index(name)).to_physical()
            if scan.select(ticks.is_in([-(2**63), 2**63 - 1]).any()).collect().item():
                schema[name] = pl.Datetime("us")
        yield pl.scan_parquet(file, schema=schema, **plain), metadata  # type: ignore[arg-type]
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise FileError(
            f"{path} is damaged or is not a Parquet file ({quoted(error, 80)}). Get a new copy."
        ) from error


def read_parquet(source: Source, options: ReadOptions) -> Iterator[Block]:
    """Yield the rows, and fill in the header, kinds and metadata of `source`."""
    with scanned(source.path) as (scan, _):
        source.header = scan.collect_schema().names()
        row = 1
        for cells in scan.collect_batches(chunk_size=block_rows(len(source.header))):
            cells.columns = source.names
            yield Block(cells, pl.int_range(row, row + cells.height, eager=True))
            row += cells.height

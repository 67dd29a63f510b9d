"""Time reading and typing a CSV file, beside Polars reading it as text and casting it.

The targets: a million rows by 10 columns in at most 5 times Polars' time, and ten times the rows
in about ten times as long. Run with `python benchmarks/reading.py`.
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from timing import fastest

from nearkin.files.reading import read_file

ROWS = 1_000_000
seconds = partial(fastest, repeats=3)


def make_table(rows):
    rng = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "price": rng.lognormal(5, 1, rows).round(2),
            "weight": rng.normal(size=rows),
            "share": rng.random(rows).round(4),
            "score": pl.Series(rng.normal(50, 10, rows).round(1)).scatter(range(0, rows, 20), None),
            "count": rng.poisson(20, rows),
            "year": rng.integers(1950, 2025, rows),
            "colour": rng.choice(["red", "green", "dark blue"], rows),
            "town": rng.choice([f"{a}{b}ton, Kent" for a in "BCDFGHLM" for b in "aeiou"], rows),
            "member": rng.random(rows) < 0.3,
            "joined": pl.Series(rng.integers(10_000, 20_000, rows)).cast(pl.Date),
        }
    )


def read_and_cast(path, schema, dialect):
    text = pl.read_csv(path, infer_schema=False, separator=dialect.get("separator", ","))
    floats = pl.col(name for name, dtype in schema.items() if dtype == pl.Float64)
    if dialect.get("decimal_comma"):
        floats = floats.str.replace(",", ".", literal=True)
    return text.with_columns(
        floats.cast(pl.Float64, strict="null_value" not in dialect),
        pl.col("count", "year").cast(pl.Int64),
        pl.col("member") == "true",
        pl.col("joined").str.to_date(dialect.get("date_format", "%Y-%m-%d")),
    )


DIALECTS = {
    "plain": {},
    "all quoted, CRLF, NA": {
        "quote_style": "always",
        "line_terminator": "\r\n",
        "null_value": "NA",
    },
    "semicolons, 1,5, 31.01.2024": {
        "separator": ";",
        "decimal_comma": True,
        "date_format": "%d.%m.%Y",
    },
}


def main():
    table = make_table(ROWS)
    print(f"{ROWS:,} rows by {table.width} columns, {pl.thread_pool_size()} threads")
    print(f"{'file':30}{'nearkin':>9}{'Polars':>9}{'ratio':>7}{'10 times the rows':>19}")
    with tempfile.TemporaryDirectory() as folder:
        large, small = Path(folder, "large.csv"), Path(folder, "small.csv")
        for name, dialect in DIALECTS.items():
            table.write_csv(large, **dialect)
            table.head(ROWS // 10).write_csv(small, **dialect)
            peer = partial(read_and_cast, large, table.schema, dialect)
            assert read_file(large).typed.equals(peer())
            ours, theirs = seconds(partial(read_file, large)), seconds(peer)
            growth = ours / seconds(partial(read_file, small))
            print(f"{name:30}{ours:8.2f}s{theirs:8.2f}s{ours / theirs:7.1f}{growth:19.1f}")


if __name__ == "__main__":
    main()

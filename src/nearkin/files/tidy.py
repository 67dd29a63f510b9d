"""Leaving out the rows of a text file or a sheet that are not data."""

import math
import re
from collections.abc import Iterable, Iterator

import polars as pl

from nearkin.files.options import ReadOptions
from nearkin.files.source import Block, Source
from nearkin.runtime.messages import FileError, quoted

_TOTAL = re.compile(
    r"((grand |sub)?totals?|sum(me)?|gesamt(summe|ergebnis)?|average|avg|mean)(\s*[:(0-9].*)?",
    re.IGNORECASE,
)
_FEWEST_SUMMED = 5  # fewer may add up to the next by chance


def tidy_rows(blocks: Iterable[Block], source: Source, options: ReadOptions) -> Iterator[Block]:
    """Yield the blocks without empty rows, skipped lines and a final row of totals."""
    last = None
    for block in blocks:
        if options.layout.skip_lines:
            skipped = block.lines.is_in(options.layout.skip_lines)
            source.note("left out the lines given to --skip-line", int(skipped.sum()), "row")
            block = block.keep(~skipped)
        if (empty := _empty_rows(block.cells)).any():
            source.note("left out empty rows", int(empty.sum()), "row")
            block = block.keep(~empty)
        if block.cells.height:
            if last is not None:
                yield last
            last = block
    if last is not None:
        yield _without_totals(last, source, options)


def _empty_rows(cells: pl.DataFrame) -> pl.Series:
    empty = pl.repeat(True, cells.height, eager=True)
    for column in cells.iter_columns():
        empty &= ~column.str.contains(r"\S").fill_null(False)
        if not empty.any():
            break
    return empty


def _without_totals(block: Block, source: Source, options: ReadOptions) -> Block:
    last = block.cells.row(-1, named=True)
    name = next((name for name, cell in last.items() if cell and cell.strip()), "")
    label = last.get(name, "").strip()
    # A label that other rows have too is a category, and a single row is no total of anything.
    is_named = _TOTAL.fullmatch(label) and (block.cells[name].str.strip_chars() == label).sum() == 1
    has_blanks = not all(cell and cell.strip() for cell in last.values())
    if (
        options.totals == "keep"
        or block.cells.height == 1
        or not (is_named or (has_blanks and any(map(_ends_in_sum, block.cells.iter_columns()))))
    ):
        return block
    if options.totals is None:
        raise FileError(
            f"{source.at(block.lines[-1], name)}: the last row, {quoted(label)}, looks like "
            "totals. Use --totals skip to leave it out, or --totals keep if it is data."
        )
    source.note("left out the totals", 1, "row")
    return block.part(0, block.cells.height - 1)


def _ends_in_sum(cells: pl.Series) -> bool:
    if not re.search(r"[1-9]", cells[-1] or ""):
        return False
    numbers = cells.str.replace_all(r"[\p{Sc},\s]", "").cast(pl.Float64, strict=False)
    last, above = numbers[-1], numbers[:-1]
    is_long = (above > 0).sum() >= _FEWEST_SUMMED and not (above < 0).any()
    return bool(is_long and last and math.isclose(last, above.sum(), rel_tol=1e-9))

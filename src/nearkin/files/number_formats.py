"""The number format that shows values in a sheet as one column of a file shows its own."""

import polars as pl

from nearkin.files.cells import NUMBER_STYLE, spread_sample, strip
from nearkin.files.reading import FileTable


def number_format_of(table: FileTable, name: str) -> str | None:
    """Return the format of a column of numbers, or None if they are plain or it is not there."""
    own = table.found.get(name) or table.source.columns.get(name)
    if own is None:
        return None
    styles = table.block.styles_of(own)
    if styles is not None and table.source.format == "xlsx":
        of_numbers = styles.filter(styles.str.starts_with(NUMBER_STYLE))
        if len(of_numbers):
            usual: str = of_numbers.mode().sort()[0]
            return usual.removeprefix(NUMBER_STYLE)
    unit = next((field.notation.unit for field in table.schema.fields if field.name == name), None)
    cells = table.cells.get_column(own)
    if unit is None or cells.dtype != pl.String:
        return None
    return _format_of_text(strip(spread_sample(cells)), unit, table.decimal_comma)


def _format_of_text(cells: pl.Series, unit: str, has_decimal_comma: bool) -> str:
    """Return the format for cells such as `$1,200.50`, `25%` or `5 kg`."""
    mark = "," if has_decimal_comma else r"\."
    decimals = cells.str.extract(rf"{mark}([0-9]+)").str.len_chars().to_list()
    n_decimals = max(filter(None, decimals), default=0)
    fraction = "." + "0" * n_decimals if n_decimals else ""
    if unit == "%":
        return f"0{fraction}%"
    digits = f"#,##0{fraction}"
    if cells.str.ends_with(unit).any():
        return f'{digits}" {unit}"'
    space = " " if cells.str.contains(f"{unit} ", literal=True).any() else ""
    return f'"{unit}{space}"{digits}'

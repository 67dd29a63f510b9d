import itertools

import openpyxl
import pytest

from nearkin.files.options import ReadOptions
from nearkin.files.reading import read_file


@pytest.fixture
def save(tmp_path):
    """Write text or bytes, or rows if the suffix is .xlsx, to a new file."""
    numbers = itertools.count(1)

    def save(content, suffix=".csv"):
        path = tmp_path / f"table{next(numbers)}{suffix}"
        if isinstance(content, list):
            book = openpyxl.Workbook()
            for row in content:
                book.active.append(row)
            book.save(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def read(save):
    def read(content, roles=None, **options):
        path = save(content, ".xlsx" if isinstance(content, list) else ".csv")
        return read_file(path, ReadOptions(**options), **(roles or {}))

    return read


@pytest.fixture
def column(read):
    """Read the cells as the column x of a tab-separated file, and return its values."""

    def column(cells, **options):
        text = "x\tother\n" + "".join(f"{cell}\tsame\n" for cell in cells)
        return read(text, **options).typed["x"].to_list()

    return column


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("nearkin.files.delimited.BLOCK_CHARACTERS", 40)
    monkeypatch.setattr("nearkin.files.source.BLOCK_CELLS", 12)

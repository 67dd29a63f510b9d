"""Options are checked in one place, whether they are typed or kept in a settings file."""

import pytest

from nearkin.files.options import Layout, ReadOptions
from nearkin.runtime.messages import FileError

SETTINGS = """
separator = "tab"
decimal = "comma"
skip_lines = [2]
holes = ["-", -999]
ignore = ["id"]
exact_labels = true

[kinds]
size = ["S", "M", "L"]
tags = "set"

[second]
sheet = 2
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_given_options_lie_over_the_stored_ones(save, encoding):
    path = save(SETTINGS.encode(encoding), ".toml")
    kinds = {"tags": "words"}
    options = ReadOptions.of(
        path, decimal="point", separator=None, skip_lines=range(5, 7), kinds=kinds, ignore="note"
    )
    assert options == ReadOptions(
        Layout(separator="\t", skip_lines=(2, 5, 6)),
        Layout(sheet="2"),
        decimal="point",
        holes=("-", "-999"),
        kinds={"size": ["S", "M", "L"], "tags": "words", "id": "ignore", "note": "ignore"},
        merge_labels=False,
    )
    assert kinds == {"tags": "words"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("decimal = comma", "is not TOML.*line 1"),
        ('decimal = "dot"', "toml: decimal cannot be 'dot'. Use point or comma"),
        ("skip-line = 2", "'skip-line' is not an option.*skip_lines"),
        ("header_line = -1", "header_line cannot be '-1'"),
        ('separator = "ab"', "needs one sign"),
        ('[second]\ndecimal = "comma"', "'decimal' is not an option"),
        ('ignore = "a"\nkinds = {a = "set"}', "two kinds"),
    ],
)
def test_a_wrong_setting_is_named(save, text, message):
    with pytest.raises(FileError, match=message):
        ReadOptions.of(save(text, ".toml"))

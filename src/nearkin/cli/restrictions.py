"""`--same`, `--before` and `--within`, as the library takes them."""

from collections.abc import Hashable
from dataclasses import dataclass

from nearkin.cli.commands import Predict, Similar
from nearkin.files.reading import FileTable
from nearkin.runtime.messages import quoted
from nearkin.search.calipers import columns_of, read_within


@dataclass(frozen=True)
class Restrictions:
    """Which rows may match, under the table's own spelling of each column."""

    same: list[str]
    before: str | None
    within: dict[Hashable, str]

    @property
    def columns(self) -> list[str]:
        """Each column that restricts, once."""
        before = [self.before] if self.before else []
        near = map(str, columns_of(*self.within))
        return list(dict.fromkeys([*self.same, *before, *near]))


def restrictions_of(options: Predict | Similar, table: FileTable) -> Restrictions:
    find = table.source.columns.find
    same = [find(name, "--same") for name in options.same or ()]
    before = find(options.before, "--before") if options.before else None
    return Restrictions(same, before, _within(options.within or [], table))


def _within(texts: list[str], table: FileTable) -> dict[Hashable, str]:
    """Each COL=LIMIT of --within, under the table's spelling of the column or the pair."""
    within: dict[Hashable, str] = {}
    for text in texts:
        typed, _, limit = text.rpartition("=")
        if not typed:
            raise ValueError(
                f"--within needs COL=LIMIT, not {quoted(text)}; as in sqft=300, sold=365d or "
                "lat,long=2km."
            )
        key = table.source.columns.find_one_or_pair(typed, "--within")
        if within.setdefault(key, limit) != limit:
            raise ValueError(f"Column {quoted(typed)} is given two limits. Keep one.")
    return read_within(within, table.source.names)

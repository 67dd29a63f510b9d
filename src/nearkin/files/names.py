"""Column names, matched whatever their letter case, spacing or Unicode form."""

import difflib
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

from nearkin.runtime.messages import FileError, Setting, listed, quoted
from nearkin.table.text import folded as name_key

__all__ = ["Names", "column_names", "name_key"]


def column_names(header: Sequence[str]) -> list[str]:
    """Return a tidy and distinct name for each cell of a header."""
    tidy = [" ".join(unicodedata.normalize("NFC", cell).split()) for cell in header]
    given = set(tidy)
    names: dict[str, None] = {}
    for position, cell in enumerate(tidy, start=1):
        name = cell or f"column {position}"
        # Polars would take these for patterns that select columns.
        is_pattern = name == "*" or (name.startswith("^") and name.endswith("$"))
        name = f"{name} ({position})" if is_pattern else name
        while name in names or (name != cell and name in given):
            name = f"{name} ({position})"
        names[name] = None
    return list(names)


class Names:
    """The columns of one table, to be looked up by any spelling.

    Parameters
    ----------
    names : iterable of str
        The names as the table has them.
    owner : str
        What to call the table in a message.
    """

    def __init__(self, names: Iterable[str], owner: str) -> None:
        self._owner = owner
        self._spellings: defaultdict[str, list[str]] = defaultdict(list)
        for name in names:
            self._spellings[name_key(name)].append(name)

    def get(self, wanted: str) -> str | None:
        """Return the table's name for a column, or None if it has no such column."""
        matches = self._spellings.get(name_key(wanted), [])
        if wanted in matches:
            return wanted
        if len(matches) > 1:
            raise FileError(
                f"{self._owner}: {quoted(wanted)} could be any of the columns {listed(matches)}. "
                "Spell it exactly."
            )
        return matches[0] if matches else None

    def find(self, wanted: str, asker: str | Setting) -> str:
        """Return the table's name for the column that `asker`, such as an option, needs."""
        if (name := self.get(wanted)) is not None:
            return name
        close = difflib.get_close_matches(name_key(wanted), self._spellings, n=1)
        every = (name for names in self._spellings.values() for name in names)
        hint = (
            f"Did you mean {quoted(self._spellings[close[0]][0])}?"
            if close
            else f"Its columns are {listed(every, 12)}."
        )
        raise FileError(f"{self._owner} has no column {quoted(wanted)} for ", asker, f". {hint}")

"""Settling a file's decimal mark and its order of day and month, from evidence or not at all."""

import polars as pl

from nearkin.files.choices import ColumnType
from nearkin.files.column import Column, Parsed
from nearkin.files.options import ReadOptions
from nearkin.files.source import Source
from nearkin.runtime.messages import quoted

WORDING = {
    "point": "a decimal point",
    "comma": "a decimal comma",
    "day": "the day first",
    "month": "the month first",
}
_OPTIONS = {
    "number": "--decimal point or --decimal comma",
    "date": "--date-order day or --date-order month",
}


class Conventions:
    """What the blocks of one file have shown so far about how it writes numbers and dates."""

    def __init__(self, source: Source, options: ReadOptions, first_separator: str | None) -> None:
        self._source = source
        self.prefix = options.layout.prefix
        self._asked: dict[str, str | None] = {"number": options.decimal, "date": options.date_order}
        self._like_first = source.separator == first_separator
        self._shown: dict[str, set[str]] = {"number": set(), "date": set()}
        self._used: dict[str, str] = {}

    @property
    def decimal_comma(self) -> bool:
        """Whether numbers added to this file should have a decimal comma."""
        marks = {"point", "comma"} & set(self._used.values())
        return marks == {"comma"} if marks else self._asked["number"] == "comma"

    def of(self, choice: ColumnType) -> str | None:
        """Return the convention of a column, as far as it is known."""
        form = choice.form
        return self._used.get(choice.name) or self._asked.get(form) or self._unanimous(form)

    def observe(self, choice: ColumnType, column: Column, parsed: Parsed) -> None:
        """Take in what a column proves, before any column of its block is settled."""
        proof = parsed.proof
        if proof is None:
            return
        # A single slip such as 01/13/2024 must not overrule the user.
        asked = self._asked["date"] if choice.form == "date" else None
        earlier = self._used.setdefault(choice.name, asked or proof)
        if earlier != proof and not asked:
            raise column.error(
                parsed.readings[earlier].is_null() & parsed.best.is_not_null(),
                f"has {WORDING[proof]}, but earlier rows were read with {WORDING[earlier]}. "
                f"Write the column in one way, or settle it with {_OPTIONS[choice.form]}.",
            )
        self._shown[choice.form].add(proof)

    def settle(self, choice: ColumnType, column: Column, parsed: Parsed) -> pl.Series:
        """Return the column's values, or refuse if they could be read in two ways."""
        if len(parsed.readings) == 1 or not (doubtful := parsed.doubtful).any():
            return parsed.best
        convention = self._used.get(choice.name) or self._asked[choice.form]
        if convention is None:
            convention = self._inferred(choice, column, doubtful)
        if convention is None:
            row = doubtful.arg_true()[0]
            ways = " or ".join(
                f"{values[row]} ({WORDING[name]})" for name, values in parsed.readings.items()
            )
            raise column.error(doubtful, f"could be {ways}. Use {_OPTIONS[choice.form]}.")
        self._used[choice.name] = convention
        return parsed.readings[convention]

    def _unanimous(self, form: str) -> str | None:
        shown = self._shown.get(form, set())
        return next(iter(shown)) if len(shown) == 1 else None

    def _inferred(self, choice: ColumnType, column: Column, doubtful: pl.Series) -> str | None:
        shown = self._shown[choice.form]
        convention, witness = self._unanimous(choice.form), "other columns have"
        if convention is None and (choice.form == "date" or self._like_first):
            convention, witness = choice.convention, "the first file has"
        # 1.234 is as ordinary as a number gets, unless something hints at decimal commas.
        if (
            choice.form == "number"
            and convention != "comma"
            and not column.text.filter(doubtful).str.contains(",", literal=True).any()
            and (convention or ("comma" not in shown and self._source.separator != ";"))
        ):
            return "point"
        if convention is not None:
            self._source.note(
                f"read {quoted(column.name)} with {WORDING[convention]}, as {witness}; "
                f"{_OPTIONS[choice.form].split()[0]} overrules that"
            )
        return convention

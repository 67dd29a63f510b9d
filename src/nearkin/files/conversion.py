"""Giving cells their types, by the same rules for a first file, a second file and each block."""

from collections.abc import Sequence

import polars as pl

from nearkin.files import labels
from nearkin.files.choices import PARSED_FORMS, ColumnType, Typing
from nearkin.files.column import (
    Column,
    Parsed,
    as_text,
    blank,
    is_hole_word,
    looked_up,
    strip,
)
from nearkin.files.conventions import Conventions
from nearkin.files.dates import SERIAL
from nearkin.files.names import Names
from nearkin.files.novelties import Novelties
from nearkin.files.numbers import narrowed
from nearkin.files.options import ReadOptions
from nearkin.files.parsing import NOUNS, parse_column, stored_form, unread_cells
from nearkin.files.source import Source
from nearkin.files.threads import map_ahead
from nearkin.runtime.messages import FileError, counted, listed, option, quoted


class Converter:
    """Types the blocks of one file.

    Parameters
    ----------
    typing : Typing
        The columns' types. If `learning`, this is the file that they were chosen for, and its
        conventions, units, hole words and spellings are added to them.
    source : Source
    options : ReadOptions
    learning : bool

    Attributes
    ----------
    found : dict of str to str
        This file's name for each of the typing's columns that it has.
    """

    def __init__(
        self, typing: Typing, source: Source, options: ReadOptions, *, learning: bool
    ) -> None:
        self._typing, self._source, self._learning = typing, source, learning
        self.conventions = Conventions(source, options, typing.separator)
        names = Names(source.names, str(source.path))
        self.found = _matched(typing, source)
        self._coerced = {names.get(name) for name in options.coerce}
        self._holes = list(dict.fromkeys([*typing.holes, *options.holes]))
        self._not_holes = [*typing.not_holes, *options.not_holes]
        self._text_holes = {*typing.text_holes, "#N/A"}
        self._novelties = Novelties(typing, source)

    def convert(self, columns: Sequence[Column]) -> pl.DataFrame:
        """Return those of a block's columns that are typed, under the typing's names."""
        by_name = {column.name: column for column in columns}
        pairs = [
            (choice, by_name[self.found[choice.name]])
            for choice in self._typing.columns
            if choice.name in self.found
        ]
        prepared = list(zip(pairs, map_ahead(self._prepare, pairs), strict=True))
        parsed = [(*pair, ready) for pair, ready in prepared if isinstance(ready, Parsed)]
        for choice, column, readings in parsed:
            self.conventions.observe(choice, column, readings)
        typed = {
            choice.name: self._values(choice, column, readings)
            for choice, column, readings in parsed
        }
        # Text comes last, because the other columns show which words stand for holes.
        for (choice, column), ready in prepared:
            if not isinstance(ready, Parsed):
                typed[choice.name] = self._text(choice, column, ready)
        if self._learning:
            self._typing.holes, self._typing.not_holes = self._holes, self._not_holes
            self._typing.text_holes = sorted(self._text_holes)
        else:
            self._novelties.note(typed)
        return pl.DataFrame({choice.name: typed[choice.name] for choice, _ in pairs})

    def _prepare(self, pair: tuple[ColumnType, Column]) -> Parsed | pl.DataFrame:
        """Do the part that needs no other column: parse the cells, or count each distinct text."""
        choice, column = pair
        if choice.form in PARSED_FORMS:
            return column.parsed or parse_column(column, choice.form, self._holes, expected=True)
        if stored_form(column.cells.dtype) == choice.form == "set":
            return pl.DataFrame()
        return column.cells.to_frame("cell").group_by("cell", maintain_order=True).len()

    def _values(self, choice: ColumnType, column: Column, parsed: Parsed) -> pl.Series:
        values = self.conventions.settle(choice, column, parsed)
        is_only_shown = not self._learning and "target" in self._typing.roles_of(choice.name)
        coerce = choice.coerce or column.name in self._coerced or is_only_shown
        if self._learning:
            choice.convention = self.conventions.of(choice)
            choice.unit, choice.coerce = parsed.unit, coerce
        elif parsed.unit != choice.unit and stored_form(column.cells.dtype) is None:
            self._compare_units(choice, column, parsed)
        if (unread := unread_cells(column, values)).any():
            self._check_holes(choice, column, unread, coerce=coerce)
        if choice.form == "date" and as_text(column.cells.head(1000)).str.contains(SERIAL).any():
            self._source.note(f"read the numbers in {quoted(column.name)} as a spreadsheet's dates")
        return narrowed(values) if choice.form == "number" else values

    def _compare_units(self, choice: ColumnType, column: Column, parsed: Parsed) -> None:
        if parsed.unit and choice.unit:
            raise column.error(
                column.text.str.contains(parsed.unit, literal=True),
                f"is in {parsed.unit}, but the first file's column was in {choice.unit}. "
                "Convert the column, or remove the signs if they mean the same.",
            )
        if "%" in (parsed.unit, choice.unit) and parsed.best.count():
            self._source.note(
                f"only one of the two files has percent signs in {quoted(column.name)}; "
                "25% is read as 0.25, and 25 as 25"
            )

    def _check_holes(
        self, choice: ColumnType, column: Column, unread: pl.Series, *, coerce: bool
    ) -> None:
        """Let the cells that gave no value be holes, if they are meant as such."""
        words = strip(as_text(column.cells.filter(unread))).unique(maintain_order=True)
        usual = is_hole_word(words)
        self._text_holes.update(words.filter(usual))
        strays = words.filter(~(usual | words.is_in(self._holes)))
        if len(strays) and not coerce:
            where = column.text.is_in(strays.implode()).fill_null(False)
            raise column.error(where, self._stray_advice(choice, column, where))
        what = "unreadable cells" if len(strays) else listed(words.sort())
        notice = f"read {what} in {quoted(column.name)} as holes"
        self._source.note(notice, int(unread.sum()), "cell")

    def _stray_advice(self, choice: ColumnType, column: Column, where: pl.Series) -> str:
        word, count = column.first(where), int(where.sum())
        others = f" ({counted(count, 'such cell')})" if count > 1 else ""
        like = " like the rest of the column" if self._learning else ", as the first file had here"
        ways = [f"{option('--coerce', column.name)} to make all such cells holes"]
        if len(word) <= 40:
            ways.insert(0, f"{option('--hole', word)} if it means no value")
        if self._learning:
            ways.append(f"{option('--kind', f'{column.name}=categorical')} to read them as text")
        if where.sum() == 1 and (where[0] or where[-1]):
            line = column.block.lines[0 if where[0] else -1]
            ways.append(f"--skip-line {self.conventions.prefix}{line} if the row is not data")
        return (
            f"is not {NOUNS[choice.form]}{like}{others}. Correct it, or use "
            f"{', '.join(ways[:-1])}{', or ' if ways[1:] else ''}{ways[-1]}."
        )

    def _text(self, choice: ColumnType, column: Column, counts: pl.DataFrame) -> pl.Series:
        if counts.is_empty():
            return self._sets(choice, column, column.cells.cast(pl.List(pl.String)))
        distinct = as_text(counts["cell"])
        text = strip(distinct)
        if "label" not in self._typing.roles_of(choice.name) or choice.form != "prose":
            text = blank(text, text.is_in(self._text_column_holes(choice, column, text)))
            text = labels.composed(text) if self._typing.merge_labels else text
        if choice.form == "code":
            # pandas writes 4 as 4.0 in any column that has a hole.
            text = text.str.replace(r"^(-?[0-9]+)[.,]0{1,2}$", "${1}")
            text = text.replace(self._repadded(choice, column, text))
        if choice.form == "label":
            text = text.replace(self._respellings(choice, column, text, counts["len"]))
        cells, first = as_text(column.cells), distinct.is_first_distinct() & distinct.is_not_null()
        changed = not text.equals(distinct)
        text = looked_up(cells, distinct.filter(first), text.filter(first)) if changed else cells
        if choice.form == "set":
            return self._sets(choice, column, labels.split_sets(text, choice.separator or ";"))
        if choice.has_levels and (unknown := ~text.is_in(choice.labels)).any():
            raise column.error(
                unknown,
                f"is not one of the levels {listed(choice.labels, 8)}. Add it to the levels in "
                f"--kind, or use {option('--hole', column.first(unknown))} if it means no value.",
            )
        return text

    def _text_column_holes(self, choice: ColumnType, column: Column, text: pl.Series) -> list[str]:
        holes = list(self._holes)
        for word in text.filter(is_hole_word(text)).unique().sort():
            if word in holes or word in self._not_holes or word in choice.labels:
                continue
            what = f"{quoted(word)} in {quoted(column.name)}"
            if word in self._text_holes or choice.form == "code":
                holes.append(word)
                self._source.note(f"read {what} as a hole; {option('--not-hole', word)} keeps it")
            else:
                self._source.note(
                    f"read {what} as a value; {option('--hole', word)} makes it a hole"
                )
        return holes

    def _sets(self, choice: ColumnType, column: Column, sets: pl.Series) -> pl.Series:
        members = pl.element().str.strip_chars().drop_nulls()
        if changes := self._respellings(choice, column, labels.members_of(sets)):
            members = members.replace(changes)
        return sets.list.eval(members)

    def _repadded(self, choice: ColumnType, column: Column, text: pl.Series) -> dict[str, str]:
        """A spreadsheet drops the leading zeros of a later file's codes."""
        if self._learning:
            choice.labels = choice.labels or text.drop_nulls().unique(maintain_order=True).to_list()
            return {}
        changes = labels.repadded(text, choice.labels)
        if changes:
            self._source.note(
                f"matched codes in {quoted(column.name)} to the first file's, which differ only "
                "in leading zeros"
            )
        return changes

    def _respellings(
        self, choice: ColumnType, column: Column, text: pl.Series, counts: pl.Series | None = None
    ) -> dict[str, str]:
        # Two spellings of one group would see each other's targets, so its codes are merged too.
        is_group = "group" in self._typing.roles_of(choice.name)
        if self._learning and not choice.has_levels:
            choice.labels = labels.usual_spellings(text, counts, codes=is_group)
            if twins := labels.near_twins(choice.labels):
                self._source.note(
                    f"{quoted(twins[0])} and {quoted(twins[1])} in {quoted(column.name)} count as "
                    "different labels; correct the file if they are one"
                )
        if not self._typing.merge_labels:
            return {}
        changes = labels.respellings(text, choice.labels, codes=is_group)
        if changes:
            old, new = next(iter(changes.items()))
            self._source.note(
                f"merged spellings in {quoted(column.name)}, such as {quoted(old)} with "
                f"{quoted(new)}" + ("; --exact-labels keeps them apart" if self._learning else "")
            )
        return changes


def _matched(typing: Typing, source: Source) -> dict[str, str]:
    """Find the typing's columns in a file. The target and the label may be absent."""
    needed = typing.kinds
    exact = {column.name for column in typing.columns} & set(source.names)
    # A column that is spelt exactly as one of the typing's cannot stand in for another as well.
    spare = Names((name for name in source.names if name not in exact), str(source.path))
    found = {}
    for column in typing.columns:
        if column.form != "unread":
            name = column.name if column.name in exact else spare.get(column.name)
            if name is not None:
                found[column.name] = name
    if absent := [name for name in needed if name not in found]:
        raise FileError(
            f"{source.title} lacks {counted(len(absent), 'column')} of the first file: "
            f"{listed(absent)}. It has {listed(source.names, 8)}. Add or rename what is missing."
        )
    return found

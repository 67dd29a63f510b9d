"""Cleaning the text that stays text: words for a missing value, and the spellings of a label."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from itertools import filterfalse
from typing import TypeAlias

import numpy as np

from nearkin.runtime.messages import quoted
from nearkin.table import text
from nearkin.table.columns import Column
from nearkin.table.levels import Levels
from nearkin.table.notation import Notation
from nearkin.table.policy import Readable
from nearkin.table.reader import Reader

# For each text that is to be replaced, what takes its place.
Changes: TypeAlias = dict[str, str]


# Missing values


def without_missing(reader: Reader, field: Readable, column: Column) -> tuple[Notation, Column]:
    """The column without the texts that stand for missing values, and a notation with them."""
    notation = field.notation
    if not column.holds_text:
        return notation, _without_sentinels(column, notation.holes)
    is_deliberate = reader.policy.text_is_deliberate
    seeks_words = reader.cleans and not (is_deliberate and column.is_categorical)
    if not (seeks_words or notation.holes):
        return notation, column
    coded = column.coded_by_appearance
    texts = [cell.strip(text.SPACES) if isinstance(cell, str) else None for cell in coded.cells]
    holes = _missing_words(reader, field, column, texts) if seeks_words else set(notation.holes)
    given = reader.policy.given
    # An option that was meant for a column of numbers reaches the labels too.
    for word in sorted(set(given.holes if given else ()).intersection(texts)):
        notice = f"read {quoted(word)} in {quoted(column.name)} as missing values"
        reader.note(column, notice, n_cells=_count(column, texts, word))
    if reader.learning and holes != set(notation.holes):
        notation = notation.but(holes=tuple(sorted(holes)))
    if not is_deliberate:
        holes.add("")
    if holes.isdisjoint(texts):
        return notation, column
    kept = (None if key in holes else cell for key, cell in zip(texts, coded.cells, strict=True))
    return notation, Column(column.name, coded.replaced(kept))


def _count(column: Column, texts: list[str | None], word: str) -> int:
    """How many rows hold a word. `texts` are the distinct cells, trimmed."""
    return int(column.coded_by_appearance.counts()[[each == word for each in texts]].sum())


def _without_sentinels(column: Column, holes: Sequence[str]) -> Column:
    """A number such as -999 may have been declared a missing value."""
    sentinels = [float(each) for each in holes if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", each)]
    if not sentinels or column.families != {"number"}:
        return column
    values = column.numbers()
    is_missing = np.isin(values, sentinels)
    return Column(column.name, np.where(is_missing, np.nan, values)) if is_missing.any() else column


def _missing_words(
    reader: Reader, field: Readable, column: Column, texts: list[str | None]
) -> set[str]:
    """NA is also Namibia, so it is missing only if the table's numbers or dates use it too."""
    notation = field.notation
    found = set(text.MISSING_WORDS.intersection(texts))
    likely = reader.evidence.missing_words | (found & {"#N/A"}) | set(notation.holes)
    kept = set(notation.not_holes)
    if found:
        kept |= found.intersection(field.levels)
        if field.is_label and _are_codes([each for each in texts if each and each not in found]):
            likely |= found
    given = reader.policy.given
    # A later file is told again of the words that the first one showed to be missing.
    declared = set(notation.holes if reader.learning or given is None else given.holes)
    holes = (likely - kept) | declared
    setting = reader.policy.wording.setting
    for word in sorted(found - kept - declared):
        what = f"read {quoted(word)} in {quoted(column.name)} as a"
        if word in holes:
            keep = setting(field, column, "not_holes", (word,))
            reader.note(
                column,
                f"{what} missing value; ",
                keep,
                " keeps it",
                n_cells=_count(column, texts, word),
            )
        elif reader.policy.has_notices:
            drop = setting(field, column, "holes", (word,))
            n_cells = _count(column, texts, word)
            reader.note(
                column, f"{what} value; ", drop, " makes it a missing value", n_cells=n_cells
            )
    return holes


def _are_codes(labels: list[str]) -> bool:
    return bool(labels) and all(map(text.whole_number, labels))


# The spellings of a training column


def merged_spellings(
    reader: Reader, field: Readable, column: Column, count: Callable[[], dict[str, int]]
) -> tuple[Notation, Changes]:
    """For each text that is one of several spellings, the commonest; and the notation after that.

    `count` gives the number of rows for each text. It is only called where there is work to do.
    """
    if reader.policy.text_is_deliberate:
        if not _may_merge(reader, field, column):
            return field.notation, {}
        return _merged(reader, field, column, count())
    if column.is_categorical:
        return field.notation, {}
    totals = count()
    tidied = _tidied(list(totals), keeps_form=field.notation.spellings == "exact")
    if tidied:
        totals = _totals_after(tidied, totals)
    names = list(filterfalse(text.has_digit, totals))
    if not reader.has_role(field.name, "group"):  # Other columns' codes are never merged.
        totals = {name: totals[name] for name in names}
    notation = field.notation
    merges: Changes = {}
    if _may_merge(reader, field, column):
        notation, merges = _merged(reader, field, column, totals)
    if merges:
        names = list(dict.fromkeys(map(merges.get, names, names)))
    _note_similar_labels(reader, column, names)
    return notation, merges | {old: merges.get(new, new) for old, new in tidied.items()}


def _may_merge(reader: Reader, field: Readable, column: Column) -> bool:
    spellings = field.notation.spellings
    if not reader.learning or spellings == "exact" or field.levels:
        return False
    return spellings == "merged" or (reader.cleans and not column.is_categorical)


def _merged(
    reader: Reader, field: Readable, column: Column, totals: dict[str, int]
) -> tuple[Notation, Changes]:
    if text.differ_when_folded(totals):
        return field.notation, {}
    # Two spellings of one group would see each other's targets, so its codes are merged too.
    key = text.folded if reader.has_role(field.name, "group") else text.spelling_key
    commonest: dict[str, str] = {}
    usual = {}
    for spelling in sorted(totals, key=totals.__getitem__, reverse=True):
        usual[spelling] = commonest.setdefault(key(spelling), spelling)
    changes = {spelling: usual[spelling] for spelling in totals if usual[spelling] != spelling}
    if not changes:
        return field.notation, {}
    first = next(iter(changes))
    _note_merge(reader, field, column, first, changes[first])
    return field.notation.but(spellings="merged"), changes


def _tidied(labels: list[str], *, keeps_form: bool) -> Changes:
    """Trim a file's labels, compose their accents, and write codes such as 4.0 as 4."""
    tidy = [label.strip(text.SPACES) for label in labels]
    if not keeps_form and not unicodedata.is_normalized("NFC", "\0".join(tidy)):
        tidy = [unicodedata.normalize("NFC", label) for label in tidy]
    if not all(map(str.isdigit, tidy)) and _are_codes(tidy):
        tidy = [match[1] for match in map(text.whole_number, tidy) if match]
    if tidy == labels:
        return {}
    return {old: new for old, new in zip(labels, tidy, strict=True) if old != new}


def _totals_after(changes: Changes, totals: dict[str, int]) -> dict[str, int]:
    merged: Counter[str] = Counter()
    for label, count in totals.items():
        merged[changes.get(label, label)] += count
    return merged


def _note_similar_labels(reader: Reader, column: Column, labels: Collection[str]) -> None:
    """Point out two labels that differ only in punctuation, such as USA and U.S.A."""
    keys = text.without_punctuation(labels)
    if len(set(keys)) == len(keys):
        return
    counts = Counter(keys)
    shared = next((key for key in keys if key and counts[key] > 1), None)
    if shared is None:
        return
    one, other, *_ = (label for label, key in zip(labels, keys, strict=True) if key == shared)
    if text.folded(one) != text.folded(other):
        reader.note(
            column,
            f"{quoted(one)} and {quoted(other)} in {quoted(column.name)} count as "
            "different labels; correct the file if they are one",
        )


def _note_merge(reader: Reader, field: Readable, column: Column, old: str, new: str) -> None:
    notice = f"merged spellings in {quoted(column.name)}, such as {quoted(old)} with {quoted(new)}"
    if reader.learning and not field.levels:
        exact = reader.policy.wording.setting(field, column, "spellings", "exact")
        reader.note(column, notice, "; ", exact, " keeps them apart")
    else:
        reader.note(column, notice)


# The spellings of a file's column whose levels are known


def matched_spellings(
    reader: Reader, field: Readable, levels: Levels, column: Column, counts: dict[str, int]
) -> Changes:
    """For each text that is not exactly a level, the level that it stands for, or it tidied."""
    spellings = field.notation.spellings
    folds_codes = reader.has_role(field.name, "group") or spellings != "files"
    is_compared = field.is_label and field.name not in reader.roles.values()
    changes = {}
    respelt = []
    n_unseen = 0
    for cell in filterfalse(levels.codes.__contains__, counts):
        label, code = _tidy_and_find(reader, levels, column, cell)
        if code is None and spellings != "exact":
            code = levels.respelt(label, codes=folds_codes)
            if code is not None:
                respelt.append(cell)
        changes[cell] = label if code is None else str(field.levels[code])
        if code is None and is_compared:
            reader.evidence.first_unseen.setdefault(field.name, label)
            n_unseen += counts[cell]
    if respelt:
        _note_merge(reader, field, column, respelt[0], changes[respelt[0]])
    if n_unseen:
        reader.note(
            column,
            f"{quoted(column.name)} has labels that the first file lacks, such as "
            f"{quoted(reader.evidence.first_unseen[field.name])}; they match none of its rows",
            n_cells=n_unseen,
        )
    return changes


def _tidy_and_find(
    reader: Reader, levels: Levels, column: Column, cell: str
) -> tuple[str, int | None]:
    """A cell as a tidy label, and the code of the level that it is, but for leading zeros."""
    label = text.tidied(cell)
    whole = text.whole_number(label) if levels.are_whole_numbers else None
    if whole:
        label = whole[1]
    code = levels.find(label, loosely=False)
    if code is None and whole:
        code = levels.padded(label)
        if code is not None:
            reader.note(
                column,
                f"matched codes in {quoted(column.name)} to the first file's, which differ "
                "only in leading zeros",
            )
    return label, code

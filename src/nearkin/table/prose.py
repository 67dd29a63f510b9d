"""The kind `text`: prose, titles and names, which count by their words.

Two texts differ by the Jaccard distance of their *keywords*. Those are all their words but the
stop words, which each column finds for itself as those that many of its texts have. So it works in
any language. Where whole texts repeat, as job titles do, each is a keyword too: its *label*.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np

from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.state import Node
from nearkin.table import text
from nearkin.table.columns import Column, Label
from nearkin.table.fields import Field, Unseen, level_counts, written
from nearkin.table.kinds import Words
from nearkin.table.rows import SetPool

# Before a level, these marks say that it is no plain keyword. No word holds either.
_STOP_WORD = "!"
_LABEL = "="

_STOP_SHARE = 0.2  # of the texts. With it, neighbours were as good as by the cosine of TF-IDF.
_MIN_STOP_COUNT = 10  # so that the few texts of a short table keep their words
_REPEATING = 0.9  # distinct texts for each cell, below which texts repeat

_SAMPLE_TEXTS = 1000
_MANY_LEVELS = 50
_PROSE_LOWER_CASE_WORDS = 5
_PROSE_WORDS = 12
_UNSPACED_WORD = 3  # characters
_SHARING_TEXTS = 0.25


class Text(Words):
    """Running text as the set of its keywords.

    Its `form` is "labels" if most rows repeat another's text, "mixed" if some do, and otherwise "".
    The first two have labels.
    """

    kind = "text"
    _forms = ("", "mixed", "labels")

    def members(self, cell: Any) -> Iterable[Label]:
        whole = written(cell)
        keywords: set[Label] = set(text.tokens(whole))
        keywords -= self._stop_words
        if self.form:
            keywords.add(self._label_of(whole))
        return keywords

    @cached_property
    def _stop_words(self) -> set[str]:
        return set(self._marked(_STOP_WORD).values())

    @cached_property
    def labels(self) -> dict[int, str]:
        """By their codes."""
        return self._marked(_LABEL)

    def _marked(self, mark: str) -> dict[int, str]:
        levels = enumerate(map(str, self.levels))
        return {code: level[1:] for code, level in levels if level.startswith(mark)}

    @cached_property
    def _spellings(self) -> dict[str, str]:
        return {text.spelling_key(label): label for label in reversed(self.labels.values())}

    def _label_of(self, whole: str) -> str:
        """The level for a whole text. As for a category, its case and spacing do not count."""
        key = text.spelling_key(whole)
        return _LABEL + self._spellings.get(key, key)

    def label_places(self, cells: Floats, sets: SetPool) -> Floats:
        """Each cell's place among `labels`. All other texts get the place after the last."""
        codes: Ints = np.array(list(self.labels), np.int64)
        present = np.flatnonzero(~np.isnan(cells))
        places = np.where(np.isnan(cells), np.nan, len(codes))
        if len(codes):
            owners, members = sets.flatten(cells[present].astype(np.int64))
            found = np.searchsorted(codes, members)
            is_label = codes.take(found, mode="clip") == members
            places[present[owners[is_label]]] = found[is_label]
        return places

    def _with_levels(self, column: Column) -> Self:
        texts = [written(cell) for cell in column.coded_by_appearance.cells]
        counts = Counter(chain.from_iterable(set(text.tokens(each)) for each in texts))
        field = self if self.levels else self._with_stop_words(column, texts, counts)
        found: list[Label] = [*sorted(counts.keys() - field._stop_words)]
        if field.form:
            # The first spelling of a label stands for all.
            spellings = {text.spelling_key(each): text.tidied(each) for each in reversed(texts)}
            found += sorted(_LABEL + label for label in spellings.values())
        return field._with_more(found)

    def _with_stop_words(self, column: Column, texts: list[str], counts: Counter[str]) -> Self:
        most = max(_STOP_SHARE * len(texts), _MIN_STOP_COUNT)
        stop_words = sorted(word for word, count in counts.items() if count > most)
        n_present = len(column) - column.n_missing
        form = ""
        if len(texts) < _REPEATING * n_present:
            form = "labels" if 2 * len(texts) <= n_present else "mixed"
        return replace(self, levels=tuple(_STOP_WORD + word for word in stop_words), form=form)

    def joined(self, others: Sequence[Field]) -> Self:
        return self._with_more(chain.from_iterable(other.levels for other in others))

    def _with_more(self, levels: Iterable[Label]) -> Self:
        return replace(self, levels=tuple(dict.fromkeys(chain(self.levels, levels))))

    def _encode(self, column: Column, unseen: Unseen, sets: list[SetPool]) -> Floats:
        self._require(column, "text", "text", "number", "boolean")
        return self._encode_members(column, unseen, sets)

    def cell(self, value: float) -> Any:
        return str(self.levels[int(value)]).removeprefix(_LABEL)

    def extent(self, column: Column) -> str:
        if self.form:
            return level_counts(column, "text")
        return super().extent(column)

    def _check_levels(self, node: Node) -> None:
        node.require(all(isinstance(level, str) for level in self.levels), "be text")


def is_free_text(field: Field) -> bool:
    """Whether it is text in which most rows have their own wording."""
    return isinstance(field, Text) and field.form != "labels"


def is_worded(column: Column, *, has_target: bool) -> bool:
    """Whether a column of text that was not declared should count by its words.

    Without a target only prose does, since nothing says whether names or addresses matter. With
    one, so do many labels that share words: the model finds out whether those help.
    """
    if not column.holds_text:
        return False
    cells = column.coded_by_appearance.cells
    if len(cells) < _MANY_LEVELS:
        return False
    sample = [written(cell) for cell in cells[:: 1 + len(cells) // _SAMPLE_TEXTS]]
    return _is_prose(sample) or (has_target and _share_words(sample))


def _is_prose(texts: list[str]) -> bool:
    """Names and addresses are short, and most of their words have a capital or a digit."""
    whole = " ".join(texts)
    words = whole.split()
    n_lower_case = sum(word[0].isalpha() and not word[0].isupper() for word in words)
    n_lower_case += text.n_unspaced(whole) // _UNSPACED_WORD
    is_long = len(words) >= _PROSE_WORDS * len(texts)
    return is_long or n_lower_case >= _PROSE_LOWER_CASE_WORDS * len(texts)


def _share_words(texts: list[str]) -> bool:
    """Whether many texts share a word with some others, unlike identifiers such as CUST-0042."""
    words = [{word for word in text.tokens(each) if not text.has_digit(word)} for each in texts]
    counts = Counter(chain.from_iterable(words))
    shared = {word for word, count in counts.items() if 1 < count < _REPEATING * len(texts)}
    n_sharing = sum(not own.isdisjoint(shared) for own in words)
    return n_sharing >= _SHARING_TEXTS * len(texts)

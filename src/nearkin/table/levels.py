"""Finding a label among a column's levels, however it is spelt or typed."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import cached_property

from nearkin.table import text
from nearkin.table.columns import Label


class Levels:
    """The codes of a field's levels. Each looser index is built when a label first needs it."""

    def __init__(self, levels: Sequence[Label]) -> None:
        self.codes = dict(zip(levels, range(len(levels)), strict=True))

    @staticmethod
    def distinct(labels: Collection[Label]) -> tuple[Label, ...]:
        """Distinct labels, less those that are an earlier one as text: 7 and "7" are one."""
        types = set(map(type, labels))
        if len(types) == 1 or str not in types:
            return tuple(labels)
        first: dict[str, Label] = {}
        for label in labels:
            first.setdefault(str(label), label)
        return tuple(first.values())

    def find(self, label: Label, *, loosely: bool) -> int | None:
        """The code of the level that equals a label, or `loosely` in all but case and spacing."""
        code = self.codes.get(label)
        if code is None:
            code = self._texts.get(str(label))
        if code is None and type(label) is int:  # A reader of CSV has dropped the zeros of 007.
            return self.padded(str(label))
        if code is None and loosely:
            code = self.respelt(str(label), codes=True)
        return code

    def respelt(self, label: str, *, codes: bool) -> int | None:
        """The code of another spelling of a label. With `codes`, 4A may be a spelling of 4a."""
        code = self._spellings.get(text.spelling_key(label))
        if code is None:
            whole = text.whole_number(label.strip(text.SPACES))
            code = self._texts.get(whole[1]) if whole else None
        if code is None and codes:
            code = self._folded.get(text.folded(label))
        return code

    def padded(self, label: str) -> int | None:
        """The code of the one level that is these digits but for leading zeros."""
        return self._digits.get(label.lstrip("0"))

    @cached_property
    def are_whole_numbers(self) -> bool:
        return all(map(text.whole_number, self._texts))

    def could_hold(self, label: Label) -> bool:
        """Whether the levels are at all of this label's sort: names, or numbers."""
        sort = _sort(label)
        return sort == "either" or sort in self._sorts or "either" in self._sorts

    def _by(self, key: Callable[[str], str]) -> dict[str, int]:
        """The codes under a key of each level's text. The first level wins a tie."""
        return {key(str(level)): code for level, code in reversed(self.codes.items())}

    @cached_property
    def _texts(self) -> dict[str, int]:
        return self._by(str)

    @cached_property
    def _spellings(self) -> dict[str, int]:
        return self._by(text.spelling_key)

    @cached_property
    def _folded(self) -> dict[str, int]:
        return self._by(text.folded)

    @cached_property
    def _digits(self) -> dict[str, int]:
        wholes = [(text.whole_number(level), code) for level, code in self._texts.items()]
        keys = [(whole[1].lstrip("0"), code) for whole, code in wholes if whole]
        counts = Counter(key for key, _ in keys)
        return {key: code for key, code in keys if counts[key] == 1}

    @cached_property
    def _sorts(self) -> set[str]:
        return set(map(_sort, self.codes))


def _sort(label: Label) -> str:
    """Whether a label is a "number", a "name", or text such as "7" that may be "either"."""
    if not isinstance(label, str):
        return "number"
    is_number = label.strip().lstrip("-").replace(".", "", 1).isdigit()
    return "either" if is_number or label.lower() in text.TRUTHS else "name"

"""Users' names and cells as short printable lines, of which different ones never look the same."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import pairwise

from nearkin.runtime.messages import UNPRINTABLE

MAX_CELL_LENGTH = 200
MAX_NAME_LENGTH = 80


def one_line(value: object, most: int = MAX_CELL_LENGTH) -> str:
    """The value as one printable line of at most `most` characters."""
    text = str(value)
    if len(text) > most:
        text = text[: most - 1] + "…"
    return UNPRINTABLE.sub(_printable, text)


def _printable(match: re.Match[str]) -> str:
    """A space for a tab or a line break, and the replacement character for anything else."""
    return " " if match[0] in "\t\n\r\u2028\u2029" else "\ufffd"


def distinct_lines(values: Iterable[object], most: int = MAX_NAME_LENGTH) -> list[str]:
    """As `one_line` for each value, but texts that differ stay different.

    Those that would be cut to the same line lose their middle instead. Any that are still alike
    get a number.
    """
    texts = [str(value) for value in values]
    sharing = defaultdict(list)
    for text in dict.fromkeys(texts):
        sharing[one_line(text, most)].append(text)
    lines = {}
    for line, alike in sharing.items():
        lines.update({alike[0]: line} if len(alike) == 1 else _without_middles(alike, most))

    n_seen: Counter[str] = Counter()
    for text, line in lines.items():
        n_seen[line] += 1
        if n_seen[line] > 1:
            lines[text] = f"{line} ({n_seen[line]})"
    return [lines[text] for text in texts]


def _without_middles(texts: list[str], most: int) -> dict[str, str]:
    """Each text's start, and its words from where it parts from the most similar other."""
    n_shared = dict.fromkeys(texts, 0)
    for pair in pairwise(sorted(texts)):
        n_in_common = _common_start(*pair)
        for text in pair:
            n_shared[text] = max(n_shared[text], n_in_common)
    lines = {}
    for text, parting in n_shared.items():
        shorter = text
        if len(text) > most and parting > most // 2:
            earliest = parting - most // 4
            word_start = max(earliest, text.rfind(" ", earliest, parting) + 1)
            end = one_line(text[word_start:], most // 2)
            shorter = one_line(text, most - len(end)) + end
        lines[text] = one_line(shorter, most)
    return lines


def _common_start(first: str, second: str) -> int:
    """How many characters the two have in common before they differ."""
    for position, (one, other) in enumerate(zip(first, second, strict=False)):
        if one != other:
            return position
    return min(len(first), len(second))

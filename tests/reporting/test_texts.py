import numpy as np
import pytest

from nearkin.reporting.texts import distinct_lines


@pytest.mark.parametrize("seed", range(20))
def test_lines_are_short_and_differ_just_where_the_texts_do(seed):
    random = np.random.default_rng(seed)
    texts = []
    for _ in range(30):
        letters = np.full(random.choice([10, 40, 41, 150]), "a")
        letters[random.integers(len(letters), size=2)] = random.choice(list("ab \n\t"), 2)
        texts.append("".join(letters))
    lines = distinct_lines(texts * 2, 40)
    assert lines[:30] == lines[30:]
    assert len(set(lines)) == len(set(texts))
    assert all(line.isprintable() and len(line) <= 40 + len(" (30)") for line in lines)


def test_only_texts_that_would_look_the_same_lose_their_middle():
    start = "one two three four five six "
    texts = [f"{start}seven", f"{start}eight", f"zero {start}", "short"]
    assert distinct_lines(texts, 20) == [
        "one two three …seven",
        "one two three …eight",
        "zero one two three …",
        "short",
    ]

"""Made-up texts, with the targets that their words give."""

import numpy as np


def _words(random, n_words, letters, length):
    return np.array(["".join(word) for word in random.choice(list(letters), (n_words, length))])


_SCRIPTS = {
    "latin": ("abcdefghijklmnopqrstuvwxyz", 6, " "),
    "chinese": ("".join(map(chr, range(0x4E00, 0x4F00))), 2, ""),
    "japanese": ("".join(map(chr, range(0x3041, 0x3094))), 3, ""),
}


def reviews(n_rows, script="latin", seed=0):
    """Texts of 20 words, 3 of which mostly say whether the review is good."""
    letters, length, space = _SCRIPTS[script]
    words = _words(np.random.default_rng(0), 540, letters, length)
    random = np.random.default_rng([1, seed])
    is_good = random.random(n_rows) < 0.5
    is_praise = is_good[:, None] == (random.random((n_rows, 3)) < 0.9)
    telling = random.integers(20, size=(n_rows, 3)) + np.where(is_praise, 500, 520)
    zipf = 1 / np.arange(1, 501)
    chosen = np.hstack([random.choice(500, (n_rows, 17), p=zipf / zipf.sum()), telling])
    return [space.join(row) for row in words[random.permuted(chosen, axis=1)]], is_good


def job_titles(n_rows, seed=0):
    """A grade and a trade, which each add to the pay."""
    fixed = np.random.default_rng(0)
    words = np.char.title(_words(fixed, 30, "abcdefghijklmnop", 7))
    effects = fixed.normal(size=30)
    random = np.random.default_rng([2, seed])
    chosen = np.column_stack([random.integers(8, size=n_rows), random.integers(8, 30, n_rows)])
    pay = effects[chosen].sum(axis=1) + random.normal(0, 0.2, n_rows)
    return [" ".join(row) for row in words[chosen]], pay


def addresses(n_rows):
    random = np.random.default_rng(3)
    streets = np.char.title(_words(random, 60, "abcdefghijklmnop", 6))
    endings = ["Road", "Street", "Lane"]
    return [
        f"{random.integers(1, 900)} {random.choice(streets)} {random.choice(endings)}"
        for _ in range(n_rows)
    ]


def identifiers(n_rows):
    return [f"CUST-{i:05}" for i in range(n_rows)]

"""Slow, obvious twins of the metrics and the search, over plain tables (see tables.py)."""

import datetime as dt
import math
import re
from itertools import pairwise, product
from statistics import fmean, median, median_high, median_low, pstdev

QUANTITIES = ("numeric", "datetime", "ordinal")


def jaccard(a, b):
    return 1 - len(a & b) / len(a | b) if a | b else 0.0


def rank(x, seen):
    """The mid-rank of x among the seen values: linear between them, and level beyond them."""
    knots = [
        (value, sum(other < value for other in seen) + (seen.count(value) + 1) / 2)
        for value in sorted(set(seen))
    ]
    for (low, low_rank), (high, high_rank) in pairwise(knots):
        if low <= x <= high:
            return low_rank + (high_rank - low_rank) * (x - low) / (high - low)
    return knots[0][1] if x < knots[0][0] else knots[-1][1]


def tame(seen):
    """The values that are reached from the middle without crossing twice the range so far."""
    ordered, distinct = sorted(seen), sorted(set(seen))
    middle = [ordered[len(seen) // 10], ordered[-1 - len(seen) // 10]]
    if len(distinct) >= 10:  # then an end value needs half the rows to be sure of its place
        middle = [
            x if x == median_low(seen) else sorted([distinct[1], x, distinct[-2]])[1]
            for x in middle
        ]
    middle += [median_low(distinct), median_high(distinct)]
    low, high = min(middle), max(middle)
    if low == high:
        return seen
    for _ in distinct:
        reach = 2 * (high - low)
        reached = [x for x in distinct if low - reach <= x <= high + reach]
        low, high = reached[0], reached[-1]
    return [x for x in seen if low <= x <= high]


class Column:
    """A training column: its kind, and its values without the missing ones."""

    def __init__(self, cells, kind):
        kind, self.period = kind if isinstance(kind, tuple) else (kind, None)
        self.levels = None if isinstance(kind, str) else kind
        self.kind = kind if isinstance(kind, str) else "ordinal"
        self.cells = [self.read(cell) for cell in cells]
        self.seen = [cell for cell in self.cells if cell is not None]

    def read(self, cell):
        if cell is None:
            return None
        if self.kind == "ordinal":
            return self.levels.index(cell)
        if self.kind == "datetime":
            return (cell - dt.datetime(2000, 1, 1)).total_seconds()
        if self.kind == "words":
            return set(re.findall(r"\w+", cell.casefold()))
        if self.kind == "spelling":
            plain = cell.casefold().replace("é", "e")
            padded = [f"  {word} " for word in re.findall(r"\w+", plain)]
            return {word[i : i + 3] for word in padded for i in range(len(word) - 2)}
        return set(cell) if self.kind == "set" else cell

    def difference(self, a, b, scale="range"):
        if self.kind in ("set", "words", "spelling"):
            return jaccard(a, b)
        if self.kind == "cyclic":
            return min((a - b) % self.period, (b - a) % self.period) / (self.period / 2)
        if self.kind not in QUANTITIES or min(self.seen) == max(self.seen):
            return float(a != b)
        low, high = min(self.seen), max(self.seen)
        if scale == "rank" and self.kind != "ordinal":
            a, b, low, high = (rank(x, self.seen) for x in (a, b, low, high))
        return min(1.0, abs(a - b) / (high - low))


class Metric:
    def __init__(self, train, kinds, weights=None):
        columns = {name: Column(cells, kinds[name]) for name, cells in train.items()}
        self.columns = {name: column for name, column in columns.items() if column.seen}
        self.weights = {name: (weights or {}).get(name, 1) for name in self.columns}

    def rows(self, table):
        read = [[c.read(cell) for cell in table[name]] for name, c in self.columns.items()]
        return [dict(zip(self.columns, row, strict=True)) for row in zip(*read, strict=True)]

    def pairwise(self, X, Y):
        return [[self.distance(a, b) for b in self.rows(Y)] for a in self.rows(X)]


class Gower(Metric):
    """A missing set is averaged over every training row, so keep to 128 of them."""

    def __init__(self, train, kinds, weights=None, scale="range", missing="skip"):
        super().__init__(train, kinds, weights)
        self.scale, self.missing = scale, missing
        for column in self.columns.values():
            if scale == "robust" and column.kind in ("numeric", "datetime"):
                column.seen = tame(column.seen)

    def compare(self, column, a, b):
        """A column's difference, and how much the column counts in the mean, from 0 to 1."""
        if self.missing == "skip" and (a is None or b is None):
            return 0.0, 0.0
        pairs = list(product(column.seen if a is None else [a], column.seen if b is None else [b]))
        if a is None and b is None:  # one and the same unknown value
            pairs = [(x, x) for x in column.seen]
        difference = fmean(column.difference(x, y, self.scale) for x, y in pairs)
        return difference, fmean(column.kind != "asymmetric" or x or y for x, y in pairs)

    def parts(self, a, b):
        compared = {name: self.compare(c, a[name], b[name]) for name, c in self.columns.items()}
        total = sum(self.weights[name] * counts for name, (_, counts) in compared.items())
        return {
            name: self.weights[name] * difference / total if total else math.nan
            for name, (difference, _) in compared.items()
        }

    def distance(self, a, b):
        return sum(self.parts(a, b).values())


class CosineJaccard(Metric):
    def __init__(self, train, kinds, weights=None, numeric="cosine"):
        super().__init__(train, kinds, weights)
        self.numeric = numeric
        self.numbers = {name: c for name, c in self.columns.items() if c.kind in QUANTITIES}

    def vector(self, row):
        vector = []
        for name, column in self.numbers.items():
            filled = [median(column.seen) if x is None else x for x in [row[name], *column.cells]]
            x, training = filled[0], filled[1:]
            if self.weights[name] and pstdev(training):
                vector.append(self.weights[name] * (x - fmean(training)) / pstdev(training))
        return vector

    def numbers_distance(self, a, b):
        u, v = self.vector(a), self.vector(b)
        if self.numeric == "euclidean" or len(u) < 2:
            return math.dist(u, v)
        lengths = math.hypot(*u), math.hypot(*v)
        if max(lengths) < 1e-12:
            return 0.0
        if min(lengths) < 1e-12:  # the zero vector is at right angles to every other
            return 1.0 if self.numeric == "cosine" else math.sqrt(2)
        u, v = [x / lengths[0] for x in u], [y / lengths[1] for y in v]
        if self.numeric == "chord":
            return math.dist(u, v)
        return 1 - sum(x * y for x, y in zip(u, v, strict=True))

    def parts(self, a, b):
        parts = {"numbers": self.numbers_distance(a, b) ** 2} if self.numbers else {}
        for name, column in self.columns.items():
            if name not in self.numbers:
                x, y = a[name], b[name]
                difference = float(x != y) if x is None or y is None else column.difference(x, y)
                parts[name] = self.weights[name] * difference**2
        return parts

    def distance(self, a, b):
        return math.sqrt(sum(self.parts(a, b).values()))


def ranked(row, skipped=None):
    """A row of a distance matrix as (distance, position) pairs, nearest first, without NaN."""
    return sorted((d, i) for i, d in enumerate(row) if i != skipped and not math.isnan(d))


def nearest(matrix, k, leave_self_out=False):
    """The distances and the positions of each row's k nearest."""
    distances, positions = [], []
    for i, row in enumerate(matrix):
        pairs = ranked(row, i if leave_self_out else None)[:k]
        pairs += [(math.inf, len(row))] * (k - len(pairs))
        distances.append([d for d, _ in pairs])
        positions.append([position for _, position in pairs])
    return distances, positions


def within(matrix, radius, leave_self_out=False):
    """Each row's (distance, position) pairs at or within the radius."""
    rows = (ranked(row, i if leave_self_out else None) for i, row in enumerate(matrix))
    return [[pair for pair in row if pair[0] <= radius] for row in rows]

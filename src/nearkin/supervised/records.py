"""Record linkage: which training rows are one record, and so belong on the same side of any split.

There is one rule, that of Fellegi and Sunter (1969), A theory for record linkage. Two rows are one
record if no cell contradicts that, and if the cells in which they agree would hardly agree by
chance in any pair of the table. Cells agree up to rounding, and neither a missing cell nor free
text says anything against it. Texts that are nearly the same never agree by chance.

Rows that differ in one real column may be a record that was loaded twice, or two runs of a designed
experiment. Only their targets can tell, so that test serves the scores, but never the features.
"""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from nearkin.metrics.space import MetricSpace
from nearkin.runtime.arrays import Array, Bools, Floats, Ints
from nearkin.supervised.copies import MIN_CELL, PlainIndex, compared_cells, number_copies
from nearkin.supervised.near_texts import near_duplicates
from nearkin.table.prose import Text, is_free_text
from nearkin.table.rows import Rows, group_equal_rows, row_hashes

_PROBE_ROWS = 500  # if none of these has a rounded copy, the others are not searched
_FLOAT32_ERROR = 2.0**-23


def number_records(space: MetricSpace, rows: Rows) -> Ints:
    """For each row, the position of a row that stands for its record. No target plays a part."""
    cells, is_quantity = compared_cells(space, rows)
    copies = number_copies(space, rows)
    starts, positions = group_equal_rows(cells)
    distinct = positions[starts[:-1]]
    linker = _Linker(cells[distinct], is_quantity)
    links = [linker.rounded_copies()]
    for j, pairs in linker.equal_but_for_one_column():
        has_gap = np.isnan(linker.cells[pairs, j]).any(axis=1)
        links.append(linker.linked(pairs[has_gap]))
    links += _reworded(space, rows.take(distinct), linker.cells, is_quantity)
    return _joined(copies, distinct[np.vstack(links)])


def _reworded(space: MetricSpace, rows: Rows, cells: Floats, is_quantity: Bools) -> list[Ints]:
    """Pairs that differ only in text: the other cells agree beyond chance, or the words do."""
    columns = space.weighted_columns
    fields = [space.schema.used[j] for j in columns]
    if not any(isinstance(field, Text) for field in fields):
        return []
    is_free = np.array([is_free_text(field) for field in fields])
    linker = _Linker(np.where(is_free, np.nan, cells), is_quantity)
    links = [linker.rounded_copies(), linker.exact_copies()] if is_free.any() else []
    for at, field in enumerate(fields):
        if isinstance(field, Text):
            pairs = near_duplicates(rows.values[:, columns[at]], rows.sets)
            links.append(linker.linked(pairs, ignored=at, log_chance=-np.inf))
    return links


def link_by_target(space: MetricSpace, rows: Rows, targets: Floats, records: Ints) -> Ints:
    """Also join rows that differ in one column, such as a load date, if their targets show it idle.

    That is so if most pairs which differ only there share their target, beyond chance. Then all
    such pairs are joined. Choosing pair by pair would leave only those that disagree apart.
    Rows that come in larger sets are an entity's, as a product's orders are. They stay apart.
    """
    known = np.flatnonzero(~np.isnan(targets))
    linker = _Linker(*compared_cells(space, rows.take(known)))
    targets = targets[known]
    _, codes, counts = np.unique(targets, return_inverse=True, return_counts=True)
    by_chance = np.sum((counts / len(known)) ** 2)
    links = [np.empty((0, 2), np.int64)]
    for j, pairs in linker.equal_but_for_one_column():
        pairs = pairs[records[known[pairs[:, 0]]] != records[known[pairs[:, 1]]]]
        # The chance of the target's agreeing counts towards a pair's evidence.
        pairs = linker.linked(pairs, ignored=j, log_chance=np.log(by_chance))
        is_shared = codes[pairs[:, 0]] == codes[pairs[:, 1]]
        if not len(pairs) or is_shared.mean() <= (1 + by_chance) / 2:  # Cohen's kappa is 1/2
            continue
        n_partners = np.bincount(pairs.ravel())
        n_in_twos = 2 * np.count_nonzero((n_partners[pairs] == 1).all(axis=1))
        if n_in_twos > np.count_nonzero(n_partners) / 2:
            links.append(known[pairs])
    return _joined(records, np.vstack(links))


def _joined(records: Ints, links: Ints) -> Ints:
    """The records that these pairs of rows connect become one, under the least of their numbers."""
    if not len(links):
        return records
    n_rows = len(records)
    graph = coo_array((np.ones(len(links)), tuple(records[links].T)), shape=(n_rows, n_rows))
    components = connected_components(graph, directed=False)[1]
    least = np.unique(components, return_index=True)[1]
    joined: Ints = least[components[records]]
    return joined


class _Linker:
    """Finds pairs of rows that may be one record, and judges them."""

    def __init__(self, cells: Floats, is_quantity: Bools) -> None:
        self.cells = cells
        self._is_quantity = is_quantity
        self._ascending: dict[int, Floats] = {}  # each column's cells, sorted on first use

    def rounded_copies(self) -> Ints:
        """The pairs of a row and its nearest that are one record."""
        n_rows = len(self.cells)
        if n_rows < 2 or not self._is_quantity.any():
            return np.empty((0, 2), np.int64)
        index = PlainIndex(self.cells, self._is_quantity)

        def among(rows: Ints) -> Ints:
            nearest = index.index.nearest(index.points.take(rows), 1, skipped=rows)[1][:, 0]
            return self.linked(np.column_stack([rows, nearest]))

        # The rows are in the order of their hashes, so the first are a random sample.
        found = among(np.arange(min(n_rows, _PROBE_ROWS)))
        return among(np.arange(n_rows)) if len(found) and n_rows > _PROBE_ROWS else found

    def exact_copies(self) -> Ints:
        """Pairs that chain together equal rows, if those are few, or chance would give none."""
        starts, positions = group_equal_rows(self.cells)
        sizes = np.diff(starts)
        groups = np.repeat(np.arange(len(sizes)), sizes)
        same = np.flatnonzero(np.diff(groups) == 0)
        pairs = np.column_stack([positions[same], positions[same + 1]])
        # The question is whether one row has an equal by chance, not whether any row has.
        unlikely = self.linked(pairs, log_chance=-np.log(len(self.cells) / 2))
        return np.vstack([pairs[sizes[groups[same]] < MIN_CELL], unlikely])

    def equal_but_for_one_column(self) -> Iterator[tuple[int, Ints]]:
        """For each column, pairs that chain together the rows which are equal in all the others."""
        n_columns = self.cells.shape[1]

        def hashed(j: int) -> Array:
            return row_hashes(self.cells[:, j, None]) * np.uint64(2 * j + 1)

        whole = sum(map(hashed, range(1, n_columns)), hashed(0))
        for j in range(n_columns):
            others = whole - hashed(j)
            if (np.diff(np.sort(others)) == 0).any():
                order = np.argsort(others, kind="stable")
                same = np.flatnonzero(np.diff(others[order]) == 0)
                yield j, np.column_stack([order[same], order[same + 1]])

    def linked(self, pairs: Ints, ignored: int | None = None, log_chance: float = 0.0) -> Ints:
        """Those of the pairs that are one record, whatever they hold in the `ignored` column."""
        n_rows, n_columns = self.cells.shape
        log_chances = np.full(len(pairs), log_chance)
        agreeing = np.arange(len(pairs))
        for j in range(n_columns):
            if j == ignored or not len(agreeing):
                continue
            a, b = self.cells[pairs[agreeing], j].T
            tolerance = _rounding(a, b) if self._is_quantity[j] else np.zeros(len(a))
            is_missing = np.isnan(a) | np.isnan(b)
            agrees = ~is_missing & (np.abs(a - b) <= tolerance)
            log_chances[agreeing[agrees]] += self._log_shares(j, a[agrees], tolerance[agrees])
            agreeing = agreeing[agrees | is_missing]
        log_n_pairs = np.log(max(n_rows * (n_rows - 1) / 2, 1))
        found: Ints = pairs[agreeing[log_chances[agreeing] + log_n_pairs < 0]]
        return found

    def _log_shares(self, j: int, values: Floats, tolerance: Floats) -> Floats:
        """The chance that a random row agrees as well with each value."""
        if j not in self._ascending:
            self._ascending[j] = np.sort(self.cells[:, j])
        ascending = self._ascending[j]
        first = np.searchsorted(ascending, values - tolerance, "left")
        end = np.searchsorted(ascending, values + tolerance, "right")
        logs: Floats = np.log((end - first) / len(ascending))
        return logs


def _rounding(a: Floats, b: Floats) -> Floats:
    """How far apart each two numbers may lie: half a unit where one is the other rounded."""
    tolerance = _FLOAT32_ERROR * np.abs(a)
    with np.errstate(over="ignore", invalid="ignore"):
        for decimals in range(7):
            is_rounded = (a == b.round(decimals)) | (b == a.round(decimals))
            tolerance[is_rounded & (a != b)] = 0.5001 / 10**decimals
    return np.where(a == b, 0.0, tolerance)

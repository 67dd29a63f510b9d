"""Gradient boosting on histograms, with trees that grow leaf by leaf.

It is the method of LightGBM and of scikit-learn's `HistGradientBoostingRegressor`. A blend fits ten
boosters, mostly on tables where scikit-learn spends its time in Python, and LightGBM needs a
system library that many containers lack. So the trees are grown here, straight into `Trees`.

See Friedman (2001), Greedy function approximation: a gradient boosting machine; and Ke and others
(2017), LightGBM: a highly efficient gradient boosting decision tree.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_softmax, logit, softmax

from nearkin.modelling.trees import Trees, add_leaves
from nearkin.runtime.arrays import Array, Floats, Ints, aligned_empty
from nearkin.runtime.bisection import fill_last_at_most
from nearkin.runtime.compiler import inline, kernel, natural
from nearkin.runtime.vectors import Vector, four_zeros, lane, load_like, store
from nearkin.supervised.ridge import softplus

_MAX_BINS = 255  # and one more for missing cells, so that a bin is a byte
_BINNED_ROWS = 50_000  # from which the bins' edges are taken
_SPARSE_SHARE = 0.75  # of the rows in one bin
_MIN_LEAF_ROWS = 5
_MIN_LEAF_HESSIAN = 1e-3
_PENALTY = 3.0  # on a leaf's squared value
_PATIENCE = 10  # rounds
_MIN_PROGRESS = 1e-4  # in the held-out loss, over so many rounds
_N_SUMS = 4  # in a row of the derivatives or of the histogram, which is one vector
_LARGEST = float(np.finfo(np.float64).max)


class Examples(NamedTuple):
    """Rows of numbers, their weights, and their outputs: a number, or indicators of classes."""

    matrix: Floats
    outputs: Floats
    weights: Floats


class Schedule(NamedTuple):
    """How trees are grown. Each split chooses among `column_share` of the columns."""

    learning_rate: float
    max_leaves: int
    column_share: float
    max_rounds: int


class Boosted(NamedTuple):
    """A row's scores are the `offsets` plus the sums of the trees."""

    trees: Trees
    offsets: Floats
    n_rounds: int


class _Bins(NamedTuple):
    """Column j's cells up to `edges[j, b]` lie in bins up to b, and missing ones in `sizes[j]`.

    The bins of all columns are also numbered together, those of column j from `firsts[j]` on. A
    column is *sparse* if most rows lie in its `commonest` bin. Of the sparse columns, row i has
    only the bins `others[starts[i]:starts[i + 1]]`, so indicators cost no more than their ones.
    """

    codes: Array  # by column, then by row
    edges: Floats
    sizes: Ints
    firsts: Ints
    commonest: Ints  # -1 for a column that is not sparse
    starts: Ints
    others: Ints


class _Growth(NamedTuple):
    """The tree that is growing. Node i holds the rows `order[spans[i, 0]:spans[i, 1]]`."""

    order: Ints
    spare_rows: Ints
    derivatives: Floats  # each row's gradient, its Hessian, 1 to count it, and 0 to fill a vector
    own_derivatives: Floats  # those of one node's rows
    histogram: Floats  # their sums in each bin of all columns
    columns: Ints  # all of them, in an order that each node shuffles
    directions: Ints  # by column, as for `boost`
    draws: Floats  # random numbers for that, by node
    spans: Ints
    gains: Floats  # of each leaf's best split
    splits: Ints  # its column, its last bin on the left, and whether missing cells go there
    steps: Floats  # each node's Newton step


def boost(
    train: Examples,
    held_out: Examples | None,
    schedule: Schedule,
    directions: Ints,
    *,
    logistic: bool,
    seed: int,
) -> Boosted:
    """Minimise the squared error or the log-loss, until the held-out rows no longer gain.

    Where `directions[output, column]` is 1 or -1, every split by that column steps up, or down.
    """
    n_rows, n_outputs = train.outputs.shape
    offsets = _best_constant(train, logistic)
    scores = np.tile(offsets[:, None], n_rows)
    bins = _binned(train.matrix)
    growth = _new_growth(bins, schedule)
    trees = _empty_trees(schedule, n_outputs)
    random = np.random.default_rng(seed)
    stopping = None if held_out is None else _Stopping(held_out, offsets, logistic)

    n_nodes = 0
    n_trees = 0
    for _ in range(schedule.max_rounds):
        predicted = _predicted(scores, logistic)
        for output, own in enumerate(predicted):
            growth.derivatives[:, 0] = train.weights * (own - train.outputs[:, output])
            growth.derivatives[:, 1] = train.weights * (own * (1 - own) if logistic else 1.0)
            growth.directions[:] = directions[output]
            random.random(out=growth.draws)
            root = n_nodes
            n_nodes = _grow_tree(bins, growth, trees, root, schedule.learning_rate, scores[output])
            trees.outputs[root:n_nodes] = output
            trees.roots[n_trees] = root
            n_trees += 1
        newest = trees._replace(roots=trees.roots[n_trees - n_outputs : n_trees])
        if stopping is not None and stopping.is_due(newest):
            break
    return Boosted(trees.first(n_trees, n_nodes), offsets, n_trees // n_outputs)


def _best_constant(train: Examples, logistic: bool) -> Floats:
    means: Floats = np.average(train.outputs, axis=0, weights=train.weights)
    if not logistic:
        return means
    shares = means.clip(1e-15, 1 - 1e-15)
    scores: Floats = logit(shares) if len(shares) == 1 else np.log(shares)
    return scores


def _predicted(scores: Floats, logistic: bool) -> Floats:
    """From scores by output, and then by row."""
    if not logistic:
        return scores
    shares: Floats = expit(scores) if len(scores) == 1 else softmax(scores, axis=0)
    return shares


class _Stopping:
    """Follows the loss of the held-out rows."""

    def __init__(self, held_out: Examples, offsets: Floats, logistic: bool) -> None:
        self._matrix = np.ascontiguousarray(held_out.matrix)
        self._outputs = held_out.outputs
        self._shares = held_out.weights / held_out.weights.sum()
        self._logistic = logistic
        self._scores = np.tile(offsets, (len(self._matrix), 1))
        self._losses = [self._loss()]

    def is_due(self, newest: Trees) -> bool:
        add_leaves(newest, self._matrix, self._scores)
        self._losses.append(self._loss())
        if len(self._losses) <= _PATIENCE:
            return False
        return min(self._losses[-_PATIENCE:]) >= self._losses[-_PATIENCE - 1] - _MIN_PROGRESS

    def _loss(self) -> float:
        scores = self._scores
        if not self._logistic:
            losses = (scores - self._outputs) ** 2 / 2
        elif scores.shape[1] == 1:
            losses = softplus(scores) - self._outputs * scores
        else:
            losses = -self._outputs * log_softmax(scores, axis=1)
        return float(np.sum(self._shares[:, None] * losses))


def _binned(matrix: Floats) -> _Bins:
    """A bin for each value, or for each of equally many rows. An edge lies between two values."""
    codes = np.empty(matrix.T.shape, np.uint8)
    edges = np.full((len(codes), _MAX_BINS), _LARGEST)
    sizes = np.empty(len(codes), np.int64)
    step = math.ceil(len(matrix) / _BINNED_ROWS)
    for j, cells in enumerate(np.ascontiguousarray(matrix.T)):
        ascending = np.sort(cells[::step])
        ascending = ascending[: np.searchsorted(ascending, np.nan)]
        rises = np.flatnonzero(ascending[1:] > ascending[:-1])
        if len(rises) >= _MAX_BINS:
            quantiles = np.arange(1, _MAX_BINS) * len(ascending) // _MAX_BINS
            rises = np.unique(rises.take(np.searchsorted(rises, quantiles), mode="clip"))
        # Between adjacent floats, two midpoints may round to the same edge.
        midpoints = np.unique(ascending[rises] / 2 + ascending[rises + 1] / 2)
        edges[j, : len(midpoints)] = midpoints
        sizes[j] = len(midpoints) + 1
        _fill_codes(cells, edges[j, : sizes[j]], codes[j])
    firsts = np.append(0, np.cumsum(sizes + 1))
    return _Bins(codes, edges, sizes, firsts, *_sparse_cells(codes, firsts))


@kernel
def _fill_codes(cells: Floats, edges: Floats, out: Array) -> None:
    places = np.empty(len(cells), np.int64)
    fill_last_at_most(edges, cells, places)
    for i in range(len(cells)):
        at = natural(places[i])
        code = min(at + (edges[at] < cells[i]), len(edges) - 1)
        out[i] = code if cells[i] == cells[i] else len(edges)


def _sparse_cells(codes: Array, firsts: Ints) -> tuple[Ints, Ints, Ints]:
    """The last three fields of `_Bins`."""
    n_rows = codes.shape[1]
    # A bin that holds most rows also holds the median.
    medians = np.sort(codes, axis=1, kind="stable")[:, n_rows // 2]
    is_other = codes != medians[:, None]
    is_sparse = np.count_nonzero(is_other, axis=1) <= (1 - _SPARSE_SHARE) * n_rows
    is_other[~is_sparse] = False
    columns, rows = np.divmod(np.flatnonzero(is_other), n_rows)
    others = firsts[columns] + codes[columns, rows]
    starts = np.append(0, np.cumsum(np.bincount(rows, minlength=n_rows)))
    commonest = np.where(is_sparse, medians.astype(np.int64), -1)
    return commonest, starts, others[np.argsort(rows, kind="stable")]


def _new_growth(bins: _Bins, schedule: Schedule) -> _Growth:
    n_columns, n_rows = bins.codes.shape
    n_nodes = 2 * schedule.max_leaves - 1
    derivatives = aligned_empty((n_rows, _N_SUMS), np.float64)
    derivatives[:] = 0, 0, 1, 0
    histogram = aligned_empty((bins.firsts[-1], _N_SUMS), np.float64)
    histogram[:] = 0
    return _Growth(
        order=np.empty(n_rows, np.int64),
        spare_rows=np.empty(n_rows, np.int64),
        derivatives=derivatives,
        own_derivatives=aligned_empty((n_rows, _N_SUMS), np.float64),
        histogram=histogram,
        columns=np.arange(n_columns),
        directions=np.empty(n_columns, np.int64),
        draws=np.empty((n_nodes, math.ceil(schedule.column_share * n_columns))),
        spans=np.empty((n_nodes, 2), np.int64),
        gains=np.empty(n_nodes),
        splits=np.empty((n_nodes, 3), np.int64),
        steps=np.empty(n_nodes),
    )


def _empty_trees(schedule: Schedule, n_outputs: int) -> Trees:
    """Room for all rounds, in which every node has one value."""
    n_trees = schedule.max_rounds * n_outputs
    n_nodes = n_trees * (2 * schedule.max_leaves - 1)
    return Trees(
        roots=np.zeros(n_trees, np.int64),
        columns=np.full(n_nodes, -1),
        thresholds=np.zeros(n_nodes),
        children=np.zeros((n_nodes, 3), np.int64),
        starts=np.arange(n_nodes + 1),
        outputs=np.zeros(n_nodes, np.int64),
        values=np.zeros(n_nodes),
    )


@kernel
def _grow_tree(
    bins: _Bins, growth: _Growth, trees: Trees, root: int, learning_rate: float, scores: Floats
) -> int:
    """Write a tree from the node `root` on, add it to the scores, and return the next free node."""
    for i in range(len(growth.order)):
        growth.order[i] = i
    growth.spans[0, 0] = 0
    growth.spans[0, 1] = len(growth.order)
    n_nodes = 1
    n_judged = 0
    while True:
        has_room = n_nodes < len(growth.gains)
        for node in range(n_judged, n_nodes):
            _judge_leaf(bins, growth, node, has_room)
        n_judged = n_nodes
        best = 0
        for node in range(n_nodes):
            if growth.gains[node] > growth.gains[best]:
                best = node
        if not has_room or growth.gains[best] <= 0:
            break
        _split_leaf(bins, growth, best, n_nodes)
        column, last_left, is_missing_left = growth.splits[best]
        trees.columns[root + best] = column
        trees.thresholds[root + best] = bins.edges[column, last_left]
        left = root + n_nodes
        trees.children[root + best, 0] = left
        trees.children[root + best, 1] = left + 1
        trees.children[root + best, 2] = left if is_missing_left else left + 1
        n_nodes += 2

    for node in range(n_nodes):
        if trees.columns[root + node] < 0:
            value = learning_rate * growth.steps[node]
            trees.values[root + node] = value
            for i in range(growth.spans[node, 0], growth.spans[node, 1]):
                scores[natural(growth.order[i])] += value
    return root + n_nodes


@inline
def _judge_leaf(bins: _Bins, growth: _Growth, node: int, may_split: bool) -> None:
    """Find a new leaf's step, and its best split among some random columns."""
    rows = growth.order[growth.spans[node, 0] : growth.spans[node, 1]]
    own = growth.own_derivatives
    total = four_zeros()
    for i in range(len(rows)):
        row = natural(rows[i])
        derivatives = _sums_at(growth.derivatives, row)
        store(own, _N_SUMS * i, derivatives)
        total += derivatives
    gradient = lane(total, 0)
    hessian = lane(total, 1)
    growth.steps[node] = -gradient / (hessian + _PENALTY)
    growth.gains[node] = 0.0
    if not may_split or len(rows) < 2 * _MIN_LEAF_ROWS:
        return

    columns = growth.columns
    n_drawn = growth.draws.shape[1]
    has_sparse = False
    for turn in range(n_drawn):
        # One step of Fisher and Yates's shuffle draws a column that has not had its turn.
        drawn = turn + int(growth.draws[node, turn] * (len(columns) - turn))
        j = columns[drawn]
        columns[drawn] = columns[turn]
        columns[turn] = j
        has_sparse |= bins.commonest[j] >= 0
        for code in range(bins.firsts[j], bins.firsts[j + 1]):
            store(growth.histogram, _N_SUMS * code, four_zeros())

    for i in range(len(rows) if has_sparse else 0):  # One pass serves all sparse columns.
        row = natural(rows[i])
        at = natural(bins.starts[row])
        while at < bins.starts[row + 1]:
            _add_to_bin(growth.histogram, bins.others[at], _sums_at(own, i))
            at += 1

    for j in columns[:n_drawn]:
        histogram = growth.histogram[bins.firsts[j] : bins.firsts[j + 1]]
        if bins.commonest[j] >= 0:  # That bin gets what the others leave.
            rest = total
            for code in range(len(histogram)):
                rest -= _sums_at(histogram, code)
            _add_to_bin(histogram, bins.commonest[j], rest)
        else:
            codes = bins.codes[j]
            for i in range(len(rows)):
                _add_to_bin(histogram, codes[natural(rows[i])], _sums_at(own, i))
        _try_column(growth, node, j, histogram, gradient, hessian)


@inline
def _sums_at(sums: Floats, at: int) -> Vector:
    """A row of the derivatives or of the histogram."""
    return load_like(four_zeros(), sums, at)


@inline
def _add_to_bin(histogram: Floats, code: int, derivatives: Vector) -> None:
    store(histogram, _N_SUMS * code, _sums_at(histogram, code) + derivatives)


@inline
def _try_column(
    growth: _Growth, node: int, j: int, histogram: Floats, gradient: float, hessian: float
) -> None:
    """Keep the column's best split if it gains most so far. Missing cells try both sides."""
    n_bins = natural(len(histogram) - 1)
    n_rows = growth.spans[node, 1] - growth.spans[node, 0]
    has_missing = histogram[n_bins, 2] > 0
    unsplit = gradient * gradient / (hessian + _PENALTY)
    best = unsplit + growth.gains[node]
    for side in range(2 if has_missing else 1):
        is_missing_left = side == 1
        left_gradient = histogram[n_bins, 0] if is_missing_left else 0.0
        left_hessian = histogram[n_bins, 1] if is_missing_left else 0.0
        n_left = histogram[n_bins, 2] if is_missing_left else 0.0
        for code in range(n_bins):
            left_gradient += histogram[code, 0]
            left_hessian += histogram[code, 1]
            n_left += histogram[code, 2]
            right_gradient = gradient - left_gradient
            right_hessian = hessian - left_hessian
            left = left_hessian + _PENALTY
            right = right_hessian + _PENALTY
            # The score is a sum of two fractions. Most bins are ruled out without dividing.
            numerator = left_gradient**2 * right + right_gradient**2 * left
            if numerator <= best * (left * right):
                continue
            score = numerator / (left * right)
            is_new = histogram[code, 2] > 0  # An empty bin parts the rows as the one before it.
            if score <= best or not is_new or min(n_left, n_rows - n_left) < _MIN_LEAF_ROWS:
                continue
            rise = left_gradient / left - right_gradient / right
            is_allowed = rise * growth.directions[j] >= 0
            if is_allowed and min(left_hessian, right_hessian) >= _MIN_LEAF_HESSIAN:
                best = score
                growth.gains[node] = score - unsplit
                growth.splits[node, 0] = j
                growth.splits[node, 1] = code
                # A missing cell of a later row, where the leaf has none, goes with most rows.
                growth.splits[node, 2] = is_missing_left if has_missing else 2 * n_left > n_rows


@inline
def _split_leaf(bins: _Bins, growth: _Growth, node: int, left: int) -> None:
    """Part a leaf's rows between the new nodes `left` and `left + 1`, each in their order."""
    j, last_left, is_missing_left = growth.splits[node]
    codes = bins.codes[j]
    missing_left = bins.sizes[j] if is_missing_left else -1
    start, end = growth.spans[node]
    middle = start
    n_right = 0
    for i in range(start, end):
        row = natural(growth.order[i])
        goes_left = (codes[row] <= last_left) | (codes[row] == missing_left)
        # The row is written to both sides, since a branch would be mispredicted half the time.
        growth.order[natural(middle)] = row
        growth.spare_rows[natural(n_right)] = row
        middle += goes_left
        n_right += 1 - goes_left
    for i in range(n_right):
        growth.order[middle + i] = growth.spare_rows[i]
    growth.gains[node] = 0.0
    growth.spans[left, 0] = start
    growth.spans[left, 1] = middle
    growth.spans[left + 1, 0] = middle
    growth.spans[left + 1, 1] = end

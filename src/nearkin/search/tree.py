"""A tree in which every block has up to 64 lanes, so that one vector bounds them all.

A leaf's lanes are rows; a node's lanes are boxes around leaves or other nodes.
"""

from typing import NamedTuple

import numpy as np

from nearkin.metrics.geometry import EXPECTED, NUMBER, SET, Geometry
from nearkin.runtime.arrays import Array, Bools, Floats, Ints
from nearkin.runtime.compiler import inline, kernel
from nearkin.runtime.vectors import LANES
from nearkin.search.grid import MISSING, SIGNATURE_PLANES, Grid

# What a box keeps for each plane. For signatures, HIGH is the union of the bits.
LOW, HIGH, NONE_MISSING = range(3)

TILE = 4  # leaves that the scan takes at once

_SAMPLE_PAIRS = 32
_FEW_CHILDREN = LANES // 4


class Tree(NamedTuple):
    """Blocks are numbered leaves first, root last. Lane i of block b is item `first[b] + i`."""

    first: Ints
    sizes: Ints
    leaves: Array  # (n_leaves, n_planes, LANES)
    boxes: Array  # (n_nodes, n_planes, 3, LANES)
    height: int


def build_tree(geometry: Geometry, grid: Grid, codes: Array) -> tuple[Tree, Ints]:
    """Sort `codes` into leaves, in place. Also returns where each row came from."""
    active = geometry.active
    planes, comparisons = grid.planes[active], geometry.comparisons[active]
    # What a mismatch costs, in the quanta of the numbers' codes.
    caps = geometry.weights[active] * grid.scale
    if geometry.form > EXPECTED:
        caps = np.sqrt(geometry.weights[active]) * grid.number_scale
    order = np.arange(len(codes))
    cut_depths = np.zeros(len(codes), np.int64)
    _split_rows(codes, order, planes, comparisons == NUMBER, caps, cut_depths)
    starts = np.append(0, np.flatnonzero(cut_depths))
    levels, n_below = [(starts, np.diff(starts, append=len(codes)))], 0
    depths = cut_depths[starts]
    while len(depths) > 1:
        starts = _group_blocks(depths)
        levels.append((starts + n_below, np.diff(starts, append=len(depths))))
        n_below += len(depths)
        depths = depths[starts]
    first, sizes = (np.concatenate(part) for part in zip(*levels, strict=True))
    return _pack(geometry, grid, codes, first, sizes, len(levels[0][0]), len(levels)), order


def full_leaves(geometry: Geometry, grid: Grid, codes: Array) -> Tree:
    """The same rows for the scan: whole tiles, empty lanes at the end only, and no nodes."""
    first = np.minimum(np.arange(-(-len(codes) // (TILE * LANES)) * TILE) * LANES, len(codes))
    return _pack(geometry, grid, codes, first, np.diff(first, append=len(codes)), len(first), 1)


def _pack(
    geometry: Geometry,
    grid: Grid,
    codes: Array,
    first: Ints,
    sizes: Ints,
    n_leaves: int,
    height: int,
) -> Tree:
    leaves = _aligned_zeros((n_leaves, grid.n_planes, LANES))
    boxes = _aligned_zeros((len(first) - n_leaves, grid.n_planes, 3, LANES))
    is_signature = np.zeros(grid.n_planes, bool)
    for j in geometry.active[geometry.comparisons[geometry.active] == SET]:
        is_signature[grid.planes[j] : grid.planes[j] + SIGNATURE_PLANES] = True
    tree = Tree(first, sizes, leaves, boxes, height)
    _fill_blocks(codes, is_signature, tree)
    return tree


def _aligned_zeros(shape: tuple[int, ...]) -> Array:
    """A vector load that straddles cache lines costs two."""
    size = int(np.prod(shape))
    raw = np.zeros(size + 32, np.uint16)
    skip = -raw.ctypes.data % 64 // 2
    return raw[skip : skip + size].reshape(shape)


def _group_blocks(depths: Ints) -> Ints:
    """Where each node of the next level starts: undo the deepest cuts while the children fit."""
    starts: list[int] = []
    pending = [(0, len(depths))]
    while pending:
        start, stop = pending.pop()
        if stop - start > LANES:
            cut = start + 1 + int(depths[start + 1 : stop].argmin())
            pending += [(cut, stop), (start, cut)]
        elif not starts or stop - starts[-1] > _FEW_CHILDREN:  # else join the tiny node before
            starts.append(start)
    return np.array(starts)


@inline
def _widest_plane(
    codes: Array, start: int, stop: int, planes: Ints, is_number: Bools, caps: Floats, sums: Floats
) -> int:
    """Which of `planes` has the largest mean difference over a sample of pairs."""
    for c in range(len(planes)):
        sums[c] = 0.0
    size = stop - start
    for pair in range(_SAMPLE_PAIRS):
        a = start + pair * size // _SAMPLE_PAIRS
        b = start + (((pair + start + 1) * 2654435761 & 0xFFFFFFFF) * size >> 32)
        for c in range(len(planes)):
            x, y = int(codes[a, planes[c]]), int(codes[b, planes[c]])
            if x != y and (x == MISSING or y == MISSING):
                sums[c] += caps[c] / 2
            else:
                sums[c] += abs(float(x) - float(y)) if is_number[c] else caps[c] * (x != y)
    best = 0
    for c in range(len(planes)):
        best = c if sums[c] > sums[best] else best
    return best


@inline
def _select(keys: Array, size: int, rank: int, counts: Ints) -> tuple[int, int, int]:
    """The key of that rank, how many are smaller and how many equal it; a byte at a time."""
    prefix = n_less = 0
    for shift in (8, 0):
        for byte in range(256):
            counts[byte] = 0
        for i in range(size):
            key = int(keys[i]) >> shift
            counts[key & 255] += key >> 8 == prefix
        byte = 0
        while n_less + counts[byte] <= rank:
            n_less += counts[byte]
            byte += 1
        prefix = prefix << 8 | byte
    return prefix, n_less, counts[prefix & 255]


@inline
def _choose_cut(size: int, target: int, n_less: int, n_equal: int, is_number: bool) -> int:
    """Cut between values where that is affordable, since the two sides' boxes then lie apart."""
    before, after = n_less, n_less + n_equal
    if before == 0 and after == size:
        return target
    edge = before if after == size or (before > 0 and target - before <= after - target) else after
    # A cut at the target fills the leaves, and costs little where the run of equals is short.
    return target if is_number and 8 * n_equal < size else edge


@kernel
def _split_rows(
    codes: Array, order: Ints, planes: Ints, is_number: Bools, caps: Floats, cut_depths: Ints
) -> None:
    """Halve the rows until they fit leaves. `cut_depths[i]` > 0 where a leaf begins at row i."""
    n_rows, n_planes = codes.shape
    keys, moved, sources = np.empty(n_rows, np.uint16), np.empty(n_rows, np.int64), order.copy()
    sums, counts = np.empty(len(planes)), np.empty(256, np.int64)
    spare = np.empty((n_rows, n_planes), np.uint16)
    pending = [(0, n_rows, 1)]
    while pending:
        start, stop, depth = pending.pop()
        size = stop - start
        if size <= LANES:
            continue
        c = _widest_plane(codes, start, stop, planes, is_number, caps, sums)
        for i in range(size):
            keys[i] = codes[start + i, planes[c]]
        target = (size + LANES - 1) // LANES // 2 * LANES if size > 2 * LANES else size // 2
        pivot, n_less, n_equal = _select(keys, size, target, counts)
        less, equal, greater = 0, n_less, n_less + n_equal
        for i in range(size):
            is_less, is_greater = keys[i] < pivot, keys[i] > pivot
            moved[i] = less if is_less else (greater if is_greater else equal)
            less += is_less
            greater += is_greater
            equal += keys[i] == pivot
        for i in range(size):
            sources[moved[i]] = order[start + i]
            for plane in range(n_planes):
                spare[moved[i], plane] = codes[start + i, plane]
        for i in range(size):
            order[start + i] = sources[i]
            for plane in range(n_planes):
                codes[start + i, plane] = spare[i, plane]
        cut = start + _choose_cut(size, target, n_less, n_equal, is_number[c] and pivot != MISSING)
        cut_depths[cut] = depth
        pending.append((cut, stop, depth + 1))
        pending.append((start, cut, depth + 1))


@kernel
def _fill_blocks(codes: Array, is_signature: Bools, tree: Tree) -> None:
    n_leaves = len(tree.leaves)
    for leaf in range(n_leaves):
        for lane in range(tree.sizes[leaf]):
            for plane in range(codes.shape[1]):
                tree.leaves[leaf, plane, lane] = codes[tree.first[leaf] + lane, plane]
    for node in range(len(tree.boxes)):
        for lane in range(tree.sizes[n_leaves + node]):
            child = tree.first[n_leaves + node] + lane
            for plane in range(codes.shape[1]):
                low, high, bits, none_missing = MISSING, 0, 0, MISSING
                for i in range(tree.sizes[child]):
                    if child < n_leaves:
                        code = tree.leaves[child, plane, i]
                        low, high = min(low, code), max(high, 0 if code == MISSING else code)
                        none_missing = 0 if code == MISSING else none_missing
                    else:
                        box = tree.boxes[child - n_leaves, plane]
                        code = box[HIGH, i]
                        low, high = min(low, box[LOW, i]), max(high, code)
                        none_missing &= box[NONE_MISSING, i]
                    bits |= code
                tree.boxes[node, plane, LOW, lane] = low
                tree.boxes[node, plane, HIGH, lane] = bits if is_signature[plane] else high
                tree.boxes[node, plane, NONE_MISSING, lane] = none_missing

"""A tree in which every block has up to 64 lanes, so that one vector bounds them all.

A leaf's lanes are rows; a node's lanes are boxes around leaves or other nodes.
"""

from typing import NamedTuple

import numpy as np

from nearkin.metrics.geometry import CYCLE, EXPECTED, NUMBER, PLACE, SET, Geometry
from nearkin.runtime.arrays import Array, Bools, Floats, Ints, aligned_empty
from nearkin.runtime.compiler import inline, kernel, natural
from nearkin.runtime.vectors import LANES, TILE_LANES
from nearkin.search.grid import BYTE_SHIFT, SIGNATURE_PLANES, Grid, fill_codes
from nearkin.search.results import Reference
from nearkin.search.thresholds import MISSING

# What a box keeps for each plane. For signatures, HIGH is the union of the bits.
LOW, HIGH, NONE_MISSING = range(3)

_SAMPLE_PAIRS = 32
_FEW_CHILDREN = LANES // 4
# Rows are parted by a caliper first, until their mean gap in it is about its limit. Where very many
# rows are still together, it pays to stop sooner: the other columns then prune more.
_ROWS_A_LIMIT = 2048
_NARROWEST_GAP = 0.5  # in limits
_WIDEST_GAP = 2.5
_FEW_COLUMNS = 12  # With more, the others prune so little that those gaps shrink.


class Shape(NamedTuple):
    """Blocks are numbered leaves first, root last. Lane i of block b is item `first[b] + i`."""

    first: Ints
    sizes: Ints
    n_leaves: int
    height: int


class Tree(NamedTuple):
    """A shape, with the codes of one grid."""

    first: Ints
    sizes: Ints
    leaves: Array  # (n_leaves, n_planes, lanes)
    boxes: Array  # (n_nodes, n_planes, 3, LANES)
    height: int


class _Candidates(NamedTuple):
    """The planes by which rows may be parted. Costs are in the quanta of the numbers' codes."""

    planes: Ints
    is_number: Bools
    caps: Floats  # what a mismatch costs
    rates: Floats  # what a gap of one code costs
    limit_costs: Floats  # the unit of a caliper's allowed gap, as a cost; 0 for other planes


def _candidates(geometry: Geometry, grid: Grid) -> _Candidates:
    columns = grid.coded
    comparisons = geometry.comparisons[columns]
    weights = geometry.weights[columns]
    caps = (np.sqrt(weights) if geometry.form > EXPECTED else weights) * grid.number_scale
    resolutions = grid.axes.resolutions[columns]
    rates = np.ones(len(columns))
    is_place = comparisons == PLACE
    rates[is_place] = caps[is_place] / (resolutions * geometry.spans[columns])[is_place]

    # A gap as wide as a caliper's limit costs more than any in a column of the distance.
    calipers = slice(len(geometry.active), None)
    most = max(caps.max(), MISSING)
    rates[calipers] = most / np.clip(geometry.limits * resolutions[calipers], 0.5, MISSING)
    limit_costs = np.zeros(len(columns))
    limit_costs[calipers] = most * min(1, (_FEW_COLUMNS / len(geometry.active)) ** 2)

    is_number = np.isin(comparisons, (NUMBER, CYCLE, PLACE))
    owners = np.repeat(np.arange(len(columns)), np.where(is_place, 3, 1))
    axes = np.arange(len(owners)) - np.searchsorted(owners, owners)
    planes = grid.planes[columns[owners]] + axes
    return _Candidates(planes, is_number[owners], caps[owners], rates[owners], limit_costs[owners])


def split_rows(geometry: Geometry, grid: Grid, tiles: Tree, groups: Ints) -> tuple[Shape, Ints]:
    """A k-d tree's shape, and the order of the rows in it. Groups are parted first."""
    order = np.argsort(groups, kind="stable")
    cut_depths = np.zeros(len(order), np.int64)
    _split_rows(tiles.leaves, groups[order], order, _candidates(geometry, grid), cut_depths)
    return _shape(cut_depths), order


def _shape(cut_depths: Ints) -> Shape:
    """Gather the leaves between the cuts into nodes, level by level, until one root is left."""
    starts = np.append(0, np.flatnonzero(cut_depths))
    firsts = [starts]
    sizes = [np.diff(starts, append=len(cut_depths))]
    depths = cut_depths[starts]
    n_below = 0
    while len(depths) > 1:
        starts = _group_blocks(depths)
        firsts.append(starts + n_below)
        sizes.append(np.diff(starts, append=len(depths)))
        n_below += len(depths)
        depths = depths[starts]
    return Shape(np.concatenate(firsts), np.concatenate(sizes), len(firsts[0]), len(firsts))


def make_tiles(reference: Reference, grid: Grid) -> Tree:
    """The rows for the scan: wide leaves, with empty lanes in the last one only, and no nodes."""
    n_rows = reference.points.n_rows
    first = np.arange(0, n_rows, TILE_LANES)
    shape = Shape(first, np.minimum(n_rows - first, TILE_LANES), len(first), 1)
    return make_tree(reference, grid, shape, TILE_LANES)


def in_bytes(tiles: Tree) -> Tree:
    """Tiles as wide as those of bins, with the leading byte of each code, for their barriers."""
    codes = np.minimum(tiles.leaves >> BYTE_SHIFT, 255).astype(np.uint8)
    codes = np.pad(codes, ((0, len(codes) % 2), (0, 0), (0, 0)))
    return tiles._replace(leaves=np.concatenate([codes[::2], codes[1::2]], axis=2))


def make_tree(reference: Reference, grid: Grid, shape: Shape, lanes: int = LANES) -> Tree:
    geometry = reference.geometry
    leaves = aligned_empty((shape.n_leaves, grid.n_planes, lanes))
    boxes = aligned_empty((len(shape.first) - shape.n_leaves, grid.n_planes, 3, LANES))
    leaves[:] = boxes[:] = 0
    fill_codes(reference, grid, shape.first, shape.sizes, leaves)
    tree = Tree(shape.first, shape.sizes, leaves, boxes, shape.height)
    if len(boxes):
        is_signature = np.zeros(grid.n_planes, bool)
        for j in geometry.active[geometry.comparisons[geometry.active] == SET]:
            is_signature[grid.planes[j] : grid.planes[j] + SIGNATURE_PLANES] = True
        _fill_boxes(is_signature, tree)
    return tree


def _group_blocks(depths: Ints) -> Ints:
    """Where each node of the next level starts: undo the deepest cuts while the children fit."""
    starts: list[int] = []
    pending = [(0, len(depths))]
    while pending:
        start, stop = pending.pop()
        if stop - start > LANES:
            cut = start + 1 + int(depths[start + 1 : stop].argmin())
            pending += [(cut, stop), (start, cut)]
        elif not starts or stop - starts[-1] > _FEW_CHILDREN:  # A tiny node joins the last one.
            starts.append(start)
    return np.array(starts)


@inline
def _code(tiles: Array, row: int, plane: int) -> int:
    return int(tiles[natural(row) // TILE_LANES, natural(plane), natural(row) % TILE_LANES])


@inline
def _widest_plane(
    tiles: Array, rows: Ints, candidates: _Candidates, allowed_gap: float, sums: Floats
) -> int:
    """Which candidate has the largest mean difference over a sample of pairs.

    A caliper is passed over unless its mean gap, in limits, is above `allowed_gap`.
    """
    planes, is_number, caps, rates, limit_costs = candidates
    for c in range(len(planes)):
        sums[c] = 0.0
    for pair in range(_SAMPLE_PAIRS):
        a = rows[pair * len(rows) // _SAMPLE_PAIRS]
        b = rows[((pair + rows[0] + 1) * 2654435761 & 0xFFFFFFFF) * len(rows) >> 32]
        for c in range(len(planes)):
            x = _code(tiles, a, planes[c])
            y = _code(tiles, b, planes[c])
            if x != y and (x == MISSING or y == MISSING):
                sums[c] += caps[c] / 2
            elif is_number[c]:
                sums[c] += abs(float(x) - float(y)) * rates[c]
            else:
                sums[c] += caps[c] * (x != y)  # Multiplying by the boolean avoids a branch.
    best = 0
    for c in range(len(planes)):
        if sums[c] > max(sums[best], allowed_gap * limit_costs[c] * _SAMPLE_PAIRS):
            best = c
    return best


@inline
def _select(keys: Array, size: int, rank: int, counts: Ints) -> tuple[int, int, int]:
    """Radix select: the key of that rank, how many are smaller, and how many equal it."""
    prefix = n_less = 0
    for shift in (8, 0):
        for byte in range(256):
            counts[byte] = 0
        for i in range(size):
            key = int(keys[i]) >> shift
            counts[key & 255] += (key >> 8) == prefix  # Adding the boolean avoids a branch.
        byte = 0
        while n_less + counts[byte] <= rank:
            n_less += counts[byte]
            byte += 1
        prefix = prefix << 8 | byte
    return prefix, n_less, counts[prefix & 255]


@inline
def _choose_cut(size: int, target: int, n_less: int, n_equal: int, is_number: bool) -> int:
    """Cut between values where that is affordable, since the two sides' boxes then lie apart."""
    before = n_less
    after = n_less + n_equal
    if before == 0 and after == size:
        return target
    # A cut at the target fills the leaves, and costs little where the run of equals is short.
    if is_number and 8 * n_equal < size:
        return target
    if after == size or (before > 0 and target - before <= after - target):
        return before
    return after


@inline
def _middle_border(groups: Ints) -> int:
    """Where the group changes nearest to the middle. It must change somewhere."""
    before = after = len(groups) // 2
    while groups[before - 1] == groups[before] and groups[after - 1] == groups[after]:
        before = max(before - 1, 1)
        after = min(after + 1, len(groups) - 1)
    return before if groups[before - 1] != groups[before] else after


@inline
def _partition(rows: Ints, keys: Array, pivot: int, n_less: int, n_equal: int, spare: Ints) -> None:
    """Put the rows whose keys are below the pivot first, and those above it last."""
    less = 0
    equal = n_less
    greater = n_less + n_equal
    for i in range(len(rows)):  # Booleans count as numbers here, to avoid unpredictable branches.
        is_less = keys[i] < pivot
        is_greater = keys[i] > pivot
        spare[equal + is_less * (less - equal) + is_greater * (greater - equal)] = rows[i]
        less += is_less
        greater += is_greater
        equal += keys[i] == pivot
    for i in range(len(rows)):
        rows[i] = spare[i]


@kernel
def _split_rows(
    tiles: Array, groups: Ints, order: Ints, candidates: _Candidates, cut_depths: Ints
) -> None:
    """Halve `order` until it fits leaves. `cut_depths[i]` > 0 where a leaf begins at `order[i]`."""
    keys = np.empty(len(order), np.uint16)
    spare = np.empty(len(order), np.int64)
    sums = np.empty(len(candidates.planes))
    counts = np.empty(256, np.int64)
    pending = [(0, len(order), 1, 0.0)]
    while pending:
        start, stop, depth, allowed_gap = pending.pop()
        rows = order[start:stop]
        size = stop - start
        if size <= LANES:
            continue
        if groups[start] != groups[stop - 1]:
            cut = start + _middle_border(groups[start:stop])
        else:
            # The first cut by a column of the distance fixes the gap for all below it.
            gap = allowed_gap or min(max(size / _ROWS_A_LIMIT, _NARROWEST_GAP), _WIDEST_GAP)
            c = _widest_plane(tiles, rows, candidates, gap, sums)
            if candidates.limit_costs[c] == 0:
                allowed_gap = gap
            for i in range(size):
                keys[i] = _code(tiles, rows[i], candidates.planes[c])
            target = size // 2
            if size > 2 * LANES:  # The lower side gets a whole number of full leaves.
                n_leaves = (size + LANES - 1) // LANES
                target = n_leaves // 2 * LANES
            pivot, n_less, n_equal = _select(keys, size, target, counts)
            _partition(rows, keys, pivot, n_less, n_equal, spare)
            is_at_number = candidates.is_number[c] and pivot != MISSING
            cut = start + _choose_cut(size, target, n_less, n_equal, is_at_number)
        cut_depths[cut] = depth
        pending.append((cut, stop, depth + 1, allowed_gap))
        pending.append((start, cut, depth + 1, allowed_gap))


@kernel
def _fill_boxes(is_signature: Bools, tree: Tree) -> None:
    """Bound each child of each node, from the leaves upwards."""
    n_leaves = len(tree.leaves)
    for node in range(len(tree.boxes)):
        for lane in range(tree.sizes[n_leaves + node]):
            child = tree.first[n_leaves + node] + lane
            for plane in range(len(is_signature)):
                low = MISSING
                high = 0
                bits = 0
                none_missing = MISSING  # This is a mask with every bit set.
                for i in range(tree.sizes[child]):
                    if child < n_leaves:
                        code = tree.leaves[child, plane, i]
                        low = min(low, code)
                        high = max(high, 0 if code == MISSING else code)
                        none_missing = 0 if code == MISSING else none_missing
                    else:
                        box = tree.boxes[child - n_leaves, plane]
                        code = box[HIGH, i]
                        low = min(low, box[LOW, i])
                        high = max(high, code)
                        none_missing &= box[NONE_MISSING, i]
                    bits |= code
                tree.boxes[node, plane, LOW, lane] = low
                tree.boxes[node, plane, HIGH, lane] = bits if is_signature[plane] else high
                tree.boxes[node, plane, NONE_MISSING, lane] = none_missing

"""Encoded rows: the form in which every later step sees a table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np

from nearkin.runtime.arrays import Array, Floats, Ints, blocks, take_rows
from nearkin.runtime.state import LARGEST_COUNT, Node


class SetPool(NamedTuple):
    """Set i is `members[starts[i]:starts[i + 1]]`, in ascending order."""

    starts: Ints
    members: Ints

    @classmethod
    def of(cls, sets: Sequence[Sequence[int]]) -> Self:
        starts = np.cumsum([0, *map(len, sets)], dtype=np.int64)
        return cls(starts, np.fromiter(chain.from_iterable(sets), np.int64, starts[-1]))

    @classmethod
    def joined(cls, pools: Sequence["SetPool"]) -> Self:
        """The sets of one pool after those of another."""
        starts = [np.zeros(1, np.int64)]
        members = [np.empty(0, np.int64)]
        for pool in pools:
            starts.append(pool.starts[1:] + sum(map(len, members)))
            members.append(pool.members)
        return cls(np.concatenate(starts), np.concatenate(members))

    @property
    def n_sets(self) -> int:
        return len(self.starts) - 1

    def get(self, position: int) -> Ints:
        return self.members[self.starts[position] : self.starts[position + 1]]

    def flatten(self, positions: Ints) -> tuple[Ints, Ints]:
        """Every member of those sets, after its set's place in `positions`."""
        sizes = self.starts[positions + 1] - self.starts[positions]
        firsts = np.repeat(self.starts[positions] - np.cumsum(sizes) + sizes, sizes)
        owners = np.repeat(np.arange(len(positions)), sizes)
        return owners, self.members[firsts + np.arange(len(owners))]

    def take(self, positions: Ints) -> "SetPool":
        sizes = self.starts[positions + 1] - self.starts[positions]
        return SetPool(np.append(0, np.cumsum(sizes)), self.flatten(positions)[1])

    def hashes(self) -> Array:
        """64 bits for each set: the sum of its members' hashes."""
        running = np.append(np.uint64(0), np.cumsum(_mix(self.members.view(np.uint64) + 1)))
        return np.diff(running[self.starts])

    def distinct(self) -> tuple["SetPool", Ints]:
        """Each set once, in the order of their appearance, and the place of each set there."""
        hashes = self.hashes()
        own = np.arange(self.n_sets)
        _, codes = np.unique(hashes, return_inverse=True)
        firsts = np.full(self.n_sets, self.n_sets)
        np.minimum.at(firsts, codes, own)
        firsts = firsts[codes]

        # A set that has only its hash in common with an earlier one stays apart.
        sizes = np.diff(self.starts)
        firsts = np.where(sizes[firsts] == sizes, firsts, own)
        repeats = np.flatnonzero(firsts != own)
        owners, members = self.flatten(repeats)
        unequal = repeats[owners[members != self.flatten(firsts[repeats])[1]]]
        firsts[unequal] = unequal

        is_first = firsts == own
        return self.take(np.flatnonzero(is_first)), (np.cumsum(is_first) - 1)[firsts]

    def save(self) -> dict[str, Any]:
        return {"starts": self.starts, "members": self.members}


@dataclass(frozen=True)
class Rows:
    """A float64 matrix with a column for each used column of the schema, and NaN if missing.

    A cell is a number, microseconds, a level's code or position, or a position in `sets`.
    """

    values: Floats
    sets: SetPool

    def __len__(self) -> int:
        return len(self.values)

    def take(self, positions: Array | slice) -> Self:
        return replace(self, values=take_rows(self.values, positions))

    def detached(self, positions: Ints, set_columns: Sequence[int]) -> "Rows":
        """As `take`, with their own sets only, so that a model does not keep the whole table's."""
        values = self.values[positions]
        cells = values[:, set_columns]
        present = ~np.isnan(cells)
        kept, renumbered = np.unique(cells[present], return_inverse=True)
        cells[present] = renumbered
        values[:, set_columns] = cells
        return Rows(values, self.sets.take(kept.astype(np.int64)))

    def save(self) -> dict[str, Any]:
        return {"cells": self.values, "sets": self.sets.save()}

    def identity(self, set_columns: Sequence[int]) -> Floats:
        """`values`, with each set replaced by a hash of its members, to compare across tables."""
        if not set_columns:
            return self.values
        hashes = np.append(self.sets.hashes() >> np.uint64(11), np.nan)  # A float holds 53 bits.
        values = self.values.copy()
        for j in set_columns:
            values[:, j] = hashes[np.nan_to_num(values[:, j], nan=-1).astype(np.int64)]
        return values


def read_sets(node: Node, below: int = LARGEST_COUNT) -> SetPool:
    """What `SetPool.save` gave, checked to hold only codes `below` this one."""
    members = node["members"].integers(None, below=below)
    starts = node["starts"].integers(None, below=len(members) + 1)
    covers = len(starts) and starts[0] == 0 and starts[-1] == len(members)
    node["starts"].require(covers and (np.diff(starts) >= 0).all(), "run from 0 to the end")
    falls = np.flatnonzero(np.diff(members) <= 0) + 1
    node["members"].require(np.isin(falls, starts).all(), "ascend within each set")
    return SetPool(starts, members)


def read_codes(node: Node, column: Floats, n_codes: int, what: str) -> Ints:
    """The cells that are not missing, each of which must be a code below `n_codes`."""
    present = column[~np.isnan(column)]
    are_codes = (present >= 0) & (present < n_codes) & (present == np.floor(present))
    node.require(are_codes.all(), f"hold whole numbers from 0 to {n_codes - 1} for {what}")
    return present.astype(np.int64)


def _mix(bits: Array) -> Array:
    """A multiply-xorshift hash, in which every bit of the input moves every bit of the result."""
    for multiplier in (0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93):
        bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(multiplier)
    bits ^= bits >> np.uint64(32)
    return bits


def row_hashes(values: Floats) -> Array:
    """64 bits for each row. Equal rows get equal bits; missing values are equal."""
    salts = _mix(np.arange(1, values.shape[1] + 1, dtype=np.uint64))
    hashes = np.empty(len(values), np.uint64)
    # In such blocks the temporary arrays stay in the cache.
    block_rows = max(1, 2**14 // max(1, values.shape[1]))
    for rows in blocks(len(values), block_rows):
        block = values[rows]
        # Adding 0.0 makes -0.0 into 0.0, and every kind of NaN gets the bits of infinity.
        bits = np.where(np.isnan(block), np.inf, block + 0.0).view(np.uint64)
        hashes[rows] = _mix(bits + salts).sum(axis=1)
    return hashes


def rows_equal(a: Floats, b: Floats) -> Array:
    """Whether row i of `a` equals row i of `b`."""
    equal: Array = ((a == b) | (np.isnan(a) & np.isnan(b))).all(axis=1)
    return equal


def group_equal_rows(values: Floats) -> tuple[Ints, Ints]:
    """`(starts, positions)`: group g is `positions[starts[g]:starts[g + 1]]`, ascending."""
    hashes = row_hashes(values)
    positions = np.argsort(hashes)
    same = np.flatnonzero(np.diff(hashes[positions]) == 0)
    if len(same):  # Only runs of equal hashes need the slow, stable sort.
        tied = np.zeros(len(values), bool)
        tied[same] = True
        tied[same + 1] = True
        ascending = np.sort(positions[tied])
        positions[tied] = ascending[np.argsort(hashes[ascending], kind="stable")]
    begins = np.ones(len(values) + 1, bool)
    begins[same + 1] = ~rows_equal(values[positions[same]], values[positions[same + 1]])
    return np.flatnonzero(begins), positions

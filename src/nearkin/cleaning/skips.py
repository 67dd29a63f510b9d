"""Skip patterns: cells that are missing because their column does not apply to the row.

A survey asks only car owners for their mileage. The others' cells are missing by design.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import bdtrc

from nearkin.cleaning.base import MAX_LEVELS, RARE, SAMPLE_ROWS
from nearkin.cleaning.gaussian import TableModel
from nearkin.runtime.arrays import Bools, Floats, Ints
from nearkin.runtime.messages import first_few, quoted
from nearkin.runtime.state import Node
from nearkin.table.fields import Field


class Skip(NamedTuple):
    """A `column` is skipped in the rows whose `gate` lies within one of these `spans`."""

    column: int
    gate: int
    spans: Floats  # of each, the least and the greatest value

    def applies(self, gates: Floats) -> Bools:
        """For these cells of the gate, whether the column is skipped."""
        lows, highs = self.spans.T
        return np.asarray(((lows <= gates[:, None]) & (gates[:, None] <= highs)).any(axis=1))

    def condition(self, fields: list[Field]) -> str:
        """In words, such as "'owner' is 'no'"."""
        gate = fields[self.gate]
        values = []
        for low, high in self.spans.tolist():
            if low == high:
                text = gate.text_of(low)
                values.append(quoted(text) if isinstance(gate.cell(low), str) else text)
            else:
                values.append(f"{gate.text_of(low)} to {gate.text_of(high)}")
        return f"{quoted(gate.name)} is {first_few(values)}"

    def save(self) -> dict[str, Any]:
        return self._asdict()

    @classmethod
    def load(cls, node: Node, reference: Floats) -> Self:
        last = reference.shape[1] - 1
        gate = node["gate"].integer(0, last)
        spans = node["spans"].floats(None, 2)
        node["spans"].require(np.isin(spans, reference[:, gate]).all(), "be values of the gate")
        return cls(node["column"].integer(0, last), gate, spans)


def find_skips(model: TableModel) -> list[Skip]:
    """The skip patterns, each of which explains a fair share of its column's other gaps."""
    values = model.rows.values[:SAMPLE_ROWS]
    is_unexplained = np.isnan(values)
    covers = [(skip, skip.applies(values[:, skip.gate])) for skip in _candidates(model, values)]
    skips = []
    for skip, is_skipped in sorted(covers, key=lambda each: (each[0].column, -each[1].sum())):
        n_gaps = np.isnan(values[:, skip.column]).sum()
        if np.sum(is_skipped & is_unexplained[:, skip.column]) > RARE * n_gaps:
            is_unexplained[is_skipped, skip.column] = False
            skips.append(skip)
    return skips


def _candidates(model: TableModel, values: Floats) -> Iterator[Skip]:
    """A gate has few values, or is an amount such as an age.

    Rows that merely share a customer or a day are not skipped: what they lack is unknown, but it
    exists.
    """
    fields = model.space.schema.used
    is_missing = np.isnan(values)
    columns = np.flatnonzero(is_missing.any(axis=0)).tolist()
    for gate in model.space.geometry.active.tolist():
        field = fields[gate]
        known = np.flatnonzero(~is_missing[:, gate])
        known = known[np.argsort(values[known, gate])]
        levels, starts, sizes = np.unique(
            values[known, gate], return_index=True, return_counts=True
        )
        has_few = len(levels) <= MAX_LEVELS
        may_be_gate = (has_few or field.is_amount) and not field.is_set and field.form != "date"
        if not may_be_gate or len(levels) < 2:
            continue
        # A run of levels is given by its first and its last.
        single_levels = np.column_stack([np.arange(len(levels))] * 2)
        counts = np.add.reduceat(is_missing[:, columns][known], starts, dtype=np.int64)
        for j, n_missing in zip(columns, counts.T, strict=True):
            runs = single_levels if has_few else _empty_ends(n_missing == sizes)
            n_rows = _run_sums(sizes, runs)
            n_skipped = _run_sums(n_missing, runs)
            # A binomial test, with Bonferroni's correction.
            chance = bdtrc(n_skipped - 1, n_rows, n_missing.sum() / len(known))
            n_tests = len(runs) * len(fields) * len(columns)
            is_skipped = (n_skipped >= (1 - RARE) * n_rows) & (chance * n_tests < RARE**2)
            if is_skipped.any():
                yield Skip(j, gate, levels[runs[is_skipped]])


def _empty_ends(is_empty: Bools) -> Ints:
    """The runs of levels at either end in which no row has a value."""
    inner = np.flatnonzero(~is_empty)
    if not len(inner):
        return np.empty((0, 2), np.int64)
    runs = np.array([[0, inner[0] - 1], [inner[-1] + 1, len(is_empty) - 1]])
    return runs[runs[:, 0] <= runs[:, 1]]


def _run_sums(counts: Ints, runs: Ints) -> Ints:
    running = np.append(0, np.cumsum(counts))
    return np.asarray(running[runs[:, 1] + 1] - running[runs[:, 0]])

"""Derived columns: what the estimate sees beyond a table's own cells. No target plays a part.

A date adds the cycles of the calendar. A text gives way to its label, and adds its topics and its
length. The *expanded* rows hold the table's own columns in their places, and then the added ones,
so a model takes them as any other table.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, cast

import numpy as np

from nearkin.gp.learning import MIN_MEAN_DIFFERENCE
from nearkin.metrics.space import MetricSpace
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.state import Node
from nearkin.supervised.terms import RowsWithTexts, Texts, Vocabulary, texts_of
from nearkin.table.dates import DAY
from nearkin.table.expansion import CYCLES, calendar, is_date
from nearkin.table.fields import Field
from nearkin.table.frames import Table
from nearkin.table.kinds import Categorical, Cyclic, Numeric
from nearkin.table.prose import Text
from nearkin.table.rows import Rows
from nearkin.table.schema import Schema
from nearkin.table.summary import Summary, summarise

# Over a shorter time, a cycle cannot be told from a drift.
_MIN_PERIODS = 1.5
_TRACE = 1e-6
_OTHER_TEXT = "\0other"  # the level of a text that has no label


class _AddedName(NamedTuple):
    """Unlike the name of any user's column."""

    source: int
    part: str | int


@dataclass(frozen=True)
class DerivedColumns:
    """What was derived from a training table.

    Attributes
    ----------
    schema : Schema
        The table's own. Columns go by their positions among its used ones.
    cycles : list
        Pairs of a date's column and a key of `CYCLES`.
    vocabularies : dict
        For each text column that has a weight.
    summaries : list of Summary
        The training values of each expanded column.
    """

    schema: Schema
    cycles: list[tuple[int, str]] = field(default_factory=list)
    vocabularies: dict[int, Vocabulary] = field(default_factory=dict)
    summaries: list[Summary] = field(default_factory=list)

    @classmethod
    def learn(cls, space: MetricSpace, table: Table, rows: Rows) -> tuple[Self, Rows]:
        """From the training table, whose rows come back with their texts."""
        cycles = []
        vocabularies = {}
        texts = {}
        for j in space.weighted_columns.tolist():
            own = space.schema.used[j]
            if isinstance(own, Text):
                vocabularies[j], texts[j] = Vocabulary.learn(own.typed(table[own.name]))
            elif is_date(own):
                cycles += [(j, name) for name in _cycles_of(space.summaries[j].values)]
        rows = _with_texts(rows, texts)
        return cls(space.schema, cycles, vocabularies).summarised(rows), rows

    def with_texts(self, table: Table, rows: Rows) -> Rows:
        """A new table's encoded rows, with their texts."""
        texts = {}
        for j, vocabulary in self.vocabularies.items():
            own = self.schema.used[j]
            (column,) = self.schema.columns_of(table, [own.name], "The model")
            texts[j] = vocabulary.read(own.typed(column))
        return _with_texts(rows, texts)

    @cached_property
    def _text_fields(self) -> dict[int, Text]:
        return {j: own for j, own in enumerate(self.schema.used) if isinstance(own, Text)}

    @cached_property
    def _added(self) -> list[Field]:
        added: list[Field] = []
        for j, name in self.cycles:
            added.append(Cyclic(_AddedName(j, name), period=CYCLES[name]))
        for j, vocabulary in self.vocabularies.items():
            added += [Numeric(_AddedName(j, topic)) for topic in range(len(vocabulary.centre))]
        return added

    @property
    def is_empty(self) -> bool:
        return not self.cycles and not self._text_fields

    @cached_property
    def sources(self) -> Ints:
        """The table's own column behind each expanded one."""
        of_added = [cast(_AddedName, each.name).source for each in self._added]
        return np.array([*range(len(self.schema.used)), *of_added], np.int64)

    def with_labels(self, rows: Rows) -> tuple[Schema, Rows]:
        """The table's own columns and cells, in which each text has become its label."""
        if not self._text_fields:
            return self.schema, rows
        values = rows.values.copy()
        for j, own in self._text_fields.items():
            values[:, j] = own.label_places(values[:, j], rows.sets)
        schema = Schema(self.expanded_schema.fields[: len(self.schema.used)])
        return schema, replace(rows, values=values)

    def expanded(self, rows: Rows) -> Rows:
        if self.is_empty:
            return rows
        cycles = [calendar(rows.values[:, j])[name] for j, name in self.cycles]
        topics = [each.coordinates(texts_of(rows)[j]) for j, each in self.vocabularies.items()]
        values = np.column_stack([self.with_labels(rows)[1].values, *cycles, *topics])
        texts = {}
        for j, each in texts_of(rows).items():
            _, *coordinates = np.flatnonzero(self.sources == j).tolist()
            texts[j] = replace(each, coordinates=tuple(coordinates))
        return _with_texts(Rows(values, rows.sets), texts)

    def summarised(self, rows: Rows) -> Self:
        """With the summaries of these training rows, once expanded."""
        if self.is_empty:
            return self
        return replace(self, summaries=summarise(self.expanded_schema, self.expanded(rows)))

    @cached_property
    def expanded_schema(self) -> Schema:
        fields = list(self.schema.used)
        for j, own in self._text_fields.items():
            fields[j] = Categorical(own.name, levels=(*own.labels.values(), _OTHER_TEXT))
        return Schema((*fields, *self._added))

    @property
    def cycle_columns(self) -> Ints:
        return len(self.schema.used) + np.arange(len(self.cycles))

    def expanded_space(self, space: MetricSpace) -> MetricSpace:
        """The same distance between expanded rows. Cycles have no weight in it."""
        if self.is_empty:
            return space
        weights = space.weights[self.sources]
        weights[self.cycle_columns] = 0
        for j in self._text_fields:
            summary = self.summaries[j]
            has_labels = np.count_nonzero(summary.counts) > 1 or summary.n_missing > 0
            # The label counts as one column, and all the coordinates as another.
            n_coordinates = np.count_nonzero(self.sources == j) - 1
            weights[self.sources == j] /= max(n_coordinates, 1)
            weights[j] = space.weights[j] if has_labels else 0.0
        schema = self.expanded_schema
        by_name = dict(zip(schema.names, weights.tolist(), strict=True))
        return space.for_columns(schema, self.summaries, by_name)

    def pooled(self, amounts: Floats) -> Floats:
        """From an amount for each expanded column to one for each of the table's own.

        A text gets those of its topics. A date does not get those of its cycles, which say nothing
        of how near two dates should be.
        """
        amounts = amounts.copy()
        amounts[self.cycle_columns] = 0
        return np.bincount(self.sources, amounts).astype(np.float64)

    def own_weights(self, weights: Floats, expanded: MetricSpace, space: MetricSpace) -> Floats:
        """From the expanded columns' weights. A text gets the share that its parts had together."""
        own = weights[: len(self.schema.used)].copy()
        shares = self.pooled(weights * np.maximum(expanded.mean_differences, MIN_MEAN_DIFFERENCE))
        for j in self.vocabularies:
            # A useless text keeps a trace of weight, since it still tells one row from another.
            share = max(shares[j], _TRACE * shares.sum())
            own[j] = share / max(space.mean_differences[j], MIN_MEAN_DIFFERENCE)
        return own

    def save(self, rows: Rows) -> dict[str, Any]:
        """With the texts of the training rows."""
        return {
            "cycles": [{"column": j, "cycle": name} for j, name in self.cycles],
            "texts": [
                {"column": j, **each.save(texts_of(rows)[j])}
                for j, each in self.vocabularies.items()
            ],
        }

    @classmethod
    def load(cls, node: Node, schema: Schema, rows: Rows) -> tuple[Self, Rows]:
        last = len(schema.used) - 1
        cycles = []
        for entry in node["cycles"].entries():
            j = entry["column"].integer(0, last)
            entry.require(is_date(schema.used[j]), "be a date's")
            cycles.append((j, entry["cycle"].choice(CYCLES)))
        node["cycles"].require(len(set(cycles)) == len(cycles), "be distinct")
        vocabularies = {}
        texts = {}
        for entry in node["texts"].entries():
            j = entry["column"].integer(0, last)
            entry.require(isinstance(schema.used[j], Text) and j not in texts, "be a text's")
            vocabularies[j], texts[j] = Vocabulary.load(entry, len(rows))
        rows = _with_texts(rows, texts)
        return cls(schema, cycles, vocabularies).summarised(rows), rows


def _with_texts(rows: Rows, texts: dict[int, Texts]) -> Rows:
    return RowsWithTexts(rows.values, rows.sets, texts) if texts else rows


def _cycles_of(dates: Floats) -> list[str]:
    """Those in which these ascending dates differ, and which they go through more than once."""
    found = []
    for name, positions in calendar(dates).items():
        if np.ptp(positions) and dates[-1] - dates[0] >= _MIN_PERIODS * CYCLES[name] * DAY:
            found.append(name)
    return found

"""The target: numbers or classes."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit

from nearkin.runtime.arrays import Array, Floats, Ints
from nearkin.runtime.checks import check_option
from nearkin.table.columns import TIME_FAMILIES, Column, as_label
from nearkin.table.frames import as_column
from nearkin.table.rows import Rows
from nearkin.table.schema import Schema

MAX_CLASSES = 1000
REGRESSION_FEATURES = ("mean", "median")
CLASS_FEATURES = ("mode", "shares")
_MOST_GUESSED_CLASSES = 20
_LARGEST_VALUE = 1e150  # its square is finite


@dataclass(frozen=True)
class Target:
    """Numbers, or positions in `classes`. NaN marks a row without a target."""

    values: Floats
    classes: Array | None = None

    @property
    def n_classes(self) -> int:
        """0 for regression."""
        return 0 if self.classes is None else len(self.classes)

    @property
    def n_outputs(self) -> int:
        return self.n_classes if self.n_classes > 2 else 1

    def outputs(self, rows: Ints) -> Floats:
        """The rows' numbers; an indicator of the second of two classes; or one for each class."""
        column = self.values[rows, None]
        return column if self.n_classes <= 2 else (column == np.arange(self.n_classes)) * 1.0

    def labels(self) -> Array:
        """The target as the user gave it. No row may lack one."""
        return self.values if self.classes is None else self.classes[self.values.astype(np.int64)]

    def take(self, rows: Ints) -> "Target":
        return Target(self.values[rows], self.classes)


def target_column(y: Any, n_rows: int) -> Column:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    column = as_column(y, "y")
    if len(column) != n_rows:
        raise ValueError(f"X has {n_rows} rows but y has {len(column)}. Give one target a row.")
    return column


def read_target(column: Column, target_type: str, features: Collection[str] = ()) -> Target:
    check_option("target_type", target_type, ("auto", "regression", "classification"))
    if unusable := column.families & {"set", *TIME_FAMILIES}:
        raise ValueError(f"The target holds a {min(unusable)}. Convert it to numbers or classes.")
    is_numeric = column.families <= {"number", "boolean"}
    if not is_numeric and len(column.families) > 1:
        raise ValueError("The target mixes text with numbers. Clean it, with None for holes.")
    numbers = column.numbers() if is_numeric else np.zeros(1)
    if np.isnan(numbers).all():
        raise ValueError("Input y contains NaN in every row. At least one row needs a target.")
    if np.nanmax(np.abs(numbers)) > _LARGEST_VALUE:
        raise ValueError("Input y contains infinity or a value too large. Replace or rescale it.")
    if target_type == "auto":
        target_type = _guess_type(column, numbers, features)
    wrong = REGRESSION_FEATURES if target_type == "classification" else CLASS_FEATURES
    if asked := [name for name in features if name in wrong]:
        raise ValueError(
            f"The feature {asked[0]!r} does not suit {target_type}. Use 'mean' and 'median' for "
            "numbers and 'mode' and 'shares' for classes, or set target_type."
        )
    if target_type == "classification":
        return _read_classes(column)
    if not is_numeric:
        raise ValueError(
            f"Regression needs a numeric target, but y holds {column.coded.cells[0]!r}. "
            "Convert it to numbers, or treat it as classes."
        )
    return Target(numbers.copy())


def refuse_copies(schema: Schema, rows: Rows, y: Column, target: Target) -> None:
    """Raise if a column of the distance equals the target in every row that has one."""
    known = np.flatnonzero(~np.isnan(target.values))
    labels = [as_label(label) for label in ([] if target.classes is None else target.classes)]
    numbers = y.numbers() if y.families <= {"number", "boolean"} else np.full(len(y), np.nan)
    for j, field in enumerate(schema.used):
        expected = numbers
        if field.kind in ("categorical", "ordinal"):
            codes = {level: code for code, level in enumerate(field.levels)}
            if labels:
                by_class = np.array([codes.get(label, np.nan) for label in labels])
                expected = by_class[np.nan_to_num(target.values).astype(np.int64)]
            elif codes.get(numbers[known[0]]) == rows.values[known[0], j]:  # the rest is slow
                expected = y.coded.spread(codes.get(cell, np.nan) for cell in y.coded.cells)
            else:
                continue
        elif field.kind not in ("numeric", "boolean", "asymmetric"):
            continue
        if np.array_equal(rows.values[known, j], expected[known]):
            raise ValueError(
                f"Column {field.name!r} equals the target in every row, so each row would be "
                "handed its own answer. Drop that column from X."
            )


def _guess_type(column: Column, numbers: Floats, features: Collection[str]) -> str:
    if column.families != {"number"} or column.is_categorical:
        return "classification"
    if any(name in features for name in REGRESSION_FEATURES):
        return "regression"
    if any(name in features for name in CLASS_FEATURES):
        return "classification"
    present = numbers[~np.isnan(numbers)]
    distinct = np.unique(present)
    if len(distinct) == 2:
        return "classification"
    if len(distinct) == 1 or (distinct % 1).any() or len(present) < 2 * len(distinct):
        return "regression"
    if len(distinct) <= _MOST_GUESSED_CLASSES:
        return "classification"
    if distinct[0] == 0 and distinct[-1] == len(distinct) - 1:
        raise ValueError(
            f"The target holds every whole number from 0 to {len(distinct) - 1}, which could be "
            "counts or class codes. Set target_type to 'regression' or 'classification'."
        )
    return "regression"


def _read_classes(column: Column) -> Target:
    cells = column.coded.cells
    if len(cells) == 1:
        raise ValueError(f"The target has only 1 class, {cells[0]!r}. At least two are needed.")
    if len(cells) > MAX_CLASSES:
        raise ValueError(
            f"The target has {len(cells):,} classes, and the limit is {MAX_CLASSES:,}. If it is a "
            "quantity, convert it to numbers and use regression; if not, merge the rare classes."
        )
    is_text = column.families == {"text"}
    labels = np.array([as_label(cell) for cell in cells], object) if is_text else np.array(cells)
    classes, positions = np.unique(labels, return_inverse=True)
    return Target(column.coded.spread(positions), classes)


_VARIANCE_FLOOR = 0.01  # keeps one surprise among near-certain rows from dominating
_PRIOR_MIX = 0.002
_MOST_CERTAIN = 1 - 1e-6


class Link(NamedTuple):
    """What turns the trend's scores into residuals, and corrected scores into the feature.

    `centre` is the mean of each output, so the prior for classes. `scale` is 0 for classes.
    """

    centre: Floats
    scale: float

    @classmethod
    def of(cls, outputs: Floats, is_classes: bool) -> "Link":
        if is_classes:
            n_classes = max(2, outputs.shape[1])
            return cls((outputs.sum(axis=0) + 1 / n_classes) / (len(outputs) + 1), 0.0)
        if not len(outputs):
            return cls(np.zeros(1), 1.0)
        low, high = outputs.min(), outputs.max()
        if low == high:
            return cls(np.array([low]), 1.0)
        return cls(outputs.mean(axis=0), float((outputs / (high - low)).std() * (high - low)))

    @property
    def is_classes(self) -> bool:
        return self.scale == 0

    def standardised(self, outputs: Floats) -> Floats:
        return outputs if self.is_classes else (outputs - self.centre) / self.scale

    def residuals(self, outputs: Floats, trend: Floats) -> Floats:
        """Of about equal variance everywhere, as kriging assumes."""
        if not self.is_classes:
            return self.standardised(outputs) - trend
        shares = _probabilities(trend)
        return (outputs - shares) * _inverse_deviation(shares)

    def base_and_gain(self, trend: Floats) -> tuple[Floats, Floats]:
        if not self.is_classes:
            return self.centre + self.scale * trend, np.full(trend.shape, self.scale)
        shares = _probabilities(trend)
        return logit(shares), _inverse_deviation(shares)

    def feature(self, scores: Floats) -> Floats:
        """The number; the log-odds of the second class; or each class's log share."""
        return self._logs(_probabilities(scores)) if self.is_classes else scores

    def prior(self) -> Floats:
        return self._logs(self.centre) if self.is_classes else self.centre

    def _logs(self, shares: Floats) -> Floats:
        mixed = shares + _PRIOR_MIX * (self.centre - shares)
        logs: Floats = logit(mixed) if len(self.centre) == 1 else np.log(mixed)
        return logs


def _probabilities(scores: Floats) -> Floats:
    shares: Floats = np.clip(expit(scores), 1 - _MOST_CERTAIN, _MOST_CERTAIN)
    return shares if shares.shape[1] == 1 else shares / np.cumsum(shares, axis=1)[:, -1:]


def _inverse_deviation(shares: Floats) -> Floats:
    return 1 / np.sqrt(shares * (1 - shares) + _VARIANCE_FLOOR)

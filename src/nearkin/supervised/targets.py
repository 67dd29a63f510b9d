"""The target: reading it as numbers or classes, its sample weights, and its loss.

Whole numbers may be either, and the table decides: amounts have an order that similar rows follow,
and class codes have none. A column that merely repeats the target is refused as a target leak.
"""

import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import narwhals as nw
import numpy as np

from nearkin.runtime.arrays import Array, Floats, Ints
from nearkin.runtime.checks import check_option
from nearkin.runtime.messages import InputError, Setting, first_few, warn
from nearkin.table.columns import TIME_FAMILIES, Column, as_label
from nearkin.table.fields import Field
from nearkin.table.frames import Table, as_column
from nearkin.table.levels import Levels
from nearkin.table.rows import Rows
from nearkin.table.schema import Schema, read_target_text

MAX_CLASSES = 1000
REGRESSION_FEATURES = ("mean", "median")
CLASS_FEATURES = ("mode", "shares")
_MAX_CODES = 30  # whole numbers with more values are amounts, unless they leave no gap
_CERTAIN_KAPPA = 0.8  # "almost perfect" agreement, by Landis and Koch (1977)
_EVIDENCE_ROWS = 2000  # the sample on which a column or the target is judged
_MIN_PROBABILITY = 1e-6  # also that of a class which training lacked
_MIN_WEIGHT = 1e-9  # a nugget is divided by it
_MIN_COINCIDENCE = 30  # rows in which a column's labels must follow the classes to be a copy
_MAX_VALUE = 1e150  # its square is finite


@dataclass(frozen=True)
class Target:
    """Numbers, or positions in `classes`. NaN marks a row without a target."""

    values: Floats
    classes: Array | None
    sample_weights: Floats  # positive, with a mean of 1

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
        if self.n_classes <= 2:
            return column
        indicators: Floats = (column == np.arange(self.n_classes)).astype(np.float64)
        return indicators

    def labels(self) -> Array:
        """The target as the user gave it. No row may lack one."""
        return self.values if self.classes is None else self.classes[self.values.astype(np.int64)]

    def take(self, rows: Ints) -> "Target":
        return Target(self.values[rows], self.classes, self.sample_weights[rows])


def row_losses(target: Target, predicted: Floats) -> Floats:
    """Each row's squared error, or the negative log of its class's probability."""
    if not target.n_classes:
        return (target.values - predicted) ** 2
    own = predicted[np.arange(len(predicted)), target.values.astype(np.int64)]
    losses: Floats = -np.log(np.maximum(own, _MIN_PROBABILITY))
    return losses


def loss(target: Target, predicted: Floats) -> float:
    """The root mean squared error, or the log-loss."""
    mean = np.average(row_losses(target, predicted), weights=target.sample_weights)
    return float(mean if target.n_classes else np.sqrt(mean))


def target_column(table: Table, y: Any) -> Column:
    """`y` as a column, whose rows are matched with the table's by position."""
    if y is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    column = as_column(y, "y")
    if len(column) != table.n_rows:
        raise InputError(
            f"X has {table.n_rows} rows but y has {len(column)}. Give one target a row."
        )
    if nw.dependencies.is_pandas_like_series(y) or nw.dependencies.is_pandas_like_dataframe(y):
        index = table.indexed_like(y.copy(deep=False)).index
        # After reset_index on one side only, the labels differ, and positions are what was meant.
        if not index.equals(y.index) and index.is_unique and index.isin(y.index).all():
            warn(
                "y has the index labels of X in another order, but rows are matched by position. "
                "To match them by label, pass y.loc[X.index]."
            )
    return column


def scored_target(table: Table, y: Any, classes: Array | None) -> Any:
    """`y` in the form of a model's predictions: text as numbers, or spelt as the `classes`."""
    column = as_column(y, "y")
    if not column.holds_text:
        return y
    if classes is None:
        return read_target_text(column, table, "regression").numbers()
    levels = Levels(classes.tolist())
    codes, cells = column.coded
    labels = []
    for cell in cells:
        position = levels.find(as_label(cell), loosely=True)
        labels.append(cell if position is None else classes[position])
    labels.append(None)  # for the code of a missing cell
    return np.array(labels, object)[codes].tolist()


def known_targets(table: Table, y: Any, classes: Array | None) -> Floats:
    """As `Target.values`, for a fitted model. NaN stands for a missing one, or an unknown class."""
    column = target_column(table, y)
    if classes is None:
        numbers = read_target_text(column, table, "regression")
        if not _is_numeric(numbers):
            raise InputError("The model predicts numbers, but y holds other values.")
        return numbers.numbers()
    levels = Levels([as_label(each) for each in classes])
    positions = [levels.find(as_label(cell), loosely=True) for cell in column.coded.cells]
    return column.coded.spread(np.nan if each is None else each for each in positions)


def _is_numeric(column: Column) -> bool:
    return column.families <= {"number", "boolean"}


def read_target(column: Column, target_type: str, features: Collection[str], rows: Rows) -> Target:
    """`rows` are the evidence on whether whole numbers are amounts or class codes."""
    check_option("target_type", target_type, ("auto", "regression", "classification"))
    numbers = _checked_numbers(column)
    if target_type == "auto":
        is_classes = _holds_classes(column, numbers, features, rows)
        target_type = "classification" if is_classes else "regression"
    _check_features(features, target_type)
    if target_type == "classification":
        return _read_classes(column)
    if not _is_numeric(column):
        raise InputError(
            f"Regression needs a numeric target, but it holds {column.coded.cells[0]!r}. "
            "Convert it to numbers. For classes, use ",
            Setting("target_type", "classification"),
            ", or in place of a regressor its classifier, such as BlendClassifier.",
        )
    return Target(numbers.copy(), None, np.ones(len(numbers)))


def _checked_numbers(column: Column) -> Floats:
    """The target's numbers, of which text has none. Raises if no model could use the column."""
    if unusable := column.families & {"set", *TIME_FAMILIES}:
        raise InputError(f"The target holds a {min(unusable)}. Convert it to numbers or classes.")
    if not _is_numeric(column):
        if len(column.families) > 1:
            raise InputError(
                "The target mixes text with numbers. Clean it, with None where unknown."
            )
        return np.zeros(0)
    numbers = column.numbers()
    if np.isnan(numbers).all():
        raise InputError("The target is missing (NaN) in every row. At least one row needs one.")
    if np.nanmax(np.abs(numbers)) > _MAX_VALUE:
        raise InputError("The target holds infinity or a value too large. Replace or rescale it.")
    return numbers


def _check_features(features: Collection[str], target_type: str) -> None:
    unsuited = REGRESSION_FEATURES if target_type == "classification" else CLASS_FEATURES
    for name in features:
        if name in unsuited:
            raise InputError(
                f"The feature {name!r} does not suit {target_type}. Use 'mean' and 'median' for "
                "numbers and 'mode' and 'shares' for classes, or set ",
                Setting("target_type"),
                ".",
            )


def weigh_target(target: Target, sample_weight: Any) -> Target:
    """A row of weight 0 counts as one without a target."""
    if sample_weight is None:
        return target
    column = as_column(sample_weight, "sample_weight")
    weights = column.numbers() if _is_numeric(column) else np.zeros(0)
    if len(weights) != len(target.values) or not (np.isfinite(weights) & (weights >= 0)).all():
        raise InputError(
            Setting("sample_weight"),
            f" must hold a finite number, 0 or more, for each of the {len(target.values)} rows.",
        )
    values = np.where(weights > 0, target.values, np.nan)
    if np.isnan(values).all():
        raise InputError(Setting("sample_weight"), " is zero for all rows. Give one a weight.")
    weights = weights / weights.max()
    weights = np.maximum(weights / weights[~np.isnan(values)].mean(), _MIN_WEIGHT)
    return Target(values, target.classes, weights)


def weigh_classes(target: Target, class_weight: Any) -> Target:
    """With each row's weight multiplied by that of its class."""
    if class_weight is None:
        return target
    assert target.classes is not None
    codes = np.nan_to_num(target.values).astype(np.int64)
    weights = np.where(np.isnan(target.values), 0.0, target.sample_weights)
    if isinstance(class_weight, Mapping):
        by_class = _class_weights(class_weight, target.classes)
    elif isinstance(class_weight, str) and class_weight == "balanced":
        by_class = 1 / np.maximum(np.bincount(codes, weights, target.n_classes), _MIN_WEIGHT)
    else:
        raise InputError(
            Setting("class_weight"), f" must be a dict, 'balanced' or None; got {class_weight!r}."
        )
    return weigh_target(target, weights * by_class[codes])


def _class_weights(given: Mapping[Any, Any], classes: Array) -> Floats:
    """1 for a class that is not named. An unknown name is a slip, unless all are named."""
    levels = Levels([as_label(each) for each in classes])
    by_class = np.full(len(classes), np.nan)
    unknown = []
    for label, weight in given.items():
        if not isinstance(weight, Real) or not 0 < float(weight) < np.inf:
            raise InputError(
                Setting("class_weight"), f" needs positive numbers; {label!r} has {weight!r}."
            )
        position = levels.find(as_label(label), loosely=True)
        if position is None:
            unknown.append(label)
        else:
            by_class[position] = weight
    if unknown and np.isnan(by_class).any():
        shown = first_few([repr(as_label(each)) for each in classes])
        raise InputError(
            Setting("class_weight"), f" names {unknown[0]!r}, but the classes are {shown}."
        )
    return np.where(np.isnan(by_class), 1.0, by_class)


def check_target_leak(schema: Schema, rows: Rows, y: Column, target: Target) -> None:
    """Raise if a column of the distance is the target, perhaps rounded, relabelled or with gaps."""
    known = np.flatnonzero(~np.isnan(target.values))
    numbers = y.numbers() if _is_numeric(y) else None
    sample = known[:: max(1, len(known) // _EVIDENCE_ROWS)]
    for field, cells in zip(schema.used, rows.values.T, strict=True):
        if not _is_copy(field, cells, target, numbers, sample):
            continue  # the sample clears almost every column
        if _is_copy(field, cells, target, numbers, known):
            raise InputError(
                f"Column {field.name!r} equals the target, so each row would be handed its own "
                "answer. Drop that column, or leave it out with ",
                Setting("kinds", "ignore", field.name),
                ".",
                column=field.name,
            )


def _is_copy(
    field: Field, cells: Floats, target: Target, numbers: Floats | None, known: Ints
) -> bool:
    """Whether the cells repeat the target in the rows `known`. `numbers` are its own, if any."""
    if field.is_set:
        return False
    both = known[~np.isnan(cells[known])]
    cells = cells[both]
    values = target.values[both]
    has_gaps = len(both) < len(known)
    if has_gaps and (len(both) < max(3, len(known) / 2) or np.ptp(values) == 0):
        return False  # too little is left to tell
    if field.levels:
        labels = values if target.classes is None else target.classes[values.astype(np.int64)]
        pairs = zip(cells.astype(np.int64).tolist(), labels, strict=True)
        if all(field.levels[code] == as_label(label) for code, label in pairs):
            return True
    elif numbers is not None:
        # A few rows may come close by chance.
        tolerance = max(1e-4 * np.ptp(values), _rounding(cells)) if len(both) > 9 else 0.0
        if np.allclose(cells, numbers[both], rtol=1e-6, atol=tolerance):
            return True
    return target.n_classes > 0 and _renames_classes(cells, values)


def _renames_classes(cells: Floats, codes: Floats) -> bool:
    """Whether cells and classes match one to one, in too many rows for a coincidence."""
    n_pairs = len(np.unique(cells + 1j * codes))  # a complex number holds a pair
    classes, counts = np.unique(codes, return_counts=True)
    is_one_to_one = n_pairs > 1 and n_pairs == len(np.unique(cells)) == len(classes)
    n_outside_commonest = len(codes) - counts.max()
    return bool(is_one_to_one and n_outside_commonest >= max(_MIN_COINCIDENCE, 2 * n_pairs))


def _rounding(cells: Floats) -> float:
    """Half a unit of the cells' last decimal. Whole numbers get 0: a count may be a fair cause."""
    for decimals in range(7):
        with np.errstate(over="ignore"):
            is_rounded = (cells == cells.round(decimals)).all()
        if is_rounded:
            return 0.5 / 10.0**decimals if decimals and len(np.unique(cells)) > 9 else 0.0
    return 0.0


def _holds_classes(column: Column, numbers: Floats, features: Collection[str], rows: Rows) -> bool:
    """What `target_type="auto"` decides, by the column's type, the features, and its values."""
    if column.families != {"number"} or column.is_categorical:
        return True
    if any(name in features for name in REGRESSION_FEATURES):
        return False
    if any(name in features for name in CLASS_FEATURES):
        return True
    known = np.flatnonzero(~np.isnan(numbers))
    distinct, codes, counts = np.unique(numbers[known], return_inverse=True, return_counts=True)
    if len(distinct) <= 2:
        return len(distinct) == 2
    has_fractions = (distinct % 1 != 0).any()
    if has_fractions or len(known) < 2 * len(distinct):
        return False
    is_consecutive = np.ptp(distinct) == len(distinct) - 1
    if len(distinct) > (MAX_CLASSES if is_consecutive else _MAX_CODES):
        return False
    is_common = np.isin(codes, np.argsort(-counts, kind="stable")[:_MAX_CODES])
    sample = np.random.default_rng(0).permutation(np.flatnonzero(is_common))[:_EVIDENCE_ROWS]
    return _lacks_order(rows.values[known[sample]], codes[sample], is_consecutive)


def _lacks_order(cells: Floats, codes: Ints, is_consecutive: bool) -> bool:
    """Whether similar rows share their value more often than its place in the order explains.

    Where the target is ordered and its ranks correlate by r among similar rows, its other
    contrasts do so by r cubed or less. Among class codes the ranks are a contrast like any other.
    Codes such as 1, 2, 3 that the columns all but determine are classes too, even if they happen to
    have an order, as species do by size. A count or a rating is rarely so certain.
    """
    joint = _joint_distribution(cells, codes)
    n_contrasts = len(joint) - 1
    if n_contrasts < 2:
        return False
    marginal = joint.sum(axis=0)
    by_chance = marginal @ marginal
    if is_consecutive and (np.trace(joint) - by_chance) / (1 - by_chance) > _CERTAIN_KAPPA:
        return True
    ranks = np.cumsum(marginal) - marginal / 2 - 0.5  # centred mid-ranks
    rank_correlation = ranks @ joint @ ranks / (marginal @ ranks**2)
    # This trace is the sum of the correlations of any full set of orthogonal contrasts.
    total_correlation = np.sum(np.diag(joint) / marginal) - 1
    other_correlation = (total_correlation - rank_correlation) / (n_contrasts - 1)
    rank_correlation = min(max(rank_correlation, 0.0), 1.0)
    noise = 1.5 * (1 - rank_correlation) / np.sqrt(len(codes) * (n_contrasts - 1))
    return bool(other_correlation >= rank_correlation**2.5 + noise - 1e-9)


def _joint_distribution(cells: Floats, codes: Ints) -> Floats:
    """That of the codes of two rows in the same leaves of a small random forest, out of bag."""
    from sklearn.ensemble import RandomForestClassifier  # slow to import, and seldom needed

    # As ranks, numbers of any size fit the forest's float32.
    ranks = np.column_stack([np.unique(column, return_inverse=True)[1] for column in cells.T])
    forest = RandomForestClassifier(24, min_samples_leaf=3, oob_score=True, random_state=0)
    with warnings.catch_warnings(action="ignore"):  # a row of a tiny table may never be out of bag
        shares = np.nan_to_num(forest.fit(ranks, codes).oob_decision_function_)
    indicators = (codes == forest.classes_[:, None]).astype(np.float64)
    counts = indicators @ shares
    joint: Floats = (counts + counts.T) / (2 * counts.sum())
    return joint


def _read_classes(column: Column) -> Target:
    cells = column.coded.cells
    if len(cells) == 1:
        raise InputError(f"The target has only 1 class, {cells[0]!r}. At least two are needed.")
    if len(cells) > MAX_CLASSES:
        raise InputError(
            f"The target has {len(cells):,} classes, and the limit is {MAX_CLASSES:,}. If it is a "
            "quantity, convert it to numbers and use regression; if not, merge the rare classes."
        )
    is_text = column.families == {"text"}
    labels = np.array([as_label(cell) for cell in cells], object) if is_text else np.array(cells)
    classes, positions = np.unique(labels, return_inverse=True)
    return Target(column.coded.spread(positions), classes, np.ones(len(column)))

"""What a user's model is given: one rule, from the model's parameters and the table's types.

A model with a part that is made for tables, such as a `ColumnTransformer` or a class of the user's
own, gets the table as it is. The learners of scikit-learn, LightGBM, XGBoost and CatBoost never do.
They get a *plain frame*, which holds only floats and the categories that they are set to take.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from nearkin.modelling.estimator_parts import (
    BOOSTERS,
    library_of,
    members_of,
    parameters_of,
    parts_of,
    receivers_of,
)
from nearkin.runtime.arrays import Floats
from nearkin.runtime.messages import InputError
from nearkin.supervised.spec import plain_names
from nearkin.supervised.training_set import Inputs, TrainingSet
from nearkin.table.columns import Column, as_label
from nearkin.table.frames import Table, require_column
from nearkin.table.records import cells_of_column

# Parameters that pick the columns to take as categories, by name, by position or with a mask.
_CATEGORY_PARAMETERS = ("cat_features", "text_features", "categorical_features")
# Parameters that say something of each column, and what they say of one that nearkin adds.
_COLUMN_PARAMETERS = {
    "monotone_constraints": 0,
    "monotone_constraint": 0,
    "monotonic_cst": 0,
    "feature_weights": 1,
    "feature_contri": 1,
    "feature_types": "q",
    "categorical_feature": None,
    "ignored_features": None,
    "interaction_constraints": None,
    "interaction_cst": None,
}
# These hand their rows on unchecked, though their tags do not say so.
_WRAPPERS = (GridSearchCV, RandomizedSearchCV, TransformedTargetRegressor, CalibratedClassifierCV)


def reads_tables(estimator: Any) -> bool:
    """Whether some part of it is made for tables, so that it gets the user's own."""
    return any(_is_made_for_tables(part) for part in parts_of(estimator))


def _is_made_for_tables(part: Any) -> bool:
    library = library_of(part)
    if library != "sklearn":
        return library not in BOOSTERS
    if isinstance(part, ColumnTransformer):
        return True
    if isinstance(part, GridSearchCV | RandomizedSearchCV):
        settings = parameters_of(part)
        return _tries_categories(settings.get("param_grid", settings.get("param_distributions")))
    if members_of(part) or not hasattr(part, "transform"):
        return False
    tags = get_tags(part)
    takes_labels = tags.input_tags.categorical or tags.input_tags.string
    return bool((takes_labels and not _is_imputer(part)) or tags.no_validation)


def _tries_categories(grids: Any) -> bool:
    """Whether a search's own candidates say which columns are categories."""
    names = (name for grid in ([grids] if isinstance(grids, dict) else grids) for name in grid)
    return any(name.endswith(_CATEGORY_PARAMETERS) for name in names)


def _is_imputer(part: Any) -> bool:
    return type(part).__module__.startswith("sklearn.impute")


def _takes_gaps(estimator: Any) -> bool:
    members = members_of(estimator)
    if isinstance(estimator, Pipeline):
        refusing = (step for step in members if _is_imputer(step) or not _takes_gaps(step))
        first = next(refusing, None)
        return first is None or _is_imputer(first)
    if members and isinstance(estimator, _WRAPPERS):
        return all(map(_takes_gaps, members))
    return library_of(estimator) in BOOSTERS or bool(get_tags(estimator).input_tags.allow_nan)


def _takes_as_category(part: Any, column: Column) -> bool:
    """Whether it would do so without being told, because of the column's dtype."""
    if not column.is_categorical:
        return False
    settings = parameters_of(part)
    if _is_word(settings.get("categorical_features"), "from_dtype"):
        return bool(len(column.coded.cells) <= settings["max_bins"])
    return library_of(part) == "lightgbm" or bool(settings.get("enable_categorical"))


def _is_word(value: Any, word: str) -> bool:
    return isinstance(value, str) and value == word


def _picked(value: Any, names: list[Hashable], parameter: str) -> list[Hashable]:
    """The columns that a parameter lists, in any of its three ways."""
    if value is None or isinstance(value, str):
        return []
    picks = list(value)
    if picks and all(isinstance(pick, bool | np.bool_) for pick in picks):
        # A longer mask has allowed for the added features.
        picks = np.flatnonzero(picks).tolist()
    found = []
    for pick in picks:
        is_position = isinstance(pick, int | np.integer) and -len(names) <= pick < len(names)
        name = names[pick] if is_position else pick
        require_column(name, names, f"Your model's {parameter}")
        found.append(name)
    return found


@dataclass(frozen=True)
class PlainFrame:
    """How rows become the frame of a learner that is not made for tables.

    Attributes
    ----------
    names : dict
        The training table's columns, each with a name that every booster accepts.
    categories : dict
        The levels of each column that the model takes as a category.
    texts : set
        Those of them that are given as text, for CatBoost's `text_features`.
    has_missing_level : bool
        Whether a missing or new category is one more level, as CatBoost needs.
    encoded : list
        The columns that the model cannot take. If there are any, all but the `categories` are
        replaced by the standardised numbers of `Encoder`.
    fills : dict
        For a model that takes no missing value, what stands for one in new rows.
    """

    names: dict[Hashable, str]
    categories: dict[Hashable, list[str]]
    texts: set[Hashable]
    has_missing_level: bool
    encoded: list[Hashable]
    fills: dict[Hashable, float]

    @classmethod
    def of(cls, estimator: Any, data: TrainingSet) -> "PlainFrame":
        table = data.table
        assert table is not None
        receivers = receivers_of(estimator)
        takes_gaps = _takes_gaps(estimator)
        picked_by: dict[str, set[Hashable]] = {name: set() for name in _CATEGORY_PARAMETERS}
        for settings in map(parameters_of, receivers):
            for parameter, own in picked_by.items():
                own.update(_picked(settings.get(parameter), table.names, parameter))
        picked = set().union(*picked_by.values())

        categories = {}
        encoded = []
        fills = {}
        for name in table.names:
            column = table[name]
            if name in picked or all(_takes_as_category(part, column) for part in receivers):
                categories[name] = sorted(set(_texts(column)))
            elif not _holds_numbers(column) or (column.n_missing and not takes_gaps):
                encoded.append(name)
            elif not takes_gaps:
                fills[name] = float(np.median(column.numbers()))

        written = [name if isinstance(name, str) else f"x{j}" for j, name in enumerate(table.names)]
        names = dict(zip(table.names, plain_names(written), strict=True))
        has_catboost = any(library_of(part) == "catboost" for part in receivers)
        return cls(names, categories, picked_by["text_features"], has_catboost, encoded, fills)

    def frame(self, inputs: Inputs, matrix: Floats | None) -> Any:
        """`matrix` holds the encoded columns and the features, if anything is encoded."""
        table = inputs.table
        assert table is not None
        rows = slice(None) if inputs.positions is None else inputs.positions
        columns = {}
        for (name, plain), own in zip(self.names.items(), table.names, strict=True):
            if name in self.categories:
                columns[plain] = self._category(table[own], name, rows)
            elif matrix is None:
                numbers = _numbers(table[own], name)[rows]
                columns[plain] = np.where(np.isnan(numbers), self.fills.get(name, np.nan), numbers)
        added = inputs.features
        if matrix is not None:
            added = {f"kin_encoded_{j}": values for j, values in enumerate(matrix.T)}
        names = plain_names([*columns, *added])
        return _as_frame(dict(zip(names, [*columns.values(), *added.values()], strict=True)))

    def _category(self, column: Column, name: Hashable, rows: Any) -> Any:
        codes = column.coded.codes[rows]
        if name in self.texts:
            return np.array([*_texts(column), ""], object)[codes]
        known = {level: code for code, level in enumerate(self.categories[name])}
        missing = len(known) if self.has_missing_level else -1
        own = np.array([*(known.get(text, missing) for text in _texts(column)), missing])
        return _pandas().Categorical.from_codes(own[codes], range(max(len(known), missing + 1)))

    def adapt(self, estimator: Any, n_features: int) -> None:
        """Make an unfitted copy's parameters fit the frame, which has so many added features."""
        for part in receivers_of(estimator):
            for parameter, value in parameters_of(part).items():
                if parameter in _CATEGORY_PARAMETERS and not isinstance(value, str | None):
                    picked = _picked(value, list(self.names), parameter)
                    part.set_params(**{parameter: tuple(self.names[name] for name in picked)})
        for part in parts_of(estimator):
            for parameter, value in column_parameters(part).items():
                part.set_params(**{parameter: self._widened(parameter, value, n_features)})

    def _widened(self, parameter: str, value: Any, n_features: int) -> Any:
        if self.encoded:
            raise InputError(
                f"Your model's {parameter} refers to the table's columns, but the model cannot "
                f"take {self.encoded[0]!r} as it is, so it would get other columns. Turn that one "
                "into numbers without missing values, or drop it.",
                column=self.encoded[0],
            )
        if isinstance(value, dict):
            return {self.names.get(name, name): each for name, each in value.items()}
        neutral = _COLUMN_PARAMETERS[parameter]
        if neutral is None:
            return self._renamed(value)
        if isinstance(value, str) and ":" not in value:  # such as "(1,0,-1)"
            last = len(value.rstrip(",)] "))
            is_full = value[:last].count(",") + 1 == len(self.names)
            return value[:last] + f",{neutral}" * n_features + value[last:] if is_full else value
        if isinstance(value, str) or len(value) != len(self.names):
            return value
        widened = [*value, *[neutral] * n_features]
        return tuple(widened) if isinstance(value, tuple) else widened

    def _renamed(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(self._renamed, value))
        return self.names.get(value, value) if isinstance(value, str) else value


def column_parameters(part: Any) -> dict[str, Any]:
    """Those of its parameters that refer to columns. A word such as "pairwise" refers to none."""
    found = {}
    for name, value in parameters_of(part).items():
        is_word = isinstance(value, str) and not any(map(str.isdigit, value))
        if name in _COLUMN_PARAMETERS and value is not None and not is_word:
            found[name] = value
    return found


def _texts(column: Column) -> list[str]:
    return [str(as_label(cell)) for cell in column.coded.cells]


def _holds_numbers(column: Column) -> bool:
    return column.families <= {"number", "boolean"} and not column.is_categorical


def _numbers(column: Column, name: Hashable) -> Floats:
    if not column.families <= {"number", "boolean"}:
        raise InputError(
            f"Your model was fitted on numbers in {name!r}, which now holds "
            f"{column.example_outside('number', 'boolean')!r}. Convert it.",
            column=name,
        )
    return column.numbers()


def _pandas() -> Any:
    try:
        return import_module("pandas")
    except ImportError:
        raise ImportError("Your model takes categories only from pandas. Install it.") from None


def _as_frame(columns: dict[str, Any]) -> Any:
    """In pandas, which keeps the names and which all four libraries read; else as an array."""
    are_floats = all(getattr(each, "dtype", None) == np.float64 for each in columns.values())
    if are_floats and find_spec("pandas") is None:
        return np.column_stack(list(columns.values()))
    return _pandas().DataFrame(columns)


def for_booster(X: Any) -> Any:
    """A Polars or Arrow table in pandas. A booster ends the process on a column it cannot read."""
    is_foreign = type(X).__module__.partition(".")[0] in ("polars", "pyarrow")
    if not is_foreign:
        return X
    table = Table(X)
    return _as_frame({str(name): _for_pandas(table[name]) for name in table.names})


def _for_pandas(column: Column) -> Iterable[Any]:
    if column.is_categorical:
        return _pandas().Categorical(cells_of_column(column))  # type: ignore[no-any-return]
    return column.numbers() if _holds_numbers(column) else cells_of_column(column)

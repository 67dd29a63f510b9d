"""What the features and the predictors share: from the user's parameters to a learned model."""

from collections.abc import Hashable
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from nearkin.metrics.base import Metric
from nearkin.metrics.estimator import MetricEstimator, own_metric, with_space
from nearkin.runtime.arrays import Array
from nearkin.runtime.checks import check_count, check_option
from nearkin.runtime.messages import InputError, Setting, warn
from nearkin.runtime.state import Node, read_name, write_value
from nearkin.runtime.threads import check_jobs
from nearkin.supervised.entities import find_entity_column
from nearkin.supervised.links import TARGET_SCALES
from nearkin.supervised.model import NeighborModel
from nearkin.supervised.saved import load_model, save_model
from nearkin.supervised.settings import Runner, Settings
from nearkin.supervised.spec import FeatureSpec
from nearkin.supervised.targets import weigh_target
from nearkin.supervised.training_set import Inputs, TableReading, TrainingSet, read_times
from nearkin.supervised.wild_targets import warn_of_wild_rows
from nearkin.table.columns import Column
from nearkin.table.estimator import ColumnMaker
from nearkin.table.fields import Field
from nearkin.table.frames import Table
from nearkin.table.rows import Rows
from nearkin.table.schema import Schema

_MIN_CHECKED_ROWS = 10


class NeighborEstimator(MetricEstimator, ColumnMaker):
    """An estimator that learns from its training rows' targets. All that it learns is `model_`."""

    weights: str
    target_type: str
    target_scale = "auto"  # a classifier has no such parameter
    cv: int
    group_column: Hashable | None
    time_column: Hashable | None
    random_state: Any
    n_jobs: int | None
    verbose: bool
    model_: NeighborModel

    # From the parameters to a fit

    def _spec(self) -> FeatureSpec:
        return FeatureSpec.of("estimate", 1)

    def _check_parameters(self) -> None:
        check_option("weights", self.weights, ("learn", "metric"))
        check_count("cv", self.cv, least=2)
        check_option("target_scale", self.target_scale, TARGET_SCALES)
        check_jobs(self.n_jobs)

    def own_metric(self) -> Metric:
        """An unfitted copy of `metric`, as this estimator uses it."""
        ignored = [] if self.group_column is None else [self.group_column]
        return own_metric(self.metric, supervised=True, ignore=ignored)

    def _reading(self) -> TableReading:
        self._check_parameters()
        features = self._spec().features
        metric = self.own_metric()
        declared = getattr(self.metric, "kinds", None) or {}
        return TableReading(
            metric=metric,
            target_type=self.target_type,
            features=features,
            group_column=self.group_column,
            group_kind=None if self.group_column is None else declared.get(self.group_column),
            time_column=self.time_column,
        )

    def training_set(
        self, table: Table, y: Any, groups: Any, sample_weight: Any, *, complete: bool = False
    ) -> TrainingSet:
        """The checked and encoded input, before anything is learned from its target.

        By scikit-learn's rules a predictor needs a `complete` target, with a value in every row.
        It hands out no features, so its rows are also linked into records by their targets.
        """
        if complete and isinstance(y, np.ndarray) and y.ndim == 2:
            y = column_or_1d(y, warn=True)
        data = self._reading().training_set(table, y, groups)
        if complete:
            is_missing = np.isnan(data.target.values)
            if is_missing.any():
                raise InputError(
                    f"Input y contains NaN, in row {is_missing.argmax()}. Drop such rows."
                )
            classes = data.target.classes
            if classes is not None and classes.dtype.kind == "f":
                check_classification_targets(classes)  # refuses fractions
            data = data.linked_by_target()
        return replace(data, target=weigh_target(data.target, sample_weight))

    def fit_settings(self, executor: Executor | None = None) -> Settings:
        """The parameters of one fit. Each call draws a seed from `random_state`."""
        return Settings(
            spec=self._spec(),
            learns_weights=self.weights == "learn",
            target_scale=self.target_scale,
            cv=self.cv,
            seed=int(check_random_state(self.random_state).randint(2**31)),
            runner=Runner(self.n_jobs, self.verbose, executor),
        )

    # The fitted state

    def _set_model(self, model: NeighborModel, metric: Metric | None = None) -> None:
        """Make a finished model this estimator's own. A loaded one comes with its `metric`."""
        self.forget_fit()
        self.model_ = model
        self.set_metric(metric or with_space(self.own_metric(), model.data.space))
        self.wild_rows_ = model.folds.wild_rows
        self.entity_column_: Hashable | None = None
        if model.data.target.classes is not None:
            self.classes_ = model.data.target.classes
        else:
            is_log = model.learned[model.folds.full_split].origin is not None
            self.target_scale_ = "log" if is_log else "linear"

    def _report_findings(self, data: TrainingSet, labels: Array | None = None) -> None:
        """Name the wild rows, and any column of entities, of which only the user knows more."""
        warn_of_wild_rows(data, self.wild_rows_, labels)
        j = find_entity_column(data.take(data.labelled_except(self.wild_rows_)))
        if j is None:
            return
        self.entity_column_ = data.space.used_names[j]
        warn(
            f"Rows with the same {self.entity_column_!r} have similar targets, so the gain "
            "holds for its known values only. If later rows have new ones, use ",
            Setting("group_column", self.entity_column_),
            ".",
            column=self.entity_column_,
        )

    def save_state(self) -> dict[str, Any]:
        state = save_model(self.model_, self.metric_)
        return state | {"entity_column": write_value(self.entity_column_)}

    def load_state(self, node: Node) -> None:
        self._set_model(*load_model(node, self.time_column))
        self.entity_column_ = read_name(node["entity_column"])
        names = [None, *self.metric_.space_.used_names]
        node["entity_column"].require(self.entity_column_ in names, "be a used column")

    # New rows

    def read_inputs(self, table: Table) -> Inputs:
        """A table's encoded rows, with their times if the model has any."""
        rows = self.encode_rows(table)
        rows = self.model_.data.derived.with_texts(table, rows)
        self._check_entities(rows)
        time_field = self.model_.folds.time_field
        if time_field is None:
            return Inputs(rows=rows, table=table)
        times = read_times(time_field, self._column(table, self.time_column))
        return Inputs(rows=rows, times=times, table=table)

    def _check_entities(self, rows: Rows) -> None:
        name = self.entity_column_
        if name is None or len(rows) < _MIN_CHECKED_ROWS:
            return
        shared = self.model_.shared
        j = shared.data.space.used_names.index(name)
        _, labelled = shared.data.derived.with_labels(rows)
        cells = labelled.values[:, j]
        summary = shared.expanded.space.summaries[j]
        known = summary.values[summary.counts > 0]
        is_new = known.take(np.searchsorted(known, cells), mode="clip") != cells
        if is_new.mean() > 0.5:
            warn(
                f"Most values of {name!r} are new, but the model learned to rely on known ones, "
                "and will do worse than it seemed to. Fit it again with ",
                Setting("group_column", name),
                ".",
                column=name,
            )

    def _column(self, table: Table, name: Hashable) -> Column:
        return self.metric_.space_.schema.columns_of(table, [name], type(self).__name__)[0]

    def input_schema(self) -> Schema:
        fields = {field.name: field for field in self.metric_.space_.schema.used}
        roles = {}
        for role, (name, field) in self._role_columns().items():
            if name is not None and field is not None:
                fields[name] = field
                roles[role] = name
        return Schema(tuple(fields.values()), roles)

    def _role_columns(self) -> dict[str, tuple[Hashable, Field | None]]:
        """The name and the field of each column that decides what a new row may see."""
        return {"time": (self.time_column, self.model_.folds.time_field)}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

"""A target within each cluster, in words, for `describe`, the command and the report alike."""

from typing import Any

import numpy as np

from nearkin.cluster.conditions import in_own_units, readable
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.checks import check_option
from nearkin.runtime.messages import InputError, Setting, figure
from nearkin.table.columns import TIME_FAMILIES
from nearkin.table.fields import Field, Kind
from nearkin.table.frames import as_column
from nearkin.table.schema import learn_field

_MAX_CODES = 12  # more whole numbers than this are taken for amounts
_MAX_NAMED = 3  # classes in one summary


def summarise_target(
    target: Any, labels: Ints, target_type: str = "auto", kind: Kind | None = None
) -> list[str]:
    """Each cluster's class shares, mean or median date, beside the same for all rows.

    `kind` says how the target's cells are read, if that is known.
    """
    check_option("target_type", target_type, ("auto", "regression", "classification"))
    field, values = _read_target(target, len(labels), kind)
    is_known = ~np.isnan(values)
    known = values[is_known]
    known_labels = labels[is_known]
    has_shares = _holds_classes(field, known, target_type)
    # The shares of a few values would not show whether a count is high or low.
    may_be_amounts = (
        field.is_amount and target_type == "auto" and len(np.unique(known)) > _MAX_NAMED
    )

    def summarise(own: Floats) -> str:
        if not len(own):
            return "missing"
        if not has_shares:
            return _average(field, own, known)
        shares = _class_shares(field, own, known)
        return f"{shares}; as amounts, {_average(field, own, known)}" if may_be_amounts else shares

    return [summarise(known[known_labels == cluster]) for cluster in range(labels.max() + 1)]


def _read_target(target: Any, n_rows: int, kind: Kind | None) -> tuple[Field, Floats]:
    column = as_column(target, "target")
    if len(column) != n_rows:
        raise InputError(
            f"The table has {n_rows:,} rows but the ",
            Setting("target"),
            f" has {len(column):,}. Give one value a training row.",
        )
    field = learn_field(column, kind)
    if field.is_set:
        field = learn_field(column, "categorical")
    values = field.encode(column, {}, []) if field.is_used else np.full(n_rows, np.nan)
    return field, values


def _holds_classes(field: Field, values: Floats, target_type: str) -> bool:
    """A few whole numbers that repeat may be codes or amounts, and only shares are true of both."""
    if target_type == "classification" or not len(values):
        return True
    if field.family in TIME_FAMILIES:
        return False
    if field.family != "number":
        if target_type == "regression":
            raise InputError(
                Setting("target_type", "regression"),
                " needs a target of numbers. Convert it, or leave that out.",
            )
        return True
    if field.levels or field.period:  # the mean of 23 and 1 o'clock is not noon
        return True
    distinct = np.unique(values)
    are_few = len(distinct) <= min(_MAX_CODES, len(values) / 2)
    return target_type == "auto" and are_few and not (distinct % 1).any()


def _class_shares(field: Field, own: Floats, overall: Floats) -> str:
    classes, counts = np.unique(overall, return_counts=True)
    overall_shares = counts / len(overall)
    shares = np.bincount(np.searchsorted(classes, own), minlength=len(classes)) / len(own)
    parts = []
    for j in _classes_to_name(shares, overall_shares):
        name = readable(in_own_units(field, classes[j]))
        if not name[0].isalpha():  # "40% 10" would read as two figures
            name = f"are {name}"
        parts.append(f"{_share_text(shares[j])} {name} (overall {_share_text(overall_shares[j])})")
    return ", ".join(parts)


def _classes_to_name(shares: Floats, overall_shares: Floats) -> list[int]:
    """Of two classes, the one that is rarer overall, so that all clusters give the same rate.

    Of more, the cluster's commonest, then those most in excess, then the next commonest.
    """
    if len(shares) == 2:
        return [0 if overall_shares[0] < overall_shares[1] else 1]
    excess = (shares - overall_shares).clip(0)
    excess[shares.argmax()] = np.inf
    ranked = np.lexsort((-shares, -excess))
    named = ranked[shares[ranked] > 0][:_MAX_NAMED]
    return sorted(named.tolist(), key=lambda j: -shares[j])


def _share_text(share: float) -> str:
    """Two digits, so that a rare class keeps its rate. It never rounds to none or to all."""
    if 0.995 <= share < 1:
        return ">99%"
    digits = np.format_float_positional(100 * share, 2, fractional=False, trim="-")
    return f"{digits}%"


def _average(field: Field, own: Floats, overall: Floats) -> str:
    if field.family in TIME_FAMILIES:
        return f"median {_median_text(field, own)} (overall {_median_text(field, overall)})"
    return f"mean {_mean_text(field, own)} (overall {_mean_text(field, overall)})"


def _mean_text(field: Field, values: Floats) -> str:
    if field.notation.unit == "%":  # read as fractions
        return f"{figure(100 * values.mean(), 4)}%"
    return figure(values.mean(), 4)


def _median_text(field: Field, values: Floats) -> str:
    return str(in_own_units(field, np.quantile(values, 0.5, method="lower")))

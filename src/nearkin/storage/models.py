"""`save` and `load`."""

import json
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

from sklearn.utils.validation import check_is_fitted

from nearkin.storage import archive
from nearkin.storage.archive import ModelFileError
from nearkin.storage.migration import upgrade
from nearkin.table.estimator import SAVED_TYPES, TableEstimator
from nearkin.table.parameters import read_fitted, write_unfitted

# Beside the checks' own: a number too large for its array, and JSON nested without end.
_FAULTS = (ValueError, ArithmeticError, RecursionError)


def save(
    estimator: Any, path: str | PathLike[str], *, extras: dict[str, Any] | None = None
) -> None:
    """Write a fitted metric or estimator to one file, which every later release can load.

    The file contains training rows and targets, so guard it as you do the table. An existing file
    is replaced in one step, and is left as it was if anything fails.

    Parameters
    ----------
    estimator : fitted metric or estimator of nearkin
    path : str or path
    extras : dict, optional
        Anything that JSON can hold, to get back from `nearkin.storage.load_with_extras`.

    Raises
    ------
    TypeError
        If the estimator is, or holds, a function or an estimator that is not nearkin's.
    sklearn.exceptions.NotFittedError
        If it has not been fitted.

    Examples
    --------
    >>> import tempfile
    >>> import nearkin as nk
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     nk.save(nk.Gower(scale="rank").fit([[1], [5]]), f"{folder}/metric.kin")
    ...     nk.load(f"{folder}/metric.kin")
    Gower(scale='rank')
    """
    if isinstance(estimator, str | PathLike):
        raise TypeError("The estimator comes first, and then the path: save(estimator, path).")
    _import_until(vars(type(estimator)).get("saved_as"))
    model = write_unfitted(estimator)
    check_is_fitted(estimator, msg="This %(name)s is not fitted. Call fit, and then save it.")
    extras = _plain_json({} if extras is None else extras)
    try:
        model["learned"] = estimator.save_state()
        members = archive.pack({"model": model, "extras": extras})
        # Better to fail now, while the estimator exists, than in a year's time.
        _build(members, archive.FORMAT)
    except _FAULTS as error:
        raise ValueError(
            f"This {type(estimator).__name__} was not saved, because it would not load: {error}. "
            "If it was changed after fit, fit it again."
        ) from error
    archive.write(members, Path(path))


def load(path: str | PathLike[str]) -> Any:
    """Read what `save` wrote. No code from the file is run, and all of it is checked before use.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    estimator
        Fitted, and with the same output as the one that was saved.

    Raises
    ------
    nearkin.storage.ModelFileError
        A `ValueError`, if the file is damaged, is no model, or needs a newer release.
    """
    return load_with_extras(path)[0]


def load_with_extras(path: str | PathLike[str]) -> tuple[Any, dict[str, Any]]:
    """As `load`, with the dict that was saved beside the estimator.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    estimator
    extras : dict
        Empty if there were none. What it holds is for the caller to check.
    """
    try:
        return _build(*archive.read(Path(path)))
    except ModelFileError:
        raise
    except _FAULTS as error:
        raise ModelFileError(
            f"{path} is damaged: {str(error).rstrip('.')}. Copy it again from where it was saved, "
            "or fit and save the model anew."
        ) from error


def _build(members: archive.Members, format_: int) -> tuple[Any, dict[str, Any]]:
    document = archive.unpack(members)
    if format_ == 1:
        upgrade(document)
    _import_until(document["model"]["type"].of(str))
    return read_fitted(document["model"], TableEstimator), document["extras"].of(dict)


def _import_until(saved_as: str | None) -> None:
    """A class enters `SAVED_TYPES` when it is imported. The exports list the slowest ones last."""
    package = import_module("nearkin")
    for name in package.__all__:
        if {saved_as, "gower", "cosine-jaccard"} <= SAVED_TYPES.keys():
            return
        getattr(package, name)


def _plain_json(extras: Any) -> Any:
    if not isinstance(extras, dict):
        raise TypeError(f"extras must be a dict; got {extras!r:.80}.")
    try:
        json.dumps(extras, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise type(error)(f"extras must hold only what JSON can. {error}.") from error
    return extras

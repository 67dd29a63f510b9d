"""Save a fitted estimator to a file, and load it again."""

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

# The checks raise ValueError. The others come from a huge number and from deeply nested JSON.
_CONTENT_ERRORS = (ValueError, ArithmeticError, RecursionError)


def save(
    estimator: Any, path: str | PathLike[str], *, extras: dict[str, Any] | None = None
) -> None:
    """Write a fitted metric or estimator to one file, which every later release can load.

    The file contains training rows and targets, so guard it as you do the table. An existing file
    is replaced in one step, and is left as it was if anything fails.

    Parameters
    ----------
    estimator : estimator
        A fitted metric or estimator of nearkin.
    path : str or path-like
        The file to write. Any name will do, in a folder that exists.
    extras : dict, optional
        Anything that JSON can hold, to get back from `nearkin.storage.load_with_extras`.

    Raises
    ------
    TypeError
        If the estimator is, or holds, a function or an estimator that is not nearkin's.
    sklearn.exceptions.NotFittedError
        If it has not been fitted.
    ValueError
        If it was changed after `fit`, so that the file would not load.

    See Also
    --------
    load : Read the estimator back.
    nearkin.storage.load_with_extras : Read it back with its extras.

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
    if extras is None:
        extras = {}
    _check_extras(extras)
    try:
        model["learned"] = estimator.save_state()
        members = archive.pack({"model": model, "extras": extras})
        # A trial load finds a fault now, while the user can still fit the estimator again.
        _build(members, archive.FORMAT)
    except _CONTENT_ERRORS as error:
        raise ValueError(
            f"This {type(estimator).__name__} was not saved, because it would not load: {error}. "
            "If it was changed after fit, fit it again."
        ) from error
    archive.write(members, Path(path))


def load(path: str | PathLike[str]) -> Any:
    """Read a fitted metric or estimator from a file that `save` wrote.

    No code from the file is run, and all of it is checked before use. Files of every earlier
    release can be read.

    Parameters
    ----------
    path : str or path-like
        A file from `save`, or from a command's ``--save``.

    Returns
    -------
    estimator
        Fitted, and with the same output as the one that was saved.

    Raises
    ------
    nearkin.storage.ModelFileError
        A `ValueError`, if the file is damaged, is no model, or needs a newer release.

    See Also
    --------
    save : Write such a file.
    nearkin.storage.load_with_extras : Also get the extras that were saved with the estimator.

    Examples
    --------
    >>> import tempfile
    >>> import nearkin as nk
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     nk.save(nk.Gower(scale="range").fit([[1], [5]]), f"{folder}/metric.kin")
    ...     metric = nk.load(f"{folder}/metric.kin")
    >>> metric.pairwise([[1], [2]]).tolist()
    [[0.0, 0.25], [0.25, 0.0]]
    """
    estimator, _ = load_with_extras(path)
    return estimator


def load_with_extras(path: str | PathLike[str]) -> tuple[Any, dict[str, Any]]:
    """Read a fitted metric or estimator, and the dict that was saved beside it.

    Parameters
    ----------
    path : str or path-like
        A file from `nearkin.save`, or from a command's ``--save``.

    Returns
    -------
    estimator : estimator
        As from `nearkin.load`.
    extras : dict
        Empty if there were none. What it holds is for the caller to check.

    Raises
    ------
    ModelFileError
        A `ValueError`, if the file is damaged, is no model, or needs a newer release.

    See Also
    --------
    nearkin.save : Write an estimator and its extras.
    nearkin.load : Read the estimator alone.

    Examples
    --------
    >>> import tempfile
    >>> import nearkin as nk
    >>> from nearkin.storage import load_with_extras
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     nk.save(nk.Gower().fit([[1], [5]]), f"{folder}/metric.kin", extras={"rows": 2})
    ...     load_with_extras(f"{folder}/metric.kin")
    (Gower(), {'rows': 2})
    """
    try:
        members, format_ = archive.read(Path(path))
        return _build(members, format_)
    except ModelFileError:
        raise
    except _CONTENT_ERRORS as error:
        raise ModelFileError(
            f"{path} is damaged: {str(error).rstrip('.')}. Copy it again from where it was saved, "
            "or fit and save the model anew."
        ) from error


def _build(members: archive.Members, format_: int) -> tuple[Any, dict[str, Any]]:
    document = archive.unpack(members)
    upgrade(document, format_)
    _import_until(document["model"]["type"].of(str))
    estimator = read_fitted(document["model"], TableEstimator)
    return estimator, document["extras"].of(dict)


def _import_until(saved_as: str | None) -> None:
    """Import nearkin's exports until this type and both metrics are in `SAVED_TYPES`.

    A class enters `SAVED_TYPES` when it is imported. The exports list the slowest imports last,
    so stopping early saves time.
    """
    needed = {saved_as, "gower", "cosine-jaccard"}
    package = import_module("nearkin")
    for name in package.__all__:
        if needed <= SAVED_TYPES.keys():
            return
        getattr(package, name)


def _check_extras(extras: Any) -> None:
    if not isinstance(extras, dict):
        raise TypeError(f"extras must be a dict; got {extras!r:.80}.")
    try:
        json.dumps(extras, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise type(error)(f"extras must hold only what JSON can. {error}.") from error

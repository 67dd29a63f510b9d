"""Every public object has a whole numpydoc docstring, written out where an editor finds it."""

import ast
import inspect
import re
from importlib import import_module

import pytest
from numpydoc.docscrape import NumpyDocString
from numpydoc.validate import validate

import nearkin as nk

MODULES = ("nearkin", "nearkin.datasets", "nearkin.distributed", "nearkin.storage")
OBJECTS = {
    f"{module}.{name}": getattr(import_module(module), name)
    for module in MODULES
    for name in import_module(module).__all__
    if callable(getattr(import_module(module), name))
}
# What the packages call on each other's estimators. Users have no need of these, so the API
# reference leaves them out too.
HOOKS = {
    "check_method",
    "compute_columns",
    "encode_rows",
    "fit_encoded",
    "fit_estimate",
    "fit_settings",
    "fit_training_set",
    "fitted_as",
    "forget_fit",
    "input_names",
    "input_schema",
    "learn_embedder",
    "load_estimate",
    "load_state",
    "own_metric",
    "read_inputs",
    "rows_together",
    "save_state",
    "set_estimate",
    "set_metric",
    "training_set",
}
METHODS = [
    f"{path}.{name}"
    for path, cls in OBJECTS.items()
    if inspect.isclass(cls) and not issubclass(cls, Exception)
    for name, member in inspect.getmembers(cls, callable)
    if not name.startswith("_") and name not in HOOKS and member.__module__.startswith("nearkin.")
]
# numpydoc's checks of mere layout: where the quotes stand, a longer summary, a summary that starts
# with a verb, a sentence for a returned value, and a full stop or capital beside code.
LAYOUT = {"GL01", "ES01", "SS05", "RT03", "RT04", "RT05", "PR08", "SA03"}


def faults(path, allowed):
    return [error for error in validate(path)["errors"] if error[0] not in allowed]


@pytest.mark.parametrize("path", OBJECTS)
def test_object(path):
    assert not faults(path, LAYOUT)
    (definition,) = ast.parse(inspect.getsource(OBJECTS[path])).body
    assert ast.get_docstring(definition) == inspect.getdoc(OBJECTS[path])


@pytest.mark.parametrize("path", METHODS)
def test_method(path):
    """The example and the related objects stand with the class."""
    assert not faults(path, LAYOUT | {"SA01", "EX01"})


@pytest.mark.parametrize("name", [name for name in nk.__all__ if hasattr(getattr(nk, name), "fit")])
def test_an_estimator_names_its_attributes_and_its_method(name):
    sections = NumpyDocString(inspect.getdoc(getattr(nk, name)))
    assert sections["Attributes"]
    assert all(each.desc for each in sections["Attributes"])
    assert re.search(r"\b(19|20)\d\d\b", " ".join(sections["References"]))

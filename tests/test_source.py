"""Rules for the source as a whole."""

import ast
import inspect
import re
from pathlib import Path

import pytest

import nearkin as nk
import nearkin.distributed

SOURCE = Path(nk.__file__).parent
# A package may import those of earlier layers.
LAYERS = [
    {"runtime"},
    {"table"},
    {"metrics"},
    {"search"},
    {"gp", "embedding"},
    {"supervised", "cluster", "cleaning"},
    {"modelling"},
    {"storage", "datasets"},
    {"files"},
    {"distributed", "reporting"},
    {"cli"},
]
PUBLIC = [
    *(getattr(nk, name) for name in nk.__all__ if not name.endswith(("sets", "Error", "Warning"))),
    *(getattr(nk.datasets, name) for name in nk.datasets.__all__),
    *(getattr(nearkin.distributed, name) for name in nearkin.distributed.__all__),
]
METHODS = re.compile(
    r"fit|fit_transform|fit_predict|transform|predict\w*|pairwise|paired|explain|faithfulness"
    r"|\w*neighbors(_graph)?|get_feature_names_out"
)


def imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{path} has a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for top, *rest in ((prefix + each.name).split(".") for each in node.names):
                if top == "nearkin" and rest != ["__version__"]:
                    yield rest[0] if rest else top


@pytest.mark.parametrize("package", sorted(p.parent.name for p in SOURCE.glob("*/__init__.py")))
def test_imports_point_one_way(package):
    (layer,) = (i for i, names in enumerate(LAYERS) if package in names)
    allowed = {package}.union(*LAYERS[:layer])
    for path in (SOURCE / package).rglob("*.py"):
        assert set(imported_packages(path)) <= allowed, path


def undocumented(function):
    """The parameters that the numpydoc section lacks."""
    section = inspect.getdoc(function).partition("Parameters\n----------\n")[2]
    heads = re.findall(r"^(\w[\w, ]*?)(?: :.*)?$", section, re.MULTILINE)
    named = {name for head in heads for name in head.split(", ")}
    return set(inspect.signature(function).parameters) - named - {"self"}


@pytest.mark.parametrize("public", PUBLIC, ids=lambda each: each.__name__)
def test_every_public_parameter_is_documented(public):
    assert not undocumented(public)
    for name, method in inspect.getmembers(public, inspect.isfunction):
        if METHODS.fullmatch(name) and method.__module__.startswith("nearkin."):
            assert not undocumented(method), name

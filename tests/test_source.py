"""Packages import only those of earlier layers."""

import ast
from pathlib import Path

import pytest

import nearkin as nk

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
    {"distributed", "reporting", "precompiling"},
    {"cli"},
]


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

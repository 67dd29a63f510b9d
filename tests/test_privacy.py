"""No package uses another's private members."""

import ast
import inspect
from importlib import import_module
from pathlib import Path

import pytest

import nearkin as nk

SOURCE = Path(nk.__file__).parent
PACKAGES = sorted(path.parent.name for path in SOURCE.glob("*/__init__.py"))


def is_private(name):
    """Not dunder names, nor the public members of a named tuple."""
    is_public = name.startswith("__") or name in ("_", "_asdict", "_fields", "_replace")
    return name.startswith("_") and not is_public


def is_own_object(node):
    return ast.unparse(node) in ("self", "cls", "super()")


def defined_names(tree):
    """The members of a module's classes, and its own functions and constants."""
    names = set()
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(value=owner, ctx=ast.Store()) if is_own_object(owner):
                names.add(node.attr)
            case ast.ClassDef() | ast.Module():
                for statement in node.body:
                    match statement:
                        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                            names.add(name)
                        case ast.AnnAssign(target=ast.Name(id=name)):
                            names.add(name)
                        case ast.Assign(targets=[ast.Name(id=name)]):
                            names.add(name)
    return names


def foreign_uses(package, tree, own, foreign):
    """Each line and private name that belongs to another package, or that may."""
    for node in ast.walk(tree):
        match node:
            case ast.ImportFrom(module=module) if module.split(".")[:2] != ["nearkin", package]:
                suspects = [each.name for each in node.names if module.startswith("nearkin")]
            case ast.Attribute(value=owner, attr=name) if is_own_object(owner):
                suspects = {name} & (foreign - own)
            case ast.Attribute(attr=name):
                suspects = {name} & foreign
            case ast.Call(
                func=ast.Name("getattr" | "hasattr" | "setattr"), args=[_, ast.Constant(name), *_]
            ):
                suspects = {name} & foreign
            case _:
                suspects = []
        yield from ((node.lineno, name) for name in suspects if is_private(name))


TREES = {
    package: {path: ast.parse(path.read_bytes()) for path in (SOURCE / package).rglob("*.py")}
    for package in PACKAGES
}
DEFINED = {package: set().union(*map(defined_names, TREES[package].values())) for package in TREES}


@pytest.mark.parametrize("package", PACKAGES)
def test_no_private_member_of_another_package_is_used(package):
    """Without types, `x._name` may be any package's, so no other may define that name."""
    foreign = set().union(*(DEFINED[other] for other in PACKAGES if other != package))
    found = [
        f"{path.name}:{line} {name}"
        for path, tree in TREES[package].items()
        for line, name in foreign_uses(package, tree, DEFINED[package], foreign)
    ]
    assert not found, "\n".join(found)


@pytest.mark.parametrize("package", PACKAGES)
def test_no_private_member_of_another_package_is_overridden(package):
    for path in TREES[package]:
        module = import_module(f"nearkin.{package}.{path.stem}".removesuffix(".__init__"))
        for _, cls in inspect.getmembers(module, inspect.isclass):
            for base in cls.__mro__:
                top, _, home = base.__module__.partition(".")
                is_foreign = top == "nearkin" and home.partition(".")[0] != package
                if cls.__module__ == module.__name__ and is_foreign:
                    shared = set(filter(is_private, vars(cls).keys() & vars(base).keys()))
                    assert shared <= {"_abc_impl"}, (cls, base)


@pytest.mark.parametrize(
    "line",
    [
        "metric._secret",
        "metric._secret = 1",
        "self._secret",
        "getattr(metric, '_secret', None)",
        "from nearkin.metrics.base import _secret",
    ],
)
def test_the_check_sees_each_kind_of_use(line):
    assert list(foreign_uses("search", ast.parse(line), set(), {"_secret"})) == [(1, "_secret")]

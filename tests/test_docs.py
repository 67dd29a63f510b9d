"""The examples in the README, the docs and the docstrings run, and the links lead somewhere."""

import doctest
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

import pytest
from typer.testing import CliRunner

import nearkin as nk
from nearkin.cli import app
from nearkin.runtime import compiler

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SOURCE = Path(nk.__file__).parent
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def text(page):
    return page.read_text(encoding="utf-8")


def examples(page):
    """The page's Python as one program, and the arguments of each of its commands."""
    blocks = BLOCK.findall(text(page))
    shell = "".join(code for language, code in blocks if language == "sh").replace("\\\n", "")
    commands = [shlex.split(line, comments=True) for line in shell.splitlines()]
    program = "".join(code for language, code in blocks if language == "python")
    return program, [words[1:] for words in commands if words[:1] == ["nearkin"]]


def kernel_calls(monkeypatch):
    """From now on, collect each kernel that is called, with the types that it is compiled for."""
    calls = set()
    call = compiler._OptionalCache.__call__

    def recorded(kernel, *arguments):
        name = kernel.dispatcher.py_func.__name__
        calls.add((name, *(kernel.dispatcher.typeof_pyval(each) for each in arguments)))
        return call(kernel, *arguments)

    monkeypatch.setattr(compiler._OptionalCache, "__call__", recorded)
    return calls


@pytest.fixture(scope="module")
def precompiled():
    with pytest.MonkeyPatch.context() as monkeypatch:
        calls = kernel_calls(monkeypatch)
        nk.precompile()
    return calls


@pytest.fixture
def no_new_kernels(precompiled, monkeypatch):
    calls = kernel_calls(monkeypatch)
    yield
    assert {name for name, *_ in calls - precompiled} == set()


def test_precompile_runs_every_kernel(precompiled):
    sources = "".join(text(path) for path in SOURCE.rglob("*.py"))
    assert {name for name, *_ in precompiled} == set(re.findall(r"@kernel\ndef (\w+)", sources))


@pytest.mark.usefixtures("precompiled")
def test_a_new_process_runs_every_kernel_from_the_cache():
    """A symbol that only compiling would have registered ends the process."""
    code = """
import nearkin as nk
from numba.core import event
with event.install_recorder("numba:compile") as compiled:
    nk.precompile()
assert not compiled.buffer, compiled.buffer[0][1].data
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("page", [p for p in PAGES if any(examples(p))], ids=lambda p: p.name)
@pytest.mark.usefixtures("no_new_kernels")
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("examples").mkdir()
    shutil.copy(ROOT / "examples" / "auto-mpg.csv", "examples")
    program, commands = examples(page)
    (tmp_path / "page.py").write_text(program, encoding="utf-8")
    runpy.run_path(str(tmp_path / "page.py"), run_name="__main__")
    for arguments in commands:
        result = CliRunner().invoke(app, arguments)
        assert result.exit_code == 0, (arguments, result.output)
    for picture in re.findall(r"\]\(pictures/(.*)\)", text(page)):
        assert Path(picture).exists(), "a page draws its own pictures, for `make pictures`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", BLOCK.sub("", text(page))):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            titles = re.findall(r"^#+ (.*)", BLOCK.sub("", text(target)), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


def test_the_reference_lists_every_public_object():
    objects = runpy.run_path(ROOT / "tests" / "test_docstrings.py")["OBJECTS"]
    names = re.findall(r"^   ~?(nearkin\..*)", text(ROOT / "docs" / "reference.rst"), re.MULTILINE)
    assert set(objects.values()) <= {resolve_name(name) for name in names}


@pytest.mark.parametrize(
    "path",
    [path for path in sorted(SOURCE.rglob("*.py")) if ">>> " in text(path)],
    ids=lambda p: p.stem,
)
def test_docstring_examples_give_what_they_show(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts)
    failed, attempted = doctest.testmod(import_module(name.removesuffix(".__init__")))
    assert attempted
    assert not failed

"""Sphinx's settings for the site that `make docs` builds from the repository's root."""

import re
import runpy
from pathlib import Path

import nearkin

ROOT = Path(__file__).parents[2]
# The docstrings' test knows which methods are internal, so the two cannot disagree.
HOOKS = runpy.run_path(ROOT / "tests" / "test_docstrings.py")["HOOKS"]
# The sidebar. It is added here so that the pages stay plain Markdown.
SECTIONS = {
    "Worked examples": ["example-booster", "example-valuation", "example-segments"],
    "Guides": [
        "commands",
        "features",
        "models",
        "predictions",
        "serving",
        "jobs",
        "embeddings",
        "report",
        "columns",
        "files",
        "distances",
        "saved-models",
        "dask",
        "migrating",
    ],
    "Reference": ["reference", "methods", "benchmarks", "architecture", "../CHANGELOG"],
}

project = "nearkin"
release = nearkin.__version__
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs", "docs/**", "examples", "examples/*"]
exclude_patterns = [".*", "build", "docs/site"]
templates_path = [str(Path(__file__).parent)]
default_role = "literal"
myst_heading_anchors = 3
smartquotes = False  # values such as "auto" and options such as --out get copied

autosummary_generate = ["docs/reference.rst"]
autodoc_typehints = "none"  # the docstrings give the types, in words
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"nearkin {release}"
html_show_copyright = False
html_show_sourcelink = False
html_copy_source = False


def add_sidebar(app, name, source):
    if name == root_doc:
        for caption, pages in SECTIONS.items():
            entries = "\n".join(f"docs/{page}" for page in pages)
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n{entries}\n```\n"
    elif name == "examples/README":
        source[0] = f"---\norphan: true\n---\n{source[0]}"


def skip_member(app, what, name, member, skip, options):
    """Leave out the hooks, and the methods that every scikit-learn estimator inherits."""
    is_standard = re.fullmatch(r"[gs]et_(params|output|metadata_routing|\w+_request)", name)
    return True if name in HOOKS or is_standard else None


def escape_types(app, what, name, member, options, lines):
    """In a type such as `ndarray of shape (n_clusters_,)`, the underscore would make a link."""
    in_type = re.compile(r'of shape \(.*\)|default="\w*"')
    lines[:] = [in_type.sub(lambda found: found[0].replace("_", r"\_"), line) for line in lines]


def setup(app):
    app.connect("autodoc-process-docstring", escape_types, priority=0)
    app.connect("source-read", add_sidebar)
    app.connect("autodoc-skip-member", skip_member)

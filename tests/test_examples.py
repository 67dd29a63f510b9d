import os
import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[1] / "examples" / "auto_mpg.py"
# UMAP compiles for a minute or more in every process, so it is left to CI.
WITH_UMAP = pytest.param(
    True, marks=pytest.mark.skipif(not os.environ.get("CI"), reason="slow; set CI=1 to run")
)


@pytest.mark.parametrize("with_umap", [False, WITH_UMAP])
def test_auto_mpg(with_umap, tmp_path, monkeypatch, capsys):
    if with_umap:
        pytest.importorskip("umap")
    else:
        monkeypatch.setitem(sys.modules, "umap", None)
    monkeypatch.setattr(sys, "argv", [EXAMPLE.name, str(tmp_path)])
    runpy.run_path(str(EXAMPLE), run_name="__main__")

    parts = capsys.readouterr().out.split("\n== ")[1:]
    for method, part in zip(("bourgain", "landmark"), parts, strict=True):
        assert part.startswith(method)
        assert float(re.search(r"R2 (\S+)", part)[1]) >= (0.8 if method == "landmark" else 0.7)
        assert "PCA keeps 90%" in part
        assert ("UMAP" in part) == with_umap
        assert (tmp_path / f"cars-{method}.png").read_bytes().startswith(b"\x89PNG")
        assert "Cluster 1:" in part
        nearest_two = part.split("by exact search\n")[1].splitlines()[:2]
        assert any(line.endswith("1970 chevrolet monte carlo") for line in nearest_two)

"""The cost of the default features, from the library and from the command line.

python benchmarks/whole_job.py [growth] [diamonds] [command]
"""

import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from search_tables import dataset
from sklearn.ensemble import HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits
from timing import fastest, header, row, run_parts, timed

import nearkin as nk

EXAMPLE = Path(__file__).parents[1] / "examples" / "auto-mpg.csv"
DEPENDENCIES = "import narwhals, numba, numpy, polars, rich, scipy, sklearn.base, typer"

# The numbers of numeric columns, and each category's number of levels.
SHAPES = {
    "7 numbers, 3 categories": (7, [3, 8, 20]),
    "10 numbers": (10, []),
    "10 categories of 2 levels": (0, [2] * 10),
    "10 categories of 5 levels": (0, [5] * 10),
    "10 categories of 2 to 50 levels": (0, [2, 2, 3, 3, 4, 5, 8, 12, 20, 50]),
}


def random_table(n_rows, n_numbers, levels):
    """Independent columns, which are the hardest to search. Each adds to the target."""
    random = np.random.default_rng(0)
    numbers = random.random((n_numbers, n_rows))
    codes = [random.integers(size, size=n_rows) for size in levels]
    effects = [*numbers, *(random.random(n)[own] for n, own in zip(levels, codes, strict=True))]
    y = sum(effects) + np.sin(6 * effects[0] * effects[-1] + 3 * effects[1] * effects[2])
    columns = [*numbers, *map(pd.Categorical, codes)]
    table = pd.DataFrame({f"x{j}": column for j, column in enumerate(columns)})
    return table, y + random.normal(size=n_rows) / 4


def one_run(n_rows, shape):
    """Seconds, and the process's peak memory in bytes, which includes the table."""
    nk.NeighborFeatures().fit_transform(*random_table(10_000, *shape))
    seconds = timed(nk.NeighborFeatures().fit_transform, *random_table(n_rows, *shape))[1]
    unit = 1 if sys.platform == "darwin" else 1024
    return seconds, unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def growth():
    header("Columns", "100,000 rows, s", "1,000,000 rows, s", "Ratio", "Peak memory, GB")
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for name, shape in SHAPES.items():
            (small, _), (large, peak) = pool.map(one_run, (100_000, 1_000_000), [shape] * 2)
            row(name, f"{small:.1f}", f"{large:.1f}", f"{large / small:.1f}", f"{peak / 1e9:.2f}")


def diamonds():
    X = dataset("ggplot2", "diamonds").astype(
        dict.fromkeys(["cut", "color", "clarity"], "category")
    )
    y = np.log(X.pop("price"))
    features, model = nk.NeighborFeatures(n_jobs=1), HistGradientBoostingRegressor(max_iter=1000)
    new = X[:1].assign(carat=0.777)
    header("diamonds, one thread", "nearkin, ms", "Boosting, ms", "Ratio")
    with threadpool_limits(1):
        for name, own, other, arguments, repeats in (
            ("All 53,940 rows", features.fit_transform, model.fit, (X, y), 3),
            ("One new row", features.transform, model.predict, (new,), 200),
        ):
            a, b = (fastest(each, *arguments, repeats=repeats) for each in (own, other))
            row(name, f"{1e3 * a:,.2f}", f"{1e3 * b:,.2f}", f"{a / b:.2f}")


def command():
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"NUMBA_CACHE_DIR": folder}

        def python(*arguments):
            command = [sys.executable, *arguments]
            subprocess.run(command, check=True, capture_output=True, env=environment)

        out = Path(folder, "features.csv")
        features = "-m", "nearkin", "features", EXAMPLE, "--target", "mpg", "--out", out
        imports = fastest(python, "-c", DEPENDENCIES, repeats=5)
        header("Auto MPG", "Seconds", "Ratio to the imports")
        for name, seconds in (
            ("Importing the dependencies", imports),
            ("`nearkin features`, first run", timed(python, *features)[1]),
            ("`nearkin features`, later runs", fastest(python, *features, repeats=5)),
            ("`nearkin --help`", fastest(python, "-m", "nearkin", "--help", repeats=5)),
        ):
            row(name, f"{seconds:.2f}", f"{seconds / imports:.2f}")


if __name__ == "__main__":
    run_parts(growth, diamonds, command)

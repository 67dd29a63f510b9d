"""How well clusters are found, beside PAM, k-prototypes and k-means on one-hot columns.

python benchmarks/clusters.py [flaws] [layouts] [alarms] [real] [wide] [ablations]
    [--tables FOLDER] [--seeds N] [--cache FOLDER]

The peers are always told the true number of clusters.
"""

import argparse
import time
import warnings
from functools import partial
from pathlib import Path
from unittest import mock

import kmedoids
import numpy as np
import pandas as pd
from cluster_tables import (
    EXTRAS,
    FLAWS,
    LAYOUTS,
    STRUCTURELESS,
    classified_tables,
    flawed,
    planted,
    raw,
    small_segment,
    structureless,
)
from joblib import Memory
from kmodes.kmodes import KModes
from kmodes.kprototypes import KPrototypes
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale
from timing import show

import nearkin as nk

PEER_SEEDS = 3  # k-prototypes is slow


def numbers_and_labels(table):
    """Standardised numbers with medians filled in, and text with a level for missing."""
    numbers = table.select_dtypes("number").astype(float).dropna(axis=1, how="all")
    labels = table.select_dtypes(exclude="number").astype(object).fillna("missing").astype(str)
    return (scale(numbers.fillna(numbers.median())) if numbers.size else numbers.values), labels


def pam(table, k):
    distances = np.nan_to_num(nk.Gower().fit(table).pairwise(table, n_jobs=1), nan=1.0)
    return kmedoids.fasterpam(distances, k, init="build", random_state=0, n_cpu=1).labels


def one_hot_k_means(table, k):
    numbers, labels = numbers_and_labels(table)
    columns = [numbers, pd.get_dummies(labels)] if labels.size else [numbers]
    return KMeans(k, n_init=10, random_state=0).fit_predict(np.hstack(columns).astype(float))


def k_prototypes(table, k):
    """With one kind of column only, that is k-means or k-modes."""
    numbers, labels = numbers_and_labels(table)
    if not labels.size:
        return one_hot_k_means(table, k)
    if not numbers.size:
        return KModes(k, random_state=0).fit_predict(labels)
    cells = np.hstack([numbers, labels.to_numpy(object)])
    categorical = list(range(numbers.shape[1], cells.shape[1]))
    return KPrototypes(k, random_state=0).fit_predict(cells, categorical=categorical)


def peer_scores(table, classes, options):
    peers = {"PAM": pam, "k-prototypes": k_prototypes, "one-hot k-means": one_hot_k_means}
    cached, k = Memory(options.cache, verbose=0).cache, int(classes.max() + 1)
    return {
        name: adjusted_rand_score(classes, cached(peer)(table, k)) for name, peer in peers.items()
    }


def recovery(make, options):
    """With the number of clusters not given."""
    runs = []
    for seed in range(1000, 1000 + options.seeds):
        table, labels = make(seed)
        fitted = nk.EmbeddedKMeans(random_state=seed, n_jobs=1).fit(table)
        index = adjusted_rand_score(labels, fitted.labels_)
        runs.append({"called real": fitted.has_clusters_, "ARI 0.9": index >= 0.9, "ARI": index})
    counts = {key: str(sum(run[key] for run in runs)) for key in ("called real", "ARI 0.9")}
    return counts | {"mean ARI": np.mean([run["ARI"] for run in runs])}


def flaws(options):
    makers = {name: partial(flawed, name=name) for name in FLAWS} | {
        f"binary categories, apart {layout}": partial(planted, layout=layout, binary=True)
        for layout in LAYOUTS
    }
    rows = []
    for name, make in makers.items():
        peers = [peer_scores(*make(seed), options) for seed in range(1000, 1000 + PEER_SEEDS)]
        rows.append({"flaw": name, **recovery(make, options), **pd.DataFrame(peers).mean()})
    show(f"Planted segments, {options.seeds} tables of each kind; peers on {PEER_SEEDS}", rows)


def layouts(options):
    rows = [
        {"centres apart": layout}
        | recovery(partial(planted, layout=layout, noise=(2, 2, 2, 3, 4)), options)
        for layout in LAYOUTS
    ]
    show(f"Planted clusters with 10 noise columns, {options.seeds} tables of each kind", rows)


def alarms(options):
    rows = []
    for name in STRUCTURELESS:
        rows.append({"table": name})
        for n_rows, count in (
            (30, options.seeds),
            (300, options.seeds),
            (5000, options.seeds // 5),
        ):
            n_alarms = sum(
                nk.EmbeddedKMeans(random_state=seed, n_jobs=1)
                .fit(structureless(seed, name, n_rows))
                .has_clusters_
                for seed in range(1000, 1000 + count)
            )
            rows[-1][f"{n_rows:,} rows"] = f"{n_alarms} of {count}"
    show("Structureless tables called clustered", rows)


def real(options):
    for held_out in (False, True):
        rows = []
        for name, table, classes in classified_tables(options.tables, held_out=held_out):
            labels = nk.EmbeddedKMeans(int(classes.max() + 1), n_jobs=1).fit_predict(table)
            own = adjusted_rand_score(classes, labels)
            rows.append({"table": name, "nearkin": own, **peer_scores(table, classes, options)})
        rows.append({"table": f"mean of {len(rows)}", **pd.DataFrame(rows).mean(numeric_only=True)})
        show(
            f"ARI with the number of classes given: {'held out' if held_out else 'tuned on'}", rows
        )


def wide(options):
    nk.EmbeddedKMeans(2).fit(np.eye(9))  # compiles
    rows = []
    for width in (200, 2000):
        table, labels = planted(0, next(iter(LAYOUTS)), noise=[3] * (width // 2 - 3), n_rows=1000)
        began = time.process_time()
        found = nk.EmbeddedKMeans(n_jobs=1).fit_predict(table)
        seconds, index = time.process_time() - began, adjusted_rand_score(labels, found)
        rows.append({"columns": str(width), "CPU s": seconds, "ARI": index})
    show("1,000 rows, with six columns of signal", rows)


def _no_links(fields, values):
    return np.zeros((len(fields), len(fields)), bool)


# Each rule, and what to replace in `nearkin.cluster` to switch it off.
ABLATIONS = {
    "relevance": ("weights.relevances", lambda space, rows: np.ones(len(space.schema.used))),
    "peaks as evidence": ("relevance._multimodality", lambda summary, scale: 0.0),
    "log scales": ("weights._is_skewed", lambda summary: False),
    "columns that rank alike": ("redundancy._rank_alike", _no_links),
    "dummies": ("redundancy._link_dummies", _no_links),
    "derived columns": ("relevance.are_derived", _no_links),
    "the mixture": ("mixture._MAX_CLUSTERS", 0),
    "its further starts": ("mixture._further_starts", lambda *arguments: []),
    "the elbow": ("kmeans.find_elbow", lambda *arguments: None),
}


def ablations(options):
    """The number of clusters is given on the real tables only."""
    seeds = range(1000, 1000 + options.seeds)
    hardest = list(LAYOUTS)[-1]
    groups = {
        "flawed": [flawed(seed, name) for name in FLAWS for seed in seeds[:2]],
        "raw": [raw(seeds[0], extra) for extra in EXTRAS] + [small_segment(s) for s in seeds[:2]],
        "apart only together": [planted(seed, hardest, binary=True) for seed in seeds],
        "held out": [(table, classes) for _, table, classes in classified_tables(held_out=True)],
    }

    def index(group, table, labels):
        k = int(labels.max() + 1) if group == "held out" else "auto"
        return adjusted_rand_score(labels, nk.EmbeddedKMeans(k, n_jobs=1).fit_predict(table))

    def means():
        return {name: np.mean([index(name, *each) for each in groups[name]]) for name in groups}

    rows = [{"without": "nothing", **means()}]
    for rule, (name, replacement) in ABLATIONS.items():
        with mock.patch(f"nearkin.cluster.{name}", replacement):
            rows.append({"without": rule, **means()})
    show("Mean ARI with one rule switched off", rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (flaws, layouts, alarms, real, wide, ablations)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--tables", type=Path, help="more tables: NAME.parquet and tables.json")
    parser.add_argument("--seeds", type=int, default=15, help="random tables of each kind")
    parser.add_argument("--cache", type=Path, help="where to keep the peers' results")
    options = parser.parse_args()
    warnings.simplefilter("ignore", nk.TableWarning)
    for name in options.parts or parts:
        parts[name](options)

"""How faithful the embeddings are, how faithful the maps, and how they scale.

python benchmarks/embeddings.py [faithfulness] [maps] [scale] [--jobs N]
"""

import argparse
import time
import tracemalloc
from collections import defaultdict

import numpy as np
import pandas as pd
import prince
from scipy.spatial.distance import cdist, pdist, squareform
from search_tables import dataset, uniform
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.linear_model import RidgeCV
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from timing import show

import nearkin as nk
from nearkin.embedding.faithfulness import measure_faithfulness, recall

WIDTH = 128
N_SPLITS = 5


def real_tables():
    """Name, columns and numeric target. Credit and attrition have a class, taken as 0 or 1."""
    cars = nk.datasets.load_auto_mpg(library="pandas").astype({"cylinders": str, "year": str})
    yield "Auto MPG", cars, cars.pop("mpg")
    credit = dataset("modeldata", "credit_data")
    yield "credit_data", credit, 1.0 * (credit.pop("Status") == "bad")
    ames = dataset("modeldata", "ames")
    yield "ames", ames, np.log(ames.pop("Sale_Price"))
    diamonds = dataset("ggplot2", "diamonds")
    yield "diamonds", diamonds, np.log(diamonds.pop("price"))
    attrition = dataset("modeldata", "attrition")
    yield "attrition", attrition, 1.0 * (attrition.pop("Attrition") == "Yes")


def filled(train, test):
    """For the peers: missing values filled in, and the make of a car for its name."""
    tables = []
    for table in (train, test):
        if "name" in table:
            table = table.assign(name=table["name"].str.split().str[0])
        numbers = table.select_dtypes("number").astype(float)
        labels = table.drop(columns=numbers.columns).fillna("missing").astype("category")
        tables.append(numbers.fillna(train[numbers.columns].median()).join(labels))
    return tables


def one_hot_pca(train, test):
    numbers = list(train.select_dtypes("number"))
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    encoder = make_column_transformer((StandardScaler(), numbers), remainder=one_hot)
    encoded = encoder.fit_transform(train)
    pca = PCA(min(WIDTH, *encoded.shape), svd_solver="full")
    return pca.fit_transform(encoded), pca.transform(encoder.transform(test))


def famd(train, test):
    train = train.loc[:, train.nunique() > 1]
    rank = sum(1 if train[c].dtype == float else train[c].nunique() - 1 for c in train)
    fitted = prince.FAMD(
        n_components=min(WIDTH, rank), engine="scipy", handle_unknown="ignore"
    ).fit(train)
    return [fitted.transform(table[train.columns]).to_numpy() for table in (train, test)]


def scores(metric, train, test, vectors, targets):
    """Among held-out rows, from them to the training rows, and as a model's input."""
    true, embedded = squareform(metric.pairwise(test), checks=False), pdist(vectors[1])
    # Each method is scored on its distances or their squares, whichever fits better.
    found = min(
        (measure_faithfulness(true, embedded**power, 10) for power in (1, 2)),
        key=lambda each: each.stress,
    )
    ridge = RidgeCV(np.logspace(-4, 5, 19)).fit(vectors[0], targets[0])
    return {
        "Spearman": found.spearman,
        "recall@10": found.recall,
        "recall@10 in train": recall(metric.pairwise(test, train), cdist(*vectors[::-1]), 10),
        "stress": found.stress,
        "typical distortion": found.typical_distortion,
        "ridge R2": ridge.score(vectors[1], targets[1]),
    }


def faithfulness(options):
    results = defaultdict(list)
    for name, table, target in real_tables():
        kinds = {"name": "words"} if "name" in table else None
        for seed in range(N_SPLITS):
            rows = np.random.default_rng(seed).permutation(len(table))[:2500]
            parts = np.split(rows, [len(rows) * 4 // 5])
            train, test = (table.iloc[part] for part in parts)
            targets = [target.iloc[part] for part in parts]
            peers = {"one-hot PCA": one_hot_pca, "FAMD": famd}
            vectors = {method: peer(*filled(train, test)) for method, peer in peers.items()}
            for metric in (nk.Gower(kinds), nk.CosineJaccard(kinds)):
                shared = {"metric": metric, "random_state": seed, "n_jobs": options.jobs}
                for method, embedding in {
                    "Bourgain": nk.BourgainEmbedding(**shared),
                    "Bourgain, sets of 16": nk.BourgainEmbedding(max_set_size=16, **shared),
                    "landmarks, unstretched": nk.LandmarkEmbedding(stretch=False, **shared),
                    "landmarks": nk.LandmarkEmbedding(**shared),
                }.items():
                    vectors[method] = embedding.fit_transform(train), embedding.transform(test)
                for method, pair in vectors.items():
                    found = scores(embedding.metric_, train, test, pair, targets)
                    results[type(metric).__name__, name, method].append(found)
    rows = []
    for (metric, name, method), splits in results.items():
        splits = pd.DataFrame(splits)
        worst = splits[["Spearman", "recall@10"]].min().add_prefix("worst ")
        rows.append({"metric": metric, "table": name, "method": method, **splits.mean(), **worst})
    rows.sort(key=lambda row: row["metric"] != "Gower")
    show(f"Held-out fifth of at most 2,500 rows; means of {N_SPLITS} splits", rows)


def maps(options):
    """The report's opening map, and the same rows by MDS."""
    tables = {
        "ames": dataset("modeldata", "ames", ["Sale_Price"]),
        "diamonds": dataset("ggplot2", "diamonds", ["price"]),
        "telco_churn": dataset("modeldata", "wa_churn", ["churn"]),
    }
    rows = []
    for name, table in tables.items():
        clusters = nk.EmbeddedKMeans(n_jobs=options.jobs).fit(table)
        rows.append({"table": name})
        for layout in ("mds", "auto"):
            kept = nk.report(table, layout=layout, clusters=clusters).faithfulness
            rows[-1] |= {f"{layout} recall": kept.recall, f"{layout} Spearman": kept.spearman}
    show("Maps, judged among 1,000 of their rows", rows)


def scale(options):
    table = uniform(1_000_000, n_numbers=6, n_categories=4)
    table = table.mask(np.random.default_rng(0).random(table.shape) < 0.02)
    runs = {
        "landmarks": nk.LandmarkEmbedding(n_jobs=options.jobs).fit_transform,
        "Bourgain": nk.BourgainEmbedding(n_jobs=options.jobs).fit_transform,
        "clusters": nk.EmbeddedKMeans(n_jobs=options.jobs).fit_predict,
    }
    rows = []
    for name, run in runs.items():
        run(table[:200])  # compiles
        seconds = []
        for n_rows in (100_000, 1_000_000):
            began = time.process_time()
            run(table[:n_rows])
            seconds.append(time.process_time() - began)
        tracemalloc.start()
        output = run(table).nbytes
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        rows.append(
            {
                "method": name,
                "CPU s, 100k rows": seconds[0],
                "CPU s, 1M rows": seconds[1],
                "ratio": seconds[1] / seconds[0],
                "output GB": output / 1e9,
                "peak GB beyond input and output": (peak - output) / 1e9,
            }
        )
    show("Fitting and transforming 10 columns, 2% missing", rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (faithfulness, maps, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    for name in options.parts or parts:
        parts[name](options)

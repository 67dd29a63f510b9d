"""Do 90% ranges hold, and are comparables comparable? On the regression tables of lift.py.

    python benchmarks/valuation.py [NAME ...] [--tables FOLDER] [--blend] [--logs]

Each table gets the first split of lift.py, with the target in its own units and not in logs.

- `covered` is the share of test rows in their range, and `worst quarter` the least such share among
  the quarters of the predicted values.
- The peer is the conformal range of constant width, from the same out-of-fold errors. `width` and
  `score` are ratios to it: of the mean width, and of Winkler's interval score, which adds 20 times
  the amount by which a range misses.
- `raw` and `adjusted` are the mean absolute errors of a single comparable's target, over that of
  the nearest rows under Gower's distance with equal weights.
- `same place` is the share of comparables in the query's own postcode or neighbourhood.
"""

import argparse
import warnings
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from lift_tables import is_logged, splits, table_names

import nearkin as nk
from nearkin.supervised.intervals import Intervals

COVERAGE = 0.9
PLACES = {"king_county": "zipcode", "ames": "Neighborhood", "Sacramento": "zip"}


def judged(low, high, y, predicted):
    is_in = (low <= y) & (y <= high)
    quarters = np.array_split(is_in[np.argsort(predicted, kind="stable")], 4)
    misses = np.maximum(low - y, 0) + np.maximum(y - high, 0)
    width = np.mean(high - low)
    return (
        is_in.mean(),
        min(map(np.mean, quarters)),
        width,
        width + 2 * misses.mean() / (1 - COVERAGE),
    )


def measure(name, split, y, y_test, blend):
    model = (nk.BlendRegressor if blend else nk.NeighborRegressor)(n_jobs=1)
    with patch.object(Intervals, "fit", wraps=Intervals.fit) as calibration:
        model.fit(split.train, y)
    _, held, out_of_fold, _ = calibration.call_args.args
    errors = np.sort(np.abs(y[held] - out_of_fold))
    half = errors[int(np.ceil(COVERAGE * (len(errors) + 1))) - 1]
    predicted = model.predict(split.test)
    ours = judged(*model.predict_interval(split.test, COVERAGE).T, y_test, predicted)
    peer = judged(predicted - half, predicted + half, y_test, predicted)
    row = {
        "rows": len(y),
        "covered": ours[0],
        "worst quarter": ours[1],
        "peer covered": peer[0],
        "peer worst": peer[1],
        "width": ours[2] / peer[2],
        "score": ours[3] / peer[3],
    }
    return row if blend else row | comparables(name, model, split, y, y_test)


def comparables(name, model, split, y, y_test):
    test = split.test.reset_index(drop=True)
    found = model.comparables(test)
    plain = nk.NearestNeighbors(n_jobs=1).fit(split.train).kneighbors(test)[1]
    unit, truth = np.abs(y[plain] - y_test[:, None]).mean(), y_test[found["query"]]
    row = {
        "raw": np.abs(found["target"] - truth).mean() / unit,
        "adjusted": np.abs(found["adjusted"] - truth).mean() / unit,
    }
    if place := PLACES.get(name):
        theirs = split.train[place].loc[found["match"]].to_numpy()
        row["same place"] = np.mean(theirs == test[place].to_numpy()[found["query"]])
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--tables", type=Path)
    parser.add_argument("--blend", action="store_true", help="the ranges of BlendRegressor")
    parser.add_argument("--logs", action="store_true", help="take the logs that lift.py takes")
    options = parser.parse_args()
    warnings.simplefilter("ignore", nk.TableWarning)
    rows = {}
    for name in options.names or table_names(options.tables):
        if not (split := splits(name, options.tables)[0]).n_classes:
            undo = np.exp if is_logged(name, options.tables) and not options.logs else np.asarray
            rows[name] = measure(name, split, undo(split.y), undo(split.y_test), options.blend)
    table = pd.DataFrame.from_dict(rows, orient="index").sort_values("rows", ascending=False)
    table = table.astype(float)
    table.loc["mean"] = table.mean()
    print(table.to_string(float_format="{:.3f}".format, formatters={"rows": "{:,.0f}".format}))


if __name__ == "__main__":
    main()

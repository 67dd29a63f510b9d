"""Later rows: train on the first three quarters by time, and test on the last."""

from functools import cache
from pathlib import Path

import numpy as np
from lift_models import blend, catboost, default_booster, peer, predictor
from lift_tables import RDATASETS, Split, load, loss

MAX_TRAINING_ROWS = 6000
MAX_TEST_ROWS = 3000
POSITION = "day"  # for a table whose rows are in order, but have no time: the position over 24

# Each table's time column. A table of rdatasets is described as in `RDATASETS`, and any other
# runs if one of the given folders has it.
TABLES = {
    "Auto": ("year", RDATASETS["Auto"]),
    "Chicago": ("date", ("modeldata", "ridership", "value", [])),
    "Cigar": ("year", ("Ecdat", "sales", "log", [])),
    "Computers": ("trend", RDATASETS["Computers"]),
    "elecdemand": (POSITION, ("fpp2", "Demand", "value", [])),
    "gapminder": ("year", ("causaldata", "lifeExp", "value", [])),
    "gss_wages": ("year", ("stevedata", "realrinc", "log", [])),
    "hotel_rates": ("arrival_date", ("modeldata", "avg_price_per_room", "value", [])),
    "storms": ("year", ("dplyr", "wind", "value", ["name", "category", "status"])),
    "txhousing": ("date", ("ggplot2", "median", "log", ["year", "volume"])),
    "bank_marketing": (POSITION, None),
    "bike_sharing": (POSITION, None),
    "electricity": (POSITION, None),
    "employee_salaries": ("date_first_hired", None),
    "fuel": ("YEAR", None),
    "king_county": ("date", None),
    "melbourne_housing": ("date", None),
    "used_cars": ("year", None),
}


def folder_of(name, folders):
    return next((each for each in folders if Path(each, f"{name}.parquet").exists()), None)


def available(folders):
    return [name for name, (_, about) in TABLES.items() if about or folder_of(name, folders)]


@cache
def later_split(name, folders, seed):
    column, about = TABLES[name]
    folder = None if about else folder_of(name, folders)
    X, y, n_classes = load(name, folder, keep=[column], about=about)
    if column == POSITION:
        X = X.assign(**{POSITION: np.arange(len(X)) // 24})
    if name == "bike_sharing":
        y = np.log(y)
    times = X[column].to_numpy()
    is_early = times < np.quantile(times, 0.75, method="higher")
    random = np.random.default_rng(seed)
    train = random.permutation(np.flatnonzero(is_early))[:MAX_TRAINING_ROWS]
    test = random.permutation(np.flatnonzero(~is_early))[:MAX_TEST_ROWS]
    key = f"later-{name}-{seed}"
    return Split(key, X.iloc[train], y[train], X.iloc[test], y[test], n_classes, seed)


def later_ratios(name, folders, seed, cache):
    split = later_split(name, tuple(folders), seed)
    column = TABLES[name][0]
    unit = loss(split, peer(catboost, split, cache)[0])
    predictions = {
        "default booster": peer(default_booster, split, cache)[0],
        "predictor": predictor(split, time_column=column),
        "blend": blend(split, time_column=column),
        "blend, time not declared": blend(split),
    }
    return {f"{key} / CatBoost": loss(split, each) / unit for key, each in predictions.items()}

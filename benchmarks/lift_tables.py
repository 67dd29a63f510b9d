"""The tables of the lift benchmark, and their splits into training and test rows."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from search_tables import dataset
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import KFold

FEW_ROWS = 3000
MAX_TRAINING_ROWS = 12_000
MAX_TEST_ROWS = 6000

# Table: package, target, what is predicted of it, and the columns left out.
RDATASETS = {
    "ames": ("modeldata", "Sale_Price", "log", []),
    "diamonds": ("ggplot2", "price", "log", []),
    "credit_data": ("modeldata", "Status", "class", []),
    "mlc_churn": ("modeldata", "churn", "class", []),
    "attrition": ("modeldata", "Attrition", "class", []),
    "hpc_data": ("modeldata", "class", "class", []),
    "Computers": ("Ecdat", "price", "log", []),
    "SaratogaHouses": ("mosaicData", "price", "log", []),
    "Auto": ("ISLR", "mpg", "value", ["name"]),
    "hotel_rates": ("modeldata", "avg_price_per_room", "value", ["arrival_date"]),
    "Sacramento": ("modeldata", "price", "log", []),
    "CPS1988": ("AER", "wage", "log", []),
    "lending_club": ("modeldata", "Class", "class", []),
    "stackoverflow": ("modeldata", "Salary", "value", []),
    "Carseats": ("ISLR", "Sales", "value", []),
    "HousePrices": ("AER", "price", "log", []),
    "CollegeDistance": ("AER", "score", "value", []),
    "SwissLabor": ("AER", "participation", "class", []),
    "TitanicSurvival": ("carData", "survived", "class", []),
    "taxi": ("modeldata", "tip", "class", []),
    "quakes": ("datasets", "depth", "value", []),
    "BEPS": ("carData", "vote", "class", []),
}


@dataclass(frozen=True)
class Split:
    """Training and test rows. Classes are numbered from 0, and `n_classes` is 0 for regression."""

    key: str
    train: pd.DataFrame
    y: np.ndarray
    test: pd.DataFrame
    y_test: np.ndarray
    n_classes: int
    seed: int


def table_names(folder=None):
    return list(RDATASETS if folder is None else listed(folder))


def listed(folder):
    return {each["name"]: each for each in json.loads(Path(folder, "tables.json").read_text())}


def load(name, folder=None, keep=(), about=None):
    """The table with its text as categories, the target, and the number of classes.

    `keep` names dates that stay though they are usually left out, and `about` describes a table of
    rdatasets as `RDATASETS` would.
    """
    if folder is None:
        package, target, task, dropped = about or RDATASETS[name]
        table = dataset(package, name, [column for column in dropped if column not in keep])
    else:
        about = listed(folder)[name]
        table, target = pd.read_parquet(Path(folder, f"{name}.parquet")), about["target"]
        task = "log" if about.get("log_target") else "value"
        task = "class" if about["task"] == "classification" else task
    table = table[table[target].notna()]
    y = table.pop(target).to_numpy()
    for column in table.select_dtypes(exclude="number"):
        cells = table[column]
        if column in keep or cells.dtype.kind == "M":  # the peers take a date as a number
            table[column] = (pd.to_datetime(cells) - pd.Timestamp(0)).dt.days
        else:
            table[column] = cells.astype(str).where(cells.notna()).astype("category")
    if task == "class":
        codes, classes = pd.factorize(y, sort=True)
        return table, codes, len(classes)
    return table, np.log(y.astype(float)) if task == "log" else y.astype(float), 0


def splits(name, folder=None, seed=0, whole=False):
    X, y, n_classes = load(name, folder)
    order = np.random.default_rng(seed).permutation(len(X))
    if len(X) < FEW_ROWS:
        sides = [(order[train], order[test]) for train, test in KFold(3).split(order)]
    else:
        n_test = min(MAX_TEST_ROWS, len(X) // 3)
        sides = [(order[n_test:][: None if whole else MAX_TRAINING_ROWS], order[:n_test])]
    return [
        Split(f"{name}-{seed}-{i}-{len(a)}", X.iloc[a], y[a], X.iloc[b], y[b], n_classes, seed)
        for i, (a, b) in enumerate(sides)
    ]


def loss(split, predicted):
    if split.n_classes:
        return log_loss(split.y_test, predicted, labels=range(split.n_classes))
    return root_mean_squared_error(split.y_test, predicted)


def is_logged(name, folder=None):
    """Whether `load` takes the logs of the target."""
    return listed(folder)[name]["log_target"] if folder else RDATASETS[name][2] == "log"


def kept_aside(names):
    """Every third table by name. No choice of method or constant may look at these."""
    return sorted(names, key=str.lower)[2::3]

"""Similar rows in tables that mix numbers, categories, dates, sets and missing values."""

import gc
import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0.dev0"

if TYPE_CHECKING:
    from nearkin import datasets as datasets
    from nearkin.cleaning.imputation import NeighborImputer as NeighborImputer
    from nearkin.cleaning.outliers import NeighborOutlierDetector as NeighborOutlierDetector
    from nearkin.cluster.kmeans import EmbeddedKMeans as EmbeddedKMeans
    from nearkin.embedding.bourgain import BourgainEmbedding as BourgainEmbedding
    from nearkin.embedding.landmarks import LandmarkEmbedding as LandmarkEmbedding
    from nearkin.files.api import describe_columns as describe_columns
    from nearkin.files.api import read_table as read_table
    from nearkin.metrics.cosine_jaccard import CosineJaccard as CosineJaccard
    from nearkin.metrics.gower import Gower as Gower
    from nearkin.modelling.blend import BlendClassifier as BlendClassifier
    from nearkin.modelling.blend import BlendRegressor as BlendRegressor
    from nearkin.modelling.evaluation import evaluate as evaluate
    from nearkin.modelling.weight_search import WeightSearch as WeightSearch
    from nearkin.precompiling import precompile as precompile
    from nearkin.reporting.api import report as report
    from nearkin.reporting.display import MapDisplay as MapDisplay
    from nearkin.runtime.messages import InputError as InputError
    from nearkin.runtime.messages import TableWarning as TableWarning
    from nearkin.search.neighbors import NearestNeighbors as NearestNeighbors
    from nearkin.search.similar import similar as similar
    from nearkin.storage import load as load
    from nearkin.storage import save as save
    from nearkin.supervised.features import NeighborFeatures as NeighborFeatures
    from nearkin.supervised.predictors import NeighborClassifier as NeighborClassifier
    from nearkin.supervised.predictors import NeighborRegressor as NeighborRegressor

# Loaded on first use, so that `nearkin --help` waits for neither Numba nor scikit-learn.
# `load` looks for a model's class in this order, so those that are served come early.
_HOMES = {
    "InputError": "runtime.messages",
    "TableWarning": "runtime.messages",
    "CosineJaccard": "metrics.cosine_jaccard",
    "Gower": "metrics.gower",
    "NearestNeighbors": "search.neighbors",
    "similar": "search.similar",
    "NeighborClassifier": "supervised.predictors",
    "NeighborFeatures": "supervised.features",
    "NeighborRegressor": "supervised.predictors",
    "BlendClassifier": "modelling.blend",
    "BlendRegressor": "modelling.blend",
    "BourgainEmbedding": "embedding.bourgain",
    "LandmarkEmbedding": "embedding.landmarks",
    "EmbeddedKMeans": "cluster.kmeans",
    "NeighborImputer": "cleaning.imputation",
    "NeighborOutlierDetector": "cleaning.outliers",
    "WeightSearch": "modelling.weight_search",
    "evaluate": "modelling.evaluation",
    "load": "storage",
    "save": "storage",
    "describe_columns": "files.api",
    "read_table": "files.api",
    "MapDisplay": "reporting.display",
    "report": "reporting.api",
    "precompile": "precompiling",
}

__all__ = [*_HOMES, "datasets"]


def __getattr__(name: str) -> Any:
    if name == "datasets":
        return _import("datasets")
    if name in _HOMES:
        return getattr(_import(_HOMES[name]), name)
    raise AttributeError(f"module 'nearkin' has no attribute {name!r}")


def _import(module: str) -> ModuleType:
    """The libraries make many objects that last. Searching those for garbage would add a fifth."""
    name = f"nearkin.{module}"
    if name in sys.modules or not gc.isenabled():
        return import_module(name)
    gc.disable()
    try:
        return import_module(name)
    finally:
        if not gc.get_freeze_count():  # What the program itself has frozen must stay so.
            # Together, these move all objects to the oldest generation without a search.
            gc.freeze()
            gc.unfreeze()
        gc.enable()


def __dir__() -> list[str]:
    return sorted(__all__)

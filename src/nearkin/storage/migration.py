"""From format 1 to format 2: what differs is filled in as data, so there is one code path."""

from nearkin.runtime.state import Node
from nearkin.storage.upgrade_clusters import upgrade_clusters
from nearkin.storage.upgrade_columns import upgrade_columns
from nearkin.storage.upgrade_metric import upgrade_metric
from nearkin.storage.upgrade_supervised import upgrade_supervised


def upgrade(document: Node) -> None:
    """Change a document of format 1 in place. It is checked afterwards, like any other."""
    model = fitted = document["model"]
    if model["type"].data == "clusters":
        upgrade_clusters(model)
        fitted = model["learned"]["embedding"]
    elif model["type"].data in ("features", "regressor", "classifier"):
        upgrade_supervised(model)
    elif model["type"].data == "neighbors":
        model["learned"]["restriction"] = None
    is_metric = fitted["type"].data in ("gower", "cosine-jaccard")
    metric = fitted if is_metric else fitted["learned"]["metric"]
    upgrade_metric(metric, is_inner=not is_metric)
    upgrade_columns(document, metric)

"""Format 1's clusters."""

import numpy as np

from nearkin.runtime.state import Node


def upgrade_clusters(model: Node) -> None:
    """They are those of plain k-means, with no names and no reach."""
    learned = model["learned"]
    traits = learned["traits"].entries()
    k = len(traits)
    learned["shapes"], learned["offsets"] = np.empty((k, 0, 0)), np.zeros(k)
    learned["reach"], learned["names"], learned["library"] = None, [None] * k, "polars"
    for of_cluster in traits:
        for trait in of_cluster.entries():
            trait["n_counted"] = None

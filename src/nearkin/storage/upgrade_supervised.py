"""Format 1's features and predictors."""

import numpy as np

from nearkin.runtime.state import Node


def upgrade_supervised(model: Node) -> None:
    learned = model["learned"]
    folds = learned["folds"]
    if model["type"].data != "features":  # its predictions used every row, of any group or time
        folds["groups"] = folds["times"] = None
        learned["labels"] = learned["intervals"] = None
        learned["cv_scores"], model["parameters"]["n_comparables"] = {}, 0
    # Only a row without copies was recognised, all but exactly, and not beside its own group.
    has_group_column = model["parameters"]["group_column"].data is not None
    is_recognised = not has_group_column and (folds["groups"].data or not folds["times"].data)
    learned["leeway"] = {"ratio": 1e-5, "most_copies": 1 if is_recognised else 0}
    learned["sample_weights"] = learned["entity_column"] = None
    # The estimate had its first member only, and only the classifier calibrated it.
    classes = learned.optional("classes")
    calibration = np.append(1.0, np.zeros(len(classes["labels"].entries()) if classes else 1))
    if model["type"].data == "classifier":
        calibration = learned["calibration"].floats(len(calibration))
    stack = {"weights": calibration[:1], "intercepts": calibration[1:], "agreement": 0.0}
    for view in learned["views"].entries():
        view["prior_rows"] = np.empty(0, np.int64)  # a view without rows gave a constant
        view["origin"], view["distances"] = None, []
        if trend := view.optional("trend"):
            trend["multinomial"] = False
        view["stack"] = {**stack, "low": None, "high": None}

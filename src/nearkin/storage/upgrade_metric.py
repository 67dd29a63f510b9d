"""Format 1's fitted metric."""

from nearkin.runtime.state import Node


def upgrade_metric(metric: Node, *, is_inner: bool) -> None:
    """Two missing values cost their column's mean difference. An inner metric gains `remainder`."""
    if metric["type"].data == "gower":
        metric["learned"]["both_missing"] = 1
    if is_inner:
        metric["parameters"]["remainder"] = "ignore"

"""Format 1's fitted metric."""

from nearkin.runtime.state import Node


def upgrade_metric(metric: Node) -> None:
    """Both formats agree here."""

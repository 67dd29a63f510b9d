"""Format 1's clusters."""

from nearkin.runtime.state import Node


def upgrade_clusters(model: Node) -> None:
    """Both formats agree here."""

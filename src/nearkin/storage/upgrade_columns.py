"""Format 1's columns."""

from nearkin.runtime.state import Node


def upgrade_columns(document: Node, metric: Node) -> None:
    """Both formats agree here."""

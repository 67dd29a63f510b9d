"""Format 1's features and predictors."""

from nearkin.runtime.state import Node


def upgrade_supervised(model: Node) -> None:
    """Both formats agree here."""

"""Saved models: one file that holds no code, and that every later release opens."""

from nearkin.storage.archive import ModelFileError
from nearkin.storage.models import load, load_with_extras, save

__all__ = ["ModelFileError", "load", "load_with_extras", "save"]

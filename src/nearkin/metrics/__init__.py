"""Gower and CosineJaccard: definitions, weights and explanations."""

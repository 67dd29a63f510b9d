"""Neighbour features that do not leak, and the predictors."""

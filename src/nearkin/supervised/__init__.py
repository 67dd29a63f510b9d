"""Neighbour features that do not leak, the predictors, and their evaluation."""

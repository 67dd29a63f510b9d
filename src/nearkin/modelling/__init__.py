"""Other models with the neighbours: the blend, `evaluate` and `WeightSearch`."""

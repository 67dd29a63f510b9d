"""The names of the column kinds, on their own so that `nearkin --help` needs no NumPy."""

KINDS = (
    "numeric",
    "datetime",
    "categorical",
    "ordinal",
    "boolean",
    "asymmetric",
    "set",
    "words",
    "ignore",
)

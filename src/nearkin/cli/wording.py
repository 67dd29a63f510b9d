"""The library's errors in the command line's words."""

import re

# The library speaks of X, y and parameters. Each pattern is a phrase of one of its messages.
_REWORDINGS = (
    (r"Set target_type to .*", "Use --target-type regression or --target-type classification."),
    (r"or set target_type\.$", "or set --target-type."),
    (r"^Input y contains NaN in every row", "The target is a hole in every row"),
    (r"^Input y contains infinity or", "The target holds"),
    (r"^Regression needs a numeric target, but y", "Regression needs a numeric target, but it"),
    (r"treat it as classes\.$", "use --target-type classification."),
    (r"Drop that column from X\.$", "Leave it out with --ignore."),
    (r"List every level, lowest first, in kinds=.*", "Correct the cell, or fit the model again."),
    (r"^n_clusters=(\d+) (.*) \(n_samples=\d+\)", r"--clusters \1 \2"),
    (r"(Pass fewer rows|Transform the table in parts)\.$", "Ask for fewer columns or rows."),
)


def reworded(message: str) -> str:
    """Return one of the library's messages as it applies to a command."""
    for pattern, replacement in _REWORDINGS:
        message = re.sub(pattern, replacement, message)
    return message

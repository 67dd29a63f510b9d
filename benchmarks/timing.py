"""What the benchmarks share: a stopwatch, and Markdown tables."""

import sys
import time


def timed(function, *arguments):
    began = time.perf_counter()
    result = function(*arguments)
    return result, time.perf_counter() - began


def fastest(function, *arguments, repeats=15):
    """The shortest time in seconds, after one run to warm up."""
    function(*arguments)
    return min(timed(function, *arguments)[1] for _ in range(repeats))


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def run_parts(*functions):
    """Run the functions named on the command line, or else all."""
    parts = {function.__name__: function for function in functions}
    if unknown := set(sys.argv[1:]) - set(parts):
        sys.exit(f"There is no part {min(unknown)!r}. Choose from {', '.join(parts)}.")
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()


def show(title, rows):
    """Dicts with the same keys, as a table."""
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    print(f"\n{title}\n")
    for line in lines:
        cells = (cell if isinstance(cell, str) else f"{cell:.3f}" for cell in line)
        print(f"| {' | '.join(cells)} |", flush=True)

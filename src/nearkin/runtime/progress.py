"""Tell whoever listens how far long work has come."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeAlias

Advance: TypeAlias = Callable[[int], None]
Listener: TypeAlias = Callable[[str, int], Advance]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    """Send the stages begun in this block to `listener(description, total)`; None mutes them."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def stage(description: str, total: int, *, verbose: bool = False) -> Advance:
    """Begin a stage of `total` steps. Any thread may call the result with the steps it has done."""
    if verbose:
        print(f"[nearkin] {description} ({total:,} steps)", file=sys.stderr)
    listener = _listener.get()
    return listener(description, total) if listener else lambda steps: None

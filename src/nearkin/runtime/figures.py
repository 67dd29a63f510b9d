"""Numbers as people read them."""


def figure(value: float, digits: int) -> str:
    """A number to so many digits, but a large one in full, not as 1.2e+04."""
    is_large = 10 ** (digits - 1) - 0.05 <= abs(value) < 1e15
    return f"{value:,.0f}" if is_large else f"{value:#.{digits}g}"

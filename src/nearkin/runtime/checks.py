"""Checks of parameters."""

from numbers import Integral
from typing import Any

from nearkin.runtime.messages import InputError, Setting


def check_option(name: str, value: Any, options: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in options:
        raise InputError(
            Setting(name), f" must be one of {', '.join(map(repr, options))}; got {value!r}."
        )


def check_count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < least:
        raise InputError(Setting(name), f" must be a whole number, {least} or more; got {value!r}.")
    return int(value)

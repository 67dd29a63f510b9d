"""What turns a plain function into a command: shared options, and errors without tracebacks."""

import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import wraps
from typing import Any

import typer

from nearkin.cli.terminal import show_error
from nearkin.cli.wording import reworded
from nearkin.runtime.messages import FileError


@dataclass(frozen=True)
class Shared:
    """Marks a parameter that stands for a group of options.

    With `x: Annotated[T, Shared(build)]`, a command gets all the options that `build` declares,
    and receives what `build` makes of them as `x`. `build` may have such parameters too.
    """

    build: Callable[..., Any]


def as_command(function: Callable[..., None]) -> Callable[..., None]:
    """Return the function as Typer should see it."""

    @wraps(function)
    def command(**given: Any) -> None:
        try:
            _call(function, given)
        except (typer.Exit, typer.Abort, typer.BadParameter, BrokenPipeError):
            raise
        except Exception as error:
            if os.environ.get("NEARKIN_TRACEBACK"):
                raise
            show_error(_explain(error))
            raise typer.Exit(1) from error

    parameters = _parameters(function)
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def _builder(parameter: inspect.Parameter) -> Callable[..., Any] | None:
    marks = getattr(parameter.annotation, "__metadata__", ())
    return next((mark.build for mark in marks if isinstance(mark, Shared)), None)


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    parameters = []
    for parameter in inspect.signature(function).parameters.values():
        if build := _builder(parameter):
            parameters += _parameters(build)
        else:
            parameters.append(parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY))
    return parameters


def _call(function: Callable[..., Any], given: Mapping[str, Any]) -> Any:
    return function(
        **{
            name: _call(build, given) if (build := _builder(parameter)) else given[name]
            for name, parameter in inspect.signature(function).parameters.items()
        }
    )


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    if isinstance(error, FileError):
        return str(error)
    if isinstance(error, MemoryError):
        return reworded(str(error)) or "There is not enough memory. Try fewer rows or columns."
    if isinstance(error, ValueError | OSError):
        return reworded(str(error))
    return (
        f"Unexpected {type(error).__name__}: {error}. "
        "Set NEARKIN_TRACEBACK=1 to see where it comes from."
    )

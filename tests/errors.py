"""Expect an error or a warning by its class and its fields, which outlast its wording."""

from contextlib import contextmanager

import pytest

import nearkin as nk
from nearkin.runtime.messages import Setting


def has_fields(message, column, setting):
    """Whether it is about `column`, and its remedy names the parameter `setting`."""
    settings = [part.name for part in message.args if isinstance(part, Setting)]
    return column in (None, message.column) and setting in (None, *settings)


@contextmanager
def refused(*, column=None, setting=None, match=None, error=nk.InputError):
    with pytest.raises(error, match=match) as caught:
        yield caught
    assert has_fields(caught.value, column, setting), repr(caught.value)


@contextmanager
def warned(*, column=None, setting=None, match=None):
    with pytest.warns(nk.TableWarning, match=match) as caught:
        yield caught
    ours = [each.message for each in caught if isinstance(each.message, nk.TableWarning)]
    assert any(has_fields(message, column, setting) for message in ours), ours

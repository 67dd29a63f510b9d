import pytest


@pytest.fixture
def no_learning(monkeypatch):
    """For checks of the interface, in which the weights may stay as they start."""
    monkeypatch.setattr("nearkin.gp.learning.learn_kernel", lambda *given: given[3])

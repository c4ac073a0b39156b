import pytest

from armconv.frontend.plugins import loading


@pytest.fixture(autouse=True)
def _no_operators_of_other_tests(monkeypatch):
    """What a program defines itself lasts for its process."""
    monkeypatch.setattr(loading, "_program_table", {})

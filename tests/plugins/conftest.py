import pytest

from armconv.parsers.custom_operators import CUSTOM_OPERATORS


@pytest.fixture(autouse=True)
def forget_operators():
    """Plugins last for the process, so each test gets the registry as it found it."""
    before = dict(CUSTOM_OPERATORS)
    yield
    CUSTOM_OPERATORS.clear()
    CUSTOM_OPERATORS.update(before)

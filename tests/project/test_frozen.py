"""`@frozen` behaves as the standard frozen dataclass does."""

import dataclasses

import pytest

from armconv.base.frozen import frozen


@pytest.fixture(params=[frozen, dataclasses.dataclass(frozen=True)], ids=["frozen", "dataclass"])
def classes(request):
    """A base, a subclass that adds nothing, and one that adds a check."""
    decorate = request.param

    @decorate
    class Window:
        size: int
        label: str = dataclasses.field(default="", compare=False, repr=False)

    @decorate
    class Alias(Window):
        pass

    @decorate
    class Checked(Window):
        def __post_init__(self):
            if self.size < 1:
                raise ValueError("empty")

    return Window, Alias, Checked


def test_instances_are_equal_by_their_class_and_compared_fields(classes):
    window, alias, _ = classes
    assert len({window(3), window(3, "x"), window(4), alias(3), alias(3, "x")}) == 3


def test_a_subclass_without_fields_keeps_its_class_and_stays_frozen(classes):
    _, alias, _ = classes
    wider = dataclasses.replace(alias(3), size=5)
    assert repr(wider).endswith("Alias(size=5)")
    with pytest.raises(dataclasses.FrozenInstanceError):
        wider.size = 7


def test_a_subclass_without_fields_runs_its_own_check(classes):
    *_, checked = classes
    with pytest.raises(ValueError, match="empty"):
        checked(0)

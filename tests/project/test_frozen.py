"""`@frozen` behaves as the standard frozen dataclass does."""

import dataclasses
import inspect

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


@pytest.mark.parametrize(
    ("arguments", "keywords"),
    [((), {}), ((1, "a", 2), {}), ((1,), {"size": 2}), ((1,), {"colour": 2})],
    ids=["missing", "too many", "twice", "unknown"],
)
def test_wrong_arguments_are_a_type_error(classes, arguments, keywords):
    window, *_ = classes
    with pytest.raises(TypeError):
        window(*arguments, **keywords)


def test_the_signature_and_patterns_follow_the_fields(classes):
    window, *_ = classes
    assert [(name, each.default) for name, each in inspect.signature(window).parameters.items()] == [
        ("size", inspect.Parameter.empty),
        ("label", ""),
    ]
    assert window.__match_args__ == ("size", "label")


def test_a_users_dataclass_and_plain_class_can_inherit(classes):
    window, *_ = classes

    @dataclasses.dataclass(frozen=True)
    class Strided(window):
        stride: int = 1

    class Counting(window):
        def __init__(self):
            super().__init__(3)
            self.calls = 0

    counting = Counting()
    counting.calls += 1
    assert dataclasses.astuple(Strided(3, "x", 2)) == (3, "x", 2)
    assert (counting.size, counting.calls) == (3, 1)


def test_each_instance_gets_its_own_default_and_a_fixed_field_is_no_argument():
    @frozen
    class Sum:
        terms: list = dataclasses.field(default_factory=list)
        operation: str = dataclasses.field(default="add", init=False)

    assert Sum().terms is not Sum().terms
    assert not hasattr(Sum, "terms")
    assert Sum([1]).operation == "add"
    with pytest.raises(TypeError):
        Sum([1], "mul")

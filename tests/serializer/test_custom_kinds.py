"""A user's own subclass of Kind runs on the reference runtime, but is never written to a file."""

from dataclasses import dataclass

import numpy as np
import pytest

import armconv
from armconv import ConversionError, Network, TensorInfo, layers
from armconv.graph import Kind
from armconv.serializer import serialize


@dataclass(frozen=True)
class Double(Kind):
    def compute(self, x):
        return 2 * x


@dataclass(frozen=True)
class DatedDouble(Double):
    since = "20.08"


@dataclass(frozen=True)
class DoublingFloor(layers.Floor):
    """Legalization would expand it as a Floor."""

    def compute(self, x):
        return 2 * x


@dataclass(frozen=True)
class DoublingActivation(layers.Activation):
    """The optimizer would remove it as an identity."""

    def compute(self, x):
        return 2 * x


CUSTOM_KINDS = pytest.mark.parametrize(
    ("kind", "base"),
    [
        (Double(), "Kind"),
        (DatedDouble(), "Kind"),
        (DoublingFloor(), "Floor"),
        (DoublingActivation(layers.ActivationFunction.Linear, 1), "Activation"),
    ],
    ids=["plain", "with since", "Floor", "Activation"],
)


def network_with(kind):
    network = Network()
    network.add_output("y", network.add(kind, network.add_input("x", TensorInfo([2])), name="mine").output)
    return network


@CUSTOM_KINDS
@pytest.mark.parametrize("options", [{}, {"optimize": True, "check": False}], ids=["default", "unchecked"])
def test_it_runs_but_saving_names_the_layer_and_a_way_out(kind, base, options, tmp_path):
    network = network_with(kind)
    assert armconv.run(network, {"x": np.float32([0.25, -3])})["y"].tolist() == [0.5, -6]
    with pytest.raises(ConversionError, match=r"cannot hold a custom kind(.|\n)*StandIn") as caught:
        armconv.save(network, tmp_path / "out.armnn", **options)
    (blocker,) = caught.value.blockers
    assert (blocker.operator, blocker.node) == (kind.name, "mine")
    assert f"a subclass of {base} " in blocker.reason
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("kind", [Double(), DoublingFloor(), layers.CumSum(0)], ids=lambda kind: kind.name)
def test_the_writer_refuses_a_kind_that_the_format_lacks(kind):
    with pytest.raises(ConversionError, match=f"{kind.name} layer 'mine' cannot be written"):
        serialize(network_with(kind))


@pytest.mark.parametrize("kind", [Double(), DoublingFloor()], ids=lambda kind: kind.name)
def test_one_that_reads_only_constants_is_folded(kind, cpuref, tmp_path):
    network = Network()
    x = network.add_input("x", TensorInfo([2]))
    doubled = network.add(kind, network.add_constant([0.25, -3.0]))
    network.add_output("y", network.add(layers.Addition(), x, doubled.output).output)
    armconv.save(network, tmp_path / "out.armnn")
    assert cpuref.run(tmp_path / "out.armnn", {"x": [1, 1]})["y"].tolist() == [1.5, -5]

import itertools

from hypothesis import given
from hypothesis import strategies as st

from armconv import Network, TensorInfo, layers
from armconv.compiler.precision.partition import choose_low_precision


def conversions(network, narrow):
    return sum(any((reader in narrow) != (layer in narrow) for reader in layer.consumers) for layer in network)


@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 99), st.sampled_from("wnff")), min_size=1, max_size=10))
def test_no_choice_has_fewer_conversions_or_as_few_with_more_layers(additions):
    network = Network()
    tensors, roles = [network.add_input("x", TensorInfo([2]))], {role: [] for role in "wnf"}
    for first, second, role in additions:
        layer = network.add(layers.Addition(), tensors[first % len(tensors)], tensors[second % len(tensors)])
        tensors.append(layer.output)
        roles[role].append(layer)
    network.add_output("y", tensors[-1])
    required, free = set(roles["n"]), roles["f"]
    choices = [required.union(some) for count in range(len(free) + 1) for some in itertools.combinations(free, count)]
    best = min(choices, key=lambda narrow: (conversions(network, narrow), -len(narrow)))
    assert choose_low_precision(network, required.union(free), required) == best

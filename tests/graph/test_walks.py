import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from armconv import Network, TensorInfo, layers
from armconv.ir.graph.walks import connected_groups, with_ancestors, with_descendants


def sums(picks):
    """The layers of a network in which each adds two earlier ones, and the matrix of who reads whom."""
    network = Network()
    made = [network.add_input(name, TensorInfo([1])).owner for name in "abc"]
    reads = np.eye(len(made) + len(picks), dtype=bool)
    for pick in picks:
        operands = [number % len(made) for number in pick]
        reads[len(made), operands] = True
        made.append(network.add(layers.Addition(), *(made[index].output for index in operands)))
    return np.array([*made, None])[:-1], reads


def closure(matrix):
    return np.linalg.matrix_power(matrix, len(matrix))


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 20)), max_size=10), st.randoms())
def test_the_walks_find_what_the_powers_of_the_matrix_do(picks, chance):
    made, reads = sums(picks)
    start = chance.randrange(len(made))
    assert with_ancestors([made[start]]) == set(made[closure(reads)[start]])
    assert with_descendants([made[start]]) == set(made[closure(reads)[:, start]])

    members = sorted(chance.sample(range(len(made)), len(made) // 2))
    linked = closure((reads | reads.T)[np.ix_(members, members)])
    groups = list(connected_groups(made[members]))
    assert sum(map(len, groups)) == len(members)
    assert set(map(frozenset, groups)) == {frozenset(made[members][row]) for row in linked}

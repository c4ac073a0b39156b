"""Records which outputs are the next call's inputs."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

from armconv.base.errors import UsageError
from armconv.ir.graph import Network
from armconv.ir.graph.record import State, state_problem, whole_states
from armconv.parsers.cutting import check_name


def pair_states(network: Network, outputs_by_input: Mapping[str, str]) -> None:
    """Record the pairs of `--state`, beside those that the network has. A new one starts at zero."""
    states = dict(network.record.states)
    for name, output in outputs_by_input.items():
        check_name(name, [layer.name for layer in network.inputs], "input")
        check_name(output, [layer.name for layer in network.outputs], "output")
        states[name] = State(output, states[name].initial if name in states else ())
    if problem := state_problem(network, states):
        raise UsageError(f"--state: {problem}")
    network.record = dataclasses.replace(network.record, states=states)


def adopt_states(network: Network, states: Mapping[str, State]) -> None:
    """Record those of a source's own states that can be fed back, and note the others."""
    fitting: dict[str, State] = {}
    for name, state in whole_states(network, states).items():
        if problem := state_problem(network, {**fitting, name: state}):
            network.note(f"Your application must keep the state {name!r} itself: {problem}.")
        else:
            fitting[name] = state
    network.record = dataclasses.replace(network.record, states=fitting)

"""A session on the reference runtime. It does in Python what native/loader/session.hpp does on Arm NN."""

from __future__ import annotations

from collections.abc import Sequence

from armconv.api.sessions.bindings import SessionBinding
from armconv.base.errors import UsageError
from armconv.ir import runtime
from armconv.ir.graph import Array, Layer, Network
from armconv.parsers.padded_lengths import check_fit


class ReferenceEngine:
    """It has the methods of `library.InProcess`."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._states = network.record.states
        self.inputs = list(map(self._input, network.inputs))
        fed_back = {state.output for state in self._states.values()}
        self.outputs = [SessionBinding(x.name, x.bound_info, None, x.name in fed_back) for x in network.outputs]
        self._held: dict[str, Array] = {}
        self.reset()

    def _input(self, layer: Layer) -> SessionBinding:
        limits = self._network.record.ranges.get(layer.name)
        ends = (limits.low, limits.high) if limits else None
        return SessionBinding(layer.name, layer.bound_info, ends, layer.name in self._states)

    def run(self, inputs: Sequence[Array | None], outputs: Sequence[Array | None]) -> None:
        """Run one inference into the outputs. None is an input that is held, or an output that is not wanted."""
        feeds = {}
        for binding, given in zip(self.inputs, inputs, strict=True):
            feeds[binding.name] = self._held_values(binding) if given is None else given
            _check_range(binding, feeds[binding.name])
        results = runtime.run(self._network, feeds)
        check_fit(self._network, results)
        for binding, wanted in zip(self.outputs, outputs, strict=True):
            if wanted is not None:
                wanted[...] = results[binding.name]
        self._held |= {name: results[state.output] for name, state in self._states.items()}

    def set(self, index: int, values: Array) -> None:
        """Hold a copy of an input."""
        _check_range(self.inputs[index], values)
        self._held[self.inputs[index].name] = values.copy()

    def get(self, index: int, values: Array) -> None:
        """Copy out an input that is held."""
        values[...] = self._held_values(self.inputs[index])

    def reset(self) -> None:
        """Put the state back to its first values."""
        self._held |= {x.name: self._states[x.name].initial_value(x.info) for x in self.inputs if x.is_state}

    def close(self) -> None:
        """Free the network."""
        self._network = Network()
        self._held.clear()

    def _held_values(self, binding: SessionBinding) -> Array:
        if binding.name not in self._held:
            raise UsageError(f"no value was given for the input '{binding.name}'")
        return self._held[binding.name]


def _check_range(binding: SessionBinding, values: Array) -> None:
    if binding.range is None or not binding.info.dtype.is_integer:
        return
    low, high = binding.range
    lowest = values.min()
    highest = values.max()
    if lowest < low or high < highest:
        subject, advice = ("state", "; reset the session to start again") if binding.is_state else ("input", "")
        raise UsageError(
            f"the {subject} '{binding.name}' holds {lowest if lowest < low else highest}, "
            f"but the file is only right from {low:.17g} to {high:.17g}{advice}"
        )

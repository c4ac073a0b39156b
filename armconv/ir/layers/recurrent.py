"""The LSTM layers that compute in float."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import IntEnum

import numpy as np

from armconv.base.frozen import frozen
from armconv.ir.graph import Array, Kind, TensorInfo
from armconv.ir.kernels.special import sigmoid
from armconv.ir.layers.activation import Activation, ActivationFunction
from armconv.ir.layers.rules import expect_rank, expect_real, expect_shape

LAYER_NORM_EPSILON = 1e-8
GATES = ("input", "forget", "cell", "output")


def standardize(rows: Array) -> Array:
    """Each row at mean 0 and variance 1: an LSTM's layer normalization, before its weights."""
    variance = rows.var(1, keepdims=True)
    return np.asarray((rows - rows.mean(1, keepdims=True)) / np.sqrt(variance + LAYER_NORM_EPSILON))


class LstmActivation(IntEnum):
    """The function that an LSTM applies to its cell gate and to its cell state. The other gates use Sigmoid."""

    Identity = 0
    ReLu = 1
    ReLu6 = 3
    TanH = 4
    Sigmoid = 6

    @property
    def kind(self) -> Activation:
        """The Activation layer that computes it."""
        return {
            LstmActivation.Identity: Activation(ActivationFunction.Linear, 1),
            LstmActivation.ReLu: Activation(ActivationFunction.ReLu),
            LstmActivation.ReLu6: Activation(ActivationFunction.BoundedReLu, 6),
            LstmActivation.TanH: Activation(ActivationFunction.TanH, 1, 1),
            LstmActivation.Sigmoid: Activation(ActivationFunction.Sigmoid),
        }[self]


@frozen
class LstmFamily(Kind):
    """The base of the LSTM kinds with optional features. `Lstm` describes their inputs and fields."""

    cifg: bool = False
    peephole: bool = False
    projection: bool = False
    layer_norm: bool = False
    cell_clip: float = 0.0
    projection_clip: float = 0.0

    @property
    def gates(self) -> Sequence[str]:
        """The gates that have parameters of their own."""
        return GATES[1:] if self.cifg else GATES

    @property
    def parameter_names(self) -> Sequence[str]:
        """The names of the inputs after the states, in order."""
        names = [name for gate in self.gates for name in (f"input_to_{gate}", f"recurrent_to_{gate}", f"{gate}_bias")]
        if self.peephole:
            names += [f"cell_to_{gate}" for gate in self.gates if gate != "cell"]
        if self.layer_norm:
            names += [f"{gate}_layer_norm" for gate in self.gates]
        if self.projection:
            names += ["projection", "projection_bias"]
        return names

    @property
    def input_names(self) -> Sequence[str]:
        return ("input", "hidden_state", "cell_state", *self.parameter_names)

    def check_shapes(
        self, batch: int, features: int, hidden: TensorInfo, cell: TensorInfo, parameters: Sequence[TensorInfo]
    ) -> None:
        """Raise ValidationError unless the states and the parameters fit an input of [batch, features]."""
        expect_rank(hidden, 2, role="hidden state")
        expect_rank(cell, 2, role="cell state")
        units = cell.shape[1]
        width = hidden.shape[1] if self.projection else units
        expect_shape(hidden, [batch, width], "hidden state")
        expect_shape(cell, [batch, units], "cell state")
        shapes = {"projection": [width, units], "projection_bias": [width]}
        for gate in self.gates:
            shapes[f"input_to_{gate}"] = [units, features]
            shapes[f"recurrent_to_{gate}"] = [units, width]
        for name, info in zip(self.parameter_names, parameters, strict=True):
            expect_shape(info, shapes.get(name, [units]), name)

    def multiply_accumulates(self, inputs: Sequence[TensorInfo], output: TensorInfo) -> int:
        x, _hidden, _cell, *parameters = inputs
        rows = x.size // x.shape[-1]
        return rows * sum(info.size for info in parameters if info.rank == 2)


@frozen
class FloatLstm(LstmFamily):
    """The base of the LSTM kinds that compute in float."""

    activation: LstmActivation = LstmActivation.TanH

    def step(self, x: Array, hidden: Array, cell: Array, weights: Mapping[str, Array]) -> tuple[Array, Array, Array]:
        """One time step. Returns the scratch buffer as CpuRef leaves it, the hidden state and the cell state."""

        def gate(name: str, cell_state: Array) -> Array:
            total: Array = x @ weights[f"input_to_{name}"].T + hidden @ weights[f"recurrent_to_{name}"].T
            if f"cell_to_{name}" in weights:
                total += cell_state * weights[f"cell_to_{name}"]
            if self.layer_norm:
                total = standardize(total) * weights[f"{name}_layer_norm"]
            return np.asarray(total + weights[f"{name}_bias"])

        activate = self.activation.kind.compute
        forget_gate = sigmoid(gate("forget", cell))
        input_gate = 1 - forget_gate if self.cifg else sigmoid(gate("input", cell))
        cell = forget_gate * cell + input_gate * activate(gate("cell", cell))
        if self.cell_clip > 0:
            cell = np.clip(cell, -self.cell_clip, self.cell_clip)
        activated_cell = activate(cell)
        output = sigmoid(gate("output", cell)) * activated_cell
        if self.cifg:
            scratch = np.stack([activated_cell, input_gate, output])
        else:
            scratch = np.stack([input_gate, activated_cell, forget_gate, output])
        if self.projection:
            output = output @ weights["projection"].T + weights["projection_bias"]
            if self.projection_clip > 0:
                output = np.clip(output, -self.projection_clip, self.projection_clip)
        return scratch, output, cell


@frozen
class Lstm(FloatLstm):
    """One time step of an LSTM.

    The inputs are x [batch, features], the hidden state [batch, width] and the cell state [batch, units], where
    width is units unless there is a projection. Constants follow, in the order of `parameter_names`:

        input_to_GATE       [units, features]
        recurrent_to_GATE   [units, width]
        GATE_bias           [units]
        cell_to_GATE        [units], with `peephole`
        GATE_layer_norm     [units], with `layer_norm`
        projection          [width, units], with `projection`
        projection_bias     [width], with `projection`

    With `cifg` the input gate has no parameters, and is one minus the forget gate. `cell_clip` and `projection_clip`
    limit the size of the cell state and of the projected output; 0 means no limit.

    The outputs are a scratch buffer, whose content is up to the backend, the new hidden state, the new cell state,
    and the output, which equals the hidden state.
    """

    since = "20.08"

    @property
    def output_count(self) -> int:
        return 4

    def infer(self, x: TensorInfo, hidden: TensorInfo, cell: TensorInfo, *weights: TensorInfo) -> Sequence[TensorInfo]:
        expect_rank(x, 2)
        expect_real(x, hidden, cell, *weights)
        self.check_shapes(x.shape[0], x.shape[1], hidden, cell, weights)
        scratch = cell.with_shape([x.shape[0], len(self.gates) * cell.shape[1]])
        return scratch, hidden, cell, hidden

    def compute(self, x: Array, hidden: Array, cell: Array, *weights: Array) -> Sequence[Array]:
        named = dict(zip(self.parameter_names, weights, strict=True))
        scratch, hidden, cell = self.step(x, hidden, cell, named)
        return scratch, hidden, cell, hidden


@frozen
class UnidirectionalSequenceLstm(FloatLstm):
    """An LSTM over a sequence of [batch, time, features], or of [time, batch, features] if `time_major`.

    The other inputs and the fields are as in Lstm. The outputs are the final hidden state and the final cell state,
    which Arm NN never fills in, and the sequence of outputs.
    """

    time_major: bool = False
    since = "21.08"

    @property
    def output_count(self) -> int:
        return 3

    def infer(self, x: TensorInfo, hidden: TensorInfo, cell: TensorInfo, *weights: TensorInfo) -> Sequence[TensorInfo]:
        expect_rank(x, 3)
        expect_real(x, hidden, cell, *weights)
        batch = x.shape[1] if self.time_major else x.shape[0]
        self.check_shapes(batch, x.shape[2], hidden, cell, weights)
        return hidden, cell, x.with_shape([*x.shape[:2], hidden.shape[1]])

    def compute(self, x: Array, hidden: Array, cell: Array, *weights: Array) -> Sequence[Array]:
        named = dict(zip(self.parameter_names, weights, strict=True))
        time_axis = 0 if self.time_major else 1
        outputs = []
        for frame in np.moveaxis(x, time_axis, 0):
            _, hidden, cell = self.step(frame, hidden, cell, named)
            outputs.append(hidden)
        return hidden, cell, np.stack(outputs, time_axis)

"""The LSTM layers that compute in float."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from armconv.graph import Array, Kind, TensorInfo
from armconv.kernels.special import sigmoid
from armconv.layers.elementwise import Activation, ActivationFunction
from armconv.layers.rules import expect_rank, expect_real, expect_shape

LAYER_NORM_EPSILON = 1e-8
GATES = ("input", "forget", "cell", "output")


def standardize(rows: Array) -> Array:
    """An LSTM's layer normalization, before its weights."""
    variance = rows.var(1, keepdims=True)
    return np.asarray((rows - rows.mean(1, keepdims=True)) / np.sqrt(np.where(variance, variance, LAYER_NORM_EPSILON)))


class LstmActivation(IntEnum):
    Identity = 0
    ReLu = 1
    ReLu6 = 3
    TanH = 4
    Sigmoid = 6

    @property
    def kind(self) -> Activation:
        return {
            LstmActivation.Identity: Activation(ActivationFunction.Linear, 1),
            LstmActivation.ReLu: Activation(ActivationFunction.ReLu),
            LstmActivation.ReLu6: Activation(ActivationFunction.BoundedReLu, 6),
            LstmActivation.TanH: Activation(ActivationFunction.TanH, 1, 1),
            LstmActivation.Sigmoid: Activation(ActivationFunction.Sigmoid),
        }[self]


@dataclass(frozen=True)
class LstmFamily(Kind):
    """Inputs are x, the hidden state and the cell state, then the parameters that the flags call for.

    With `cifg` the input gate is one minus the forget gate. A clip of 0 is off.
    """

    cifg: bool = False
    peephole: bool = False
    projection: bool = False
    layer_norm: bool = False
    cell_clip: float = 0.0
    projection_clip: float = 0.0

    @property
    def gates(self) -> Sequence[str]:
        return GATES[self.cifg :]

    @property
    def parameter_names(self) -> Sequence[str]:
        names = [name for gate in self.gates for name in (f"input_to_{gate}", f"recurrent_to_{gate}", f"{gate}_bias")]
        names += [f"cell_to_{gate}" for gate in self.gates if self.peephole and gate != "cell"]
        names += [f"{gate}_layer_norm" for gate in self.gates if self.layer_norm]
        return [*names, "projection", "projection_bias"] if self.projection else names

    @property
    def input_names(self) -> Sequence[str]:
        return ("input", "hidden_state", "cell_state", *self.parameter_names)

    def check_shapes(
        self, batch: int, features: int, hidden: TensorInfo, cell: TensorInfo, parameters: Sequence[TensorInfo]
    ) -> None:
        expect_rank(hidden, 2, role="hidden state")
        expect_rank(cell, 2, role="cell state")
        units = cell.shape[1]
        width = hidden.shape[1] if self.projection else units
        expect_shape(hidden, [batch, width], "hidden state")
        expect_shape(cell, [batch, units], "cell state")
        shapes = {"input_to": [units, features], "recurrent_to": [units, width]}
        shapes |= {"projection": [width, units], "projection_bias": [width]}
        for name, info in zip(self.parameter_names, parameters, strict=True):
            expect_shape(info, shapes.get(name) or shapes.get(name.rpartition("_")[0], [units]), name)

    def multiply_accumulates(self, inputs: Sequence[TensorInfo], output: TensorInfo) -> int:
        return inputs[0].size // inputs[0].shape[-1] * sum(info.size for info in inputs[3:] if info.rank == 2)


@dataclass(frozen=True)
class FloatLstm(LstmFamily):
    activation: LstmActivation = LstmActivation.TanH

    def step(self, x: Array, hidden: Array, cell: Array, weights: Mapping[str, Array]) -> tuple[Array, Array, Array]:
        """The gates as CpuRef leaves them in its scratch buffer, the new hidden state and the new cell state."""

        def gate(name: str, peeped: Array) -> Array:
            total: Array = x @ weights[f"input_to_{name}"].T + hidden @ weights[f"recurrent_to_{name}"].T
            if f"cell_to_{name}" in weights:
                total += peeped * weights[f"cell_to_{name}"]
            if self.layer_norm:
                total = standardize(total) * weights[f"{name}_layer_norm"]
            return np.asarray(total + weights[f"{name}_bias"])

        activate = self.activation.kind.compute
        forget = sigmoid(gate("forget", cell))
        admit = 1 - forget if self.cifg else sigmoid(gate("input", cell))
        cell = forget * cell + admit * activate(gate("cell", cell))
        if self.cell_clip > 0:
            cell = np.clip(cell, -self.cell_clip, self.cell_clip)
        squashed = activate(cell)
        output = sigmoid(gate("output", cell)) * squashed
        scratch = np.stack([squashed, admit, output] if self.cifg else [admit, squashed, forget, output])
        if self.projection:
            output = output @ weights["projection"].T + weights["projection_bias"]
            if self.projection_clip > 0:
                output = np.clip(output, -self.projection_clip, self.projection_clip)
        return scratch, output, cell


@dataclass(frozen=True)
class Lstm(FloatLstm):
    """One step. Gives a scratch buffer, whose content is up to the backend, both new states, and the output."""

    since = "20.08"

    @property
    def output_count(self) -> int:
        return 4

    def infer(self, x: TensorInfo, hidden: TensorInfo, cell: TensorInfo, *weights: TensorInfo) -> Sequence[TensorInfo]:
        expect_rank(x, 2)
        expect_real(x, hidden, cell, *weights)
        self.check_shapes(x.shape[0], x.shape[1], hidden, cell, weights)
        return cell.with_shape([x.shape[0], len(self.gates) * cell.shape[1]]), hidden, cell, hidden

    def compute(self, x: Array, hidden: Array, cell: Array, *weights: Array) -> Sequence[Array]:
        scratch, hidden, cell = self.step(x, hidden, cell, dict(zip(self.parameter_names, weights, strict=True)))
        return scratch, hidden, cell, hidden


@dataclass(frozen=True)
class UnidirectionalSequenceLstm(FloatLstm):
    """Gives the final hidden and cell states, which Arm NN never fills in, and the sequence of outputs."""

    time_major: bool = False
    since = "21.08"

    @property
    def output_count(self) -> int:
        return 3

    def infer(self, x: TensorInfo, hidden: TensorInfo, cell: TensorInfo, *weights: TensorInfo) -> Sequence[TensorInfo]:
        expect_rank(x, 3)
        expect_real(x, hidden, cell, *weights)
        self.check_shapes(x.shape[self.time_major], x.shape[2], hidden, cell, weights)
        return hidden, cell, x.with_shape([*x.shape[:2], hidden.shape[1]])

    def compute(self, x: Array, hidden: Array, cell: Array, *weights: Array) -> Sequence[Array]:
        named, time_axis = dict(zip(self.parameter_names, weights, strict=True)), int(not self.time_major)
        outputs = []
        for frame in np.moveaxis(x, time_axis, 0):
            _, hidden, cell = self.step(frame, hidden, cell, named)
            outputs.append(hidden)
        return hidden, cell, np.stack(outputs, time_axis)

"""The LSTM layers that take only quantized tensors. Each is one step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from armconv.graph import Array, DataType, Kind, TensorInfo
from armconv.graph.kind import expect
from armconv.kernels.special import round_half_away, sigmoid
from armconv.layers.recurrent import GATES, Lstm, LstmFamily, standardize
from armconv.layers.rules import expect_rank


class _Grid(NamedTuple):
    """The real values that a quantized buffer can hold."""

    scale: float
    offset: int = 0
    dtype: DataType = DataType.QSymmS16

    @staticmethod
    def of(info: TensorInfo) -> _Grid:
        return _Grid(info.quantization.scale, info.quantization.offset, info.dtype)

    def stored(self, real: Array) -> Array:
        limits = np.iinfo(self.dtype.numpy)
        steps = round_half_away(real / np.float32(self.scale)) + self.offset
        return np.asarray(np.clip(steps, limits.min, limits.max), self.dtype.numpy)

    def real(self, stored: Array) -> Array:
        return (stored.astype(np.float32) - self.offset) * np.float32(self.scale)

    def snap(self, real: Array) -> Array:
        return self.real(self.stored(real))

    def accumulate(self, total: Array, x: Array, weights: Array) -> Array:
        """total + x @ weights.T, rounded after every product."""
        for column, row in zip(x.T, weights.T, strict=True):
            total = self.snap(total + np.outer(column, row))
        return total

    def clip(self, real: Array, limit: float) -> Array:
        return self.snap(np.clip(real, -limit, limit)) if limit > 0 else real


def _expect_types(kind: Kind, infos: Sequence[TensorInfo], types: Sequence[DataType]) -> None:
    for role, info, dtype in zip(kind.input_names, infos, types, strict=True):
        expect(info.dtype is dtype and not info.is_per_axis, f"its {role} must be {dtype.name}, not {info}")


def _parameter_type(name: str, weights: DataType) -> DataType:
    if name.endswith("bias"):
        return DataType.Signed32
    return DataType.QSymmS16 if name.startswith("cell_to") or name.endswith("layer_norm") else weights


@dataclass(frozen=True)
class QLstm(LstmFamily):
    """Gives the hidden state, the cell state and the output. `gate_scales` are for input, forget, cell and output.

    The arithmetic is CpuRef's, which adds the gates' biases only under `layer_norm`.
    """

    gate_scales: tuple[float, ...] = (2**-12,) * 4
    hidden_scale: float = 2**-7
    hidden_offset: int = 0
    reads_stored_values = True
    since = "20.08"

    @property
    def output_count(self) -> int:
        return 3

    def infer(self, x: TensorInfo, hidden: TensorInfo, cell: TensorInfo, *weights: TensorInfo) -> Sequence[TensorInfo]:
        expect_rank(x, 2)
        self.check_shapes(x.shape[0], x.shape[1], hidden, cell, weights)
        parameters = [_parameter_type(name, DataType.QSymmS8) for name in self.parameter_names]
        states = [DataType.QAsymmS8, DataType.QAsymmS8, DataType.QSymmS16]
        _expect_types(self, [x, hidden, cell, *weights], states + parameters)
        expect(len(self.gate_scales) == len(GATES), "it needs a scale for each of the four gates")
        expect(min(self.hidden_scale, *self.gate_scales[self.cifg :]) > 0, "its scales must be positive")
        return hidden, cell, hidden

    def _gate(self, name: str, peeped: Array, real: Mapping[str, Array], grids: Mapping[str, _Grid]) -> Array:
        """A gate before its activation."""
        grid = _Grid(self.gate_scales[GATES.index(name)])
        total = grid.accumulate(np.zeros_like(peeped), real["input"], real[f"input_to_{name}"])
        total = grid.accumulate(total, real["hidden_state"], real[f"recurrent_to_{name}"])
        if f"cell_to_{name}" in real:
            total = grid.snap(total + real[f"cell_to_{name}"] * peeped)
        if not self.layer_norm:
            return total
        grid = _Grid(grids["input"].scale * grids[f"{name}_layer_norm"].scale * 1024)
        total = grid.snap(grid.snap(standardize(total)) * real[f"{name}_layer_norm"])
        return _Grid(2**-12).snap(total + real[f"{name}_bias"])

    def _project(self, hidden: Array, real: Mapping[str, Array], output: _Grid) -> Array:
        wide = _Grid(output.scale, output.offset)
        total = wide.accumulate(wide.snap(real["projection_bias"]), hidden, real["projection"])
        return output.clip(output.snap(total), self.projection_clip)

    def compute_stored(
        self, values: Sequence[Array], inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]
    ) -> Sequence[Array]:
        grids = dict(zip(self.input_names, map(_Grid.of, inputs), strict=True))
        if self.layer_norm:
            grids |= {f"{gate}_bias": _Grid(grids[f"{gate}_layer_norm"].scale / 1024) for gate in self.gates}
        real = {name: grid.real(value) for (name, grid), value in zip(grids.items(), values, strict=True)}
        hidden_grid, cell_grid, output_grid = map(_Grid.of, outputs)
        snap, cell = cell_grid.snap, real["cell_state"]

        forget = snap(sigmoid(self._gate("forget", cell, real, grids)))
        admit = snap(1 - forget if self.cifg else sigmoid(self._gate("input", cell, real, grids)))
        candidate = snap(np.tanh(self._gate("cell", cell, real, grids)))
        cell = cell_grid.clip(snap(snap(forget * cell) + candidate * admit), self.cell_clip)
        hidden = snap(sigmoid(self._gate("output", cell, real, grids))) * snap(np.tanh(cell))
        hidden = _Grid(self.hidden_scale, self.hidden_offset, DataType.QAsymmS8).snap(hidden)
        output = self._project(hidden, real, output_grid) if self.projection else output_grid.snap(hidden)
        return hidden_grid.stored(output), cell_grid.stored(cell), output_grid.stored(output)


_PLAIN = Lstm()


@dataclass(frozen=True)
class QuantizedLstm(Kind):
    """A plain LSTM with the cell state first, both among its inputs and among its two outputs."""

    since = "20.08"

    @property
    def input_names(self) -> Sequence[str]:
        return ("input", "cell_state", "hidden_state", *_PLAIN.parameter_names)

    @property
    def output_count(self) -> int:
        return 2

    def infer(self, x: TensorInfo, cell: TensorInfo, hidden: TensorInfo, *weights: TensorInfo) -> Sequence[TensorInfo]:
        _PLAIN.infer(x, hidden, cell, *weights)
        parameters = [_parameter_type(name, DataType.QAsymmU8) for name in _PLAIN.parameter_names]
        states = [DataType.QAsymmU8, DataType.QSymmS16, DataType.QAsymmU8]
        _expect_types(self, [x, cell, hidden, *weights], states + parameters)
        return cell, hidden

    def compute(self, x: Array, cell: Array, hidden: Array, *weights: Array) -> Sequence[Array]:
        _, hidden, cell, _ = _PLAIN.compute(x, hidden, cell, *weights)
        return cell, hidden

    def multiply_accumulates(self, inputs: Sequence[TensorInfo], output: TensorInfo) -> int:
        return _PLAIN.multiply_accumulates(inputs, output)

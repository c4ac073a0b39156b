"""The LSTM layers that take only quantized tensors. Each is one step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from armconv.base.errors import ValidationError
from armconv.base.frozen import frozen
from armconv.ir.graph import Array, DataType, Kind, TensorInfo
from armconv.ir.kernels.special import round_half_away, sigmoid
from armconv.ir.layers.recurrent import GATES, Lstm, LstmFamily, standardize
from armconv.ir.layers.rules import expect_positive, expect_rank

# The scale of a gate's 16-bit sum before its activation: 3 integer bits and 12 fractional ones.
_GATE_SCALE = 2**-12
# Layer normalization works with 10 more fractional bits than its weights have.
_LAYER_NORM_FACTOR = 2**10


class _Encoding(NamedTuple):
    """The type and quantization of one of the buffers that CpuRef computes in."""

    scale: float
    offset: int = 0
    dtype: DataType = DataType.QSymmS16

    @staticmethod
    def of(info: TensorInfo) -> _Encoding:
        return _Encoding(info.quantization.scale, info.quantization.offset, info.dtype)

    def quantize(self, real: Array) -> Array:
        limits = np.iinfo(self.dtype.numpy)
        steps = round_half_away(real / np.float32(self.scale)) + self.offset
        return np.asarray(np.clip(steps, limits.min, limits.max), self.dtype.numpy)

    def dequantize(self, stored: Array) -> Array:
        return (stored.astype(np.float32) - self.offset) * np.float32(self.scale)

    def round(self, real: Array) -> Array:
        """The nearest real values that the buffer can hold."""
        return self.dequantize(self.quantize(real))

    def accumulate(self, total: Array, x: Array, weights: Array) -> Array:
        """total + x @ weights.T, rounded after every product."""
        for column, row in zip(x.T, weights.T, strict=True):
            total = self.round(total + np.outer(column, row))
        return total

    def clip(self, real: Array, limit: float) -> Array:
        return self.round(np.clip(real, -limit, limit)) if limit > 0 else real


def _expect_types(kind: Kind, infos: Sequence[TensorInfo], types: Sequence[DataType]) -> None:
    for role, info, dtype in zip(kind.input_names, infos, types, strict=True):
        if info.dtype is not dtype or info.is_per_axis:
            raise ValidationError(f"its {role} is {info}, but must be {dtype.name} with one scale")


def _parameter_type(name: str, weights: DataType) -> DataType:
    if name.endswith("bias"):
        return DataType.Signed32
    return DataType.QSymmS16 if name.startswith("cell_to") or name.endswith("layer_norm") else weights


@frozen
class QLstm(LstmFamily):
    """One time step of an LSTM in 8-bit and 16-bit integers.

    The inputs and flags are as in Lstm. x and the hidden state are QAsymmS8, the weight matrices QSymmS8 and the
    biases Signed32. The cell state, the peephole weights and the layer normalization weights are QSymmS16.

    `gate_scales` are the scales of the sums in the input, forget, cell and output gates. `hidden_scale` and
    `hidden_offset` quantize the hidden state before its projection.

    The outputs are the hidden state, the cell state and the output. The arithmetic is CpuRef's, which adds the
    gates' biases only with `layer_norm`.
    """

    gate_scales: tuple[float, ...] = (_GATE_SCALE,) * len(GATES)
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
        if len(self.gate_scales) != len(GATES):
            raise ValidationError(f"it has {len(self.gate_scales)} gate_scales, but needs one for each of the 4 gates")
        used_scales = [self.gate_scales[GATES.index(gate)] for gate in self.gates]
        expect_positive(gate_scales=used_scales, hidden_scale=[self.hidden_scale])
        return hidden, cell, hidden

    def _gate(self, name: str, cell: Array, real: Mapping[str, Array], encodings: Mapping[str, _Encoding]) -> Array:
        """A gate before its activation."""
        encoding = _Encoding(self.gate_scales[GATES.index(name)])
        total = encoding.accumulate(np.zeros_like(cell), real["input"], real[f"input_to_{name}"])
        total = encoding.accumulate(total, real["hidden_state"], real[f"recurrent_to_{name}"])
        if f"cell_to_{name}" in real:
            total = encoding.round(total + real[f"cell_to_{name}"] * cell)
        if not self.layer_norm:
            return total
        encoding = _Encoding(encodings["input"].scale * encodings[f"{name}_layer_norm"].scale * _LAYER_NORM_FACTOR)
        normalized = encoding.round(standardize(total))
        total = encoding.round(normalized * real[f"{name}_layer_norm"])
        return _Encoding(_GATE_SCALE).round(total + real[f"{name}_bias"])

    def _project(self, hidden: Array, real: Mapping[str, Array], output: _Encoding) -> Array:
        wide = _Encoding(output.scale, output.offset)
        total = wide.accumulate(wide.round(real["projection_bias"]), hidden, real["projection"])
        return output.clip(output.round(total), self.projection_clip)

    def compute_stored(
        self, values: Sequence[Array], inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]
    ) -> Sequence[Array]:
        encodings = dict(zip(self.input_names, map(_Encoding.of, inputs), strict=True))
        if self.layer_norm:
            for gate in self.gates:
                encodings[f"{gate}_bias"] = _Encoding(encodings[f"{gate}_layer_norm"].scale / _LAYER_NORM_FACTOR)
        real = {name: encodings[name].dequantize(value) for name, value in zip(self.input_names, values, strict=True)}
        hidden_encoding, cell_encoding, output_encoding = map(_Encoding.of, outputs)
        # CpuRef keeps every gate in the cell state's encoding.
        rounded = cell_encoding.round

        cell = real["cell_state"]
        forget_gate = rounded(sigmoid(self._gate("forget", cell, real, encodings)))
        input_gate = rounded(1 - forget_gate if self.cifg else sigmoid(self._gate("input", cell, real, encodings)))
        candidate = rounded(np.tanh(self._gate("cell", cell, real, encodings)))
        cell = rounded(rounded(forget_gate * cell) + candidate * input_gate)
        cell = cell_encoding.clip(cell, self.cell_clip)
        output_gate = rounded(sigmoid(self._gate("output", cell, real, encodings)))
        hidden = output_gate * rounded(np.tanh(cell))
        hidden = _Encoding(self.hidden_scale, self.hidden_offset, DataType.QAsymmS8).round(hidden)
        output = self._project(hidden, real, output_encoding) if self.projection else output_encoding.round(hidden)
        return hidden_encoding.quantize(output), cell_encoding.quantize(cell), output_encoding.quantize(output)


_PLAIN_LSTM = Lstm()


@frozen
class QuantizedLstm(Kind):
    """One time step of an LSTM without optional features, on QAsymmU8 values, with a QSymmS16 cell state.

    The inputs are x, the cell state and the hidden state, and then each gate's two QAsymmU8 weight matrices and its
    Signed32 bias, shaped as in Lstm. The outputs are the cell state and the hidden state.
    """

    since = "20.08"

    @property
    def input_names(self) -> Sequence[str]:
        return ("input", "cell_state", "hidden_state", *_PLAIN_LSTM.parameter_names)

    @property
    def output_count(self) -> int:
        return 2

    def infer(self, x: TensorInfo, cell: TensorInfo, hidden: TensorInfo, *weights: TensorInfo) -> Sequence[TensorInfo]:
        _PLAIN_LSTM.infer(x, hidden, cell, *weights)
        parameters = [_parameter_type(name, DataType.QAsymmU8) for name in _PLAIN_LSTM.parameter_names]
        states = [DataType.QAsymmU8, DataType.QSymmS16, DataType.QAsymmU8]
        _expect_types(self, [x, cell, hidden, *weights], states + parameters)
        return cell, hidden

    def compute(self, x: Array, cell: Array, hidden: Array, *weights: Array) -> Sequence[Array]:
        _, hidden, cell, _ = _PLAIN_LSTM.compute(x, hidden, cell, *weights)
        return cell, hidden

    def multiply_accumulates(self, inputs: Sequence[TensorInfo], output: TensorInfo) -> int:
        return _PLAIN_LSTM.multiply_accumulates(inputs, output)

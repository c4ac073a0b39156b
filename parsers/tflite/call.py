"""What an operator's function sees. Inputs are dequantized and outputs quantized here, and nowhere else."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, TypeVar

import numpy as np
import tflite

from armconv.errors import ConversionError, require
from armconv.graph import DataType, Quantization
from armconv.graph.tensor_info import UNSCALED
from armconv.lowering import Builder, Tensor, arithmetic, shaping
from armconv.parsers.tflite import encoding
from armconv.parsers.tflite.reader import OperatorRecord
from armconv.parsers.tflite.records import TensorRecord, enum_names

_ACTIVATION_NAMES = enum_names(tflite.ActivationFunctionType)
_CLAMPS = {"NONE": (-np.inf, np.inf), "RELU": (0, np.inf), "RELU_N1_TO_1": (-1, 1), "RELU6": (0, 6)}


class Reading(Enum):
    """What LiteRT's kernel makes of quantized tensors."""

    # It computes with the real values that they stand for.
    REAL = auto()
    # It moves or picks stored numbers, so the inputs count as having the output's quantization.
    COPIED = auto()
    # It computes with the stored numbers, and ignores every scale.
    STORED = auto()


Function = Callable[["Call"], Tensor | Sequence[Tensor]]
F = TypeVar("F", bound=Function)


@dataclass(frozen=True)
class Definition:
    function: Function
    reading: Reading = Reading.REAL
    is_custom: bool = False
    takes_complex: bool = False
    # It writes to those of its inputs that are variable tensors.
    has_state: bool = False


DEFINITIONS: dict[str, Definition] = {}


def operator(*names: str, reading: Reading = Reading.REAL, **traits: bool) -> Callable[[F], F]:
    def register(function: F) -> F:
        DEFINITIONS.update(dict.fromkeys(names, Definition(function, reading, **traits)))
        return function

    return register


@dataclass
class Call:
    """One operator at work. Indexing gives an input's real values; asking for one that is absent is a refusal."""

    record: OperatorRecord
    inputs: Sequence[Tensor | None]
    builder: Builder
    # Lowers the subgraph of this index on stored tensors.
    run: Callable[[int, Sequence[Tensor]], list[Tensor]]
    # By input position: the variable tensors whose new values are wanted, and those values once they are set.
    states: dict[int, Tensor | None] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.record.name

    def has(self, position: int) -> bool:
        return position < len(self.inputs) and self.inputs[position] is not None

    def stored(self, position: int) -> Tensor:
        tensor = self.inputs[position] if position < len(self.inputs) else None
        if tensor is None:
            raise ConversionError(f"its input {position} is missing")
        return tensor

    def source(self, position: int) -> TensorRecord:
        self.stored(position)
        record = self.record.inputs[position]
        assert record is not None
        return record

    def __getitem__(self, position: int) -> Tensor:
        x = self.stored(position)
        assumed = self._assumed_quantization(x.dtype)
        return encoding.decode(x) if assumed is None else encoding.decode_as(x, assumed)

    def all(self) -> list[Tensor]:
        require(self.inputs, "it has no inputs")
        return [self[position] for position in range(len(self.inputs))]

    def scaled(self, position: int) -> Tensor:
        """An input as Float32, for the few kernels that heed the scale of 32-bit integers too."""
        x, record = self[position], self.source(position)
        if not x.dtype.is_integer or record.scaling is None:
            return arithmetic.to_float(x)
        if x.is_constant:
            return self.builder.constant(encoding.real_values(record, x.value))
        scale, zero_point = _one_scale(record)
        return arithmetic.linear(arithmetic.to_float(x), scale, -zero_point * scale)

    def indices(self, position: int) -> Tensor:
        x = self.stored(position)
        require(not x.dtype.is_float, f"its input {position} must be integers, not {x.dtype.name}")
        return x if x.dtype.is_integer else arithmetic.cast(x, DataType.Signed32)

    def ints(self, position: int) -> list[int]:
        return self.indices(position).ints()

    def integer(self, position: int) -> int:
        return int(self.indices(position).item())

    def pairs(self, position: int) -> tuple[tuple[int, int], ...]:
        numbers = self.ints(position)
        return tuple(zip(numbers[::2], numbers[1::2], strict=True))

    def options(self, schema: Any) -> Any:
        return self.record.options(schema)

    def weights(self, position: int) -> Tensor:
        """Weights, which may be quantized although the operator gives floats."""
        stored = self.stored(position)
        if not (stored.dtype.is_quantized and self.record.outputs[0].encoding.dtype.is_float):
            return self[position]
        if self.name != "EMBEDDING_LOOKUP":
            self.builder.note(
                "Dynamic-range weights are computed in float32. LiteRT also rounds the activations that they "
                "multiply to 8 bits, so its results differ a little."
            )
        return encoding.decode(encoding.as_symmetric(stored))

    def bias(self, position: int, x: int, weights: int) -> Tensor | None:
        """An integer bias counts in steps of the input's scale times the weights', whatever scale it states."""
        if not self.has(position) or not self.stored(position).size:
            return None
        bias = self[position].reshape([-1])
        if not bias.dtype.is_integer:
            return bias
        scalings = [self.source(factor).scaling for factor in (x, weights)]
        first, second = (np.ones(1) if scaling is None else scaling[0].astype(float) for scaling in scalings)
        steps = first * second
        return self.builder.constant(bias.value * steps) if bias.is_constant else arithmetic.to_float(bias) * steps

    def activate(self, x: Tensor, options: Any) -> Tensor:
        """Apply the fused activation of an operator that only clamps."""
        name = activation_name(options)
        require(name in _CLAMPS, f"it has the fused activation {name}, which LiteRT does not apply to this operator")
        return arithmetic.clip(x, *_CLAMPS[name])

    def update(self, position: int, state: Tensor) -> None:
        """Set the new value of a variable tensor."""
        if position in self.states:
            self.states[position] = self._encode(state.reshape(self.stored(position).shape), self.source(position))

    def as_kept(self, position: int, real: Tensor) -> Tensor:
        """Real values, as this input would store them."""
        info = self.stored(position).info
        if info.dtype is DataType.QSymmS16:
            # CpuAcc cannot quantize to 16 bits, and steps so fine hardly matter.
            return arithmetic.clip(real, -(2**15) * info.quantization.scale, (2**15 - 1) * info.quantization.scale)
        return encoding.decode(arithmetic.convert_to(real, info)) if info.dtype.is_quantized else real

    def lower(self) -> list[Tensor | None]:
        """The outputs as they are stored, and after them the wanted states."""
        results = self._compute_by_parts() if self._moves_complex() else self._compute()
        outputs = self.record.outputs
        require(len(results) >= len(outputs), f"it gives {len(results)} outputs, but the model lists {len(outputs)}")
        return [*map(self._encode, results, outputs), *self.states.values()]

    @property
    def _definition(self) -> Definition:
        return DEFINITIONS[self.name]

    def _compute(self) -> Sequence[Tensor]:
        results = self._definition.function(self)
        return [results] if isinstance(results, Tensor) else results

    def _moves_complex(self) -> bool:
        return self._definition.reading is Reading.COPIED and any(record.is_complex for record in self.record.outputs)

    def _compute_by_parts(self) -> Sequence[Tensor]:
        def part(index: int) -> Sequence[Tensor]:
            pairs = zip(self.inputs, self.record.inputs, strict=True)
            inputs = [shaping.along(x, 0, index) if x and record and record.is_complex else x for x, record in pairs]
            return dataclasses.replace(self, inputs=inputs)._compute()

        return [shaping.stack(parts, 0) for parts in zip(part(0), part(1), strict=True)]

    def _assumed_quantization(self, dtype: DataType) -> Quantization | None:
        """The quantization under which the kernel sees tensors of this type, unless that is their own."""
        reading = self._definition.reading
        if reading is Reading.REAL or not dtype.is_quantized:
            return None
        if reading is Reading.STORED:
            return UNSCALED
        first = self.record.outputs[0]
        if first.scaling is not None and first.scaling[0].size > 1:
            return None
        return first.encoding.quantization if first.encoding.dtype.numpy == dtype.numpy else None

    def _encode(self, result: Tensor, record: TensorRecord) -> Tensor:
        if result.is_constant and record.scaling is not None and record.scaling[0].size > 1:
            # Weights on their way to a layer.
            return result.quantized_constant or result
        if record.type in ("INT4", "INT2", "UINT4") and result.is_constant:
            return result.quantized_constant or result
        info = record.encoding
        if info.dtype.is_integer and result.dtype.is_float:
            scale, zero_point = _one_scale(record)
            steps = arithmetic.round_half_even(arithmetic.linear(result, 1 / scale, zero_point))
            return arithmetic.cast(steps, DataType.Signed32)
        if not info.dtype.is_quantized:
            return result
        if result.dtype.is_quantized:
            return encoding.relabel(result, info)
        assumed = self._assumed_quantization(info.dtype) if result.dtype.is_float else UNSCALED
        seen = info.with_type(info.dtype, assumed or info.quantization)
        kept = result.quantized_constant
        if kept is None or not kept.info.same_encoding(seen):
            kept = arithmetic.convert_to(arithmetic.to_float(result), seen)
        return encoding.relabel(kept, info)


def activation_name(options: Any) -> str:
    number = options.FusedActivationFunction()
    return _ACTIVATION_NAMES.get(number, str(number))


def _one_scale(record: TensorRecord) -> tuple[float, int]:
    if record.scaling is None:
        return 1.0, 0
    scales, zero_points, _ = record.scaling
    require(scales.size == 1, f"{record} is quantized per axis, which Arm NN allows for weights only")
    return float(scales[0]), int(zero_points[0])

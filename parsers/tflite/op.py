"""TFLite's registry, and what its functions are given. Inputs are dequantized and outputs quantized only here."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import field
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

import numpy as np
import tflite

from armconv.base.errors import ConversionError, require
from armconv.base.frozen import frozen
from armconv.ir.graph import Array, DataType, Quantization
from armconv.ir.graph.tensor_info import UNSCALED
from armconv.ir.lowering import Tensor, arithmetic, shaping
from armconv.ir.lowering.padded.tensor import is_constant
from armconv.parsers.custom_operators import CustomCall
from armconv.parsers.registry import Function, Handler, Op, Registry
from armconv.parsers.tflite import encoding, operators
from armconv.parsers.tflite.reader import OperatorRecord, Subgraph
from armconv.parsers.tflite.records import TensorRecord, enum_names

if TYPE_CHECKING:
    from armconv.parsers.tflite.subgraphs import Inliner

_ACTIVATION_NAMES = enum_names(tflite.ActivationFunctionType)
# Custom operators have names of their own, which may be those of built-in ones.
_CUSTOM_DOMAIN = "custom"
_CLAMPS = {"NONE": (-np.inf, np.inf), "RELU": (0, np.inf), "RELU_N1_TO_1": (-1, 1), "RELU6": (0, 6)}


class Reading(Enum):
    """What LiteRT's kernel makes of quantized tensors."""

    # It computes with the real values that they stand for.
    REAL = auto()
    # It moves or picks stored numbers, so the inputs count as having the output's quantization.
    COPIED = auto()
    # It computes with the stored numbers, and ignores every scale.
    STORED = auto()


@frozen
class TfliteTraits:
    """What the parser needs to know of an operator besides its function."""

    reading: Reading = Reading.REAL
    takes_complex: bool = False
    # It writes to those of its inputs that are variable tensors.
    has_state: bool = False


OPERATORS: Registry[TfliteTraits] = Registry(operators.MODULES)


def operator(
    *types: str,
    reading: Reading = Reading.REAL,
    is_custom: bool = False,
    takes_complex: bool = False,
    has_state: bool = False,
) -> Callable[[Function], Function]:
    """Register the decorated function, which takes just a TfliteOp, for these built-in or custom operators."""
    traits = TfliteTraits(reading, takes_complex, has_state)
    return OPERATORS.register(types, traits, _CUSTOM_DOMAIN if is_custom else "")


def handler_for(record: OperatorRecord) -> Handler[TfliteTraits] | None:
    """armconv's own function for the operator, if it has one."""
    return OPERATORS.find(record.name, _CUSTOM_DOMAIN if record.is_custom else "")


def traits_of(record: OperatorRecord) -> TfliteTraits | None:
    """The traits of whichever function lowers the operator, or None if there is none."""
    if record.custom_operator:
        # A plugin cannot give new states. Counting it as a writer refuses a model that reads them.
        return TfliteTraits(has_state=True)
    handler = handler_for(record)
    return None if handler is None else handler.traits


@frozen
class TfliteOp(Op):
    """The TFLite operator that is being lowered. `op[i]` gives input i's real values, and refuses an absent input."""

    record: OperatorRecord
    inputs: Sequence[Tensor | None]
    traits: TfliteTraits
    # Lowers the subgraphs that it calls.
    inliner: Inliner
    # Reads the subgraph of this index.
    subgraph: Callable[[int], Subgraph]
    # By input position: the variable tensors whose new values are wanted, and those values once they are set.
    states: dict[int, Tensor | None] = field(default_factory=dict)

    def has(self, position: int) -> bool:
        """Whether the operator has this optional input."""
        return position < len(self.inputs) and self.inputs[position] is not None

    def stored(self, position: int) -> Tensor:
        """An input as it is stored, which may be quantized."""
        tensor = self.inputs[position] if position < len(self.inputs) else None
        if tensor is None:
            raise ConversionError(f"its input {position} is missing")
        return tensor

    def input_record(self, position: int) -> TensorRecord:
        """What the file says of an input."""
        record = self.record.inputs[position] if self.has(position) else None
        if record is None:
            raise ConversionError(f"its input {position} is missing")
        return record

    def __getitem__(self, position: int) -> Tensor:
        x = self.stored(position)
        assumed = self._assumed_quantization(x.dtype)
        return encoding.decode(x) if assumed is None else encoding.decode_as(x, assumed)

    def all(self) -> list[Tensor]:
        """The real values of every input."""
        require(self.inputs, "it has no inputs")
        return [self[position] for position in range(len(self.inputs))]

    def scaled(self, position: int) -> Tensor:
        """An input as Float32, for the few kernels that heed the scale of 32-bit integers too."""
        x = self[position]
        record = self.input_record(position)
        if not x.dtype.is_integer or record.scaling is None:
            return arithmetic.to_float(x)
        if x.has_value:
            return self.builder.constant(encoding.real_values(record, x.value))
        scale, zero_point = _one_scale(record)
        return arithmetic.linear(arithmetic.to_float(x), scale, -zero_point * scale)

    def indices(self, position: int) -> Tensor:
        """An input as plain integers, whatever scale it states."""
        x = self.stored(position)
        require(not x.dtype.is_float, f"its input {position} must be integers, not {x.dtype.name}")
        return x if x.dtype.is_integer else arithmetic.cast(x, DataType.Signed32)

    def ints(self, position: int) -> list[int]:
        """The values of a constant integer input."""
        return self.indices(position).ints()

    def integer(self, position: int) -> int:
        """The one value of a constant integer input."""
        return int(self.indices(position).item())

    def pairs(self, position: int) -> tuple[tuple[int, int], ...]:
        """The values of a constant integer input, in pairs such as pads."""
        numbers = self.ints(position)
        return tuple(zip(numbers[::2], numbers[1::2], strict=True))

    def options(self, schema: Any) -> Any:
        """The operator's options, as this class of the `tflite` package."""
        return self.record.options(schema)

    def weights(self, position: int) -> Tensor:
        """The real values of weights, which may be quantized although the operator gives floats."""
        stored = self.stored(position)
        is_quantized = stored.dtype.is_quantized or self.input_record(position).has_blocks
        if not (is_quantized and self.record.outputs[0].encoding.dtype.is_float):
            return self[position]
        if self.type != "EMBEDDING_LOOKUP":
            self.builder.note(
                "Dynamic-range weights are computed in float32. LiteRT also rounds the activations that they "
                "multiply to 8 bits, so its results differ a little."
            )
        return encoding.decode(encoding.as_symmetric(stored))

    def bias(self, position: int, x: int, weights: int) -> Tensor | None:
        """The real values of an optional bias. `x` and `weights` are the positions of the inputs that are multiplied.

        An integer bias counts in steps of the product of their scales, whatever scale it states.
        """
        if not self.has(position) or not self.stored(position).size:
            return None
        bias = self[position].reshape([-1])
        if not bias.dtype.is_integer:
            return bias
        steps = _scales(self.input_record(x)) * _scales(self.input_record(weights))
        return self.builder.constant(bias.value * steps) if bias.has_value else arithmetic.to_float(bias) * steps

    def activate(self, x: Tensor, options: Any) -> Tensor:
        """Apply the fused activation of an operator that only clamps."""
        name = activation_name(options)
        require(name in _CLAMPS, f"it has the fused activation {name}, which LiteRT does not apply to this operator")
        return arithmetic.clip(x, *_CLAMPS[name])

    def update(self, position: int, state: Tensor) -> None:
        """Set the new value of a variable tensor."""
        if position in self.states:
            self.states[position] = self.encode(state.reshape(self.stored(position).shape), self.input_record(position))

    def as_stored_by(self, position: int, real: Tensor) -> Tensor:
        """Real values, rounded and clamped as this input would store them."""
        info = self.stored(position).info
        if info.dtype is DataType.QSymmS16:
            # CpuAcc cannot quantize to 16 bits, and steps so fine hardly matter.
            limits = np.iinfo(np.int16)
            return arithmetic.clip(real, limits.min * info.quantization.scale, limits.max * info.quantization.scale)
        return encoding.decode(arithmetic.convert_to(real, info)) if info.dtype.is_quantized else real

    @property
    def integer_type(self) -> str | None:
        """The type of the integers that it computes with, if it does."""
        types = [record.type for record in self.record.outputs[:1] if record.type in ("INT32", "INT64")]
        if self.type not in ("CAST", "STABLEHLO_CONVERT"):
            pairs = zip(self.inputs, self.record.inputs, strict=False)
            computed = {record.type for x, record in pairs if x and record and not is_constant(x)}
            types = [each for each in types if each in computed]
        return types[0].lower() if types else None

    def lower(self) -> list[Tensor | None]:
        """Build the outputs as they are stored, and after them the wanted states."""
        results = self._compute_by_parts() if self._moves_complex() else self._compute()
        outputs = self.record.outputs
        require(len(results) >= len(outputs), f"it gives {len(results)} outputs, but the model lists {len(outputs)}")
        return [*map(self.encode, results, outputs), *self.states.values()]

    def _compute(self) -> Sequence[Tensor]:
        handler = handler_for(self.record)
        if custom := self.record.custom_operator:
            return custom.lower(self._custom_call(replaces_builtin=handler is not None))
        assert handler is not None
        return handler(self, (), {})

    def _custom_call(self, replaces_builtin: bool) -> CustomCall:
        from armconv.parsers.tflite.flex_options import read_attributes

        options = self.record.custom_options
        return CustomCall(
            self.builder,
            self.type,
            self.record.outputs[0].name if self.record.outputs else self.type,
            inputs=[self._real_or_absent(position) for position in range(len(self.inputs))],
            attributes=read_attributes(options),
            output_count=len(self.record.outputs),
            replaces_builtin=replaces_builtin,
            custom_options=options,
        )

    def _real_or_absent(self, position: int) -> Tensor | None:
        if not self.has(position):
            return None
        return self[position] if self.input_record(position).scaling is None else self.scaled(position)

    def _moves_complex(self) -> bool:
        return self.traits.reading is Reading.COPIED and any(record.is_complex for record in self.record.outputs)

    def _compute_by_parts(self) -> Sequence[Tensor]:
        """Move the real and the imaginary part of complex tensors one after the other."""

        def part(index: int) -> Sequence[Tensor]:
            pairs = zip(self.inputs, self.record.inputs, strict=True)
            inputs = [shaping.along(x, 0, index) if x and record and record.is_complex else x for x, record in pairs]
            return dataclasses.replace(self, inputs=inputs)._compute()

        return [shaping.stack(parts, 0) for parts in zip(part(0), part(1), strict=True)]

    def _assumed_quantization(self, dtype: DataType) -> Quantization | None:
        """The quantization under which the kernel sees tensors of this type, unless that is their own."""
        reading = self.traits.reading
        if reading is Reading.REAL or not dtype.is_quantized:
            return None
        if reading is Reading.STORED:
            return UNSCALED
        first = self.record.outputs[0]
        if first.is_per_axis:
            return None
        return first.encoding.quantization if first.encoding.dtype.numpy == dtype.numpy else None

    def encode(self, result: Tensor, record: TensorRecord) -> Tensor:
        """Store a function's result as the file says that this tensor is stored."""
        if result.has_value and record.is_per_axis:
            # Weights on their way to a layer.
            return result.quantized_constant or result
        if record.type in ("INT4", "INT2", "UINT4") and result.has_value:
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
    """The name of the fused activation in an operator's options."""
    number = options.FusedActivationFunction()
    return _ACTIVATION_NAMES.get(number, str(number))


def _scales(record: TensorRecord) -> Array:
    return np.ones(1) if record.scaling is None else record.scaling.scales.astype(float)


def _one_scale(record: TensorRecord) -> tuple[float, int]:
    if record.scaling is None:
        return 1.0, 0
    scales, zero_points, _ = record.scaling
    require(scales.size == 1, f"{record} is quantized per axis, which Arm NN allows for weights only")
    return float(scales[0]), int(zero_points[0])

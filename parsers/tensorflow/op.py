"""TensorFlow's registry, and what its functions are given. `parsers.registry` explains their signatures."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from armconv.base.errors import require
from armconv.ir.graph import DataType
from armconv.parsers.registry import Function, Handler, Op, Registry
from armconv.parsers.tensorflow.graph_def import NodeDef
from armconv.parsers.tensorflow.inlining import Inliner

# What stands for each type inside the network.
_DATA_TYPES = {
    **dict.fromkeys(("float", "double", "half", "bfloat16"), DataType.Float32),
    "int32": DataType.Signed32,
    "int64": DataType.Signed64,
    "bool": DataType.Boolean,
    "uint8": DataType.QAsymmU8,
    "int8": DataType.QAsymmS8,
}

# Attributes that say what the inputs say already, or only how to compute, check or differentiate.
_WITHOUT_EFFECT = frozenset(
    """T Ta Tb TI Tidx Taxis Tblock_shape Tcrops Tdim Tindices Tk Tlen Tmultiples Tpaddings Tparams Tperm Tshape U N
    Index SrcT dtype index_type out_type output_type shape message use_cudnn_on_gpu validate_indices bad_indices_policy
    incompatible_shape_error exponential_avg_factor grad_a grad_b grad_x grad_y sorted
    Tcond Tin Tout Tnumsegments Tsegmentids output_shapes parallel_iterations config config_proto executor_type
    element_dtype shape_type tensor_array_name identical_element_shapes clear_after_read""".split()  # noqa: SIM905
)


@dataclass(frozen=True)
class TensorflowOp(Op):
    """The TensorFlow node that is being lowered."""

    name: str
    inliner: Inliner


@dataclass(frozen=True)
class TensorflowTraits:
    """What the parser needs to know of an operator besides its signature."""

    # Arithmetic on 8-bit integers wraps around in TensorFlow and saturates in Arm NN, so most operators refuse them.
    takes_8_bit: bool
    takes_lists: bool


OPERATORS: Registry[TensorflowTraits] = Registry()


def operator(*types: str, takes_8_bit: bool = False, takes_lists: bool = False) -> Callable[[Function], Function]:
    """Register the decorated function for these ops."""
    return OPERATORS.register(types, TensorflowTraits(takes_8_bit, takes_lists))


def attributes_for(handler: Handler[Any], node: NodeDef) -> dict[str, Any]:
    """The node's attributes, without TensorFlow's internal ones and those without effect that the function omits."""
    attributes = {}
    for name, value in node.attributes.items():
        is_ignored = name.startswith("_") or (name in _WITHOUT_EFFECT and not handler.takes_attribute(name))
        if not is_ignored:
            attributes[name] = _as_tuples(value)
    return attributes


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


def data_type(name: str) -> DataType:
    """The type that stands for one of TensorFlow's inside the network."""
    require(name in _DATA_TYPES, f"Arm NN has no tensors of the type {name}")
    return _DATA_TYPES[name]


def check_choice(name: str, value: str, *allowed: str) -> None:
    """Refuse an attribute whose value is none of those allowed."""
    require(value in allowed, f"its {name} must be {' or '.join(allowed)}, not {value}")


def is_channels_first(data_format: str) -> bool:
    """Whether a `data_format` attribute puts the channels before the spatial axes."""
    check_choice("data_format", data_format, "NHWC", "NCHW", "NDHWC", "NCDHW")
    return data_format.startswith("NC")

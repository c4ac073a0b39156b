"""What an operator's function is given, and the table that it is registered in."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from armconv.errors import require
from armconv.graph import DataType
from armconv.lowering import Builder
from armconv.parsers.operator_table import F, OperatorTable
from armconv.parsers.tensorflow.graph_def import NodeDef

OPERATORS = OperatorTable()
converts = OPERATORS.register
# Arithmetic on 8-bit integers wraps round in TensorFlow and saturates in Arm NN, so only these operators take them.
TAKE_BYTES: set[str] = set()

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
    incompatible_shape_error exponential_avg_factor grad_a grad_b grad_x grad_y sorted""".split()  # noqa: SIM905
)


def converts_any_type(*names: str) -> Callable[[F], F]:
    TAKE_BYTES.update(names)
    return converts(*names)


def data_type(name: str) -> DataType:
    require(name in _DATA_TYPES, f"Arm NN has no tensors of the type {name}")
    return _DATA_TYPES[name]


class Op:
    """A node that remembers which attributes were asked for, so that none is ignored."""

    def __init__(self, node: NodeDef, builder: Builder) -> None:
        self.type = node.op
        self.name = node.name
        self.builder = builder
        self._attributes = node.attributes
        self._read: set[str] = set()

    def get(self, name: str, default: Any = None) -> Any:
        """Without a default, the attribute is required."""
        self._read.add(name)
        value = self._attributes.get(name, default)
        require(value is not None, f"its attribute {name} is missing")
        require(default is None or type(value) is type(default), f"its attribute {name} has the wrong type")
        return value

    def choice(self, name: str, *allowed: str) -> str:
        """The first is the default."""
        value: str = self.get(name, allowed[0])
        require(value in allowed, f"its {name} must be {' or '.join(allowed)}, not {value}")
        return value

    def channels_first(self) -> bool:
        return self.choice("data_format", "NHWC", "NCHW", "NDHWC", "NCDHW").startswith("NC")

    def check_all_read(self) -> None:
        unread = [name for name in self._attributes.keys() - self._read - _WITHOUT_EFFECT if not name.startswith("_")]
        require(not unread, f"its attribute {', '.join(sorted(unread))} is unknown, and may change what it computes")

"""The keys of the cost table: classes of layers that the Compute Library runs alike, and amounts of work."""

from __future__ import annotations

from enum import StrEnum, auto
from typing import NamedTuple

from armconv.ir.graph import DataType


class WorkClass(StrEnum):
    """Layers whose cost grows with the same amounts, at the same rates."""

    ACTIVATION = auto()
    SIGMOID = auto()
    TANH = auto()
    UNARY = auto()
    FLOOR = auto()
    ADD_OR_MUL = auto()
    BROADCAST_ADD_OR_MUL = auto()
    OTHER_BINARY = auto()
    BROADCAST_OTHER_BINARY = auto()

    QUANTIZE = auto()
    DEQUANTIZE = auto()
    CAST = auto()

    RESHAPE = auto()
    TRANSPOSE = auto()
    TRANSPOSE_OF_MATRICES = auto()
    TRANSPOSE_OF_PLANES = auto()
    GATHER_OF_ELEMENTS = auto()
    GATHER_OF_ROWS = auto()
    SLICE = auto()
    STRIDED_SLICE = auto()
    CONCAT = auto()
    STACK = auto()
    TILE = auto()
    PAD = auto()
    CHANNEL_SHUFFLE = auto()
    DEPTH_TO_SPACE = auto()
    SPACE_TO_DEPTH = auto()
    SPACE_TO_BATCH = auto()
    BATCH_TO_SPACE = auto()
    NEAREST_RESIZE = auto()
    BILINEAR_RESIZE = auto()

    SOFTMAX_OF_ROWS = auto()
    SOFTMAX_OF_COLUMNS = auto()
    MEAN_OF_ROWS = auto()
    MEAN_OF_COLUMNS = auto()
    REDUCTION_OF_ROWS = auto()
    REDUCTION_OF_COLUMNS = auto()
    ARG_MIN_MAX = auto()
    POOLING = auto()
    BATCH_NORMALIZATION = auto()
    INSTANCE_NORMALIZATION = auto()
    L2_NORMALIZATION = auto()
    LOCAL_NORMALIZATION = auto()

    FULLY_CONNECTED = auto()
    FULLY_CONNECTED_OF_A_ROW = auto()
    BATCH_MATMUL = auto()
    CONVOLUTION = auto()
    CONVOLUTION_1X1 = auto()
    CONVOLUTION_OF_FEW_CHANNELS = auto()
    DILATED_CONVOLUTION = auto()
    TRANSPOSE_CONVOLUTION = auto()
    CONVOLUTION_3D = auto()
    WINOGRAD_3X3 = auto()
    WINOGRAD_5X5 = auto()
    WINOGRAD_1X3 = auto()
    WINOGRAD_1X5 = auto()
    WINOGRAD_1X7 = auto()
    DEPTHWISE = auto()
    DEPTHWISE_OF_ANY_WINDOW = auto()
    DEPTHWISE_WITH_MULTIPLIER = auto()
    LSTM = auto()


class TypeClass(StrEnum):
    """Data types that cost alike. Every type of more than one byte counts as float."""

    FLOAT = auto()
    INT8 = auto()
    UINT8 = auto()


class Amount(StrEnum):
    """What the cost of a layer grows with. Each entry of the table has a rate for some of these."""

    # Always 1, for the fixed cost.
    LAYERS = auto()
    ROWS = auto()
    ELEMENTS = auto()
    # The elements at the ends of rows that do not fill a vector.
    LEFTOVERS = auto()
    # The tensors that a layer joins, or the values that a product reads.
    INPUTS = auto()
    INPUT_ELEMENTS = auto()
    WEIGHTS = auto()
    # Those whose columns a product sums in each inference, to take off the first operand's zero point.
    SUMMED_WEIGHTS = auto()
    PRODUCTS = auto()
    NARROW_PRODUCTS = auto()
    # The cells of all windows, and their horizontal lines.
    TAPS = auto()
    WINDOW_LINES = auto()
    UPSAMPLED = auto()
    MATRICES = auto()
    TRANSPOSES = auto()
    TRANSPOSED_ELEMENTS = auto()
    ELEMENTS_IN_BLOCKS = auto()
    ELEMENTS_RIGHT_OF_BLOCKS = auto()
    ELEMENTS_BELOW_BLOCKS = auto()
    TIME_STEPS = auto()


class Key(NamedTuple):
    """The key of one entry of the table."""

    work_class: WorkClass
    type_class: TypeClass

    def __str__(self) -> str:
        return f"{self.work_class} in {self.type_class}"


_FLOAT_ONLY = (
    WorkClass.FLOOR,
    WorkClass.BATCH_NORMALIZATION,
    WorkClass.INSTANCE_NORMALIZATION,
    WorkClass.L2_NORMALIZATION,
    WorkClass.LOCAL_NORMALIZATION,
    WorkClass.WINOGRAD_3X3,
    WorkClass.WINOGRAD_5X5,
    WorkClass.WINOGRAD_1X3,
    WorkClass.WINOGRAD_1X5,
    WorkClass.WINOGRAD_1X7,
    WorkClass.LSTM,
)
# The types in which each class is measured. The first stands for any other.
_MEASURED_TYPES: dict[WorkClass, tuple[TypeClass, ...]] = {
    **dict.fromkeys(WorkClass, tuple(TypeClass)),
    **dict.fromkeys(_FLOAT_ONLY, (TypeClass.FLOAT,)),
    **dict.fromkeys((WorkClass.QUANTIZE, WorkClass.DEQUANTIZE), (TypeClass.INT8, TypeClass.UINT8)),
}
ALL_KEYS = tuple(Key(work_class, each) for work_class, types in _MEASURED_TYPES.items() for each in types)


def key_for(work_class: WorkClass, dtype: DataType) -> Key:
    """The one of `ALL_KEYS` for this class of work on tensors of this type."""
    measured = _MEASURED_TYPES[work_class]
    type_class = _type_class(dtype)
    return Key(work_class, type_class if type_class in measured else measured[0])


def _type_class(dtype: DataType) -> TypeClass:
    if dtype is DataType.QAsymmU8:
        return TypeClass.UINT8
    return TypeClass.INT8 if dtype.numpy.itemsize == 1 else TypeClass.FLOAT

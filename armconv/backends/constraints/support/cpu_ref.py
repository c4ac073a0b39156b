"""The layers that CpuRef has, and what it turns down."""

from __future__ import annotations

from armconv import layers as kinds
from armconv.backends.constraints.constraint import Constraint
from armconv.backends.constraints.declaring import (
    ASYMM8,
    BOOLEAN,
    F32,
    FLOAT_OR_QUANTIZED,
    FLOATS,
    ONE_TYPE,
    S32,
    S64,
    SYMM8,
    SYMM16,
    Table,
    gives,
    takes,
)
from armconv.graph import DataType
from armconv.layers.pooling import Pooling

_TAKES_NUMBERS = takes(*FLOAT_OR_QUANTIZED, S32)
_STORABLE = (*FLOAT_OR_QUANTIZED, SYMM8, S32)
_NO_SIGNED32 = takes(*FLOAT_OR_QUANTIZED)
_ONE_SCALE = Constraint("per-axis", "Its input is quantized per axis.", lambda view: view.input.is_per_axis)

TABLE: Table = {
    kinds.Input: [],
    kinds.Output: [],
    kinds.Reinterpret: [],
    kinds.LogicalBinary: [],
    kinds.Fill: [],
    kinds.Rank: [],
    kinds.Shape: [],
    kinds.QLstm: [],
    kinds.Constant: [takes(*_STORABLE).before("24.11"), takes(*_STORABLE, S64)],
    kinds.Activation: [takes(*FLOAT_OR_QUANTIZED)],
    kinds.ElementwiseUnary: [takes(*FLOAT_OR_QUANTIZED, S32, BOOLEAN)],
    kinds.ElementwiseBinary: [_TAKES_NUMBERS],
    kinds.Comparison: [takes(*FLOAT_OR_QUANTIZED, S32, BOOLEAN)],
    kinds.Prelu: [takes(*FLOAT_OR_QUANTIZED)],
    kinds.Floor: [takes(*FLOATS)],
    kinds.Cast: [
        takes(*_STORABLE).before("23.11"),
        gives(*_STORABLE).before("23.11"),
        takes(*_STORABLE, S64),
        gives(*_STORABLE, S64),
    ],
    kinds.Quantize: [gives(*ASYMM8, SYMM8, SYMM16), _ONE_SCALE],
    kinds.Dequantize: [
        takes(*ASYMM8, SYMM8, SYMM16, DataType.Float16),
        takes(*ASYMM8, SYMM8, SYMM16).before("22.05"),
        _ONE_SCALE,
    ],
    kinds.Convolution2d: [takes(*FLOAT_OR_QUANTIZED, SYMM8)],
    kinds.Convolution3d: [takes(*FLOAT_OR_QUANTIZED, SYMM8)],
    kinds.DepthwiseConvolution2d: [takes(*FLOAT_OR_QUANTIZED)],
    kinds.TransposeConvolution2d: [takes(*FLOAT_OR_QUANTIZED)],
    kinds.FullyConnected: [takes(*FLOAT_OR_QUANTIZED)],
    kinds.BatchMatMul: [takes(*FLOAT_OR_QUANTIZED)],
    Pooling: [takes(*FLOAT_OR_QUANTIZED)],
    kinds.BatchNormalization: [takes(*FLOAT_OR_QUANTIZED)],
    kinds.InstanceNormalization: [takes(*FLOATS)],
    kinds.L2Normalization: [takes(*FLOAT_OR_QUANTIZED)],
    kinds.Normalization: [takes(*FLOAT_OR_QUANTIZED)],
    kinds.Softmax: [takes(*FLOAT_OR_QUANTIZED)],
    kinds.LogSoftmax: [takes(*FLOATS)],
    kinds.Reduce: [_TAKES_NUMBERS],
    kinds.Mean: [takes(*FLOAT_OR_QUANTIZED)],
    kinds.ArgMinMax: [_TAKES_NUMBERS],
    kinds.Reshape: [takes(*FLOAT_OR_QUANTIZED, S32, BOOLEAN), _TAKES_NUMBERS.before("20.11")],
    kinds.Transpose: [takes(*FLOAT_OR_QUANTIZED)],
    kinds.Concat: [_TAKES_NUMBERS, _NO_SIGNED32.before("22.05")],
    kinds.Stack: [_TAKES_NUMBERS, _NO_SIGNED32.before("22.02")],
    kinds.Slice: [_TAKES_NUMBERS, _NO_SIGNED32.before("23.08")],
    kinds.Splitter: [takes(*FLOAT_OR_QUANTIZED)],
    kinds.StridedSlice: [takes(*FLOAT_OR_QUANTIZED)],
    kinds.Pad: [takes(*FLOAT_OR_QUANTIZED)],
    kinds.Gather: [_TAKES_NUMBERS],
    kinds.GatherNd: [_TAKES_NUMBERS],
    kinds.ScatterNd: [gives(*_STORABLE)],
    kinds.ReverseV2: [takes(*_STORABLE)],
    kinds.Tile: [takes(*_STORABLE).before("24.11"), takes(*_STORABLE, S64)],
    kinds.Resize: [takes(*FLOAT_OR_QUANTIZED)],
    kinds.DepthToSpace: [takes(*FLOAT_OR_QUANTIZED)],
    kinds.SpaceToDepth: [takes(*FLOAT_OR_QUANTIZED)],
    kinds.SpaceToBatchNd: [takes(*FLOAT_OR_QUANTIZED)],
    kinds.BatchToSpaceNd: [takes(*FLOAT_OR_QUANTIZED)],
    kinds.ChannelShuffle: [takes(*FLOAT_OR_QUANTIZED, SYMM8)],
    kinds.DetectionPostProcess: [
        Constraint(
            "type",
            "One of its inputs is not float, QAsymmU8, QAsymmS8 or QSymmS16.",
            lambda view: any(info.dtype not in FLOAT_OR_QUANTIZED for info in view.inputs),
        ),
        takes(F32, *ASYMM8, SYMM16).before("20.11"),
    ],
    kinds.Lstm: [
        takes(*FLOATS, SYMM16),
        ONE_TYPE,
    ],
    kinds.UnidirectionalSequenceLstm: [
        takes(*FLOATS, DataType.QAsymmS8),
        Constraint(
            "weights-type",
            "Its weights are not float or QAsymmS8.",
            lambda view: any(info.dtype not in (*FLOATS, DataType.QAsymmS8) for info in view.inputs[3:]),
        ),
    ],
}

"""The layers that CpuRef has, and what it turns down."""

from __future__ import annotations

from armconv.armnn.constraints.constraint import Constraint
from armconv.armnn.constraints.declaring import (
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
from armconv.ir import layers
from armconv.ir.graph import DataType
from armconv.ir.layers.pooling import Pooling

_TAKES_NUMBERS = takes(*FLOAT_OR_QUANTIZED, S32)
_STORABLE = (*FLOAT_OR_QUANTIZED, SYMM8, S32)
_NO_SIGNED32 = takes(*FLOAT_OR_QUANTIZED)
_ONE_SCALE = Constraint("per-axis", "Its input is quantized per axis.", lambda view: view.input.is_per_axis)

TABLE: Table = {
    layers.Input: [],
    layers.Output: [],
    layers.Reinterpret: [],
    layers.LogicalBinary: [],
    layers.Fill: [],
    layers.Rank: [],
    layers.Shape: [],
    layers.QLstm: [],
    layers.Constant: [takes(*_STORABLE).before("24.11"), takes(*_STORABLE, S64)],
    layers.Activation: [takes(*FLOAT_OR_QUANTIZED)],
    layers.ElementwiseUnary: [takes(*FLOAT_OR_QUANTIZED, S32, BOOLEAN)],
    layers.ElementwiseBinary: [_TAKES_NUMBERS],
    layers.Comparison: [takes(*FLOAT_OR_QUANTIZED, S32, BOOLEAN)],
    layers.Prelu: [takes(*FLOAT_OR_QUANTIZED)],
    layers.Floor: [takes(*FLOATS)],
    layers.Cast: [
        takes(*_STORABLE).before("23.11"),
        gives(*_STORABLE).before("23.11"),
        takes(*_STORABLE, S64),
        gives(*_STORABLE, S64),
    ],
    layers.Quantize: [gives(*ASYMM8, SYMM8, SYMM16), _ONE_SCALE],
    layers.Dequantize: [
        takes(*ASYMM8, SYMM8, SYMM16, DataType.Float16),
        takes(*ASYMM8, SYMM8, SYMM16).before("22.05"),
        _ONE_SCALE,
    ],
    layers.Convolution2d: [takes(*FLOAT_OR_QUANTIZED, SYMM8)],
    layers.Convolution3d: [takes(*FLOAT_OR_QUANTIZED, SYMM8)],
    layers.DepthwiseConvolution2d: [takes(*FLOAT_OR_QUANTIZED)],
    layers.TransposeConvolution2d: [takes(*FLOAT_OR_QUANTIZED)],
    layers.FullyConnected: [takes(*FLOAT_OR_QUANTIZED)],
    layers.BatchMatMul: [takes(*FLOAT_OR_QUANTIZED)],
    Pooling: [takes(*FLOAT_OR_QUANTIZED)],
    layers.BatchNormalization: [takes(*FLOAT_OR_QUANTIZED)],
    layers.InstanceNormalization: [takes(*FLOATS)],
    layers.L2Normalization: [takes(*FLOAT_OR_QUANTIZED)],
    layers.Normalization: [takes(*FLOAT_OR_QUANTIZED)],
    layers.Softmax: [takes(*FLOAT_OR_QUANTIZED)],
    layers.LogSoftmax: [takes(*FLOATS)],
    layers.Reduce: [_TAKES_NUMBERS],
    layers.Mean: [takes(*FLOAT_OR_QUANTIZED)],
    layers.ArgMinMax: [_TAKES_NUMBERS],
    layers.Reshape: [takes(*FLOAT_OR_QUANTIZED, S32, BOOLEAN), _TAKES_NUMBERS.before("20.11")],
    layers.Transpose: [takes(*FLOAT_OR_QUANTIZED)],
    layers.Concat: [_TAKES_NUMBERS, _NO_SIGNED32.before("22.05")],
    layers.Stack: [_TAKES_NUMBERS, _NO_SIGNED32.before("22.02")],
    layers.Slice: [_TAKES_NUMBERS, _NO_SIGNED32.before("23.08")],
    layers.Splitter: [takes(*FLOAT_OR_QUANTIZED)],
    layers.StridedSlice: [takes(*FLOAT_OR_QUANTIZED)],
    layers.Pad: [takes(*FLOAT_OR_QUANTIZED)],
    layers.Gather: [_TAKES_NUMBERS],
    layers.GatherNd: [_TAKES_NUMBERS],
    layers.ScatterNd: [gives(*_STORABLE)],
    layers.ReverseV2: [takes(*_STORABLE)],
    layers.Tile: [takes(*_STORABLE).before("24.11"), takes(*_STORABLE, S64)],
    layers.Resize: [takes(*FLOAT_OR_QUANTIZED)],
    layers.DepthToSpace: [takes(*FLOAT_OR_QUANTIZED)],
    layers.SpaceToDepth: [takes(*FLOAT_OR_QUANTIZED)],
    layers.SpaceToBatchNd: [takes(*FLOAT_OR_QUANTIZED)],
    layers.BatchToSpaceNd: [takes(*FLOAT_OR_QUANTIZED)],
    layers.ChannelShuffle: [takes(*FLOAT_OR_QUANTIZED, SYMM8)],
    layers.DetectionPostProcess: [
        Constraint(
            "type",
            "One of its inputs is not float, QAsymmU8, QAsymmS8 or QSymmS16.",
            lambda view: any(info.dtype not in FLOAT_OR_QUANTIZED for info in view.inputs),
        ),
        takes(F32, *ASYMM8, SYMM16).before("20.11"),
    ],
    layers.Lstm: [
        takes(*FLOATS, SYMM16),
        ONE_TYPE,
    ],
    layers.UnidirectionalSequenceLstm: [
        takes(*FLOATS, DataType.QAsymmS8),
        Constraint(
            "weights-type",
            "Its weights are not float or QAsymmS8.",
            lambda view: any(info.dtype not in (*FLOATS, DataType.QAsymmS8) for info in view.inputs[3:]),
        ),
    ],
}

"""What CpuRef asks of a layer."""

from __future__ import annotations

from armconv import layers as kinds
from armconv.backends.support.rule import (
    ABSENT,
    AT_THE_LATEST,
    BOOLEAN,
    BYTES,
    F32,
    FLOATS,
    ONE_TYPE,
    REAL,
    S32,
    S64,
    SYMM8,
    SYMM16,
    Rule,
    Rules,
    gives,
    takes,
)
from armconv.graph import DataType
from armconv.layers.pooling import Pooling

_TAKES_REAL, _TAKES_NUMBERS = takes(*REAL), takes(*REAL, S32)
_STORABLE = (*REAL, SYMM8, S32)
_NO_SIGNED32_AT_FIRST = _TAKES_REAL.before(AT_THE_LATEST)
_ONE_SCALE = Rule("per-axis", "Its input has one scale.", lambda it: not it.x.is_per_axis)

RULES: Rules = {
    kinds.Constant: [takes(*_STORABLE).before("24.11"), takes(*_STORABLE, S64)],
    kinds.Activation: [_TAKES_REAL],
    kinds.ElementwiseUnary: [takes(*REAL, S32, BOOLEAN)],
    kinds.ElementwiseBinary: [_TAKES_NUMBERS],
    kinds.Comparison: [takes(*REAL, S32, BOOLEAN)],
    kinds.Prelu: [_TAKES_REAL],
    kinds.Floor: [takes(*FLOATS)],
    kinds.Cast: [
        takes(*_STORABLE).before("23.11"),
        gives(*_STORABLE).before("23.11"),
        takes(*_STORABLE, S64),
        gives(*_STORABLE, S64),
    ],
    kinds.Quantize: [gives(*BYTES, SYMM8, SYMM16), _ONE_SCALE],
    kinds.Dequantize: [
        takes(*BYTES, SYMM8, SYMM16, DataType.Float16),
        takes(*BYTES, SYMM8, SYMM16).before(AT_THE_LATEST),
        _ONE_SCALE,
    ],
    kinds.Convolution2d: [takes(*REAL, SYMM8)],
    kinds.Convolution3d: [takes(*REAL, SYMM8)],
    kinds.DepthwiseConvolution2d: [_TAKES_REAL],
    kinds.TransposeConvolution2d: [_TAKES_REAL],
    kinds.FullyConnected: [_TAKES_REAL],
    kinds.BatchMatMul: [_TAKES_REAL],
    Pooling: [_TAKES_REAL],
    kinds.BatchNormalization: [_TAKES_REAL],
    kinds.InstanceNormalization: [takes(*FLOATS)],
    kinds.L2Normalization: [_TAKES_REAL],
    kinds.Normalization: [_TAKES_REAL],
    kinds.Softmax: [_TAKES_REAL],
    kinds.LogSoftmax: [takes(*FLOATS)],
    kinds.Reduce: [_TAKES_NUMBERS],
    kinds.Mean: [_TAKES_REAL],
    kinds.ArgMinMax: [_TAKES_NUMBERS],
    kinds.Reshape: [takes(*REAL, S32, BOOLEAN), _TAKES_NUMBERS.before(AT_THE_LATEST)],
    kinds.Transpose: [_TAKES_REAL],
    kinds.Concat: [_TAKES_NUMBERS, _NO_SIGNED32_AT_FIRST],
    kinds.Stack: [_TAKES_NUMBERS, _NO_SIGNED32_AT_FIRST],
    kinds.Slice: [_TAKES_NUMBERS, _NO_SIGNED32_AT_FIRST],
    kinds.Splitter: [_TAKES_REAL],
    kinds.StridedSlice: [_TAKES_REAL],
    kinds.Pad: [_TAKES_REAL],
    kinds.Gather: [
        _TAKES_NUMBERS,
        Rule("axis", "Its axis is 0.", lambda it: it.kind.axis == 0, "axis").before(AT_THE_LATEST),
    ],
    kinds.GatherNd: [_TAKES_NUMBERS],
    kinds.ScatterNd: [gives(*_STORABLE)],
    kinds.ReverseV2: [takes(*_STORABLE)],
    kinds.Tile: [takes(*_STORABLE).before("24.11"), takes(*_STORABLE, S64)],
    kinds.Resize: [_TAKES_REAL],
    kinds.DepthToSpace: [_TAKES_REAL],
    kinds.SpaceToDepth: [_TAKES_REAL],
    kinds.SpaceToBatchNd: [_TAKES_REAL],
    kinds.BatchToSpaceNd: [_TAKES_REAL],
    kinds.ChannelShuffle: [takes(*REAL, SYMM8)],
    kinds.DetectionPostProcess: [
        Rule(
            "type",
            "Its inputs are float, QAsymmU8, QAsymmS8 or QSymmS16.",
            lambda it: all(info.dtype in REAL for info in it.inputs),
        ),
        takes(F32, *BYTES, SYMM16).before(AT_THE_LATEST),
    ],
    kinds.Lstm: [
        takes(*FLOATS, SYMM16),
        ONE_TYPE,
    ],
    kinds.UnidirectionalSequenceLstm: [
        takes(*FLOATS, DataType.QAsymmS8),
        Rule(
            "weights-type",
            "Its weights are float or QAsymmS8.",
            lambda it: all(info.dtype in (*FLOATS, DataType.QAsymmS8) for info in it.inputs[3:]),
        ),
    ],
    kinds.QuantizedLstm: [ABSENT],
}

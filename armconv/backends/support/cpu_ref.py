"""What CpuRef asks of a layer."""

from __future__ import annotations

from armconv import layers as kinds
from armconv.backends.support.rule import (
    ABSENT,
    BOOLEAN,
    BYTES,
    F32,
    FLOATS,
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

_REAL = (*FLOATS, *BYTES, SYMM16)
_TAKES_REAL, _TAKES_NUMBERS = takes(*_REAL), takes(*_REAL, S32)
_STORABLE = (*_REAL, SYMM8, S32)
_NO_SIGNED32_AT_FIRST = _TAKES_REAL.before("21.05")
_ONE_SCALE = Rule("per-axis", "Its input has one scale.", lambda it: not it.x.is_per_axis)

RULES: Rules = {
    kinds.Constant: [takes(*_STORABLE).before("24.11"), takes(*_STORABLE, S64)],
    kinds.Activation: [_TAKES_REAL],
    kinds.ElementwiseUnary: [takes(*_REAL, S32, BOOLEAN)],
    kinds.ElementwiseBinary: [_TAKES_NUMBERS],
    kinds.Comparison: [takes(*_REAL, S32, BOOLEAN)],
    kinds.Prelu: [_TAKES_REAL],
    kinds.Floor: [takes(*FLOATS)],
    kinds.Cast: [
        takes(*_STORABLE).before("23.11"),
        gives(*_STORABLE).before("23.11"),
        takes(*_STORABLE, S64),
        gives(*_STORABLE, S64),
    ],
    kinds.Quantize: [gives(*BYTES, SYMM8, SYMM16), _ONE_SCALE],
    kinds.Dequantize: [takes(*BYTES, SYMM8, SYMM16, DataType.Float16), _ONE_SCALE],
    kinds.Convolution2d: [takes(*_REAL, SYMM8)],
    kinds.Convolution3d: [takes(*_REAL, SYMM8)],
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
    kinds.Transpose: [_TAKES_REAL],
    kinds.Concat: [_TAKES_NUMBERS, _NO_SIGNED32_AT_FIRST],
    kinds.Stack: [_TAKES_NUMBERS, _NO_SIGNED32_AT_FIRST],
    kinds.Slice: [_TAKES_NUMBERS, _NO_SIGNED32_AT_FIRST],
    kinds.Splitter: [_TAKES_REAL],
    kinds.StridedSlice: [_TAKES_REAL],
    kinds.Pad: [_TAKES_REAL],
    kinds.Gather: [_TAKES_NUMBERS],
    kinds.GatherNd: [_TAKES_NUMBERS],
    kinds.ScatterNd: [gives(*_STORABLE)],
    kinds.ReverseV2: [takes(*_STORABLE)],
    kinds.Tile: [takes(*_STORABLE).before("24.11"), takes(*_STORABLE, S64)],
    kinds.Resize: [_TAKES_REAL],
    kinds.DepthToSpace: [_TAKES_REAL],
    kinds.SpaceToDepth: [_TAKES_REAL],
    kinds.SpaceToBatchNd: [_TAKES_REAL],
    kinds.BatchToSpaceNd: [_TAKES_REAL],
    kinds.ChannelShuffle: [takes(*_REAL, SYMM8)],
    kinds.DetectionPostProcess: [
        Rule(
            "type",
            "Its inputs are float, QAsymmU8, QAsymmS8 or QSymmS16.",
            lambda it: all(info.dtype in _REAL for info in it.inputs),
        )
    ],
    kinds.Lstm: [
        takes(F32, SYMM16),
        Rule("weights-type", "All its tensors have one type.", lambda it: len({info.dtype for info in it.inputs}) == 1),
    ],
    kinds.UnidirectionalSequenceLstm: [
        takes(F32),
        Rule(
            "weights-type",
            "Its weights are Float32 or QAsymmS8.",
            lambda it: all(info.dtype in (F32, DataType.QAsymmS8) for info in it.inputs[3:]),
        ),
    ],
    kinds.QuantizedLstm: [ABSENT],
}

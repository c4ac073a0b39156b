"""Each fault of Arm NN: it shows on the real one, `find_faults` reports it, and saving the network cures it."""

from typing import NamedTuple

import numpy as np
import pytest

import armconv
from armconv import DataType, Quantization, TensorInfo, layers
from armconv.backends.faults import FAULTS, find_faults
from armconv.layers import ActivationFunction, BinaryOperation, DataLayout, PaddingMode, PoolingAlgorithm
from armconv.lowering import arithmetic, logic, shaping
from tests.layers import recurrent_cases
from tests.layers.drawing import Draw
from tests.oracle.armnn_oracle import ArmnnError
from tests.support.comparing import assert_all_close
from tests.support.engines import CPUACC, CPUREF, OLD_CPUREF, Engine
from tests.support.networks import build, feeds_for, int8, noise, weights, write_as_is

IMAGE = (2, 5, 6, 4)
UINT8 = TensorInfo((3, 8), DataType.QAsymmU8, Quantization(0.05, 120))
SPATIAL_PADS = ((0, 0), (1, 1), (1, 1), (0, 0))
CPUACC_OR_CPUREF = Engine("23.08-arm64", "CpuAcc,CpuRef")


class Case(NamedTuple):
    function: object
    inputs: tuple = (IMAGE,)
    engine: object = CPUREF
    # Where no layers can stand in, the cure is a refusal.
    refused: bool = False


def place(kind, *inputs, output=None):
    """Without the builder's folding."""
    results = inputs[0].builder.place(kind, *inputs, output=output)
    return results[0] if len(results) == 1 else results


def conv(x, size=3, **fields):
    return x.then(layers.Convolution2d(**fields), weights(x, 3, size, size, x.shape[-1]))


def stored(x, shape, dtype, quantization):
    return x.builder.constant(np.abs(noise(*shape) * 40).clip(0, 127).round(), TensorInfo(shape, dtype, quantization))


def per_axis_dense(x):
    matrix = stored(x, (4, 8), DataType.QAsymmS8, Quantization([0.001, 0.002, 0.003, 0.004], axis=0))
    return x.then(layers.FullyConnected(transpose_weights=True), matrix)


def rescaled_bias(x):
    matrix, bias = (
        stored(x, (8, 4), DataType.QAsymmS8, Quantization(0.002)),
        stored(x, (4,), DataType.Signed32, Quantization(0.05)),
    )
    return x.then(layers.FullyConnected(bias_enabled=True), matrix, bias)


def shared_batch_norm(x):
    kernel, statistics = (
        weights(x, 4, 1, 1, 4),
        [x.builder.constant(np.full(4, value)) for value in (0.1, 2.0, 0.3, 3.0)],
    )
    first, second = (source.then(layers.Convolution2d(), kernel) for source in (x, arithmetic.tanh(x)))
    return first.then(layers.BatchNormalization(), *statistics), second


def shared_permuted_constant(x):
    constant = weights(x, 4, 4)
    return x + place(layers.Permute((1, 0)), constant), x * constant


def override_after_reshape(x):
    flags = logic.compare(x, layers.ComparisonOperation.Greater, 0).reshape([-1])
    return arithmetic.dequantize(
        flags.then(layers.Reinterpret(TensorInfo(flags.shape, DataType.QAsymmU8, Quantization(0.5))))
    )


def halves(x):
    return place(layers.Splitter(((0, 0, 0, 0), (0, 2, 0, 0)), ((2, 2, 6, 4), (2, 3, 6, 4))), x)


def reshape_of_requantized_view(x):
    first, second = halves(x)
    second.slot.info = int8(second.shape, 0.1)
    return first, arithmetic.dequantize(second.reshape([-1]))


def lstm(kind, x, batch):
    sizes = {"input_to": (5, x.shape[-1]), "recurrent_to": (5, 5)}
    parameters = [
        weights(x, *sizes.get(name.rpartition("_")[0], (5,)), seed=i) for i, name in enumerate(kind.parameter_names)
    ]
    return place(kind, x, *(x.builder.constant(noise(batch, 5, seed=seed)) for seed in (1, 2)), *parameters)


def sequence(x):
    return lstm(layers.UnidirectionalSequenceLstm(), x, x.shape[0])


def detection(boxes, scores):
    anchors = boxes.builder.constant(np.abs(noise(6, 4)) + 0.1)
    return place(layers.DetectionPostProcess(2, 3, score_threshold=-9), boxes, scores, anchors)


def both_layouts(x):
    kernel = weights(x, 1, 3, 3, 5)
    spread = x.then(layers.TransposeConvolution2d(strides=(2, 2)), weights(x, 2, 3, 3, 4))
    return spread, x.then(layers.DepthwiseConvolution2d(layout=DataLayout.NCHW), kernel)


def whole(x):
    return x.builder.constant(np.array([[1, 0], [4, 5], [0, 3], [2, 2]], np.int32))


def drawn(function, dtype, *arguments):
    case = Draw("faults", dtype)
    function(case, *arguments)
    return case.finish().network


CASES = {
    "soft_relu": Case(lambda x: arithmetic.activation(x, ActivationFunction.SoftReLu)),
    "reshape_of_later_output": Case(reshape_of_requantized_view, (int8(IMAGE),)),
    "per_axis_fully_connected": Case(per_axis_dense, (int8((3, 8)),), CPUACC),
    "bias_scale": Case(rescaled_bias, (int8((3, 8)),), CPUACC),
    "softmax_range": Case(lambda x: x.then(layers.Softmax(), output=x.info), (UINT8,)),
    "dequantized_constant": Case(
        lambda x: x + arithmetic.dequantize(stored(x, IMAGE, UINT8.dtype, UINT8.quantization))
    ),
    "mirror_pad_folded": Case(lambda x: conv(x.then(layers.Pad(SPATIAL_PADS, mode=PaddingMode.Reflect)))),
    "wide_pad_folded": Case(
        lambda x: shaping.pad(x, [(0, 0), (3, 0), (3, 0), (0, 0)], -99).then(
            layers.Pooling2d(PoolingAlgorithm.Max, (2, 2))
        ),
        (int8(IMAGE),),
    ),
    "permuted_shared_constant": Case(shared_permuted_constant, ((4, 4),)),
    "batch_norm_folded": Case(shared_batch_norm),
    "override_after_reshape": Case(override_after_reshape),
    "splitter": Case(lambda x: [arithmetic.tanh(half) for half in halves(arithmetic.sigmoid(x))], engine=CPUACC),
    "unconnected_lstm_output": Case(lambda x: lstm(layers.Lstm(), x, 3)[3], ((3, 4),), CPUACC),
    "unconnected_detection_output": Case(
        lambda boxes, scores: arithmetic.tanh(detection(boxes, scores)[2]), ((1, 6, 4), (1, 6, 3))
    ),
    "unread_input": Case(lambda x, _: arithmetic.tanh(x), (IMAGE, IMAGE)),
    "normalization_within": Case(lambda x: x.then(layers.Normalization(3, channel=layers.NormalizationChannel.Within))),
    "normalization_scale": Case(lambda x: x.then(layers.Normalization(3), output=int8((), 0.01)), (int8(IMAGE),)),
    "local_contrast": Case(
        lambda x: x.then(layers.Normalization(3, method=layers.NormalizationMethod.LocalContrast)), refused=True
    ),
    "infinite_half_output": Case(lambda x: arithmetic.cast(arithmetic.log(arithmetic.relu(x)), DataType.Float16)),
    "final_lstm_states": Case(sequence, ((2, 3, 4),)),
    "scrambled_lstm_input": Case(
        lambda x: (y := sequence(x := arithmetic.tanh(x))[2], x + shaping.along(y, 2, slice(4))), ((2, 3, 4),)
    ),
    "overwritten_lstm_states": Case(lambda x: sequence(x)[2], ((2, 3, 4),), CPUACC),
    "concat_in_place": Case(lambda x: shaping.concat([arithmetic.tanh(x), x * x], 3), engine=CPUACC),
    "pad_before_pointwise": Case(lambda x: conv(shaping.pad(x, SPATIAL_PADS), 1), engine=CPUACC),
    "squared_matrix": Case(lambda x: x.then(layers.BatchMatMul(transpose_y=True), x), engine=CPUACC),
    "q_lstm": Case(
        lambda: drawn(recurrent_cases.q_lstm, DataType.QAsymmS8, layers.QLstm, "projection"), None, CPUACC, refused=True
    ),
    "quantized_lstm": Case(
        lambda: drawn(recurrent_cases.quantized_lstm, DataType.QAsymmU8, layers.QuantizedLstm),
        None,
        CPUACC,
        refused=True,
    ),
    "per_axis_dequantize": Case(
        arithmetic.dequantize, (TensorInfo((3, 2, 2, 3), DataType.QSymmS8, Quantization([1, 2, 3], axis=0)),), CPUACC
    ),
    "reshape_16_bits": Case(
        lambda *parts: shaping.concat([x.reshape([4, 6]) for x in parts], 1),
        (TensorInfo((2, 3, 4), DataType.QSymmS16, Quantization(0.01)),) * 2,
        CPUACC_OR_CPUREF,
    ),
    "two_layouts": Case(lambda x: both_layouts(arithmetic.tanh(x)), engine=CPUACC),
    "gather_nd": Case(lambda x: x.then(layers.GatherNd(), whole(x)), ((5, 6, 4),), CPUACC),
    "negative_index": Case(lambda x: x.then(layers.Gather(1), x.builder.constant(np.int32([-1, 0]))), engine=CPUACC),
    "floor_saturates": Case(lambda x: arithmetic.floor(x * 1e10), engine=CPUACC),
    "reduction_axes": Case(lambda x: x.then(layers.Reduce(layers.ReduceOperation.Sum, (2, 0))), engine=CPUACC),
    "partial_means": Case(lambda x: x.then(layers.Mean((1, 2)), output=int8((), 0.01)), (int8(IMAGE),), CPUACC),
    "signed_softmax": Case(
        lambda x: x.then(layers.Softmax(), output=int8((), 1 / 256, -128)), (int8((40, 16), 0.02),), CPUACC
    ),
    "integer_division": Case(lambda x: x / np.array([-4, 4, 3, -3]), (TensorInfo(IMAGE, DataType.Signed32),), CPUACC),
    "negative_base": Case(
        lambda x: x.combine(layers.ElementwiseBinary(BinaryOperation.Power), np.float32([1, 2, 3, 4])), engine=CPUACC
    ),
    "cast_rounding": Case(
        lambda x: (x * 9).then(layers.Cast(), output=TensorInfo((), DataType.QAsymmS8)), engine=CPUACC
    ),
    "any_pad_folded": Case(lambda x: conv(shaping.pad(x, SPATIAL_PADS, 1)), engine=OLD_CPUREF),
    "softmax_axis": Case(lambda x: x.then(layers.Softmax(1)), engine=OLD_CPUREF),
    "gather_axis": Case(lambda x: x.then(layers.Gather(1), x.builder.constant(np.int32([3, 0]))), engine=OLD_CPUREF),
    "fill_value": Case(
        lambda x: x + place(layers.Fill(IMAGE, 3), x.builder.constant(np.int32(IMAGE))), engine=OLD_CPUREF
    ),
    "output_slot": Case(lambda x: (arithmetic.tanh(x), conv(x)), engine=OLD_CPUREF),
}


# LocalContrast has no defined result to differ from, and the Compute Library under test is the mended 24.11.
NOT_SHOWN = ("local_contrast", "integer_division")


def network_of(case):
    return case.function() if case.inputs is None else build(case.function, *case.inputs)


def assert_right(network, path, engine):
    feeds = feeds_for(network)
    expected = armconv.run(network, feeds)
    # Twice, as some faults show only in the second inference.
    actual = engine.run(path, feeds, repeats=2)
    rounds = any(info.is_scaled and info.quantization.scale != 1 for layer in network for info in layer.output_infos)
    assert_all_close(
        {name: actual[name] for name in expected}, expected, 1e-3 if "float16" in str(expected) else 1e-5, rounds
    )


def test_every_fault_has_a_case():
    assert {fault.name for fault in FAULTS} == CASES.keys()


@pytest.mark.parametrize("name", CASES)
def test_is_detected(name):
    engine = CASES[name].engine
    assert name in {fault.name for _, fault in find_faults(network_of(CASES[name]), engine.backend[:6], engine.release)}


@pytest.mark.parametrize("name", [name for name in CASES if name not in NOT_SHOWN])
def test_shows_on_arm_nn(name, tmp_path):
    network, engine = network_of(CASES[name]), CASES[name].engine.installed()
    path = write_as_is(network, tmp_path / "faulty.armnn", engine.release)
    with pytest.raises((AssertionError, ArmnnError)):
        assert_right(network, path, engine)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if not case.refused])
def test_is_cured(name, tmp_path):
    network, engine = network_of(CASES[name]), CASES[name].engine.installed()
    armconv.save(network, tmp_path / "cured.armnn", engine.release)
    assert_right(network, tmp_path / "cured.armnn", engine)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.refused])
def test_is_refused(name, tmp_path):
    with pytest.raises(armconv.ConversionError, match="cannot be expressed"):
        armconv.save(network_of(CASES[name]), tmp_path / "refused.armnn")
    assert not list(tmp_path.iterdir())

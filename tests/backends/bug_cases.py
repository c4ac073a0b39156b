"""For each named bug of Arm NN, a small network that meets it."""

from typing import NamedTuple

import numpy as np

from armconv import DataType, Quantization, TensorInfo, layers
from armconv.ir.lowering import arithmetic, logic, reduction, shaping
from armconv.layers import ActivationFunction, BinaryOperation, DataLayout, PaddingMode, PoolingAlgorithm
from tests.layers import recurrent_cases
from tests.layers.drawing import Draw
from tests.support.engines import CPUACC, CPUREF, GPUACC, OLD_CPUREF
from tests.support.networks import build, int8, noise, weights

IMAGE = (2, 5, 6, 4)
LONG_ROW = (1, 2**16)
UINT8 = TensorInfo((3, 8), DataType.QAsymmU8, Quantization(0.05, 120))
SPATIAL_PADS = ((0, 0), (1, 1), (1, 1), (0, 0))
ACCELERATED = (CPUACC, GPUACC)
COLUMN_AVERAGE = layers.Pooling2d(PoolingAlgorithm.Average, (41, 1), layout=DataLayout.NCHW)
INTEGERS = TensorInfo(IMAGE, DataType.Signed32)


class Case(NamedTuple):
    """A function of tensors and its inputs; or, without inputs, a function that returns a network."""

    function: object
    inputs: tuple = (IMAGE,)
    # The builds that get it wrong. Where none of them can be run, `read_in` names a backend and a release that would.
    shows_on: tuple = (CPUREF,)
    read_in: tuple = ()
    # Where no layers can stand in, the way out is a refusal.
    refused: bool = False

    def network(self):
        return self.function() if self.inputs is None else build(self.function, *self.inputs)


def only_read(function, backend, release, inputs=(IMAGE,), refused=False):
    return Case(function, inputs, (), (backend, release), refused)


def place(kind, *inputs, output=None):
    """Without the builder's folding."""
    results = inputs[0].builder.place(kind, *inputs, output=output)
    return results[0] if len(results) == 1 else results


def conv(x, size=3, **fields):
    return x.apply(layers.Convolution2d(**fields), weights(x, 3, size, size, x.shape[-1]))


def stored(x, shape, dtype, quantization):
    return x.builder.constant(np.abs(noise(*shape) * 40).clip(0, 127).round(), TensorInfo(shape, dtype, quantization))


def per_axis_dense(x):
    matrix = stored(x, (4, 8), DataType.QAsymmS8, Quantization([0.001, 0.002, 0.003, 0.004], axis=0))
    return x.apply(layers.FullyConnected(transpose_weights=True), matrix)


def rescaled_bias(x):
    matrix, bias = (
        stored(x, (8, 4), DataType.QAsymmS8, Quantization(0.002)),
        stored(x, (4,), DataType.Signed32, Quantization(0.05)),
    )
    return x.apply(layers.FullyConnected(bias_enabled=True), matrix, bias)


def operand_also_reshaped(x, y):
    operand = arithmetic.tanh(y)
    return x.apply(layers.BatchMatMul(), operand), arithmetic.relu(operand.reshape([4, 24]))


def batch_norm_after_reshape(x):
    statistics = [x.constant_like(np.linspace(1, 2, 4))] * 4
    return arithmetic.relu(place(layers.BatchNormalization(), x.reshape(IMAGE), *statistics))


def shared_batch_norm(x):
    kernel, statistics = (
        weights(x, 4, 1, 1, 4),
        [x.builder.constant(np.full(4, value)) for value in (0.1, 2.0, 0.3, 3.0)],
    )
    first, second = (source.apply(layers.Convolution2d(), kernel) for source in (x, arithmetic.tanh(x)))
    return first.apply(layers.BatchNormalization(), *statistics), second


def shared_permuted_constant(x):
    constant = weights(x, 4, 4)
    return x + place(layers.Permute((1, 0)), constant), x * constant


def override_after_reshape(x):
    flags = logic.compare(x, layers.ComparisonOperation.Greater, 0).reshape([-1])
    stored = flags.apply(layers.Reinterpret(TensorInfo(flags.shape, DataType.QAsymmU8, Quantization(0.5))))
    # True is 1 on CpuRef, and 255 on the other backends.
    return arithmetic.clip(arithmetic.dequantize(stored), 0, 0.5)


def halves(x):
    return place(layers.Splitter(((0, 0, 0, 0), (0, 2, 0, 0)), ((2, 2, 6, 4), (2, 3, 6, 4))), x)


def reshape_of_requantized_view(x):
    first, second = halves(x)
    second.slot.info = int8(second.shape, 0.093)
    return first, arithmetic.dequantize(second.reshape([-1]))


def lstm(kind, x, batch):
    sizes = {"input_to": (5, x.shape[-1]), "recurrent_to": (5, 5)}
    parameters = [
        weights(x, *sizes.get(name.rpartition("_")[0], (5,)), seed=i) for i, name in enumerate(kind.parameter_names)
    ]
    return place(kind, x, *(x.builder.constant(noise(batch, 5, seed=seed)) for seed in (1, 2)), *parameters)


def sequence(x):
    return lstm(layers.UnidirectionalSequenceLstm(), x, x.shape[0])


def normalized_silence(x):
    kind = layers.UnidirectionalSequenceLstm(layer_norm=True)
    hidden, cell = (x.builder.constant(np.zeros((x.shape[0], 5))) for _ in range(2))
    parameters = lstm(kind, x, x.shape[0])[2].operands[3:]
    return place(kind, x * 1e-6, hidden, cell, *parameters)[2]


def detection(boxes, scores):
    anchors = boxes.builder.constant(np.abs(noise(6, 4)) + 0.1)
    return place(layers.DetectionPostProcess(2, 3, score_threshold=-9), boxes, scores, anchors)


def both_layouts(x):
    kernel = weights(x, 1, 3, 3, 5)
    spread = x.apply(layers.TransposeConvolution2d(strides=(2, 2)), weights(x, 2, 3, 3, 4))
    return spread, x.apply(layers.DepthwiseConvolution2d(layout=DataLayout.NCHW), kernel)


def wide_pad_before_convolution(x):
    padded = shaping.pad(x, [(0, 0), (0, 5), (0, 0), (0, 0)])
    return padded.apply(layers.Convolution2d(), weights(x, 3, 3, 3, 17))


def depthwise(x):
    return x.apply(layers.DepthwiseConvolution2d(), weights(x, 1, 1, 1, x.shape[3]))


def like_terms(x):
    return arithmetic.clip(x, 1 + 2**-11, 1 + 2**-11)


def shared_depthwise_weights(x):
    kernel = weights(x, 1, 3, 3, 5)
    kind = layers.DepthwiseConvolution2d(layout=DataLayout.NCHW)
    return x.apply(kind, kernel), arithmetic.tanh(x).apply(kind, kernel)


def rescaled_relu(x):
    return (x + x).apply(layers.Activation(ActivationFunction.ReLu), output=int8((), 0.025, -128))


def residual_with_two_readers(x, y):
    product = (x + y) * noise(4)
    return product + noise(4, seed=1), product


def scatter_twice(x, updates):
    indices = x.builder.constant(np.int32([[1], [3], [1]]))
    return x.apply(layers.ScatterNd(layers.ScatterNdFunction.Add), indices, updates)


def strided_concats(x, y):
    """The first goes wrong on CpuAcc, and the second on GpuAcc."""
    of_arithmetic = shaping.concat([arithmetic.tanh(x), x * x], 3)
    of_reshapes = shaping.concat([part.reshape([2, 5, 4, 6]) for part in (x, y)], 1)
    return of_arithmetic, of_reshapes


def clamp_beyond_input_range(x):
    return x.apply(layers.Activation(ActivationFunction.BoundedReLu, 0.25, 0.2), output=int8((), 0.002, 0))


def counting_average(x, kind=layers.Pooling2d, **fields):
    window = (3,) * (x.rank - 2)
    return x.apply(kind(PoolingAlgorithm.Average, window, padding_method=layers.PaddingMethod.IgnoreValue, **fields))


def arithmetic_on_stored_values(x):
    stored = x.apply(layers.Reinterpret(TensorInfo(x.shape, DataType.QAsymmS8)))
    return arithmetic.cast(stored, DataType.Float32)


def widely_cropped_in_nchw(x):
    kind = layers.TransposeConvolution2d(strides=(2, 2), pads=((2, 0), (2, 0)), layout=DataLayout.NCHW)
    return x.apply(kind, weights(x, 2, 5, 3, 1))


def whole(x):
    return x.builder.constant(np.array([[1, 0], [4, 5], [0, 3], [2, 2]], np.int32))


def drawn(function, dtype, *arguments):
    case = Draw("faults", dtype)
    function(case, *arguments)
    return case.finish().network


def steps_of(x):
    """Whole numbers, with many zeros."""
    return arithmetic.floor(arithmetic.relu(x) * 9)


def box_filtered(x):
    return steps_of(x).apply(layers.Convolution2d(), x.constant_like(np.ones((16, 3, 3, 16))))


def equal_values(x):
    """The same whole number all over each channel."""
    return steps_of(x) * 0 + np.arange(1, x.shape[-1] + 1)


def rounded_both_ways(x):
    return arithmetic.floor(x), arithmetic.ceil(x)


CASES = {
    "winograd": Case(lambda x: arithmetic.floor(box_filtered(x)), ((1, 12, 12, 16),), ACCELERATED),
    "inexact_mean": Case(lambda x: rounded_both_ways(equal_values(x).apply(layers.Mean((0,)))), ((41, 64),), (CPUACC,)),
    "inexact_average": Case(
        lambda x: rounded_both_ways(equal_values(x).move_axis(3, 1).apply(COLUMN_AVERAGE)),
        ((1, 42, 1, 64),),
        ACCELERATED,
    ),
    "quantize_wraps": Case(lambda x: (x * 1e9).apply(layers.Quantize(), output=int8(IMAGE)), shows_on=ACCELERATED),
    "quantized_result_wraps": Case(
        lambda a, b: a.apply(layers.Addition(), b, output=b.info), (int8(IMAGE, 1e9), int8(IMAGE)), ACCELERATED
    ),
    "soft_relu": Case(lambda x: arithmetic.activation(x, ActivationFunction.SoftReLu)),
    "reshape_of_later_output": Case(reshape_of_requantized_view, (int8(IMAGE),)),
    "per_axis_fully_connected": Case(per_axis_dense, (int8((3, 8)),), ACCELERATED),
    "bias_scale": Case(rescaled_bias, (int8((3, 8)),), ACCELERATED),
    "softmax_range": Case(lambda x: x.apply(layers.Softmax(), output=x.info), (UINT8,)),
    "dequantized_constant": Case(
        lambda x: x + arithmetic.dequantize(stored(x, IMAGE, UINT8.dtype, UINT8.quantization))
    ),
    "mirror_pad_folded": Case(lambda x: conv(x.apply(layers.Pad(SPATIAL_PADS, mode=PaddingMode.Reflect)))),
    "wide_pad_folded": Case(
        lambda x: shaping.pad(x, [(0, 0), (3, 0), (3, 0), (0, 0)], -99).apply(
            layers.Pooling2d(PoolingAlgorithm.Max, (2, 2))
        ),
        (int8(IMAGE),),
    ),
    "permuted_shared_constant": Case(shared_permuted_constant, ((4, 4),)),
    "batch_norm_folded": Case(shared_batch_norm),
    "batch_norm_after_reshape": Case(batch_norm_after_reshape, ((60, 4),), (CPUACC,)),
    "override_after_reshape": Case(override_after_reshape),
    "override_before_broadcast": Case(
        lambda x: arithmetic.tanh(x).apply(layers.Reinterpret(TensorInfo(IMAGE))) + noise(4), ((10, 24),)
    ),
    "splitter": Case(lambda x: [arithmetic.tanh(half) for half in halves(arithmetic.sigmoid(x))], shows_on=ACCELERATED),
    "unconnected_lstm_output": Case(lambda x: lstm(layers.Lstm(), x, 3)[3], ((3, 4),), ACCELERATED),
    "unconnected_detection_output": Case(
        lambda boxes, scores: arithmetic.tanh(detection(boxes, scores)[2]), ((1, 6, 4), (1, 6, 3))
    ),
    "lstm_layer_norm": Case(normalized_silence, ((1, 2, 4),)),
    "uncopyable_vector": Case(arithmetic.relu, ((46341,),), ACCELERATED),
    "unread_input": Case(lambda x, _: arithmetic.tanh(x), (IMAGE, IMAGE)),
    "normalization_within": Case(
        lambda x: x.apply(layers.Normalization(3, channel=layers.NormalizationChannel.Within))
    ),
    "normalization_scale": Case(lambda x: x.apply(layers.Normalization(3), output=int8((), 0.01)), (int8(IMAGE),)),
    # LocalContrast has no defined result to differ from.
    "local_contrast": only_read(
        lambda x: x.apply(layers.Normalization(3, method=layers.NormalizationMethod.LocalContrast)),
        "CpuRef",
        "23.08",
        refused=True,
    ),
    "infinite_half_output": Case(lambda x: arithmetic.cast(1 / arithmetic.relu(x), DataType.Float16)),
    "final_lstm_states": Case(sequence, ((2, 3, 4),)),
    "scrambled_lstm_input": Case(
        lambda x: (y := sequence(x := arithmetic.tanh(x))[2], x + shaping.along(y, 2, slice(4))), ((2, 3, 4),)
    ),
    "overwritten_lstm_states": Case(lambda x: sequence(x)[2], ((2, 3, 4),), ACCELERATED),
    "concat_in_place": Case(strided_concats, (IMAGE, IMAGE), ACCELERATED),
    "pooling_taken_for_global": Case(
        lambda x: x.apply(layers.Pooling2d(layers.PoolingAlgorithm.Max, (3, 3), pads=((0, 1), (0, 1)))),
        ((1, 3, 3, 4),),
        (GPUACC,),
    ),
    "overridden_slot": Case(arithmetic_on_stored_values, (int8(IMAGE),), (GPUACC,)),
    "bounds_on_input_grid": Case(clamp_beyond_input_range, (int8(IMAGE, 0.001, 0),), (GPUACC,)),
    "pad_before_pointwise": Case(lambda x: conv(shaping.pad(x, SPATIAL_PADS), 1), shows_on=(CPUACC,)),
    "squared_matrix": Case(lambda x: x.apply(layers.BatchMatMul(transpose_y=True), x), shows_on=(CPUACC,)),
    "q_lstm": Case(
        lambda: drawn(recurrent_cases.q_lstm, DataType.QAsymmS8, layers.QLstm, "projection"),
        None,
        ACCELERATED,
        refused=True,
    ),
    "quantized_lstm": Case(
        lambda: drawn(recurrent_cases.quantized_lstm, DataType.QAsymmU8, layers.QuantizedLstm),
        None,
        ACCELERATED,
        refused=True,
    ),
    "per_axis_dequantize": Case(
        arithmetic.dequantize,
        (TensorInfo((3, 2, 2, 3), DataType.QSymmS8, Quantization([1, 2, 3], axis=0)),),
        ACCELERATED,
    ),
    "reshape_16_bits": Case(
        lambda *parts: shaping.concat([x.reshape([4, 6]) for x in parts], 1),
        (TensorInfo((2, 3, 4), DataType.QSymmS16, Quantization(0.01)),) * 2,
        (CPUACC.with_fallback,),
    ),
    "unflattened_input": Case(
        lambda x: place(layers.FullyConnected(), conv(x), weights(x, 36, 5)), shows_on=ACCELERATED
    ),
    "two_layouts": Case(lambda x: both_layouts(arithmetic.tanh(x)), shows_on=(CPUACC,)),
    "gather_nd": Case(lambda x: x.apply(layers.GatherNd(), whole(x)), ((5, 6, 4),), ACCELERATED),
    "negative_index": Case(
        lambda x: x.apply(layers.Gather(1), x.builder.constant(np.int32([-1, 0]))), shows_on=ACCELERATED
    ),
    "infinite_pad": Case(lambda x: shaping.pad(x, SPATIAL_PADS, -np.inf), shows_on=(GPUACC,)),
    "relaxed_elu": Case(lambda x: arithmetic.activation(depthwise(x), ActivationFunction.Elu, 1), shows_on=(GPUACC,)),
    "floor_saturates": Case(lambda x: arithmetic.floor(x * 1e10), shows_on=(CPUACC,)),
    "reduction_axes": Case(lambda x: x.apply(layers.Reduce(layers.ReduceOperation.Sum, (2, 0))), shows_on=ACCELERATED),
    "partial_means": Case(lambda x: x.apply(layers.Mean((1, 2)), output=int8((), 0.01)), (int8(IMAGE),), (CPUACC,)),
    "sum_with_negative_offset": Case(
        lambda x: x.apply(layers.Reduce(layers.ReduceOperation.Sum, (1,))), (int8((2, 3, 19), offset=-40),), (CPUACC,)
    ),
    "signed_softmax": Case(
        lambda x: x.apply(layers.Softmax(), output=int8((), 1 / 256, -128)), (int8((40, 16), 0.02),), (CPUACC,)
    ),
    # The Compute Library under test is 24.11, which is free of it.
    "integer_division": only_read(lambda x: x / np.array([-4, 4, 3, -3]), "CpuAcc", "23.08", (INTEGERS,)),
    "rough_log": Case(lambda x: arithmetic.log(arithmetic.linear(x, 1e-3, 1)), shows_on=(CPUACC,)),
    "log_of_zero": Case(lambda x: arithmetic.log(arithmetic.clip(x, 0, 0.5)), shows_on=(CPUACC,)),
    "rsqrt_of_zero": Case(lambda x: arithmetic.rsqrt(arithmetic.relu(x)), shows_on=(CPUACC,)),
    "rough_sin": Case(lambda x: arithmetic.sin(arithmetic.linear(x, 2**20)), shows_on=(CPUACC,)),
    "early_overflow": Case(lambda x: arithmetic.exp(arithmetic.clip(x, 88.5, 88.6)) / 1e37, shows_on=(CPUACC,)),
    "rough_power": Case(
        lambda x: x.combine(layers.ElementwiseBinary(BinaryOperation.Power), np.float32([1, 2, 3, 4])),
        shows_on=(CPUACC,),
    ),
    "elu_near_zero": Case(
        lambda x: arithmetic.linear(arithmetic.activation(arithmetic.linear(x, 1e-5), ActivationFunction.Elu, 1), 1e5),
        shows_on=(CPUREF, CPUACC),
    ),
    "hard_swish_overflows": only_read(
        lambda x: arithmetic.activation(x, ActivationFunction.HardSwish), "CpuRef", "23.08"
    ),
    "relaxed_sigmoid": Case(lambda x: arithmetic.log(arithmetic.sigmoid(depthwise(x))), shows_on=(GPUACC,)),
    "long_reduction": Case(lambda x: reduction.mean(like_terms(x), [1]), (LONG_ROW,)),
    "long_average": Case(
        lambda x: like_terms(x).apply(layers.Pooling2d(PoolingAlgorithm.Average, (128, 128))), ((1, 128, 128, 1),)
    ),
    "long_normalization": Case(
        lambda x: arithmetic.linear(reduction.softmax(arithmetic.clip(x, 3, 3.1)), x.size), (LONG_ROW,)
    ),
    "long_product": Case(
        lambda x: like_terms(x).apply(layers.FullyConnected(), x.constant_like(np.ones((x.size, 1)))), (LONG_ROW,)
    ),
    "cast_rounding": Case(
        lambda x: (x * 9).apply(layers.Cast(), output=TensorInfo((), DataType.QAsymmS8)), shows_on=ACCELERATED
    ),
    "window_on_stack": Case(
        lambda x: x.apply(layers.Pooling2d(PoolingAlgorithm.Max, (1030, 1030))), ((1, 1030, 1030, 1),), (CPUACC,)
    ),
    "long_window_sum": Case(
        lambda x: arithmetic.linear(x, 0.001, 0.7).apply(layers.Pooling2d(PoolingAlgorithm.Average, (500, 500))),
        ((1, 500, 500, 1),),
    ),
    "any_pad_folded": Case(lambda x: conv(shaping.pad(x, SPATIAL_PADS, 1)), shows_on=(OLD_CPUREF,)),
    "transposes_joined_out_of_order": Case(
        lambda x: [arithmetic.tanh(x).transpose([1, 0]), x.transpose([1, 0])], ((4, 5),), (OLD_CPUREF,)
    ),
    "softmax_axis": Case(lambda x: x.apply(layers.Softmax(1)), shows_on=(OLD_CPUREF,)),
    "gather_axis": Case(
        lambda x: x.apply(layers.Gather(1), x.builder.constant(np.int32([3, 0]))), shows_on=(OLD_CPUREF,)
    ),
    "fill_value": Case(
        lambda x: x + place(layers.Fill(IMAGE, 3), x.builder.constant(np.int32(IMAGE))), shows_on=(OLD_CPUREF,)
    ),
    "output_slot": Case(lambda x, *more: (conv(x), *detection(*more)), (IMAGE, (1, 6, 4), (1, 6, 3)), (OLD_CPUREF,)),
    "wide_pad_before_convolution": Case(wide_pad_before_convolution, ((1, 12, 4, 17),), (CPUACC,)),
    "shared_depthwise_weights": Case(shared_depthwise_weights, shows_on=ACCELERATED),
    "activation_fused_across_scales": only_read(rescaled_relu, "CpuAcc", "20.11", (int8(IMAGE),)),
    "ignored_crops": only_read(lambda x: x.apply(layers.BatchToSpaceNd((2, 1), ((1, 2), (0, 1)))), "CpuAcc", "23.02"),
    "merged_clamp": only_read(lambda x: arithmetic.clip(x, -3, 5), "CpuRef", "24.05", (INTEGERS,)),
    "fused_add_mul_add": only_read(residual_with_two_readers, "CpuAcc", "23.11", (IMAGE, IMAGE)),
    "floored_cast": only_read(lambda x: arithmetic.cast(x * 5, DataType.Signed32), "CpuRef", "24.08"),
    "pad_folded_after_reshape": only_read(
        lambda x: conv(shaping.pad(arithmetic.tanh(x).reshape([2, 6, 5, 4]), SPATIAL_PADS)), "CpuRef", "25.11"
    ),
    "padded_for_image": only_read(operand_also_reshaped, "GpuAcc", "24.02", ((1, 8, 8), (1, 8, 12))),
    "integer_floor_division": only_read(lambda x: arithmetic.floor_divide(x, 4), "CpuAcc", "24.11", (INTEGERS,)),
    "repeated_scatter_indices": only_read(scatter_twice, "CpuRef", "24.05", ((5, 4), (3, 4))),
}

# Configurations of one layer that GpuAcc accepts and gets wrong, and that the drawn ones seldom hit.
GPU_LAYERS = {
    "rescaling Concat": Case(
        lambda *parts: parts[0].apply(layers.Concat(1), parts[1]), (int8((2, 3, 4), 0.01), int8((2, 3, 4), 0.02))
    ),
    "float16 L2Normalization": Case(
        lambda x: x.apply(layers.L2Normalization(eps=4)), (TensorInfo(IMAGE, DataType.Float16),)
    ),
    "Pad of 5 axes": Case(lambda x: x.apply(layers.Pad(((1, 0),) * 5)), ((2, 2, 3, 2, 3),)),
    "widely cropped TransposeConvolution2d": Case(widely_cropped_in_nchw),
    "quantized average that counts padding": Case(
        lambda x: counting_average(x, pads=((1, 1), (1, 1))), (int8(IMAGE, offset=60),)
    ),
    "average that overhangs": Case(
        lambda x: counting_average(x, strides=(2, 2), rounding=layers.OutputShapeRounding.Ceiling)
    ),
    "unevenly padded NCHW average": Case(lambda x: counting_average(x, pads=((0, 2), (0, 1)), layout=DataLayout.NCHW)),
    "unevenly padded average of a volume": Case(
        lambda x: counting_average(x, layers.Pooling3d, pads=((0, 2), (0, 1), (1, 1))), ((1, 4, 4, 4, 2),)
    ),
}

"""A case for each Caffe layer and parameter. Each definition in NumPy says why OpenCV cannot judge."""

import numpy as np

from tests.caffe.models import IMAGE, Case, random

POSITIVE = random(IMAGE, 0.5, 2)
TIES = np.round(random(IMAGE, 0, 3))
CONT = [[0, 1], [1, 1], [0, 1]]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def channels(vector):
    return vector[:, None, None]


def pool(x, kernel, stride, pad, reduce):
    """Caffe's PoolingLayer. `reduce` gets the cells inside the data, and how many there are with the padding."""
    counts = [-((kernel - size - 2 * pad) // stride) + 1 for size in x.shape[2:]]
    counts = [n - (pad > 0 and (n - 1) * stride >= size + pad) for n, size in zip(counts, x.shape[2:], strict=True)]
    y = np.empty([*x.shape[:2], *counts], np.float32)
    for row, column in np.ndindex(*counts):
        top, left = row * stride - pad, column * stride - pad
        bottom, right = min(top + kernel, x.shape[2] + pad), min(left + kernel, x.shape[3] + pad)
        cells = x[:, :, max(top, 0) : bottom, max(left, 0) : right]
        y[:, :, row, column] = reduce(cells, (bottom - top) * (right - left))
    return y


def largest(cells, _):
    return cells.max((2, 3), initial=np.finfo(np.float32).min)


def average(cells, count):
    return cells.sum((2, 3)) / count


def pyramid(x):
    """For 7 by 7: Caffe's kernel and pad for 1, 2 and 4 bins."""
    levels = [pool(x, kernel, kernel, pad, average) for kernel, pad in ((7, 0), (4, 1), (2, 1))]
    return np.concatenate([level.reshape(len(x), -1) for level in levels], 1)


def ranked(x, count, axis):
    """Caffe sorts pairs of value and index downward."""
    order = np.flip(np.argsort(x, axis, kind="stable"), axis).take(range(count), axis)
    return order.astype(np.float32), np.take_along_axis(x, order, axis)


def patches(x):
    taps = [x[:, :, i : i + 6, j : j + 4] for i, j in np.ndindex(2, 3)]
    return np.stack(taps, 2).reshape(2, -1, 6, 4)


def dilated_deconvolution(x, weights):
    y = np.zeros((2, 3, 15, 13), np.float32)
    for i, j in np.ndindex(2, 2):
        y[:, :, 2 * i : 2 * i + 13 : 2, 2 * j : 2 * j + 11 : 2] += np.einsum("nchw,co->nohw", x, weights[:, :, i, j])
    return y


def lstm(x, cont, static, h, c, w_x, bias, w_static, w_h):
    outputs = []
    for step, keep in zip(x, cont[..., None], strict=True):
        i, f, o, g = np.split(step @ w_x.T + bias + static @ w_static.T + (keep * h) @ w_h.T, 4, -1)
        c = keep * sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        h = sigmoid(o) * np.tanh(c)
        outputs.append(h)
    return [np.concatenate(outputs), h, c]


def plain_lstm(x, cont, w_x, bias, w_h):
    zeros = np.zeros((1, 2, 3))
    return lstm(x.reshape(3, 2, -1), cont, zeros[0], zeros, zeros, w_x, bias, np.zeros((12, 3)), w_h)[0]


def rnn(x, cont, w_x, b_h, w_h, w_o, b_o):
    h, outputs = np.zeros((2, 3)), []
    for step, keep in zip(x, cont[..., None], strict=True):
        h = np.tanh(step @ w_x.T + b_h + (keep * h) @ w_h.T)
        outputs.append(np.tanh(h @ w_o.T + b_o))
    return np.stack(outputs)


def conv(fields, *blobs, kind="Convolution", **rest):
    return Case(kind, f"convolution_param {{ {fields} }}", list(blobs), **rest)


def pooling(fields, **rest):
    return Case("Pooling", f"pooling_param {{ {fields} }}", **rest)


def statistics(count):
    return [(4,), random((4,), 0.5, 2), [count]]


BY_OPENCV = [
    conv("num_output: 3 kernel_size: 3", (3, 4, 3, 3), (3,)),
    conv("num_output: 6 kernel_size: 3 group: 2 pad: 2 dilation: 2 stride: 2", (6, 2, 3, 3), (6,)),
    conv("num_output: 8 kernel_size: 3 group: 4 pad: 1 bias_term: false engine: CAFFE", (8, 1, 3, 3)),
    conv("num_output: 2 kernel_h: 3 kernel_w: 1 pad_h: 1 pad_w: 0 stride_h: 2 stride_w: 1", (2, 4, 3, 1), (2,)),
    conv("num_output: 2 kernel_size: [3, 2] pad: [0, 1] stride: [1, 2]", (2, 4, 3, 2), (2,)),
    conv(
        "num_output: 2 kernel_size: [2, 2, 3] pad: [0, 1, 1] stride: [1, 1, 2] dilation: [1, 1, 1]",
        (2, 3, 2, 2, 3),
        (2,),
        bottoms=[(1, 3, 4, 4, 5)],
    ),
    conv("num_output: 4 kernel_size: 3 group: 4 stride: 2", (4, 1, 3, 3), (4,), kind="ConvolutionDepthwise"),
    conv("num_output: 3 kernel_size: 4 stride: 2 pad: 1", (4, 3, 4, 4), (3,), kind="Deconvolution"),
    conv("num_output: 6 kernel_h: 3 kernel_w: 2 stride: 2 group: 2", (4, 3, 3, 2), (6,), kind="Deconvolution"),
    conv("num_output: 4 kernel_size: 4 stride: 2 pad: 1 group: 4 bias_term: false", (4, 1, 4, 4), kind="Deconvolution"),
    pooling("kernel_size: 3 stride: 2"),
    pooling("pool: AVE kernel_size: 3 stride: 2"),
    pooling("pool: AVE kernel_size: 3 stride: 2 pad: 1"),
    pooling("kernel_size: 2 stride: 2 pad: 1"),
    pooling("pool: AVE kernel_h: 3 kernel_w: 2 stride_h: 1 stride_w: 2 pad_h: 1 pad_w: 0"),
    pooling("pool: AVE global_pooling: true"),
    pooling("kernel_size: 3 stride: 2 ceil_mode: false"),
    Case("InnerProduct", "inner_product_param { num_output: 5 }", [(5, 168), (5,)]),
    Case("InnerProduct", "inner_product_param { num_output: 5 axis: 2 bias_term: false }", [(5, 42)]),
    Case("BatchNorm", "", statistics(3)),
    Case("BatchNorm", "batch_norm_param { eps: 0.1 use_global_stats: true }", statistics(1)),
    Case("BatchNorm", "batch_norm_param { scale_bias: true }", [*statistics(1), (4,), (4,)]),
    Case("Scale", "scale_param { bias_term: true }", [(4,), (4,)]),
    Case("Scale", "scale_param { axis: 2 num_axes: 2 }", [(7, 6)]),
    Case("Scale", "scale_param { axis: 0 }", bottoms=[IMAGE, (2, 4)]),
    Case("LRN", "lrn_param { local_size: 3 alpha: 2 beta: 0.6 }"),
    Case("LRN", "lrn_param { local_size: 3 alpha: 2 norm_region: WITHIN_CHANNEL }"),
    Case("MVN"),
    Case("MVN", "mvn_param { across_channels: true normalize_variance: false }"),
    Case("Normalize", "norm_param { across_spatial: false channel_shared: false }", [(4,)]),
    Case("Normalize", "norm_param { across_spatial: true channel_shared: true }", [(1,)]),
    Case("Eltwise", "eltwise_param { coeff: [0.5, -1, 1] }", bottoms=[IMAGE] * 3),
    Case("Eltwise", "eltwise_param { operation: PROD }", bottoms=[IMAGE] * 2),
    Case("Eltwise", "eltwise_param { operation: MAX }", bottoms=[IMAGE] * 3),
    Case("Concat", bottoms=[IMAGE, (2, 1, 7, 6)]),
    Case("Concat", "concat_param { axis: -1 }", bottoms=[IMAGE, (2, 4, 7, 2)]),
    Case("Slice", tops=2),
    Case("Slice", "slice_param { axis: 2 slice_point: [1, 5] }", tops=3),
    Case("Split", tops=2),
    Case("Crop", "crop_param { axis: 2 offset: [2, 1] }", bottoms=[IMAGE, (2, 1, 4, 3)]),
    Case("Crop", "crop_param { axis: 1 offset: 1 }", bottoms=[IMAGE, (2, 2, 4, 3)]),
    Case("Reshape", "reshape_param { shape { dim: [0, -1, 3] } }"),
    Case("Reshape", "reshape_param { shape { dim: [2, 2] } axis: 1 num_axes: 1 }"),
    Case("Flatten"),
    Case("Flatten", "flatten_param { axis: 1 end_axis: 2 }"),
    Case("Permute", "permute_param { order: [0, 2, 3, 1] }"),
    Case("ShuffleChannel", "shuffle_channel_param { group: 2 }", bottoms=[(2, 6, 3, 2)]),
    Case("Softmax"),
    Case("Softmax", "softmax_param { axis: 2 }"),
    Case("Interp", "interp_param { height: 10 width: 4 }"),
    Case(
        "PriorBox",
        "prior_box_param { min_size: 6 max_size: 9 aspect_ratio: [2, 3] clip: true variance: [0.1, 0.1, 0.2, 0.2] }",
        bottoms=[IMAGE, (2, 3, 30, 20)],
    ),
    Case(
        "PriorBox",
        "prior_box_param { min_size: [4, 8] flip: false clip: false aspect_ratio: 2 step: 4 offset: 0 variance: 0.3 }",
        bottoms=[IMAGE, (2, 3, 30, 20)],
    ),
    Case("ReLU"),
    Case("ReLU", "relu_param { negative_slope: 0.1 }"),
    Case("ReLU6", bottoms=[random(IMAGE, -9, 9)]),
    Case("PReLU", "", [(4,)]),
    Case("PReLU", "prelu_param { channel_shared: true }", [(1,)]),
    Case("ELU", "elu_param { alpha: 0.5 }"),
    Case("Power", "power_param { power: 2 scale: 3 shift: -1 }"),
    Case("Power", "power_param { power: -1.5 }", bottoms=[POSITIVE]),
    Case("Exp", "exp_param { base: 2 scale: 3 shift: -1 }"),
    conv("num_output: 3 kernel_size: 1 bias_term: false", (3, 4, 1, 1), bottoms=[IMAGE] * 2, tops=2),
    Case("BatchNorm", "", statistics(0)),
    Case("Scale", "scale_param { num_axes: -1 }", [IMAGE[1:]]),
    Case("Dropout", "dropout_param { dropout_ratio: 0.25 scale_train: false }"),
    Case("Interp", "interp_param { zoom_factor: 2 }"),
    *map(Case, ["AbsVal", "BNLL", "Dropout", "Exp", "Sigmoid", "TanH"]),
]

# OpenCV lacks these layers.
ABSENT = [
    conv(
        "num_output: 4 kernel_size: 1 group: 4 bias_term: false",
        (4, 1, 1, 1),
        kind="DepthwiseConvolution",
        definition=lambda x, w: x * w[:, 0],
    ),
    conv("kernel_h: 2 kernel_w: 3", kind="Im2col", definition=patches),
    Case("Bias", "", [(4,)], definition=lambda x, b: x + channels(b)),
    Case("Bias", "bias_param { axis: -2 }", bottoms=[IMAGE, (7, 6)], definition=np.add),
    Case(
        "Log", "log_param { base: 10 scale: 2 shift: 1 }", bottoms=[POSITIVE], definition=lambda x: np.log10(2 * x + 1)
    ),
    Case("Threshold", "threshold_param { threshold: 1 }", bottoms=[TIES], definition=lambda x: np.float32(x > 1)),
    Case("Swish", "swish_param { beta: 2 }", definition=lambda x: x * sigmoid(2 * x)),
    Case("Clip", "clip_param { min: -0.5 max: 0.25 }", definition=lambda x: x.clip(-0.5, 0.25)),
    Case("Tile", "tile_param { axis: 2 tiles: 3 }", definition=lambda x: np.tile(x, (3, 1))),
    Case("Upsample", "upsample_param { scale: 3 }", definition=lambda x: x.repeat(3, 2).repeat(3, 3)),
    Case("BatchReindex", bottoms=[IMAGE, [1, 1, 0]], definition=lambda x, _: x[[1, 1, 0]]),
    Case(
        "Embed",
        "embed_param { input_dim: 4 num_output: 5 }",
        [(4, 5), (5,)],
        [TIES[0, 0]],
        definition=lambda x, w, b: w[x.astype(int)] + b,
    ),
    Case("Parameter", "parameter_param { shape { dim: [2, 3] } }", [(2, 3)], [], definition=lambda w: w),
    Case("SPP", "spp_param { pyramid_height: 3 pool: AVE }", bottoms=[(2, 3, 7, 7)], definition=pyramid),
    Case("SPP", "spp_param { pyramid_height: 1 }", definition=lambda x: x.max((2, 3), keepdims=True)),
    Case("Reduction", definition=np.sum),
    Case(
        "Reduction",
        "reduction_param { operation: ASUM axis: 1 coeff: 2 }",
        definition=lambda x: 2 * abs(x).sum((1, 2, 3)),
    ),
    Case("Reduction", "reduction_param { operation: SUMSQ axis: -1 }", definition=lambda x: (x * x).sum(3)),
    Case("Reduction", "reduction_param { operation: MEAN axis: 2 }", definition=lambda x: x.mean((2, 3))),
    Case("ArgMax", "argmax_param { axis: 1 }", bottoms=[TIES], definition=lambda x: ranked(x, 1, 1)[0]),
    Case("ArgMax", "argmax_param { axis: -1 top_k: 2 out_max_val: true }", definition=lambda x: ranked(x, 2, 3)[1]),
    Case(
        "ArgMax",
        "argmax_param { top_k: 3 out_max_val: true }",
        bottoms=[TIES],
        definition=lambda x: np.stack(ranked(x.reshape(2, -1), 3, 1), 1)[..., None],
    ),
    Case("ArgMax", bottoms=[(3, 5)], definition=lambda x: ranked(x, 1, 1)[0][..., None]),
    Case(
        "LSTM",
        "recurrent_param { num_output: 3 }",
        [(12, 4), (12,), (12, 3)],
        [(3, 2, 2, 2), CONT],
        definition=plain_lstm,
    ),
    Case(
        "LSTM",
        "recurrent_param { num_output: 3 expose_hidden: true }",
        [(12, 4), (12,), (12, 5), (12, 3)],
        [(3, 2, 4), CONT, (2, 5), (1, 2, 3), (1, 2, 3)],
        3,
        lstm,
    ),
    Case(
        "RNN",
        "recurrent_param { num_output: 3 }",
        [(3, 4), (3,), (3, 3), (3, 3), (3,)],
        [(3, 2, 4), CONT],
        definition=rnn,
    ),
]

# OpenCV ignores or refuses these parameters, or gives them another meaning than Caffe does.
DIFFERENT = [
    # OpenCV scales the third bottom.
    Case("Axpy", bottoms=[(2, 4, 1, 1), IMAGE, IMAGE], definition=lambda a, x, y: a * x + y),
    pooling(
        "kernel_h: 3 kernel_w: 1 stride: 2 pad_h: 1",
        definition=lambda x: np.stack([x[:, :, max(r - 1, 0) : r + 2, ::2].max(2) for r in (0, 2, 4, 6)], 2),
    ),
    conv("num_output: 3 kernel_size: 1 axis: 2 bias_term: false", (3, 7, 1), definition=lambda x, w: w[..., 0] @ x),
    conv(
        "num_output: 3 kernel_size: 2 stride: 2 dilation: 2 bias_term: false",
        (4, 3, 2, 2),
        kind="Deconvolution",
        definition=dilated_deconvolution,
    ),
    pooling("kernel_size: 1 stride: 2", definition=lambda x: pool(x, 1, 2, 0, largest)),
    pooling("kernel_size: 3 stride: 2 round_mode: FLOOR", definition=lambda x: pool(x, 3, 2, 0, largest)[..., :2]),
    pooling(
        "pool: STOCHASTIC kernel_size: 2 stride: 2",
        bottoms=[POSITIVE],
        definition=lambda x: pool(x * x, 2, 2, 0, average) / pool(x, 2, 2, 0, average),
    ),
    Case(
        "InnerProduct",
        "inner_product_param { num_output: 5 axis: -1 transpose: true }",
        [(6, 5), (5,)],
        definition=lambda x, w, b: x @ w + b,
    ),
    Case(
        "BatchNorm",
        "batch_norm_param { use_global_stats: false }",
        statistics(1),
        definition=lambda x, *_: (x - channels(x.mean((0, 2, 3)))) / channels(np.sqrt(x.var((0, 2, 3)) + 1e-5)),
    ),
    Case("Scale", "scale_param { num_axes: 0 }", [()], definition=np.multiply),
    Case(
        "Scale",
        "scale_param { bias_term: true }",
        [(4,)],
        [IMAGE, (4,)],
        definition=lambda x, s, b: x * channels(s) + channels(b),
    ),
    Case(
        "LRN",
        "lrn_param { local_size: 9 k: 2 }",
        definition=lambda x: x * (2 + (x * x).sum(1, keepdims=True) / 9) ** -0.75,
    ),
    Case(
        "LRN",
        "lrn_param { local_size: 3 k: 2 norm_region: WITHIN_CHANNEL }",
        definition=lambda x: x * (1 + pool(x * x, 3, 1, 1, average)) ** -0.75,
    ),
    Case(
        "MVN",
        "mvn_param { eps: 0.5 }",
        definition=lambda x: (x - x.mean((2, 3), keepdims=True)) / (x.std((2, 3), keepdims=True) + 0.5),
    ),
    Case(
        "Concat", "concat_param { concat_dim: 0 }", bottoms=[IMAGE] * 2, definition=lambda *parts: np.concatenate(parts)
    ),
    Case("Slice", "slice_param { slice_dim: 0 }", tops=2, definition=lambda x: np.split(x, 2)),
    Case("Reshape", "reshape_param { shape { dim: 1 } axis: -1 num_axes: 0 }", definition=lambda x: x[..., None]),
    Case("Permute", "permute_param { order: 2 }", definition=lambda x: x.transpose(2, 0, 1, 3)),
    Case(
        "ReLU6",
        "relu6_param { negative_slope: 0.5 }",
        bottoms=[random(IMAGE, -9, 9)],
        definition=lambda x: np.minimum(np.maximum(x, x / 2), 6),
    ),
    Case(
        "Interp",
        "interp_param { shrink_factor: 2 pad_end: -1 }",
        bottoms=[(1, 2, 8, 6)],
        definition=lambda x: x[:, :, :7:2, :5:2],
    ),
    Case(
        "PriorBox",
        "prior_box_param { min_size: 4.9 img_size: 10 }",
        bottoms=[(1, 1, 1, 1), IMAGE],
        definition=lambda *_: np.float32([[[0.3, 0.3, 0.7, 0.7], [0.1] * 4]]),
    ),
]


def darknet_reorg(x, stride, reverse):
    """Element by element, between the flat tensors."""
    batch, depth, height, width = x.shape
    n, c, h, w = np.indices(x.shape).reshape(4, -1)
    block, channel = divmod(c, depth // stride**2)
    wide = (batch, depth // stride**2, height * stride, width * stride)
    places = np.ravel_multi_index((n, channel, h * stride + block // stride, w * stride + block % stride), wide)
    if reverse:
        return x.ravel()[np.argsort(places)].reshape(wide)
    return x.ravel()[places].reshape(batch, -1, height // stride, width // stride)


def shuffled_pixels(x):
    y = np.empty((len(x), x.shape[1] // 4, x.shape[2] * 2, x.shape[3] * 2), np.float32)
    for c in range(x.shape[1]):
        y[:, c // 4, c // 2 % 2 :: 2, c % 2 :: 2] = x[:, c]
    return y


def unpooled(x, mask, height, width):
    y = np.zeros((*x.shape[:2], height * width), np.float32)
    for n, c, row, column in np.ndindex(x.shape):
        y[n, c, int(mask[n, c, row, column])] = x[n, c, row, column]
    return y.reshape(*x.shape[:2], height, width)


def learning_bn(x, scale, shift):
    return (x - x.mean((0, 2, 3), keepdims=True)) / x.std((0, 2, 3), keepdims=True) * scale + shift


PER_CHANNEL = (1, 4, 1, 1)
OPENCV_PRIORS = "width: [3, 9.5] height: [4, 2] variance: 0.1"
# OpenCV judges those that it has. The definitions of the others follow their forks' sources.
FORKS = [
    Case("Pooling", "pooling_param { kernel_size: 2 stride: 2 }", bottoms=[TIES], tops=2),
    Case("Pooling", "pooling_param { kernel_size: 3 stride: 2 pad: 1 }", tops=2),
    Case("PriorBox", f"prior_box_param {{ {OPENCV_PRIORS} }}", bottoms=[(1, 1, 2, 3), IMAGE]),
    Case(
        "PriorBox",
        f"prior_box_param {{ {OPENCV_PRIORS} offset_h: [0, 0.5] offset_w: [0.25, 1] clip: false }}",
        bottoms=[(1, 1, 2, 3), IMAGE],
    ),
    Case("CropCenter", "crop_center_param { crop_size: [0, 1, 3, 2] }", definition=lambda x: x[:, 1:3, 3:4, 2:4]),
    Case("Reorg", "reorg_param { stride: 2 }", bottoms=[(2, 8, 4, 6)], definition=lambda x: darknet_reorg(x, 2, False)),
    Case(
        "Reorg",
        "reorg_param { stride: 2 reverse: true }",
        bottoms=[(2, 8, 3, 2)],
        definition=lambda x: darknet_reorg(x, 2, True),
    ),
    Case("Reshape", "reshape_param { pixelshuffler: 2 }", bottoms=[(2, 8, 3, 2)], definition=shuffled_pixels),
    Case("Transpose", "transpose_param { dim: [2, 0, 3, 1] }", definition=lambda x: x.transpose(2, 0, 3, 1)),
    Case("Reverse", "reverse_param { axis: 2 }", definition=lambda x: x[:, :, ::-1]),
    Case("SpatialDropout", "spatial_dropout_param { dropout_ratio: 0.1 }", definition=lambda x: x),
    Case(
        "ContinuationIndicator",
        "continuation_indicator_param { time_step: 3 batch_size: 2 }",
        bottoms=[],
        definition=lambda: np.float32([[0, 0], [1, 1], [1, 1]]),
    ),
    Case(
        "ELU",
        'elu_param { alpha: 2 lambda: 3 } forward_type: FLOAT16 engine: "MKLDNN"',
        definition=lambda x: 3 * np.where(x > 0, x, 2 * np.expm1(x)),
    ),
    Case(
        "Pooling",
        "pooling_param { pool: AVE kernel_size: 3 pad: 1 avg_include_pad: false }",
        definition=lambda x: pool(x, 3, 1, 1, lambda cells, _: cells.mean((2, 3))),
    ),
    Case(
        "BatchNorm",
        "batch_norm_param { scale_filler { value: 1 } }",
        [(4,), random((4,), 1, 2), [1], (4,), (4,)],
        definition=lambda x, m, v, _, s, b: (x - channels(m)) / channels(np.sqrt(v + 1e-5) / s) + channels(b),
    ),
    Case("BN", "bn_param { bn_mode: INFERENCE }", [PER_CHANNEL] * 2, definition=lambda x, s, b: x * s + b),
    Case("BN", "", [PER_CHANNEL] * 2, definition=learning_bn),
    Case(
        "BN",
        "bn_param { frozen: true eps: 0.5 slope_filler { value: 1 } }",
        [*[PER_CHANNEL] * 3, random(PER_CHANNEL, 1, 2)],
        definition=lambda x, s, b, m, v: (x - m) / np.sqrt(v + 0.5) * s + b,
    ),
    Case(
        "Upsample",
        "upsample_param { pad_out_w: true }",
        bottoms=[(1, 2, 2, 3), np.floor(random((1, 2, 2, 3), 0, 9))],
        definition=lambda x, mask: unpooled(x, mask, 4, 5),
    ),
]

CASES = BY_OPENCV + ABSENT + DIFFERENT + FORKS

"""Makes picture inputs take uint8 NHWC frames.

The preprocessing is written plainly, as a Dequantize, a Resize, a Transpose and one Preprocess, which orders, scales
and shifts the channels. `compiler/passes/preprocessing.py` folds that into the model's first convolutions.
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

import numpy as np

from armconv.base.errors import UsageError
from armconv.frontend.samples.pictures import Preprocessing
from armconv.ir import layers
from armconv.ir.graph import Array, DataType, Layer, Network, Quantization, SourceOperator, TensorInfo
from armconv.ir.graph.record import Frame
from armconv.ir.layers import DataLayout
from armconv.ir.layers.convolution import Convolution
from armconv.ir.lowering import Builder, Tensor, arithmetic
from armconv.ir.lowering.tensor import check_size
from armconv.ir.runtime import decode, encode

_CHANNEL_COUNTS = (1, 3)
_LEVELS = 256


@dataclass(frozen=True)
class Embedding:
    """The preprocessing to embed, and the frames that it starts from."""

    preprocessing: Preprocessing
    frame_is_bgr: bool = False
    # The width and the height, or None for each picture's own.
    frame_size: tuple[int, int] | None = None


def embed_preprocessing(network: Network, embedding: Embedding) -> None:
    """Make each picture input take a frame. Raises UsageError if there is none, or if a layout is unclear."""
    if network.record.frames:
        raise UsageError("the model takes frames already; leave out --embed-preprocessing, or start from its source")
    not_pictures = {*network.record.draws, *network.record.states}
    candidates = [layer for layer in network.inputs if layer.name not in not_pictures]
    frames = {layer: frame for layer in candidates if (frame := _frame_for(layer, embedding))}
    if not frames:
        listed = ", ".join(f"{layer.name!r} is {layer.bound_info}" for layer in candidates) or "it has no inputs"
        raise UsageError(
            "--embed-preprocessing needs a picture input, float or quantized, NCHW or NHWC, with 1 or 3 channels, "
            f"and the model has none: {listed}"
        )
    counts = {len(embedding.preprocessing.mean), len(embedding.preprocessing.std)} - {0, 1}
    fitting = {layer: frame for layer, frame in frames.items() if counts <= {frame.nhwc_shape[3]}}
    if not fitting:
        channels = next(iter(frames.values())).nhwc_shape[3]
        embedding.preprocessing.check_channels(channels)
    for layer, frame in frames.items():
        if layer in fitting:
            take_frame(layer, frame, embedding.frame_size)
        else:
            network.note(f"{layer.name!r} stays as it is: it has 1 channel, and --mean or --std is for 3.")


def _frame_for(layer: Layer, embedding: Embedding) -> Frame | None:
    channels_first = _has_channels_first(layer)
    if channels_first is None:
        return None
    preprocessing = embedding.preprocessing
    return Frame(
        picture_shape=layer.bound_info.shape,
        channels_first=channels_first,
        mean=preprocessing.mean,
        std=preprocessing.std,
        bgr=preprocessing.bgr,
        frame_is_bgr=embedding.frame_is_bgr,
        stays_8_bit=_is_8_bit(layer.bound_info) or _is_quantized_at_once(layer),
    )


def _has_channels_first(layer: Layer) -> bool | None:
    """The layout of a picture input, or None for any other input."""
    info = layer.bound_info
    if info.rank not in (3, 4) or info.is_per_axis or not (info.dtype.is_float or info.dtype.is_quantized):
        return None
    # With three axes, one channel is more likely a batch of one sequence.
    channel_counts = _CHANNEL_COUNTS if info.rank == 4 else (3,)
    first, middle, last = info.shape[-3:]
    may_be_first = first in channel_counts and min(middle, last) > 1
    may_be_last = last in channel_counts and min(first, middle) > 1
    if not (may_be_first and may_be_last):
        return may_be_first if may_be_first or may_be_last else None
    layouts = {reader.kind.layout for reader in layer.consumers if isinstance(reader.kind, Convolution)}
    if len(layouts) != 1:
        raise UsageError(
            f"--embed-preprocessing cannot tell whether {layer.name!r}, of shape {list(info.shape)}, is NCHW or NHWC, "
            "as no convolution reads it; give it a height and a width above 3 with --input-shape"
        )
    return layouts.pop().channels_first


def _is_8_bit(info: TensorInfo) -> bool:
    return info.dtype.is_quantized and info.dtype.numpy.itemsize == 1


def _is_quantized_at_once(layer: Layer) -> bool:
    while len(layer.consumers) == 1 and layer.consumers[0].kind.copies_bytes:
        layer = layer.consumers[0]
    return all(isinstance(each.kind, layers.Quantize) and _is_8_bit(each.output.info) for each in layer.consumers)


def take_frame(layer: Layer, frame: Frame, size: tuple[int, int] | None) -> None:
    """Make an Input layer take a frame of this width and height, and put the preprocessing after it."""
    network = layer.network
    picture_info = layer.bound_info
    readers = layer.output.connections
    batch, height, width, channels = frame.nhwc_shape
    frame_width, frame_height = size or (width, height)
    shape = (batch, frame_height, frame_width, channels)
    check_size(shape)
    mean, std = _mean_and_std(frame, picture_info)
    # With one whole mean and one deviation, dequantizing is all that is left to do.
    quantization = Quantization(1 / std.mean(), np.clip(np.rint(mean.mean()), 0, _LEVELS - 1))
    layer.output.info = TensorInfo(shape, DataType.QAsymmU8, quantization)
    layer.output.info.check()

    builder = Builder(network)
    builder.source = SourceOperator("Preprocessing", layer.name)
    x = arithmetic.dequantize(Tensor(builder, layer.output))
    if shape != frame.nhwc_shape:
        x = x.apply(_resize_for(frame))
        if frame.stays_8_bit:
            x = arithmetic.dequantize(arithmetic.quantize(x, DataType.QAsymmU8, quantization))
    real = _normalize(x, frame, mean, std, quantization).reshape(frame.picture_shape)
    if picture_info.dtype.is_quantized:
        picture = real.apply(layers.Quantize(), output=picture_info)
    else:
        picture = arithmetic.cast(real, picture_info.dtype)
    for reader in readers:
        reader.reconnect(picture.slot)
    network.record = dataclasses.replace(network.record, frames={**network.record.frames, layer.name: frame})
    network.note(_describe(layer, frame, mean, std))


def _mean_and_std(frame: Frame, picture_info: TensorInfo) -> tuple[Array, Array]:
    """One of each for every channel, in the model's order."""
    ones = np.ones(frame.nhwc_shape[3])
    mean = ones * (frame.mean or 0)
    std = ones * (frame.std or 1)
    if not _is_8_bit(picture_info):
        return mean, std
    lowest = np.iinfo(picture_info.dtype.numpy).min
    levels = np.arange(_LEVELS)[:, None]
    if (frame.mean or frame.std) and (encode((levels - mean) / std, picture_info) != levels + lowest).any():
        return mean, std
    # The input's steps are the pixel's.
    return ones * (picture_info.quantization.offset - lowest), ones / picture_info.quantization.scale


def _resize_for(frame: Frame) -> layers.Resize:
    """The resize of OpenCV's INTER_LINEAR."""
    return layers.Resize(frame.nhwc_shape[1:3], layers.ResizeMethod.Bilinear, half_pixel_centers=True)


def _normalize(x: Tensor, frame: Frame, mean: Array, std: Array, quantization: Quantization) -> Tensor:
    """Turn the dequantized frame into the picture, in the model's layout."""
    direction = 1 if frame.bgr == frame.frame_is_bgr else -1
    # The mean and the deviation are in the model's order of channels, and the kind takes the frame's.
    scale = 1 / (std[::direction] * quantization.scale)
    shift = (quantization.offset - mean[::direction]) * quantization.scale
    layout = DataLayout.NCHW if frame.channels_first else DataLayout.NHWC
    order = tuple(range(len(mean))[::direction])
    kind = layers.Preprocess(order, tuple(scale.tolist()), tuple(shift.tolist()), quantization.scale, layout)
    return (x.transpose((0, 3, 1, 2)) if frame.channels_first else x).apply(kind)


def _describe(layer: Layer, frame: Frame, mean: Array, std: Array) -> str:
    _, frame_height, frame_width, channels = layer.bound_info.shape
    _, height, width, _ = frame.nhwc_shape
    colours = "grey" if channels == 1 else "BGR" if frame.frame_is_bgr else "RGB"
    actions = []
    if (frame_height, frame_width) != (height, width):
        actions.append(f"resizes it to {width}x{height}")
    if channels > 1 and frame.bgr != frame.frame_is_bgr:
        actions.append("swaps red and blue")
    actions.append(f"computes (pixel - {_listed(mean)}) / {_listed(std)}")
    return (
        f"{layer.name!r} takes a {frame_width}x{frame_height} {colours} frame, uint8 and NHWC: feed the bytes as they "
        f"are, whatever the scale and offset. The file {', then '.join(actions)}."
    )


def _listed(numbers: Array) -> str:
    return f"{numbers[0]:g}" if (numbers == numbers[0]).all() else f"[{', '.join(f'{each:g}' for each in numbers)}]"


def preprocess(pixels: Array, frame: Frame, frame_info: TensorInfo, picture_info: TensorInfo) -> Array:
    """The stored values of the source's input for a frame, computed as an application would, without the layers."""
    if pixels.shape != frame.nhwc_shape:
        if frame.stays_8_bit:
            # Through the frame's real values, so that halves round as they do in the file.
            pixels = encode(_resize_for(frame).compute(decode(pixels, frame_info)), frame_info)
        else:
            pixels = _resize_for(frame).compute(pixels.astype(np.float32))
    rgb = pixels[..., ::-1] if frame.frame_is_bgr else pixels
    stored = Preprocessing(frame.mean, frame.std, frame.bgr).apply(rgb, picture_info)
    arranged = stored.transpose(0, 3, 1, 2) if frame.channels_first else stored
    return np.ascontiguousarray(arranged).reshape(frame.picture_shape)

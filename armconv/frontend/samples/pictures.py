"""Reads pictures as input tensors."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from armconv.base.errors import UsageError
from armconv.base.options.groups import PictureOptions
from armconv.frontend.samples.picture_files import MODES, read_pixels
from armconv.ir.graph import Array, TensorInfo
from armconv.ir.graph.record import Frame, Processors
from armconv.ir.runtime import encode

_BGRA = [2, 1, 0, 3]


@dataclass(frozen=True)
class Preprocessing:
    """How pixels become input values: (pixel - mean) / std.

    `mean` and `std` hold one number for all channels, or one for each in the order that the model has them.
    """

    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    bgr: bool = False

    @staticmethod
    def chosen(options: PictureOptions, processors: Processors | None) -> Preprocessing:
        """What the options state or, if they state nothing, what came with the model."""
        is_stated = options.mean or options.std or options.bgr
        brought = processors.picture_scaling() if processors and not is_stated else None
        return Preprocessing(*brought or (options.mean, options.std, options.bgr))

    def check_channels(self, channels: int) -> None:
        """Raise UsageError unless the numbers suit a picture with this many channels."""
        if not {len(self.mean), len(self.std)} <= {0, 1, channels}:
            raise UsageError(
                f"--mean has {len(self.mean)} numbers and --std {len(self.std)}; "
                f"give one, or one for each of the input's {channels} channels"
            )

    def check_embedded(self, name: str, frame: Frame) -> None:
        """Raise UsageError if it states anything but what the file does to this frame by itself."""
        pairs = {"--mean": (self.mean, frame.mean or (0,)), "--std": (self.std, frame.std or (1,))}
        for flag, (given, embedded) in pairs.items():
            if given and given != embedded and len({*given, *embedded}) > 1:
                numbers = ",".join(f"{number:g}" for number in embedded)
                raise UsageError(f"the file preprocesses {name!r} itself, with {flag} {numbers}; leave out {flag}")
        if self.bgr and not frame.bgr:
            raise UsageError(f"the file preprocesses {name!r} itself, without --bgr; leave out --bgr")

    def apply(self, pixels: Array, info: TensorInfo) -> Array:
        """Turn bytes with the channels last into the input's stored values."""
        channels = pixels.shape[-1]
        if self.bgr and channels > 1:
            pixels = pixels[..., _BGRA[:channels]]
        self.check_channels(channels)
        if not (self.mean or self.std) and info.dtype.is_quantized and info.dtype.numpy.itemsize == 1:
            # An 8-bit input is nearly always quantized so that its steps are the pixel's.
            return (pixels.astype(np.int16) + np.iinfo(info.dtype.numpy).min).astype(info.dtype.numpy)
        return encode((pixels - np.array(self.mean or 0, np.float32)) / np.array(self.std or 1, np.float32), info)


def read_picture(path: Path, name: str, info: TensorInfo, preprocessing: Preprocessing) -> Array:
    """Read a picture for the input `name`: resized to the input's size, and repeated to fill its batch."""
    lacks_channel_axis = info.rank == 2 or (info.rank == 3 and info.shape[0] == 1)
    shape = (*info.shape, 1) if lacks_channel_axis else info.shape
    layouts = itertools.product(MODES, (True, False)) if len(shape) in (3, 4) else ()
    for channels, channels_last in layouts:
        height, width, depth = shape[-3:] if channels_last else (*shape[-2:], shape[-3])
        if depth == channels and min(height, width) > 1:
            stored = preprocessing.apply(read_pixels(path, height, width, channels), info)
            if not channels_last:
                stored = stored.transpose(2, 0, 1)
            return np.broadcast_to(stored, shape).reshape(info.shape).copy()
    raise UsageError(f"{path} is a picture, but {name!r} is {info}, which has no height, width and 1, 3 or 4 channels")


def read_frame(path: Path, info: TensorInfo, frame: Frame) -> Array:
    """Read a picture as a camera would give it to an input whose preprocessing is in the file."""
    _, height, width, channels = info.shape
    pixels = read_pixels(path, height, width, channels)
    return np.broadcast_to(pixels[..., ::-1] if frame.frame_is_bgr else pixels, info.shape).copy()

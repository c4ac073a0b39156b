"""Convolutions, and the padding attributes that they share with pooling."""

from __future__ import annotations

from collections.abc import Sequence

from armconv.base.errors import require
from armconv.ir.graph import Shape
from armconv.ir.kernels import Pads
from armconv.ir.lowering import Tensor, convolution, shaping
from armconv.parsers.onnx.op import OnnxOp, operator

_EXPLICIT = ("NOTSET", "")
_SAME = ("SAME_UPPER", "SAME_LOWER")


def pad_pairs(pads: Sequence[int], count: int) -> Pads:
    """A (before, after) pair for each axis, from ONNX's list, which has all the leading pads first."""
    require(len(pads) in (0, 2 * count), f"the pads {list(pads)} do not fit {count} spatial axes")
    require(min(pads, default=0) >= 0, f"the pads {list(pads)} cannot be negative")
    return tuple(zip(pads[:count], pads[count:], strict=True)) or ((0, 0),) * count


def _check_auto_pad(auto_pad: str, pads: Shape) -> None:
    require(auto_pad in (*_EXPLICIT, *_SAME, "VALID"), f"the auto_pad {auto_pad!r} is not supported")
    require(auto_pad != "VALID" or not any(pads), f"the pads {list(pads)} contradict the auto_pad VALID")


def window_pads(x: Tensor, kernel: Shape, auto_pad: str, pads: Shape, strides: Shape, dilations: Shape) -> Pads:
    """The pads of a convolution or a pool, from `auto_pad` or else from `pads`."""
    _check_auto_pad(auto_pad, pads)
    require(len(kernel) == x.rank - 2 > 0, f"a kernel of {list(kernel)} does not fit an input of {list(x.shape)}")
    if auto_pad not in _SAME:
        return pad_pairs(pads, len(kernel))
    full_strides, _, gaps = convolution.geometry(len(kernel), strides, None, dilations)
    return convolution.same_pads(x.shape[2:], kernel, full_strides, gaps, extra_first=auto_pad == "SAME_LOWER")


def kernel_of(weights: Tensor, kernel_shape: Shape) -> Shape:
    """The kernel's sizes, from the weights. Refuses a `kernel_shape` that differs."""
    kernel = weights.shape[2:]
    require(kernel_shape in ((), kernel), f"kernel_shape {list(kernel_shape)} is not the weights' {list(kernel)}")
    return kernel


def check_groups(x: Tensor, weights: Tensor, group: int) -> None:
    """Refuse weights that do not fit x's channels in this many groups."""
    fits = x.shape[1] == weights.shape[1] * group
    require(fits, f"weights of {list(weights.shape)} in {group} groups do not fit an input of {list(x.shape)}")


@operator("Conv")
def conv(
    op: OnnxOp,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Shape = (),
    group: int = 1,
    kernel_shape: Shape = (),
    pads: Shape = (),
    strides: Shape = (),
) -> Tensor:
    """A convolution over one to three spatial axes."""
    pairs = window_pads(x, kernel_of(weights, kernel_shape), auto_pad, pads, strides, dilations)
    check_groups(x, weights, group)
    return convolution.convolve(x, weights, bias, strides=strides, pads=pairs, dilations=dilations, channels_first=True)


@operator("ConvTranspose")
def conv_transpose(
    op: OnnxOp,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Shape = (),
    group: int = 1,
    kernel_shape: Shape = (),
    output_padding: Shape = (),
    output_shape: Shape = (),
    pads: Shape = (),
    strides: Shape = (),
) -> Tensor:
    """A transposed convolution. With `output_shape` or a SAME `auto_pad`, the pads follow from the output's size."""
    kernel = kernel_of(weights, kernel_shape)
    count = x.rank - 2
    fits = len(kernel) == count > 0 and group > 0 and weights.shape[0] == x.shape[1] and x.shape[1] % group == 0
    require(fits, f"weights of {list(weights.shape)} in {group} groups do not fit an input of {list(x.shape)}")
    _check_auto_pad(auto_pad, pads)
    full_strides, pairs, gaps = convolution.geometry(count, strides, pad_pairs(pads, count), dilations)
    extras = output_padding or (0,) * count
    require(len(extras) == count and min(extras) >= 0, f"the output_padding {list(extras)} does not fit {count} axes")
    if output_shape or auto_pad in _SAME:
        require(len(output_shape) in (0, count, x.rank), f"the output_shape {list(output_shape)} has the wrong rank")
        wanted = output_shape[-count:] or [
            size * stride for size, stride in zip(x.shape[2:], full_strides, strict=True)
        ]
        axes = zip(x.shape[2:], full_strides, kernel, gaps, extras, wanted, strict=True)
        pairs = tuple(
            _split_excess(convolution.transposed_size(size, taps, stride, gap) + extra - length, auto_pad)
            for size, stride, taps, gap, extra, length in axes
        )
    return convolution.convolve_transposed(
        x,
        convolution.iohw_to_oihw(weights, group),
        bias,
        strides=full_strides,
        pads=[(before, after - extra) for (before, after), extra in zip(pairs, extras, strict=True)],
        dilations=gaps,
        channels_first=True,
    )


def _split_excess(excess: int, auto_pad: str) -> tuple[int, int]:
    """Split the cells to crop between the two ends. An output that is too short grows at its end."""
    half = excess // 2 if auto_pad == "SAME_UPPER" else shaping.ceil_div(excess, 2)
    before = max(half, 0)
    return before, excess - before

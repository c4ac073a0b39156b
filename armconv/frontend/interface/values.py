"""Reads the values that the user fixes inputs to."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from armconv.base.errors import UsageError
from armconv.ir.graph import Array, DataType, Shape, TensorInfo
from armconv.ir.lowering.tensor import check_size
from armconv.parsers.cutting import check_name
from armconv.parsers.shapes import ask_for_sizes, describe_shape, fits_declared
from armconv.parsers.source import Declared, Dimension, ParseOptions, SourceModel

# Files that state their own shape.
_SHAPED_SUFFIXES = (".npy", ".pb")


def given_values(values: Mapping[str, Any]) -> dict[str, Array | Path]:
    """The option `input_values`, with each value as an array or as the path of a tensor file."""
    return {name: _array_or_path(name, value) for name, value in values.items()}


def _array_or_path(name: str, value: Any) -> Array | Path:
    if isinstance(value, Path):
        return value
    try:
        array = np.asarray(value)
    except ValueError:
        raise UsageError(f"the nested lists of --input-value for {name!r} differ in length") from None
    if array.dtype.kind not in "biuf" or not array.size:
        raise UsageError(f"--input-value for {name!r} takes numbers, truth values or a file, not {value!r:.60}")
    return array


def fixed_values(model: SourceModel, options: ParseOptions) -> dict[str, tuple[Array, TensorInfo]]:
    """The stored values and the tensor info of each fixed input, by the name of its tensor."""
    own_names = {model.binding_name(name, True): name for name in model.inputs}
    shapes = {model.resolve(name): shape for name, shape in options.input_shapes.items()}
    dims = _named_dimensions(model, shapes) | dict(options.dims)
    fixed = {}
    for given_name, given in options.input_values.items():
        name = own_names.get(given_name, model.resolve(given_name))
        check_name(name, model.inputs, "input")
        declared = model.declared(name) or Declared(None)
        sizes: Sequence[Dimension] | None = declared.shape
        if name in shapes:
            sizes = shapes[name]
        elif sizes is not None:
            sizes = [dims.get(size, size) if isinstance(size, str) else size for size in sizes]
        encoding = TensorInfo((), DataType.Signed64) if declared.replaced_type == "int64" else declared.encoding
        array = _read(name, given, sizes, encoding) if isinstance(given, Path) else given
        info = encoding.with_shape(_shape_for(name, array.shape, sizes))
        check_size(info.shape)
        stored = _stored(name, array, info)
        fixed[name] = np.broadcast_to(stored.reshape(info.shape if stored.size > 1 else ()), info.shape), info
    return fixed


def _named_dimensions(model: SourceModel, shapes: Mapping[str, Sequence[int]]) -> dict[str, int]:
    """The sizes that the user's input shapes give to named dimensions."""
    dims: dict[str, int] = {}
    for name in model.inputs:
        declared = model.declared(name) if name in shapes else None
        if declared and declared.shape:
            pairs = zip(declared.shape, shapes[name], strict=False)
            dims |= {size: given for size, given in pairs if isinstance(size, str)}
    return dims


def _read(name: str, path: Path, sizes: Sequence[Dimension] | None, encoding: TensorInfo) -> Array:
    shape = tuple(size for size in sizes or () if isinstance(size, int))
    # Imported only here, to keep the start of every other conversion quick.
    from armconv.frontend.samples import tensor_files

    suffix = path.suffix.lower()
    if suffix == ".npz" or suffix not in tensor_files.SUFFIXES:
        raise UsageError(f"--input-value takes numbers, or a .npy, ONNX .pb, text or raw .bin file, not {path}")
    if not path.is_file():
        raise UsageError(f"cannot read {path}, the value of {name!r}: it is not a file")
    if suffix not in _SHAPED_SUFFIXES and (sizes is None or len(shape) < len(sizes)):
        problem = f"{path} states no shape, and that of {name!r} is {describe_shape(sizes)}"
        raise UsageError(f"{problem}; {ask_for_sizes(name, sizes)}")
    array = _array_or_path(name, tensor_files.open_tensor(path, encoding.with_shape(shape)).read())
    assert not isinstance(array, Path)
    return array


def _shape_for(name: str, given: Shape, sizes: Sequence[Dimension] | None) -> Shape:
    """The input's shape. One number fills it, and a flat list is taken in row-major order."""
    if sizes is None or fits_declared(given, sizes):
        return given
    count = math.prod(given)
    unknown = [axis for axis, size in enumerate(sizes) if not isinstance(size, int)]
    shape = [size if isinstance(size, int) else 1 for size in sizes]
    # An unknown batch size is 1, as for any input.
    free = [axis for axis in unknown if axis > 0]
    if count == 1 and not free:
        return tuple(shape)
    if count > 1 and len(given) == 1 and len(free) <= 1:
        if unknown:
            shape[unknown[-1]] = count // max(math.prod(shape), 1)
        if math.prod(shape) == count:
            return tuple(shape)
    way_out = f"; {ask_for_sizes(name, sizes)}" if unknown else ""
    raise UsageError(f"{name!r} has the shape {describe_shape(sizes)}, but its value has {list(given)}{way_out}")


def _stored(name: str, array: Array, info: TensorInfo) -> Array:
    with np.errstate(all="ignore"):
        stored = array.astype(info.dtype.numpy)
    misfits = array[np.isinf(stored) & np.isfinite(array) if info.dtype.is_float else stored != array]
    if misfits.size:
        hint = f"; give the stored integers, quantized with {info.quantization}" if info.is_scaled else ""
        raise UsageError(f"the value of {name!r} holds {misfits[0]}, which does not fit {info.dtype.numpy}{hint}")
    return stored

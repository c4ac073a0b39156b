"""The files of a starter, from the templates and one network."""

from __future__ import annotations

import dataclasses
import json
import string
from collections.abc import Sequence
from pathlib import Path

from armconv.accuracy import limits
from armconv.accuracy.verification.detections import follows_suppression
from armconv.api.codegen.cpp_text import float_literal, identifiers, string_literal
from armconv.armnn.device.options import LoadOptions
from armconv.frontend.samples import Feeds
from armconv.ir.graph import DataType, Layer, Network
from armconv.ir.runtime import run

_TEMPLATES = Path(__file__).with_name("templates")
# Users make these their own, so a second run leaves them as they are.
EDITABLE_FILES = ("CMakeLists.txt", "main.cpp", "main.py")
_CPP_TYPES = {
    DataType.Float32: "float",
    DataType.Float16: "Half",
    DataType.Signed32: "int32_t",
    DataType.Signed64: "int64_t",
    DataType.Boolean: "Boolean",
    DataType.QAsymmU8: "uint8_t",
    DataType.QAsymmS8: "int8_t",
    DataType.QSymmS8: "int8_t",
    DataType.QSymmS16: "int16_t",
}
_TYPES_THAT_PYARMNN_LACKS = (DataType.Boolean, DataType.Signed64)


@dataclasses.dataclass(frozen=True)
class _Tolerance:
    """`limits.Limit` for one output, with its steps as a real value."""

    absolute: float
    of_peak: float
    of_rms: float
    # It holds indices or detections that come from fewer than 32 bits, so rounding can change it by any amount.
    can_jump: bool


def pyarmnn_obstacle(network: Network) -> str | None:
    """Why PyArmNN cannot run this network, or None if it can."""
    for layer in (*network.inputs, *network.outputs):
        if layer.bound_info.dtype in _TYPES_THAT_PYARMNN_LACKS:
            return f"PyArmNN has no {layer.bound_info.dtype.name} tensors, which {layer.name!r} is"
    return None


def starter_files(
    data: memoryview, network: Network, sample: Feeds, options: LoadOptions
) -> dict[str, bytes | memoryview]:
    """The contents of each file, by its path in the starter's folder."""
    inputs = identifiers("input", (layer.name for layer in network.inputs))
    outputs = identifiers("output", (layer.name for layer in network.outputs))
    values = {
        "input_members": _members(inputs, network.inputs),
        "output_members": _members(outputs, network.outputs),
        "input_pointers": ", ".join(f"&{name}" for name in inputs),
        "output_pointers": ", ".join(f"&{name}" for name in outputs),
        "backends": ", ".join(map(string_literal, options.backends)),
        "fast_math": json.dumps(options.fast_math),
        "fp16_turbo": json.dumps(options.fp16_turbo),
        "threads": str(options.threads or 0),
        "tolerances": _cpp_tolerances(network, fp16_turbo=False),
        "fp16_turbo_tolerances": _cpp_tolerances(network, fp16_turbo=True),
        "fill_inputs": "\n".join(f"    model.{name}.Set(0, 0.5);" for name in inputs),
        "print_outputs": "\n".join(
            f"    std::cout << model.{x}.name << \"[0] = \" << model.{x}.Get(0) << '\\n';" for x in outputs
        ),
    }
    files: dict[str, bytes | memoryview] = {"model.armnn": data}
    for name in ("README.md", "CMakeLists.txt", "main.cpp", "model.hpp", "tensor.hpp", "network.hpp", "self_test.hpp"):
        files[name] = string.Template(_read_template(name)).safe_substitute(values).encode()
    if pyarmnn_obstacle(network) is None:
        files["main.py"] = _read_template("main.py.txt").encode()
        files["model.json"] = _description_for_python(network, options)
    expected = run(network, sample)
    files |= {f"sample/input_{index}.bin": sample[layer.name].tobytes() for index, layer in enumerate(network.inputs)}
    files |= {f"sample/expected_{index}.bin": expected[x.name].tobytes() for index, x in enumerate(network.outputs)}
    return files


def _read_template(name: str) -> str:
    return (_TEMPLATES / name).read_text(encoding="utf-8")


def _members(member_names: Sequence[str], bound: Sequence[Layer]) -> str:
    lines = []
    for member, layer in zip(member_names, bound, strict=True):
        info = layer.bound_info
        arguments = [string_literal(layer.name), str(layer.binding_id), f"{{{', '.join(map(str, info.shape))}}}"]
        if info.is_scaled:
            arguments += [float_literal(info.quantization.scale), str(info.quantization.offset)]
        lines.append(f"    Tensor<{_CPP_TYPES[info.dtype]}> {member}{{{', '.join(arguments)}}};")
    return "\n".join(lines)


def _tolerances(network: Network, fp16_turbo: bool) -> list[_Tolerance]:
    precisions = limits.coarsest(network, limits.precision_on_device)
    tolerances = []
    for layer in network.outputs:
        precision = max(precisions[layer], limits.precision_of_loading(fp16_turbo))
        limit = limits.output_limit(layer.bound_info, precision)
        is_discontinuous = limits.is_discrete(layer.bound_info) or follows_suppression(layer)
        can_jump = is_discontinuous and precision > limits.Precision.FLOAT32
        absolute = limit.absolute + limit.steps * limits.step_size(layer.bound_info)
        tolerances.append(_Tolerance(absolute, limit.of_peak, limit.of_rms, can_jump))
    return tolerances


def _cpp_tolerances(network: Network, fp16_turbo: bool) -> str:
    return ", ".join(
        f"{{{x.absolute:.6g}, {x.of_peak:g}, {x.of_rms:g}, {json.dumps(x.can_jump)}}}"
        for x in _tolerances(network, fp16_turbo)
    )


def _description_for_python(network: Network, options: LoadOptions) -> bytes:
    """The JSON from which main.py reads all that comes from the model, so that none of it becomes code."""

    def describe(layer: Layer) -> dict[str, object]:
        info = layer.bound_info
        quantization = {"scale": info.quantization.scale, "offset": info.quantization.offset} if info.is_scaled else {}
        return {"name": layer.name, "shape": info.shape, "dtype": info.dtype.numpy.name, **quantization}

    description = {
        "inputs": list(map(describe, network.inputs)),
        "outputs": list(map(describe, network.outputs)),
        "tolerances": list(map(vars, _tolerances(network, options.fp16_turbo))),
        "load_options": dataclasses.asdict(options),
    }
    return json.dumps(description, indent=2).encode() + b"\n"

"""The files of a starter, from the templates and one network."""

from __future__ import annotations

import dataclasses
import json
import string
from collections.abc import Sequence
from pathlib import Path

from armconv.accuracy.source_runs import SourceRun, real_outputs
from armconv.api.codegen.cpp_text import float_literal, identifiers, string_literal
from armconv.api.codegen.self_test import SelfTest, plan_self_test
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
# The folder in sample/ for the self-test's tables, without and with --fp16-turbo.
_CHECKS_FOLDERS = {False: "checks", True: "checks_fp16_turbo"}


@dataclasses.dataclass(frozen=True)
class Starter:
    """The contents of each file by its path in the starter's folder, and the outputs that its sample barely tests."""

    files: dict[str, bytes | memoryview]
    barely_tested: list[str]


def pyarmnn_obstacle(network: Network) -> str | None:
    """Why PyArmNN cannot run this network, or None if it can."""
    for layer in (*network.inputs, *network.outputs):
        if layer.bound_info.dtype in _TYPES_THAT_PYARMNN_LACKS:
            return f"PyArmNN has no {layer.bound_info.dtype.name} tensors, which {layer.name!r} is"
    return None


def generate_starter(data: memoryview, network: Network, sample: Feeds, options: LoadOptions) -> Starter:
    """The starter for a file, which holds this network, with a self-test on this sample."""
    expected = run(network, sample)
    source_run = SourceRun(network, sample, real_outputs(network, expected))
    tests = {fp16_turbo: plan_self_test(network, source_run, fp16_turbo) for fp16_turbo in _CHECKS_FOLDERS}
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
        "checks": _cpp_checks(tests[False], _CHECKS_FOLDERS[False]),
        "fp16_turbo_checks": _cpp_checks(tests[True], _CHECKS_FOLDERS[True]),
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
        files["self_test.py"] = _read_template("self_test.py.txt").encode()
        files["model.json"] = _description_for_python(network, options, tests[options.fp16_turbo])
    files |= {f"sample/input_{index}.bin": sample[layer.name].tobytes() for index, layer in enumerate(network.inputs)}
    files |= {f"sample/expected_{index}.bin": expected[x.name].tobytes() for index, x in enumerate(network.outputs)}
    for fp16_turbo, folder in _CHECKS_FOLDERS.items():
        files |= {f"sample/{folder}/{name}": contents for name, contents in tests[fp16_turbo].files.items()}
    return Starter(files, tests[options.fp16_turbo].barely_tested)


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


def _cpp_checks(test: SelfTest, folder: str) -> str:
    """The tables as a C++ initializer. They hold only numbers, so that is their JSON with braces."""
    tables = [list(map(dataclasses.astuple, rows)) for rows in (test.parts, test.lists)]
    return json.dumps([folder, *tables]).replace("[", "{").replace("]", "}")


def _description_for_python(network: Network, options: LoadOptions, test: SelfTest) -> bytes:
    """The JSON from which main.py reads all that comes from the model, so that none of it becomes code."""

    def describe(layer: Layer) -> dict[str, object]:
        info = layer.bound_info
        quantization = {"scale": info.quantization.scale, "offset": info.quantization.offset} if info.is_scaled else {}
        return {"name": layer.name, "shape": info.shape, "dtype": info.dtype.numpy.name, **quantization}

    description = {
        "inputs": list(map(describe, network.inputs)),
        "outputs": list(map(describe, network.outputs)),
        "self_test": {
            "folder": _CHECKS_FOLDERS[options.fp16_turbo],
            "parts": list(map(vars, test.parts)),
            "lists": list(map(vars, test.lists)),
        },
        "load_options": dataclasses.asdict(options),
    }
    return json.dumps(description, indent=2).encode() + b"\n"

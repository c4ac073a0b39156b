"""The files of a starter, from the templates and one network."""

from __future__ import annotations

import dataclasses
import json
import string
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from armconv.accuracy.source_runs import SourceRun, real_outputs
from armconv.api.codegen.cpp_text import float_literal, identifiers, string_literal
from armconv.api.codegen.self_test import SelfTest, plan_self_test
from armconv.armnn.device.options import LoadOptions
from armconv.armnn.device.sources import LOADER
from armconv.frontend.samples import Feeds
from armconv.ir.graph import DataType, Layer, Network
from armconv.ir.runtime import run
from armconv.parsers.padded_lengths import check_fit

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
# The folder in sample/ for the self-test's tables, without and with --fp16-turbo.
_CHECKS_FOLDERS = {False: "checks", True: "checks_fp16_turbo"}


@dataclasses.dataclass(frozen=True)
class Starter:
    """The contents of each file by its path in the starter's folder, and the outputs that its sample barely tests."""

    files: dict[str, bytes | memoryview]
    barely_tested: list[str]


class _Member(NamedTuple):
    """A binding as a member of the C++ class Model or, if it is state, of State."""

    name: str
    layer: Layer
    is_state: bool

    @property
    def pointer(self) -> str:
        return f"state ? &state->{self.name} : nullptr" if self.is_state else f"&{self.name}"


def generate_starter(data: memoryview, network: Network, sample: Feeds, options: LoadOptions) -> Starter:
    """The starter for a file, which holds this network, with a self-test on this sample and the given options."""
    expected = run(network, sample)
    # The loader would refuse the sample in the self-test.
    check_fit(network, expected)
    source_run = SourceRun(network, sample, real_outputs(network, expected))
    tests = {fp16_turbo: plan_self_test(network, source_run, fp16_turbo) for fp16_turbo in _CHECKS_FOLDERS}
    states = network.record.states
    inputs = _members("input", network.inputs, states)
    outputs = _members("output", network.outputs, {state.output for state in states.values()})
    values = {
        "input_members": _declarations(x for x in inputs if not x.is_state),
        "output_members": _declarations(x for x in outputs if not x.is_state),
        "state_members": _declarations(x for x in inputs + outputs if x.is_state),
        "input_pointers": ", ".join(x.pointer for x in inputs),
        "output_pointers": ", ".join(x.pointer for x in outputs),
        "load_options": string_literal(options.as_settings(options.given(LoadOptions))),
        "checks": _cpp_checks(tests[False], _CHECKS_FOLDERS[False]),
        "fp16_turbo_checks": _cpp_checks(tests[True], _CHECKS_FOLDERS[True]),
        "fill_inputs": "\n".join(f"    model.{x.name}.Set(0, 0.5);" for x in inputs if not x.is_state),
        "print_outputs": "\n".join(
            f"    std::cout << model.{x.name}.name << \"[0] = \" << model.{x.name}.Get(0) << '\\n';"
            for x in outputs
            if not x.is_state
        ),
    }
    files: dict[str, bytes | memoryview] = {"model.armnn": data}
    for name in ("README.md", "CMakeLists.txt", "main.cpp", "model.hpp", "tensor.hpp", "network.hpp", "self_test.hpp"):
        files[name] = string.Template(_read_template(name)).safe_substitute(values).encode()
    files |= {f"loader/{path.name}": path.read_bytes() for path in sorted(LOADER.iterdir())}
    files["main.py"] = _read_template("main.py.txt").encode()
    files["self_test.py"] = _read_template("self_test.py.txt").encode()
    files["model.json"] = _description_for_python(network, options, tests)
    files |= {f"sample/input_{index}.bin": sample[layer.name].tobytes() for index, layer in enumerate(network.inputs)}
    files |= {f"sample/expected_{index}.bin": expected[x.name].tobytes() for index, x in enumerate(network.outputs)}
    for fp16_turbo, folder in _CHECKS_FOLDERS.items():
        files |= {f"sample/{folder}/{name}": contents for name, contents in tests[fp16_turbo].files.items()}
    return Starter(files, tests[options.fp16_turbo].barely_tested)


def _read_template(name: str) -> str:
    return (_TEMPLATES / name).read_text(encoding="utf-8")


def _members(side: str, bound: Sequence[Layer], state_names: Collection[str]) -> list[_Member]:
    """If every output is state, the model still has them as members, as a session still returns them."""
    if side == "output" and len(state_names) == len(bound):
        state_names = ()
    names = identifiers(side, (layer.name for layer in bound))
    return [_Member(name, layer, layer.name in state_names) for name, layer in zip(names, bound, strict=True)]


def _declarations(members: Iterable[_Member]) -> str:
    lines = []
    for member, layer, _ in members:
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


def _description_for_python(network: Network, options: LoadOptions, tests: Mapping[bool, SelfTest]) -> bytes:
    """The JSON from which self_test.py reads all that comes from the model, so that none of it becomes code."""

    def describe(layer: Layer) -> dict[str, object]:
        info = layer.bound_info
        quantization = {"scale": info.quantization.scale, "offset": info.quantization.offset} if info.is_scaled else {}
        return {"name": layer.name, "shape": info.shape, "dtype": info.dtype.numpy.name, **quantization}

    description: dict[str, object] = {
        "inputs": list(map(describe, network.inputs)),
        "outputs": list(map(describe, network.outputs)),
        "load_options": options.given(LoadOptions),
    }
    for fp16_turbo, folder in _CHECKS_FOLDERS.items():
        test = tests[fp16_turbo]
        description[folder] = {
            "folder": folder,
            "parts": list(map(vars, test.parts)),
            "lists": list(map(vars, test.lists)),
        }
    return json.dumps(description, indent=2).encode() + b"\n"

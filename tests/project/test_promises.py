"""What a release gave its users stays: the names and flags that its manual shows, and the files that it wrote."""

import dataclasses
import enum
import inspect
import json
import os
import subprocess
import sys
import typing
from pathlib import Path

import click
import numpy as np
import pytest
from click.testing import CliRunner

import armconv
from armconv.accuracy.verification.readback import ReadBackCheck
from armconv.cli import armnn_converter, armnn_quantizer, main
from tests.support.comparing import assert_all_close

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "tests/fixtures"
EXAMPLE = str(ROOT / "examples/edges.onnx")
# Annotations that a module imports only for type checkers.
IMPORTED_LATE = {"ReadBackCheck": ReadBackCheck, "VerificationReport": armconv.VerificationReport}
COMMANDS = [
    ["convert", EXAMPLE, "-o", "edges.armnn", "--verify"],
    ["verify", EXAMPLE, "edges.armnn", "--layers"],
    ["run", "edges.armnn"],
    ["inspect", "edges.armnn", "--layers"],
    ["check", str(FIXTURES / "0.1.0/detector.armnn"), "--backend", "CpuAcc"],
    ["quantize", "edges.armnn", "-o", "int8.armnn", "--fixed-ranges"],
    ["profile", "edges.armnn"],
    ["batch", EXAMPLE, "-o", "out"],
    ["starter", "edges.armnn", "-o", "app"],
    ["convert", "missing.onnx"],
]


def parameters_of(function, path):
    """Each name and, where it may be given without its name, its position."""
    parameters = [
        parameter for parameter in inspect.signature(function).parameters.values() if parameter.name != "self"
    ]
    for position, parameter in enumerate(parameters):
        yield f"{path}({parameter.name})"
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            yield f"{path}({parameter.name}) at {position}"


def members_of(cls, path):
    """Attributes, properties and methods with their parameters, without those of Python's own base classes."""
    members = {}
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("armconv"):
            members.update(dict.fromkeys(vars(base).get("__annotations__", ())), **vars(base))
    if issubclass(cls, Exception):
        members.update(vars(cls("message")))
    for name in members:
        yield f"{path}.{name}"
        if inspect.isfunction(getattr(cls, name, None)):
            yield from parameters_of(getattr(cls, name), f"{path}.{name}")


def is_report(cls):
    return cls.__name__.endswith("Report") or cls is armconv.Binding


def dataclasses_in(annotation):
    if dataclasses.is_dataclass(annotation):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from dataclasses_in(argument)


def nested_fields(report, path):
    """The fields of the dataclasses inside a report, whose own names are internal."""
    for name, annotation in typing.get_type_hints(report, localns=IMPORTED_LATE).items():
        yield f"{path}.{name}"
        for inner in dataclasses_in(annotation):
            yield from nested_fields(inner, f"{path}.{name}")


def python_names():
    yield from (f"keyword {name}" for name in inspect.signature(armconv.load).parameters)
    yield from (f"keyword {name} of batch" for name in inspect.signature(armconv.batch).parameters)
    for module in (armconv, armconv.graph, armconv.layers, armconv.plugins):
        for name in module.__all__:
            value = getattr(module, name)
            path = f"{module.__name__}.{name}"
            yield path
            if inspect.isfunction(value):
                yield from parameters_of(value, path)
            if not isinstance(value, type):
                continue
            if is_report(value):
                yield from nested_fields(value, path)
            elif dataclasses.is_dataclass(value):
                yield from (f"{path}({field.name})" for field in dataclasses.fields(value) if field.init)
            if issubclass(value, enum.Enum):
                yield from (f"{path}.{member}" for member in value.__members__)
            yield from members_of(value, path)


def flags():
    commands = {name: main.get_command(click.Context(main), name) for name in main.list_commands(click.Context(main))}
    commands |= {f"device {name}": command for name, command in commands["device"].commands.items()}
    for name, command in {
        **commands,
        "ArmnnConverter": armnn_converter.main,
        "ArmnnQuantizer": armnn_quantizer.main,
    }.items():
        yield from (
            f"{name} {flag}"
            for option in command.params
            for flag in option.opts + option.secondary_opts
            if flag[0] == "-"
        )


def fields_of(value, path):
    yield path
    if isinstance(value, dict):
        for key, entry in value.items():
            yield from fields_of(entry, f"{path}.{key}")
    for entry in value if isinstance(value, list) else ():
        yield from fields_of(entry, path)


def json_fields():
    for command in COMMANDS:
        yield from fields_of(json.loads(CliRunner().invoke(main, [*command, "--json"]).stdout), f"{command[0]} --json ")


def test_what_the_manual_of_a_release_shows_is_still_there(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    promised = set((FIXTURES / "public.txt").read_text().splitlines())
    assert sorted(promised - {*python_names(), *flags(), *json_fields()}) == []


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*/*.armnn")), ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_released_file_still_opens_and_runs(path):
    """Beside each file are inputs, and the outputs that the real CpuRef gave for them."""
    stored = np.load(path.with_suffix(".npz"))
    feeds, expected = (
        {key[len(side) :]: stored[key] for key in stored if key.startswith(side)} for side in ("in:", "out:")
    )
    assert_all_close(armconv.run(armconv.load(path), feeds), expected, 2e-3 if "fp16" in path.stem else 1e-5, steps=1)


def test_the_same_model_gives_the_same_bytes_whatever_the_hash_seed(tmp_path):
    np.save(tmp_path / "samples.npy", np.random.default_rng(0).random((4, 1, 16, 16), np.float32))
    program = (
        "import sys, armconv\n"
        "model, folder = sys.argv[1:]\n"
        "armconv.convert(model, f'{folder}/float32.armnn')\n"
        "armconv.convert(model, f'{folder}/float16.armnn', fp16=True)\n"
        "armconv.quantize(model, f'{folder}/int8.armnn', calibration=f'{folder}/../samples.npy')\n"
    )
    written = []
    for seed in ("1", "2"):
        folder = tmp_path / seed
        environment = {**os.environ, "PYTHONHASHSEED": seed}
        subprocess.run([sys.executable, "-c", program, EXAMPLE, folder], env=environment, check=True)
        written.append({path.name: path.read_bytes() for path in folder.iterdir()})
    assert len(written[0]) == 3
    assert written[0] == written[1]

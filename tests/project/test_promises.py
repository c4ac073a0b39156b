"""What a release gave its users stays: the public names, flags and JSON fields, and the files that it wrote."""

import dataclasses
import inspect
import json
from pathlib import Path

import click
import numpy as np
import pytest
from click.testing import CliRunner

import armconv
from armconv.cli import armnn_converter, armnn_quantizer, main
from armconv.pipeline.sources import SourceOptions
from tests.support.comparing import assert_all_close

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "tests/fixtures"
EXAMPLE = str(ROOT / "examples/edges.onnx")
COMMANDS = [
    ["convert", EXAMPLE, "-o", "edges.armnn", "--verify"],
    ["verify", EXAMPLE, "edges.armnn", "--layers"],
    ["run", "edges.armnn"],
    ["inspect", "edges.armnn", "--layers"],
    ["check", str(FIXTURES / "0.1.0/detector.armnn"), "--backend", "CpuAcc"],
    ["quantize", "edges.armnn", "-o", "int8.armnn", "--fixed-ranges"],
    ["profile", "edges.armnn"],
    ["batch", EXAMPLE, "-o", "out"],
    ["convert", "missing.onnx"],
]
# Keyed by the model's own names, not by fields.
OPEN_ENDED = ("rewrites", "parameters", "histogram", "operators")


def python_names():
    yield from (f"keyword {name}" for name in SourceOptions.__annotations__)
    for module in (armconv, armconv.graph, armconv.layers):
        for name in module.__all__:
            value = getattr(module, name)
            members = []
            if inspect.isfunction(value):
                members = list(inspect.signature(value).parameters)
            elif dataclasses.is_dataclass(value):
                members = [field.name for field in dataclasses.fields(value) if field.init]
            yield f"{module.__name__}.{name}"
            yield from (f"{module.__name__}.{name}({member})" for member in members)
            yield from (f"{module.__name__}.{name}.{member}" for member in getattr(value, "__members__", ()))


def flags():
    commands = {name: main.get_command(click.Context(main), name) for name in main.list_commands(click.Context(main))}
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
    if isinstance(value, dict) and not path.endswith(OPEN_ENDED):
        for key, entry in value.items():
            yield from fields_of(entry, f"{path}.{key}")
    for entry in value if isinstance(value, list) else ():
        yield from fields_of(entry, path)


def json_fields():
    for command in COMMANDS:
        yield from fields_of(json.loads(CliRunner().invoke(main, [*command, "--json"]).stdout), f"{command[0]} --json ")


def public_surface():
    return sorted({*python_names(), *flags(), *json_fields()})


def test_the_public_surface_only_grows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    surface, promised = public_surface(), (FIXTURES / "public.txt").read_text().splitlines()
    assert sorted(set(promised) - set(surface)) == [], "these were released, and must keep working"
    assert sorted(set(surface) - set(promised)) == [], "add these to tests/fixtures/public.txt"


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*/*.armnn")), ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_released_file_still_opens_and_runs(path):
    """Beside each file are inputs, and the outputs that the real CpuRef gave for them."""
    stored = np.load(path.with_suffix(".npz"))
    feeds, expected = (
        {key[len(side) :]: stored[key] for key in stored if key.startswith(side)} for side in ("in:", "out:")
    )
    assert_all_close(armconv.run(armconv.load(path), feeds), expected, 2e-3 if "fp16" in path.stem else 1e-5, steps=1)


def test_the_same_model_gives_the_same_bytes(tmp_path):
    first, second = (Path(armconv.convert(EXAMPLE, tmp_path / name).output).read_bytes() for name in ("a", "b"))
    assert first == second

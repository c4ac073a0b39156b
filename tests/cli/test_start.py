"""A command imports only what it uses, so that it starts quickly."""

import subprocess
import sys

import numpy as np
import pytest

from tests.cli.small_models import classifier, write_as_it_is, write_onnx
from tests.tflite.case import fed
from tests.tflite.models import Model

PROGRAM = (
    "import atexit, sys\n"
    "atexit.register(lambda: print(*sys.modules, file=sys.stderr))\n"
    "from armconv.__main__ import armconv\n"
    "armconv()"
)


@pytest.mark.parametrize(
    ("command", "unused"),
    [
        ("--help", "numpy"),
        (
            "convert m.onnx --no-check",
            "armconv.accuracy armconv.frontend.samples armconv.armnn.device.connecting armconv.api.sources.advice "
            "armconv.compiler.float16 armconv.compiler.quantizer armconv.frontend.interface.caches "
            "armconv.serializer.reader tflite",
        ),
        ("convert m.tflite --no-check", "armconv.parsers.tflite.operators.lstm logging onnx tempfile"),
        ("inspect m.armnn", "armconv.compiler.pipeline armconv.accuracy onnx tflite"),
        ("run m.armnn", "armconv.compiler.pipeline onnx tflite"),
    ],
    ids=["help", "convert", "convert TFLite", "inspect", "run"],
)
def test_what_a_command_does_not_import(command, unused, tmp_path):
    write_onnx(tmp_path / "m.onnx")
    model = Model()
    model.expose(*model.add("TANH", fed(np.float32([-1, 2]))))
    model.save(tmp_path / "m.tflite")
    write_as_it_is(classifier(), tmp_path / "m.armnn")
    arguments = [sys.executable, "-c", PROGRAM, *command.split()]
    imported = subprocess.run(arguments, cwd=tmp_path, check=True, capture_output=True, text=True).stderr.split()
    assert "armconv.cli" in imported
    assert set(unused.split()) & set(imported) == set()

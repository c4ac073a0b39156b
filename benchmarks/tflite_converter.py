"""Arm NN's own TFLite parser and serializer, as a peer and as a source of files that Arm NN itself wrote."""

import subprocess
from pathlib import Path

from armconv.armnn.device.cache import compiled
from armconv.armnn.device.emulator import Build
from armconv.armnn.device.runner import ArmnnError, Failure


def converter_command(release: str = "23.08") -> list[str]:
    """The command that converts. Its arguments are the model and the file to write."""
    build = Build(release, "amd64")
    flags = ["-std=c++17", "-w", *build.compiler_flags, "-larmnn", "-larmnnSerializer", "-larmnnTfLiteParser"]
    program = compiled("tflite_converter", build.compiler, Path(__file__).with_suffix(".cpp"), flags)
    return list(build.launch(program).command)


def convert_with_arm_nn(tflite: Path, out: Path, release: str = "23.08") -> None:
    """Write Arm NN's own file for a model, or raise ArmnnError."""
    done = subprocess.run([*converter_command(release), tflite, out], capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise ArmnnError(Failure.REFUSED, f"{done.stderr}\nexit status {done.returncode}")

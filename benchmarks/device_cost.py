"""What each shared model's file costs on the emulator, as a table: python -m benchmarks.device_cost [NAME ...]

It counts the instructions of one inference on CpuAcc and the kernel launches on GpuAcc, for a file made for that
backend. Beside them stand those of the file from Arm NN's own TFLite converter, and for a float model the limit of four
multiply-accumulates to an instruction. It needs `armconv device install --gpu`, and takes about ten minutes.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import armconv
from armconv.armnn.device.runner import ArmnnError
from armconv.ir.runtime.cost import multiply_accumulates
from benchmarks.speed import SHARED
from tests.support.tflite_converter import convert_with_arm_nn

MANIFESTS = (SHARED / "manifest.json", SHARED.parent / "architectures/manifest.json")
FIGURES = {"CpuAcc": "instructions", "GpuAcc": "kernel_launches"}
PRODUCTS_PER_INSTRUCTION = 4


def cost_of(file: Path, backend: str) -> int | None:
    """None if the backend alone does not run the file."""
    try:
        report = armconv.profile(file, on="emulator", backends=backend, samples=1)
    except armconv.ArmconvError:
        return None
    return getattr(report.device.later_inference, FIGURES[backend])


def ours(source: Path, options: dict[str, Any], file: Path, backend: str) -> int | None:
    try:
        armconv.convert(source, file, backend=backend, check=False, **options)
    except armconv.ConversionError:
        return None
    return cost_of(file, backend)


def theirs(source: Path, file: Path) -> list[int | None]:
    """The figure for each backend."""
    if source.suffix != ".tflite":
        return [None, None]
    try:
        convert_with_arm_nn(source, file)
    except ArmnnError:
        return [None, None]
    return [cost_of(file, backend) for backend in FIGURES]


def limit_of(source: Path, options: dict[str, Any]) -> int | None:
    """The fewest instructions for the source's multiply-accumulates, or None for a quantized model."""
    network = armconv.load(source, **options)
    if any(info.dtype.is_quantized for layer in network if not layer.is_constant for info in layer.output_infos):
        return None
    return sum(map(multiply_accumulates, network)) // PRODUCTS_PER_INSTRUCTION


def row_of(entry: dict[str, Any], folder: Path, scratch: Path) -> str:
    source, *weights = (folder / entry[key] for key in ("prototxt", "file") if entry.get(key))
    options = {
        "weights": weights[0] if weights else None,
        "input_shapes": entry.get("inputs"),
        "output_names": entry["outputs"] if entry.get("cut") else None,
    }
    instructions, launches = (ours(source, options, scratch / "ours.armnn", backend) for backend in FIGURES)
    their_instructions, their_launches = theirs(source, scratch / "theirs.armnn")
    limit = limit_of(source, options)
    cells = [
        entry["name"],
        *(f"{count / 1e6:.3g}" if count else "-" for count in (instructions, their_instructions)),
        f"{instructions / limit:.1f}" if instructions and limit else "-",
        *(f"{count:,}" if count else "-" for count in (launches, their_launches)),
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the models to measure (default: all)")
    names = parser.parse_args().names
    print("| Model | Million instructions | Arm NN's converter | Times the limit | Launches | Arm NN's converter |")
    print("| --- " * 6 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for manifest in MANIFESTS:
            for entry in json.loads(manifest.read_text(encoding="utf-8")):
                if not names or entry["name"] in names:
                    print(row_of(entry, manifest.parent, Path(scratch)), flush=True)


if __name__ == "__main__":
    main()

"""Prints what models cost on the emulator: python -m benchmarks.device_cost [NAME_OR_FORMAT...] [--file MODEL]

It counts the instructions of one inference on CpuAcc and the kernel launches and the roofline on GpuAcc, for a file
made for that backend. Beside them stand those of the file from Arm NN's own TFLite converter, and for a float model the
floor of four multiply-accumulates to an instruction. It needs `armconv device install --gpu`, and takes about ten
minutes for all the public models.
"""

import tempfile
from pathlib import Path
from typing import Any

import armconv
from armconv.api.profiler.clocks import Effort
from armconv.armnn.device.runner import ArmnnError
from armconv.ir.runtime.cost import multiply_accumulates
from benchmarks.public_models import sources_from_command_line
from benchmarks.tflite_converter import convert_with_arm_nn

BACKENDS = ("CpuAcc", "GpuAcc")
PRODUCTS_PER_INSTRUCTION = 4


def cost_of(file: Path, backend: str) -> Effort:
    """It has no figures if the backend alone does not run the file."""
    try:
        report = armconv.profile(file, on="emulator", backends=backend, samples=1)
    except armconv.ArmconvError:
        return Effort()
    return report.device.later_inference


def ours(source: Path, options: dict[str, Any], file: Path, backend: str) -> Effort:
    try:
        armconv.convert(source, file, backend=backend, check=False, **options)
    except armconv.ConversionError:
        return Effort()
    return cost_of(file, backend)


def theirs(source: Path, file: Path) -> list[Effort]:
    """The effort on each backend."""
    if source.suffix != ".tflite":
        return [Effort(), Effort()]
    try:
        convert_with_arm_nn(source, file)
    except ArmnnError:
        return [Effort(), Effort()]
    return [cost_of(file, backend) for backend in BACKENDS]


def floor_of(source: Path, options: dict[str, Any]) -> int | None:
    """The fewest instructions for the source's multiply-accumulates, or None for a quantized model."""
    network = armconv.load(source, **options)
    if any(info.dtype.is_quantized for layer in network if not layer.is_constant for info in layer.output_infos):
        return None
    return sum(map(multiply_accumulates, network)) // PRODUCTS_PER_INSTRUCTION


def row_of(source: Path, options: dict[str, Any], scratch: Path) -> str:
    """The table's row for a model, which armconv reads with these keywords."""
    cpu, gpu = (ours(source, options, scratch / "ours.armnn", backend) for backend in BACKENDS)
    their_cpu, their_gpu = theirs(source, scratch / "theirs.armnn")
    floor = floor_of(source, options)
    cells = [
        source.stem,
        *(f"{count / 1e6:.3g}" if count else "-" for count in (cpu.instructions, their_cpu.instructions)),
        f"{cpu.instructions / floor:.1f}" if cpu.instructions and floor else "-",
        *(f"{count:,}" if count else "-" for count in (gpu.kernel_launches, their_gpu.kernel_launches)),
        *(f"{time:.3g}" if time else "-" for time in (gpu.roofline_ms, their_gpu.roofline_ms)),
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    sources = sources_from_command_line(__doc__)
    peer = "Arm NN's converter"
    print(f"| Model | Million instructions | {peer} | Times the floor | Launches | {peer} | Roofline, ms | {peer} |")
    print("| --- " * 8 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for source, options in sources.items():
            print(row_of(source, options, Path(scratch)), flush=True)


if __name__ == "__main__":
    main()

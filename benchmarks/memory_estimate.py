"""Compares the estimate of memory with the emulator's peak: python -m benchmarks.memory_estimate [NAME_OR_FORMAT...]

Each model is converted for CpuAcc and for GpuAcc. It needs `armconv device install --gpu`, and takes about seven
minutes for all the public models.
"""

import tempfile
from pathlib import Path
from typing import Any

import armconv
from benchmarks.device_cost import BACKENDS
from benchmarks.public_models import sources_from_command_line


def cells_of(source: Path, options: dict[str, Any], file: Path, backend: str) -> list[str]:
    """The estimate and the peak in MB, and their ratio. There are none if the backend alone does not run the model."""
    try:
        estimate = armconv.convert(source, file, backend=backend, check=False, **options).memory_bytes[backend]
    except armconv.ConversionError:
        return ["-"] * 3
    peak = armconv.profile(file, on="emulator", samples=1).device.memory_bytes
    return [f"{estimate / 1e6:.1f}", f"{peak / 1e6:.1f}", f"{estimate / peak:.2f}"]


def main() -> None:
    sources = sources_from_command_line(__doc__)
    print("| Model | CpuAcc: estimate, MB | Peak | Ratio | GpuAcc: estimate, MB | Peak | Ratio |")
    print("| --- " * 7 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "model.armnn")
        for source, options in sources.items():
            cells = [cell for backend in BACKENDS for cell in cells_of(source, options, file, backend)]
            print(f"| {source.stem} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

"""armconv.device_calibrate."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from armconv.api.devices import device_info
from armconv.api.layer_costs.fitting import fit_cpu, fit_gpu
from armconv.api.layer_costs.measuring import measure_layers
from armconv.armnn.costs.keys import ALL_KEYS, Key
from armconv.armnn.costs.table import CPU_BACKENDS, INSTRUCTIONS, NANOSECONDS, CostTable
from armconv.armnn.costs.threads import BOARD_THREADS
from armconv.armnn.device.description import DeviceDescription
from armconv.armnn.device.options import DeviceOptions, Emulator, LoadOptions, choose_device
from armconv.base.errors import DeviceError, UsageError
from armconv.base.files import PathLike, check_outputs, write_file
from armconv.base.progress import Progress, silent
from armconv.base.targets import BACKENDS
from armconv.base.wording import quoted


@dataclass(frozen=True)
class DeviceCalibrationReport:
    """What `device_calibrate` measured."""

    output: str
    device: str
    backends: list[str]
    threads: int
    # Of the processor's rates: "nanoseconds" or, on the emulator, "instructions".
    unit: str
    # By backend, the classes of layers that it did not run, or had no time for. They get the usual rates.
    unmeasured: dict[str, list[str]]


def device_calibrate(
    output: PathLike,
    on: str = "emulator",
    *,
    backends: str | Sequence[str] | None = None,
    threads: int | None = None,
    fast_math: bool = False,
    device_timeout: float | None = None,
    progress: Progress = silent,
) -> DeviceCalibrationReport:
    """Measure what each class of layers takes on a device, and write the table that `costs=` takes.

    It measures GpuAcc and one backend for the processor: the first of `backends`, or else the best that the device has.
    """
    options = DeviceOptions(
        on=on, backends=backends, threads=threads, fast_math=fast_math, device_timeout=device_timeout
    )
    check_outputs([output], [])
    table = measure_table(options, ALL_KEYS, progress)
    write_file(Path(output), table.to_json().encode())
    unmeasured = {
        backend: [str(key) for key in ALL_KEYS if key not in (table.gpu if backend == "GpuAcc" else table.cpu)]
        for backend in table.backends
    }
    return DeviceCalibrationReport(
        str(output), table.device, list(table.backends), table.threads, table.unit, unmeasured
    )


def measure_table(options: DeviceOptions, keys: Collection[Key], progress: Progress = silent) -> CostTable:
    """The entries for those of the keys that the device runs. Raises DeviceError for a backend that runs none."""
    assert options.on
    description = device_info(options.on, device_timeout=options.device_timeout)
    backends = _backends_to_measure(options, description)
    device = choose_device(DeviceOptions.of(options, backends=backends))
    assert device
    is_emulated = isinstance(device.place, Emulator)
    threads = options.threads or (BOARD_THREADS if "CpuAcc" in backends and not is_emulated else 1)
    title = f"{description.title}: {description.processor}"
    table = CostTable(title, backends, threads, INSTRUCTIONS if is_emulated else NANOSECONDS, {}, {})
    for backend in backends:
        alone = dataclasses.replace(device, load=LoadOptions.of(device.load, backends=backend))
        measured = measure_layers(alone, description.release, keys, progress)
        if not measured:
            raise DeviceError(f"{backend} of {description.title} ran none of the layers; `armconv run --on` says why")
        if backend == "GpuAcc":
            table = dataclasses.replace(table, gpu=fit_gpu(measured))
        else:
            table = dataclasses.replace(table, cpu=fit_cpu(measured, threads))
    return table


def _backends_to_measure(options: DeviceOptions, description: DeviceDescription) -> tuple[str, ...]:
    """At most one for the processor, and then GpuAcc if it is wanted."""
    present = [backend for backend in (*CPU_BACKENDS, "GpuAcc") if backend in description.backends]
    wanted = options.given(LoadOptions).get("backends", present)
    if unknown := [backend for backend in wanted if backend not in BACKENDS]:
        raise UsageError(f"armconv has no costs for {quoted(unknown)}; choose from {', '.join(BACKENDS)}")
    if not wanted or not set(wanted).issubset(present):
        lacking = " and ".join(backend for backend in wanted or BACKENDS if backend not in present)
        raise DeviceError(f"{description.title} lacks {lacking}; `armconv device info` says what it has")
    on_cpu = [backend for backend in wanted if backend in CPU_BACKENDS]
    return (*on_cpu[:1], *(["GpuAcc"] if "GpuAcc" in wanted else []))

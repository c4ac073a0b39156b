"""armconv profile."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from armconv.api.requests.profile import ProfileRequest
from armconv.base.wording import counted, size_in_units
from armconv.cli import text
from armconv.cli.command import finish, json_option
from armconv.cli.flags import PATH, flags

if TYPE_CHECKING:
    from armconv.api.profiler.clocks import Effort
    from armconv.api.profiler.device_profile import DeviceProfile
    from armconv.api.profiler.profile import Cost
    from armconv.api.profiling import ProfileReport

_TOP = 20


@click.command()
@click.argument("file", type=PATH)
@click.argument("weights", type=PATH, required=False)
@click.option("--layers", "all_layers", is_flag=True, help=f"With --on, show every workload and not the top {_TOP}.")
@flags(ProfileRequest)
@json_option
def profile(file: Path, all_layers: bool, as_json: bool, **options: Any) -> None:
    """Show each layer's time, multiply-accumulates, weights and live memory, the slowest first.

    FILE is a .armnn file, or a source model, which is profiled as convert would write it. Each sample is one timed
    inference, and there are 3 by default. Times are those of the reference runtime, unless --on is given. Then the
    table has Arm NN's own workloads: their times on a board, and on the emulator instructions and kernel launches.

    \b
    Examples:
      armconv profile model.armnn
      armconv profile model.onnx --samples 10 --trace trace.json
      armconv profile model.armnn --on emulator --backends GpuAcc,CpuRef
    """
    from armconv.api import profiling

    with text.progress_display() as progress:
        progress("profiling")
        report = profiling.profile(file, **options)
    finish(report, as_json, functools.partial(_show, all_layers=all_layers))


def _show(report: ProfileReport, all_layers: bool) -> None:
    if report.device:
        _show_device(report, report.device, all_layers)
    else:
        _show_reference(report)
    text.show_notes(report.notes)


def _show_table(numbers: Sequence[Sequence[str]], names: Sequence[Sequence[str]]) -> None:
    """Print columns of numbers, aligned on the right, and then columns of names. Each list starts with its headings."""
    widths = [max(map(len, column)) for column in zip(*numbers, strict=True)]
    headings, *rows = ([*map(str.rjust, row, widths), *name] for row, name in zip(numbers, names, strict=True))
    text.show_table(headings, rows)
    text.say()


def _count(number: int | None) -> str:
    return f"{number:,}" if number else "-"


def _show_reference(report: ProfileReport) -> None:
    total = report.total

    def cells(cost: Cost) -> list[str]:
        share = (cost.time_ms or 0) / (total.time_ms or 1)
        weights = size_in_units(cost.weight_bytes) if cost.weight_bytes else "-"
        macs = _count(cost.multiply_accumulates)
        return [f"{cost.time_ms:.3f}", f"{share:.1%}", macs, weights, size_in_units(cost.live_bytes)]

    numbers = [["ms", "share", "MACs", "weights", "live memory"], *map(cells, report.layers), cells(total)]
    _show_table(numbers, [["layer", "name"], *([layer.type, layer.name] for layer in report.layers), ["total", ""]])
    text.say(
        f"{report.file}: {total.time_ms:.3f} ms an inference, {total.multiply_accumulates:,} multiply-accumulates, "
        f"{size_in_units(total.weight_bytes)} of weights, at most {size_in_units(total.live_bytes)} live"
    )
    text.say(f"Times are medians over {report.samples}.")


def _show_device(report: ProfileReport, device: DeviceProfile, all_layers: bool) -> None:
    total = getattr(report.total, device.figure) or 1
    has_threads = (device.load_options.threads or 1) > 1
    headings = {
        "time_ms": ["ms"],
        "instructions": ["busiest thread"] * has_threads + ["instructions"],
        "kernel_launches": ["roofline ms", "traffic", "instructions", "launches"],
    }

    def cells(effort: Effort) -> list[str]:
        figures = {
            "ms": f"{effort.time_ms or 0:.3f}",
            "instructions": _count(effort.instructions),
            "busiest thread": _count(effort.busiest_thread),
            "launches": _count(effort.kernel_launches),
            "roofline ms": f"{effort.roofline_ms or 0:.3f}",
            "traffic": size_in_units(effort.gpu_bytes) if effort.gpu_bytes else "-",
        }
        return [*map(figures.__getitem__, headings[device.figure]), f"{getattr(effort, device.figure) / total:.1%}"]

    shown = report.layers if all_layers else report.layers[:_TOP]
    _show_table(
        [[*headings[device.figure], "share", "MACs"], *([*cells(x), _count(x.multiply_accumulates)] for x in shown)],
        [["backend", "layer", "name"], *([layer.backend, layer.type, layer.name] for layer in shown)],
    )
    if len(shown) < len(report.layers):
        text.say(f"These are the top {_TOP} of {len(report.layers):,} workloads; --layers shows all.")
        text.say()
    _show_table(
        [[*headings[device.figure], "share", "count"], *([*cells(kind), str(kind.count)] for kind in device.kinds)],
        [["backend", "total of"], *([kind.backend, kind.type] for kind in device.kinds)],
    )
    text.say(f"{report.file} on {device.title}")
    text.say(f"Loading: {_in_words(device.load)}")
    text.say(f"First inference: {_in_words(device.first_inference)}")
    text.say(f"Later inferences: {_in_words(device.later_inference)}, the median over {report.samples}")
    if has_threads and report.total.busiest_thread:
        text.say(f"Busiest thread: {counted(report.total.busiest_thread, 'instruction')}, added up over the workloads")
    later = device.later_inference
    if later.gpu_bytes:
        work = f"{size_in_units(later.gpu_bytes)} of traffic and {later.gpu_products:,} multiply-accumulates"
        text.say(f"Roofline on an RK3588: {later.roofline_ms:.3f} ms, for these launches, {work}")
    if device.memory_bytes is not None:
        text.say(f"Memory: {size_in_units(device.memory_bytes)} ({text.MEMORY_SCOPE})")
    _show_fallbacks(report, device)


def _in_words(effort: Effort) -> str:
    if effort.instructions is None:
        return f"{effort.time_ms:.3f} ms"
    launches = f"{effort.kernel_launches:,} kernel launches and " if effort.kernel_launches else ""
    return launches + counted(effort.instructions, "instruction")


def _show_fallbacks(report: ProfileReport, device: DeviceProfile) -> None:
    preferred = device.load_options.backends[0]
    guids = set(device.fallbacks)
    fallbacks = dict.fromkeys(f"{layer.type} on {layer.backend}" for layer in report.layers if layer.guid in guids)
    if not fallbacks:
        text.say(f"Fallbacks: none, {preferred} runs every layer")
        return
    text.say(f"Fallbacks: {counted(len(guids), 'layer')} that {preferred} does not run ({', '.join(fallbacks)})")
    text.say(f"Copies between backends: {len(device.copies):,}")

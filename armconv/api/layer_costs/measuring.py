"""Profiles drawn layers on a device."""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence
from typing import NamedTuple

from armconv.api.layer_costs.drawings import ENCODINGS, RECIPES, draw_layers
from armconv.api.profiler.clocks import Effort, median_effort
from armconv.api.profiler.on_device import run_on_device
from armconv.armnn.costs.keys import Key
from armconv.armnn.device.options import Device, Emulator
from armconv.armnn.device.runner import ArmnnError
from armconv.base.options.groups import SampleOptions
from armconv.base.progress import Progress, track
from armconv.base.targets import Platform
from armconv.frontend.samples import load_samples
from armconv.ir.graph import DataType, Layer
from armconv.serializer import serialize

# A board's times vary, and the emulator's counts do not.
_TIMED_INFERENCES = 5
# The time that Arm NN takes to print a profile grows with the square of its layers.
_RECIPES_IN_A_FILE = 28
# A board starts no further file after this long on one backend. A GPU compiles kernels for each layer.
_MOST_SECONDS = 240


class Measurement(NamedTuple):
    """What a drawn layer took."""

    layer: Layer
    effort: Effort


def measure_layers(device: Device, release: str, keys: Collection[Key], progress: Progress) -> list[Measurement]:
    """Measure the layers with these keys on the device's one backend, in every type."""
    (backend,) = device.load.backends
    platform = Platform.exactly(backend, release)
    numbers = range(len(RECIPES))
    files = [
        (dtype, numbers[start : start + _RECIPES_IN_A_FILE])
        for dtype in ENCODINGS
        for start in numbers[::_RECIPES_IN_A_FILE]
    ]
    measurements = []
    deadline = time.monotonic() + _MOST_SECONDS
    for dtype, recipes in track(progress, f"measuring {backend}", files):
        if time.monotonic() > deadline and not isinstance(device.place, Emulator):
            break
        measurements += _measure(device, platform, recipes, dtype, keys)
    return measurements


def _measure(
    device: Device, platform: Platform, recipes: Sequence[int], dtype: DataType, keys: Collection[Key]
) -> list[Measurement]:
    """Profile what these recipes draw, in one file. Bisect to leave out any that Arm NN refuses or crashes on."""
    network, drawn = draw_layers(recipes, dtype, keys, platform)
    if not drawn:
        return []
    samples = load_samples(network, SampleOptions(), 1 if isinstance(device.place, Emulator) else _TIMED_INFERENCES)
    try:
        run = run_on_device(device, serialize(network, platform.oldest), network, samples)
    except ArmnnError:
        if len(recipes) == 1:
            return []
        middle = len(recipes) // 2
        halves = recipes[:middle], recipes[middle:]
        return [each for half in halves for each in _measure(device, platform, half, dtype, keys)]
    computing = (x for x in run.optimized if x.guid in run.workloads and not x.is_copy and x.type != "Constant")
    efforts = {layer.name: median_effort(run.workloads[layer.guid]) for layer in computing}
    return [Measurement(layer, efforts[layer.name]) for layer in drawn if layer.name in efforts]

"""What `verify` takes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import TYPE_CHECKING

from armconv.armnn.device.options import DeviceOptions
from armconv.base.errors import UsageError
from armconv.base.options.declaring import arguments
from armconv.base.options.groups import (
    BindingOptions,
    SampleOptions,
    SourceOptions,
)
from armconv.base.options.values import File, Tensors, Tolerance
from armconv.base.progress import silent

if TYPE_CHECKING:
    from armconv.api.sources.opening import ModelLike


@arguments
class VerifyRequest(SampleOptions, SourceOptions, BindingOptions, DeviceOptions):
    """The arguments of `verify`."""

    source: ModelLike
    file: ModelLike
    _: KW_ONLY
    rtol: Tolerance = Tolerance("Instead of the default limits: |error| <= A + R * |expected|.", metavar="R")
    atol: Tolerance = Tolerance("See --rtol. In real values, for quantized outputs too.", metavar="A")
    report: File = File("Write a page with the verdict and a plot.", metavar="OUT.html")
    junit: File = File("Write the result for a CI server.", metavar="OUT.xml")
    save_case: File = File(
        "Write inputs and expected outputs. With --on, also the smallest file that fails there.", metavar="DIR"
    )
    actual: Tensors = Tensors("Also compare the outputs that a device returned for the same inputs. Repeatable.")
    progress: Callable[[str], None] = silent

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.on and self.actual:
            raise UsageError("--actual brings a device's outputs, and --on fetches them; give one of the two")

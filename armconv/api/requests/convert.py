"""What `convert` takes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import TYPE_CHECKING

from armconv.armnn.device.options import DeviceOptions
from armconv.base.files import PathLike
from armconv.base.options.declaring import arguments, option_group
from armconv.base.options.groups import (
    GoalOptions,
    PictureOptions,
    ReadingOptions,
    SampleOptions,
    SourceOptions,
)
from armconv.base.options.values import Switch
from armconv.base.progress import silent

if TYPE_CHECKING:
    from armconv.api.sources.opening import ModelLike


@option_group
class ConversionOptions(SampleOptions, ReadingOptions, GoalOptions, DeviceOptions):
    """The options that `convert`, `batch` and a manifest share."""

    check: Switch = Switch("Read the file back, run it and compare.", default=True)
    verify: Switch = Switch("Also compare with the source's own framework.")

    def __post_init__(self) -> None:
        if not self.inputs and not self.embed_preprocessing:
            self.refuse(PictureOptions.declared(), "without --embed-preprocessing or --input")
        super().__post_init__()
        self.refuse_idle_aim()
        if not (self.check or self.verifies or self.fp16):
            self.refuse(["inputs", "samples", "seed"], "with --no-check, unless --verify or --fp16 runs the model")

    @property
    def verifies(self) -> bool:
        """Whether the file is compared with the source's framework, which naming a device implies."""
        return self.verify or self.on is not None


@arguments
class ConvertRequest(SourceOptions, ConversionOptions):
    """The arguments of `convert`."""

    source: ModelLike
    output: PathLike | None = None
    _: KW_ONLY
    progress: Callable[[str], None] = silent

"""What `profile` takes."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import TYPE_CHECKING

from armconv.armnn.device.options import DeviceOptions
from armconv.base.options.declaring import arguments
from armconv.base.options.groups import (
    GoalOptions,
    SampleOptions,
    SourceOptions,
)
from armconv.base.options.values import File

if TYPE_CHECKING:
    from armconv.api.sources.opening import ModelLike


@arguments
class ProfileRequest(SampleOptions, SourceOptions, GoalOptions, DeviceOptions):
    """The arguments of `profile`."""

    model: ModelLike
    _: KW_ONLY
    trace: File = File("Write a Chrome trace, which Perfetto opens.", metavar="OUT.json")

"""What `run` takes."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import TYPE_CHECKING

from armconv.armnn.device.options import DeviceOptions
from armconv.base.options.declaring import arguments
from armconv.base.options.groups import (
    SampleOptions,
    SourceOptions,
)
from armconv.base.options.values import File, Tensors

if TYPE_CHECKING:
    from armconv.api.sources.opening import ModelLike


# An option that is also taken by position is listed again. The fields of the last base come before it.
@arguments
class _Network:
    network: ModelLike


@arguments
class RunRequest(SampleOptions, SourceOptions, DeviceOptions, _Network):
    """The arguments of `run`."""

    inputs: Tensors = vars(SampleOptions)["inputs"]
    _: KW_ONLY
    save: File = File("Write the outputs, by name, as they are stored.", metavar="OUT.npz")

"""What `starter` takes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from armconv.armnn.device.options import LoadOptions
from armconv.base.files import PathLike
from armconv.base.options.declaring import arguments
from armconv.base.options.groups import (
    SampleOptions,
)

if TYPE_CHECKING:
    from armconv.api.sources.opening import ModelLike


@arguments
class StarterRequest(LoadOptions, SampleOptions):
    """The arguments of `starter`."""

    file: ModelLike
    output: PathLike

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.samples != 1:
            self.refuse(["samples"], "here, as the self-test has one sample")

"""What `load` and `save` take."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import TYPE_CHECKING

from armconv.api.requests.convert import ConversionOptions
from armconv.base.files import PathLike
from armconv.base.options.declaring import arguments
from armconv.base.options.groups import (
    CompileOptions,
    SourceOptions,
    TargetOptions,
)
from armconv.base.options.values import Choice, Switch

if TYPE_CHECKING:
    from armconv.api.sources.opening import ModelLike


@arguments
class LoadRequest(SourceOptions):
    """The arguments of `load`."""

    path: ModelLike


# An option that is also taken by position is listed again. The fields of the last base come before it.
@arguments
class _NetworkAndPath:
    network: ModelLike
    path: PathLike


@arguments
class SaveRequest(CompileOptions, SourceOptions, _NetworkAndPath):
    """The arguments of `save`."""

    target: Choice[str] = vars(TargetOptions)["target"]
    _: KW_ONLY
    optimize: Switch = Switch("Also make the rewrites that Arm NN does not need.")
    check: Switch = vars(ConversionOptions)["check"]

    def __post_init__(self) -> None:
        super().__post_init__()
        self.refuse_idle_aim()

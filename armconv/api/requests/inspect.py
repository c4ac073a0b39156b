"""What `inspect` takes."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import TYPE_CHECKING

from armconv.base.options.declaring import arguments
from armconv.base.options.groups import (
    GoalOptions,
    SourceOptions,
)
from armconv.base.options.values import File

if TYPE_CHECKING:
    from armconv.api.sources.opening import ModelLike


@arguments
class InspectRequest(SourceOptions, GoalOptions):
    """The arguments of `inspect`."""

    model: ModelLike
    _: KW_ONLY
    dot: File = File("Draw the graph, for Graphviz.", metavar="OUT.dot")

"""What `check` takes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from armconv.base.options.declaring import arguments
from armconv.base.options.groups import (
    GoalOptions,
    SourceOptions,
    TargetOptions,
)
from armconv.base.options.values import Choice

if TYPE_CHECKING:
    from armconv.api.sources.opening import ModelLike


# An option that is also taken by position is listed again. The fields of the last base come before it.
@arguments
class _Model:
    model: ModelLike


@arguments
class CheckRequest(GoalOptions, SourceOptions, _Model):
    """The arguments of `check`."""

    backend: Choice[str | None] = vars(TargetOptions)["backend"]

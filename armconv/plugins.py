"""Custom operators; see docs/custom-operators.md."""

from armconv.frontend.plugins import *  # noqa: F403
from armconv.frontend.plugins import __all__ as __all__

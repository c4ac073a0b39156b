"""The kinds of layers."""

from armconv.ir.layers import *  # noqa: F403
from armconv.ir.layers import __all__ as __all__

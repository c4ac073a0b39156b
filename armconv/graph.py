"""The layer graph, in Arm NN's vocabulary."""

from armconv.ir.graph import *  # noqa: F403
from armconv.ir.graph import __all__ as __all__

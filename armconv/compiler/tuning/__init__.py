"""Makes a legal network quick on the device: among forms that compute the same, it picks by the table of costs."""

from armconv.compiler.tuning.recurrences import unroll_recurrences
from armconv.compiler.tuning.stages import tune

__all__ = ["tune", "unroll_recurrences"]

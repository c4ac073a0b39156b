"""The reference runtime: runs a network in NumPy, with CpuRef's arithmetic."""

from armconv.runtime.encoding import decode, encode
from armconv.runtime.execution import Execution, evaluate, run

__all__ = ["Execution", "decode", "encode", "evaluate", "run"]

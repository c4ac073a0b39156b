"""The reference runtime: runs a network in NumPy, with CpuRef's arithmetic."""

from armconv.ir.runtime.encoding import decode, encode
from armconv.ir.runtime.execution import Execution, evaluate, run

__all__ = ["Execution", "decode", "encode", "evaluate", "run"]

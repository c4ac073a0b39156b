"""Operations with NumPy's meaning, built of Arm NN's layers. Parsers and rewrites share them.

They take any rank and any type. Legalization narrows the result to what Arm NN runs.
"""

from armconv.ir.lowering.tensor import Builder, Operand, Tensor

__all__ = ["Builder", "Operand", "Tensor"]

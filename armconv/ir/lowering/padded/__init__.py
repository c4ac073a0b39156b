"""Tensors whose size depends on the data, carried at their bound together with a count.

    sizes       a size as an expression of counts, with its bounds
    tracking    which sizes the small integer tensors of a model's shape arithmetic hold
    lengths     bounds for the sizes that a model computes from its data
    tensor      `Padded`, and how two of them are brought to one size

The other modules hold operations on them. Each also takes ordinary tensors, and returns one wherever every size
turns out to be fixed.
"""

from armconv.ir.lowering.padded.sizes import Size
from armconv.ir.lowering.padded.tensor import Padded, data_of, sizes_of

__all__ = ["Padded", "Size", "data_of", "sizes_of"]

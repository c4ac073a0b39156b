"""Reading and writing at indices, and finding the indices of the largest values."""

from armconv.ir.lowering.indexing.gathering import (
    element_positions,
    gather,
    gather_elements,
    gather_nd,
    one_hot,
    ravel_columns,
    ravel_indices,
    ravel_or_drop,
    reverse_sequences,
    wrap_negative,
)
from armconv.ir.lowering.indexing.scattering import (
    SCATTER_FUNCTIONS,
    reduce_segments,
    scatter_elements,
    scatter_nd,
    scatter_rows,
    spelled_out_scatter_nd,
)
from armconv.ir.lowering.indexing.sorting import top_k

__all__ = [
    "SCATTER_FUNCTIONS",
    "element_positions",
    "gather",
    "gather_elements",
    "gather_nd",
    "one_hot",
    "ravel_columns",
    "ravel_indices",
    "ravel_or_drop",
    "reduce_segments",
    "reverse_sequences",
    "scatter_elements",
    "scatter_nd",
    "scatter_rows",
    "spelled_out_scatter_nd",
    "top_k",
    "wrap_negative",
]

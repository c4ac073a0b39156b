"""The layers that multiply by a learned matrix, or look up its rows."""

from __future__ import annotations

from armconv.ir.graph import DataType
from armconv.ir.lowering import Tensor, arithmetic, indexing, matrices
from armconv.parsers.caffe.op import CaffeOp, flatten_from, operator


@operator("InnerProduct")
def inner_product(op: CaffeOp, x: Tensor) -> Tensor:
    """A fully connected layer over the axes from `axis` on."""
    params = op.message.inner_product_param
    rows = flatten_from(x, x.axis(params.axis))
    shape = [params.num_output, rows.shape[-1]]
    weights, bias = op.weights_and_bias(shape[::-1] if params.transpose else shape, params.num_output, params.bias_term)
    return matrices.fully_connected(rows, weights.transpose([1, 0]) if params.transpose else weights, bias)


@operator("Embed")
def embed(op: CaffeOp, indices: Tensor) -> Tensor:
    """Look up a row of learned values for each index."""
    params = op.message.embed_param
    table, bias = op.weights_and_bias([params.input_dim, params.num_output], params.num_output, params.bias_term)
    return indexing.gather(table if bias is None else table + bias, arithmetic.cast(indices, DataType.Signed32))


@operator("Parameter")
def parameter(op: CaffeOp) -> list[Tensor]:
    """The layer's one blob, as a constant."""
    return op.weights(op.message.parameter_param.shape.dim)

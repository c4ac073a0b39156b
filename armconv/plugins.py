"""Add a source operator that armconv lacks, by writing it in terms of tensor operations. See docs/custom-operators.md.

    @plugins.onnx_operator("com.example", "Swish")
    def swish(builder, x, *, beta=1.0):
        return x * builder.sigmoid(beta * x)

After the builder, a function's positional parameters are the operator's inputs, and its keyword-only parameters are
the attributes. It returns one Tensor, or a tuple or list of them.
"""

from armconv.frontend.plugins.builder import Builder, OperatorInfo
from armconv.frontend.plugins.loading import load_plugin
from armconv.frontend.plugins.registration import caffe_operator, onnx_operator, tensorflow_operator, tflite_operator
from armconv.frontend.plugins.tensor import Tensor

__all__ = [
    "Builder",
    "OperatorInfo",
    "Tensor",
    "caffe_operator",
    "load_plugin",
    "onnx_operator",
    "tensorflow_operator",
    "tflite_operator",
]

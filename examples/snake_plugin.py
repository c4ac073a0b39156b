"""Teaches armconv the ONNX operator com.example.Snake: x + sin(alpha * x) ** 2 / (alpha + epsilon)."""

import armconv
from armconv import plugins


@plugins.onnx_operator("com.example", "Snake")
def snake(builder: plugins.Builder, x: plugins.Tensor, alpha: plugins.Tensor, *, epsilon: float = 1e-9):
    """x is [batch, channels, time], and alpha has a frequency for each channel."""
    if len(x.shape) != 3 or alpha.shape != x.shape[1:2]:
        raise armconv.ConversionError(f"an alpha of {alpha.shape} does not fit an input of {x.shape}")
    alpha = builder.reshape(alpha, [1, -1, 1])
    return x + builder.sin(alpha * x) ** 2 / (alpha + epsilon)

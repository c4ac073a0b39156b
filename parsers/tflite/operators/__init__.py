"""One short function for each operator, in one file for each family. Importing a file registers its operators."""

from armconv.parsers.tflite.call import DEFINITIONS
from armconv.parsers.tflite.operators import (
    constants,
    control,
    conversion,
    convolution,
    detection,
    elementwise,
    indexing,
    lstm,
    matrices,
    recurrent,
    reduction,
    shaping,
    spatial,
    spectral,
)

__all__ = [
    "DEFINITIONS",
    "constants",
    "control",
    "conversion",
    "convolution",
    "detection",
    "elementwise",
    "indexing",
    "lstm",
    "matrices",
    "recurrent",
    "reduction",
    "shaping",
    "spatial",
    "spectral",
]

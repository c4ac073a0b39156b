"""Why an operator can never be converted, where that shows without its inputs."""

from __future__ import annotations

from armconv.base.errors import ConversionError
from armconv.parsers.custom_operators import PLUGIN_HINT
from armconv.parsers.tflite.op import Reading, traits_of
from armconv.parsers.tflite.reader import OperatorRecord

_BY_PREFIX = {
    "Flex": (
        "it is a Flex operator, which needs TensorFlow itself; export the model with TFLITE_BUILTINS only, or "
        + PLUGIN_HINT
    ),
    "edgetpu-custom-op": "the model is compiled for the Edge TPU; convert the file that edgetpu_compiler was given",
    "ethos-u": "the model is compiled for the Ethos-U; convert the file that Vela was given",
    "HASHTABLE": "Arm NN has no hash tables",
    "RANDOM_": "Arm NN has no random numbers",
    "MULTINOMIAL": "Arm NN has no random numbers",
    "BITWISE_": "Arm NN has no operations on bits",
    "BUILTIN_": "it is newer than the TFLite schema that armconv knows",
}


def unsupported_reason(record: OperatorRecord) -> str | None:
    """Why the operator can never be converted, or None if nothing shows that without its inputs."""
    traits = traits_of(record)
    if traits is None:
        return _why_unknown(record)
    for tensor in filter(None, (*record.inputs, *record.outputs)):
        if tensor.is_complex and not traits.takes_complex and traits.reading is not Reading.COPIED:
            return f"{tensor} is complex, and Arm NN has no complex arithmetic"
        try:
            # DENSIFY's output is a constant, which may have any type that can be stored.
            if not (record.name == "DENSIFY" and tensor in record.outputs):
                tensor.check_type()
        except ConversionError as error:
            return str(error)
    return None


def _why_unknown(record: OperatorRecord) -> str:
    for prefix, reason in _BY_PREFIX.items():
        if record.name.startswith(prefix):
            return reason
    if record.is_custom:
        return f"it is a custom operator, whose meaning is not in the file; {PLUGIN_HINT}"
    return "Arm NN has no layer for it, and armconv has no lowering to other layers"

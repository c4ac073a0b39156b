"""What ONNX's operators do where a size depends on the data. `parsers.padded_rules` says when a rule applies."""

# Importing a family registers its rules.
from armconv.parsers.onnx.padded import elementwise, indexing, reduction, sequences, shaping, windows  # noqa: F401
from armconv.parsers.onnx.padded.rules import RULES, with_padding_marked

__all__ = ["RULES", "with_padding_marked"]

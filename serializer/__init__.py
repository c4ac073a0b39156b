"""Reads and writes the .armnn format. A network is written as it is, so legalize it first."""

from armconv.serializer.reader import deserialize
from armconv.serializer.writer import serialize

__all__ = ["deserialize", "serialize"]

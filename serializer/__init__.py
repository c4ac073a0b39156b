"""The .armnn wire format, in both directions. It writes a network as it is; legalization comes before."""

from armconv.serializer.reader import deserialize
from armconv.serializer.writer import serialize

__all__ = ["deserialize", "serialize"]

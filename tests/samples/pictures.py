"""Writes the kinds of picture that Pillow cannot, and reads a picture as armconv does."""

import itertools
import struct
import zlib

import numpy as np

from armconv.frontend.samples import SampleOptions, load_samples
from tests.support.networks import build


def samples_in(path, shape):
    return load_samples(build(lambda x: [x], shape), SampleOptions(inputs=path))


def read(path, height=4, width=6, channels=3):
    return samples_in(path, [1, height, width, channels])[0]["x0"][0]


def write_png_16(path, values, transparent=()):
    """A 16-bit PNG of 1 to 4 channels, perhaps with a transparent colour."""
    height, width, channels = values.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    key = [b"tRNS" + np.array(transparent, ">u2").tobytes()] if transparent else []
    chunks = [b"IHDR" + header, *key, b"IDAT" + zlib.compress(rows), b"IEND"]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


def grey_press_profile():
    """An ICC profile of a press on which the coloured inks print L* = 50.2, which is 119 in sRGB."""
    ramp = bytes(range(256))
    lightness = [0 if black else 128 if any(inks) else 255 for *inks, black in itertools.product((0, 1), repeat=4)]
    corners = b"".join(bytes([level, 128, 128]) for level in lightness)
    identity = struct.pack(">9i", *(np.eye(3, dtype=int).ravel() << 16))
    table = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + identity + ramp * 4 + corners + ramp * 3
    header = struct.pack(">I4xI12s12x4s", 144 + len(table), 0x02100000, b"prtrCMYKLab ", b"acsp").ljust(128, b"\0")
    return header + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table

"""Reads and changes the record at the end of a file, without armconv's code for that."""

import json
import struct
from pathlib import Path

MARK = b"armconv:record:1"


def split_record(path):
    """The FlatBuffer, and the record's JSON as a dict."""
    data = Path(path).read_bytes()
    assert data.endswith(MARK)
    end = len(data) - len(MARK) - 4
    start = end - struct.unpack_from("<I", data, end)[0]
    return data[:start], json.loads(data[start:end])


def remove_record(path):
    """Make it a file such as Arm NN's own tools write."""
    Path(path).write_bytes(split_record(path)[0])


def replace_record(path, record):
    text = json.dumps(record).encode()
    Path(path).write_bytes(split_record(path)[0] + text + struct.pack("<I", len(text)) + MARK)

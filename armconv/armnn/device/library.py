"""Runs a file in this process, through the functions of native/loader/armconv.h. ctypes releases the GIL for each."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import json
import os
import platform
import threading
from collections.abc import Sequence
from pathlib import Path

from armconv.armnn.device import boards
from armconv.armnn.device.cache import cache_folder
from armconv.armnn.device.description import DeviceDescription, describe_device
from armconv.armnn.device.options import Board
from armconv.armnn.device.runner import raise_for_status
from armconv.armnn.device.sources import LIBRARY_FLAGS, LIBRARY_SOURCE, with_includes
from armconv.base.errors import DeviceError
from armconv.ir.graph import Array

_HERE = Board()
_POINTER = ctypes.c_void_p
_TEXT = ctypes.c_char_p
_SIZE = ctypes.c_size_t
_STATUS = ctypes.c_int
# The result and the arguments of each function.
_SIGNATURES = {
    "armconv_error": (_TEXT, []),
    "armconv_device": (_STATUS, [_POINTER]),
    "armconv_open": (_STATUS, [_TEXT, _TEXT, _POINTER]),
    "armconv_open_bytes": (_STATUS, [_TEXT, _SIZE, _TEXT, _POINTER]),
    "armconv_close": (None, [_POINTER]),
    "armconv_describe": (_TEXT, [_POINTER]),
    "armconv_run": (_STATUS, [_POINTER, _POINTER, _POINTER]),
    "armconv_set": (_STATUS, [_POINTER, _SIZE, _POINTER]),
    "armconv_get": (_STATUS, [_POINTER, _SIZE, _POINTER]),
    "armconv_reset": (_STATUS, [_POINTER]),
}
_COMPILING = threading.Lock()


@functools.cache
def load_library() -> ctypes.CDLL:
    """The loader's library, which is compiled unless the cache has one that still finds its Arm NN."""
    source = with_includes(LIBRARY_SOURCE)
    settings = [source, *LIBRARY_FLAGS, platform.machine(), *(os.environ.get(x, "") for x in boards.COMPILER_VARIABLES)]
    path = cache_folder() / f"libarmconv-{hashlib.sha256(repr(settings).encode()).hexdigest()[:12]}.so"
    with _COMPILING:
        with contextlib.suppress(OSError):
            return _open(path)
        boards.compile_here(source, LIBRARY_FLAGS, path)
        try:
            return _open(path)
        except OSError as error:
            raise DeviceError(f"Arm NN cannot be loaded on {_HERE}: {error}\n{boards.IN_OWN_FOLDER}") from error


def _open(path: Path) -> ctypes.CDLL:
    library = ctypes.CDLL(str(path))
    for name, (result, arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype = result
        function.argtypes = arguments
    return library


def _check(status: int, activity: str) -> None:
    if status:
        raise_for_status(status, load_library().armconv_error(), f"Arm NN on {_HERE}", activity)


def describe_this_machine() -> DeviceDescription:
    """Start Arm NN in this process, and ask what it has."""
    description = _TEXT()
    _check(load_library().armconv_device(ctypes.byref(description)), "starting")
    return describe_device(str(_HERE), description.value or b"")


class InProcess:
    """A session of the library, for one thread at a time. Arrays must be contiguous, and fit their tensors."""

    def __init__(self, file: Path | bytes, settings: str) -> None:
        self._library = library = load_library()
        self._handle = _POINTER()
        if isinstance(file, Path):
            status = library.armconv_open(os.fsencode(file), settings.encode(), ctypes.byref(self._handle))
        else:
            status = library.armconv_open_bytes(file, len(file), settings.encode(), ctypes.byref(self._handle))
        _check(status, "loading")
        # JSON, as armconv_describe gives it.
        self.description: bytes = library.armconv_describe(self._handle)
        facts = json.loads(self.description.decode(errors="replace"))
        self._inputs = (_POINTER * len(facts["inputs"]))()
        self._outputs = (_POINTER * len(facts["outputs"]))()

    def run(self, inputs: Sequence[Array | None], outputs: Sequence[Array | None]) -> None:
        """Run one inference into the outputs. None is an input that is held, or an output that is not wanted."""
        _point(self._inputs, inputs)
        _point(self._outputs, outputs)
        _check(self._library.armconv_run(self._handle, self._inputs, self._outputs), "running")

    def set(self, index: int, values: Array) -> None:
        """Have the session hold a copy of an input."""
        _check(self._library.armconv_set(self._handle, index, values.ctypes.data), "running")

    def get(self, index: int, values: Array) -> None:
        """Copy out an input that the session holds."""
        _check(self._library.armconv_get(self._handle, index, values.ctypes.data), "running")

    def reset(self) -> None:
        """Put the state back to its first values."""
        _check(self._library.armconv_reset(self._handle), "running")

    def close(self) -> None:
        """Unload the file."""
        self._library.armconv_close(self._handle)


def _point(pointers: ctypes.Array[ctypes.c_void_p], arrays: Sequence[Array | None]) -> None:
    for index, array in enumerate(arrays):
        pointers[index] = None if array is None else _address(array)


def _address(array: Array) -> int:
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array.data))
    except TypeError:
        # It is read-only. This way takes three times as long.
        return array.ctypes.data

"""A session of native/runner.cpp, in another process or on another machine. Its state stays there."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence

import numpy as np

from armconv.armnn.device.connection import Field
from armconv.armnn.device.runner import Interval, Runner
from armconv.base.errors import UsageError
from armconv.ir.graph import Array


class Remote:
    """It has the methods of `library.InProcess`. `ending` ends the runner."""

    def __init__(self, runner: Runner, ending: contextlib.ExitStack, data: Field, settings: str) -> None:
        self._runner = runner
        self._process = os.getpid()
        (self.description,) = runner.request("loading", ["open", data, settings])
        self._ending = ending.pop_all()

    def run(self, inputs: Sequence[Array | None], outputs: Sequence[Array | None]) -> None:
        """Run one inference into the outputs. None is an input that is held, or an output that is not wanted."""
        self.timed_run(inputs, outputs)

    def timed_run(self, inputs: Sequence[Array | None], outputs: Sequence[Array | None]) -> Interval:
        """As `run`, and return when EnqueueWorkload ran."""
        values = [b"" if array is None else _bytes_of(array) for array in inputs]
        wanted = "".join("0" if array is None else "1" for array in outputs)
        size = sum(array.nbytes for array in outputs if array is not None)
        start, end, *results = self._request(["run", *values, wanted], size)
        for array, result in zip(outputs, results, strict=True):
            if array is not None:
                _bytes_of(array)[:] = result
        return Interval(int(start), int(end))

    def set(self, index: int, values: Array) -> None:
        """Have the session hold a copy of an input."""
        self._request(["set", index, _bytes_of(values)])

    def get(self, index: int, values: Array) -> None:
        """Copy out an input that the session holds."""
        (_bytes_of(values)[:],) = self._request(["get", index], values.nbytes)

    def reset(self) -> None:
        """Put the state back to its first values."""
        self._request(["reset"])

    def close(self) -> None:
        """Unload the file, and end the runner."""
        if self._process != os.getpid():
            return
        with self._ending:
            if self._runner.is_running:
                self._runner.unload()

    def _request(self, parts: Sequence[Field | str | int], reply_bytes: int = 0) -> list[bytes]:
        # Two processes would get each other's replies.
        if self._process != os.getpid():
            raise UsageError("the session was opened before a fork; open one in each process")
        return self._runner.request("running", parts, reply_bytes)


def _bytes_of(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data

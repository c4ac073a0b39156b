"""The client of native/runner.cpp: loads a file on the real Arm NN, and runs it."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from armconv.armnn.device.connection import SIGNAL_BASE, Connection, ConnectionEndedError, Field
from armconv.armnn.device.description import describe_device
from armconv.armnn.device.options import LoadOptions
from armconv.base.errors import DeviceError, MismatchError, UsageError
from armconv.ir.graph import Array, DataType, Layer, TensorInfo

# Linux's numbers, whatever this machine runs.
_SIGNALS = {4: "SIGILL", 5: "SIGTRAP", 6: "SIGABRT", 7: "SIGBUS", 8: "SIGFPE", 11: "SIGSEGV"}
_SIGKILL = 9
_SIGALRM = 14
# The runner times itself. This much longer is for the connection, and then it counts as lost.
_GRACE_SECONDS = 15
# A slow link takes longer for a large message: this many bytes a second are expected of it.
_SLOWEST_LINK = 100_000
_LOG_LINES = 6
_LONGEST_LOG = 800
# The first releases that have these load options.
_FAST_MATH_SINCE = "20.11"
_THREADS_SINCE = "21.02"
_TYPES = {dtype.name: dtype for dtype in DataType} | {"QSymm16": DataType.QSymmS16}


class Failure(StrEnum):
    """How Arm NN can fail to give any result."""

    REFUSED = "refused the file"
    CRASHED = "crashed"
    HUNG = "hung"


class ArmnnError(MismatchError):
    """Arm NN refused a file, crashed on it, or hung."""

    def __init__(self, failure: Failure, message: str) -> None:
        super().__init__(message)
        self.failure = failure


class Interval(NamedTuple):
    """Two readings of the device's clock, in nanoseconds."""

    start: int
    end: int


class Loading(NamedTuple):
    """When a file was optimized and when it was loaded, and the optimized network as DOT if that was asked for."""

    intervals: list[Interval]
    dot: str


class Inference(NamedTuple):
    """The stored values of every output, and when EnqueueWorkload ran."""

    outputs: dict[str, Array]
    interval: Interval


def binding_ids(bound: Sequence[Layer]) -> dict[str, int]:
    """The ids of Input or Output layers, by name."""
    return {layer.name: layer.binding_id for layer in bound}


class Runner:
    """A started runner, which holds one loaded file at a time. After a crash or a hang it is of no further use."""

    def __init__(self, connection: Connection, where: str, timeout: float, time_gpu_kernels: bool = False) -> None:
        self._connection = connection
        self._title = f"Arm NN on {where}"
        self._timeout = math.ceil(timeout)
        self._inputs: dict[str, TensorInfo] = {}
        self._outputs: dict[str, TensorInfo] = {}
        try:
            reply = self._request("starting", ["start", self._timeout, int(time_gpu_kernels)])
        except ArmnnError as error:
            raise DeviceError(error.message) from error
        self.description = describe_device(where, reply)
        self._title = self.description.title

    def load(
        self,
        data: Field,
        inputs: Mapping[str, int],
        outputs: Mapping[str, int],
        options: LoadOptions,
        describe: bool = False,
    ) -> Loading:
        """Deserialize, optimize and load a file with these binding ids. `describe` asks for the optimized network."""
        request: list[Field | str | int] = ["load", data, *self._option_fields(options), int(describe)]
        for side, bindings in (("in", inputs), ("out", outputs)):
            for name, binding_id in bindings.items():
                request += [side, name, binding_id]
        reply = self._request("loading", request)
        readings, (dot, *described) = list(map(int, reply[:4])), reply[4:]
        infos = list(map(_tensor_info, described))
        self._inputs = dict(zip(inputs, infos[: len(inputs)], strict=True))
        self._outputs = dict(zip(outputs, infos[len(inputs) :], strict=True))
        return Loading([Interval(*readings[:2]), Interval(*readings[2:])], dot.decode(errors="replace"))

    def infer(self, feeds: Mapping[str, Array]) -> Inference:
        """Run the loaded file once, on the stored values of its inputs."""
        for name, info in self._inputs.items():
            if feeds[name].dtype != info.dtype.numpy:
                message = f"{self._title} takes the input {name!r} for {info.dtype.name}, but it is {feeds[name].dtype}"
                raise ArmnnError(Failure.REFUSED, message)
        start, end, *results = self._request("running", ["infer", *(feeds[name].tobytes() for name in self._inputs)])
        outputs = dict(zip(self._outputs, map(_values, results, self._outputs.values()), strict=True))
        return Inference(outputs, Interval(int(start), int(end)))

    def start_profiler(self) -> None:
        """Have Arm NN's profiler record the next inferences."""
        self._request("profiling", ["start profiler"])

    def profile(self) -> str:
        """Stop the profiler, and return what it prints."""
        (events,) = self._request("profiling", ["profile"])
        return events.decode(errors="replace")

    def peak_bytes(self) -> int | None:
        """The most memory that the runner has held so far, or None on a system that does not tell."""
        (status,) = self._request("profiling", ["memory"])
        found = re.search(rb"^VmHWM:\s*(\d+) kB", status, re.MULTILINE)
        return 1024 * int(found[1]) if found else None

    def unload(self) -> None:
        """Free the loaded file, which is when a damaged heap often shows."""
        self._request("unloading", ["unload"])

    def _option_fields(self, options: LoadOptions) -> list[str | int]:
        for flag, is_set, since in (
            ("--fast-math", options.fast_math, _FAST_MATH_SINCE),
            ("--threads", options.threads, _THREADS_SINCE),
        ):
            if is_set and self.description.release < since:
                raise UsageError(f"{flag} needs Arm NN {since} or later, but this is {self._title}")
        return [" ".join(options.backends), int(options.fast_math), int(options.fp16_turbo), options.threads or 0]

    def _request(self, activity: str, parts: Sequence[Field | str | int]) -> list[bytes]:
        request = [str(part).encode(errors="replace") if isinstance(part, str | int) else part for part in parts]
        size = sum(map(len, request)) + sum(info.nbytes for info in self._outputs.values())
        seconds = self._timeout + _GRACE_SECONDS + size / _SLOWEST_LINK
        try:
            status, log, *reply = self._connection.exchange(request, seconds)
        except ConnectionEndedError as ended:
            raise self._explain(ended, activity) from None
        if status != b"ok":
            reasons = summarize_log(log.decode(errors="replace"))
            raise ArmnnError(Failure.REFUSED, f"{self._title} refused the file while {activity}: {reasons}")
        return reply

    def _explain(self, ended: ConnectionEndedError, activity: str) -> ArmnnError | DeviceError:
        """Tell a crash or a hang of Arm NN from a lost connection."""
        signal = None if ended.status is None else ended.status - SIGNAL_BASE
        last_words = summarize_log(ended.log)
        log = f": {last_words}" if last_words else ""
        if signal == _SIGALRM:
            limit = f"it was stopped after --device-timeout {self._timeout} seconds"
            return ArmnnError(Failure.HUNG, f"{self._title} hung while {activity}: {limit}")
        if signal is not None and signal in _SIGNALS:
            return ArmnnError(Failure.CRASHED, f"{self._title} crashed with {_SIGNALS[signal]} while {activity}{log}")
        if ended.timed_out:
            return DeviceError(f"{self._title} stopped answering while {activity}, and --device-timeout ran out")
        if signal == _SIGKILL:
            return DeviceError(f"{self._title} was killed while {activity}, as happens when memory runs out")
        return DeviceError(f"the connection to {self._title} was lost while {activity}{log}")


def summarize_log(log: str) -> str:
    """The last distinct lines of what a program printed, as one line."""
    lines = dict.fromkeys(" ".join(line.split()) for line in log.splitlines() if line.strip())
    # QEMU's own line about a crash only repeats the signal.
    lines = {line: None for line in lines if not line.startswith("qemu: uncaught")}
    text = "; ".join(line.rstrip(".") for line in list(lines)[-_LOG_LINES:])
    return text if len(text) <= _LONGEST_LOG else f"...{text[-_LONGEST_LOG:]}"


def _tensor_info(described: bytes) -> TensorInfo:
    name, *sizes = described.decode().split()
    return TensorInfo(map(int, sizes), _TYPES[name])


def _values(data: bytes, info: TensorInfo) -> Array:
    if info.dtype is DataType.Boolean:
        # CpuAcc and GpuAcc store true as 255.
        return np.frombuffer(data, np.uint8).astype(bool).reshape(info.shape)
    return np.frombuffer(data, info.dtype.numpy).reshape(info.shape).copy()

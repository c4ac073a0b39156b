"""The client of native/runner.cpp: loads a file on the real Arm NN, and runs it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from armconv.armnn.device.compatibility import check_load_options
from armconv.armnn.device.connection import SIGNAL_BASE, Connection, ConnectionEndedError, Field
from armconv.armnn.device.description import describe_device
from armconv.armnn.device.options import LoadOptions
from armconv.armnn.device.process_memory import peak_bytes_in
from armconv.base.errors import DeviceError, MismatchError, UsageError
from armconv.base.frozen import frozen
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
# Without a session, a runner ends after this long without a request.
IDLE_SECONDS = 3600
# Of armconv_status in native/loader/armconv.h. Any other failure is a refusal.
_BAD_ARGUMENT = 1
_DEVICE_ERROR = 3
# By the names that Arm NN gives them.
TYPES = {dtype.name: dtype for dtype in DataType} | {"QSymm16": DataType.QSymmS16}
_CRASH_AT_START = (
    "\nGpuAcc does that with a faulty OpenCL driver. Without a Mali, remove it: on Debian, install armnn-latest-cpu "
    "and armnn-latest-ref in place of armnn-latest-all."
)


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


@frozen
class GpuSettings:
    """What Arm NN takes for the GPU when it starts."""

    time_kernels: bool = False
    # Arm NN's TuningLevel. From 1 to 3, the GPU tunes each kernel that it runs.
    tuning_level: int = 0
    # The contents of a tuning file, in place of what the device keeps.
    tuning: bytes | None = None


class Installation(NamedTuple):
    """What a machine has, beside the backends that work."""

    # How far the search for a GPU came, as native/loader/machine.hpp words it.
    opencl: str
    # Whether GpuAcc's file is there.
    has_gpu_backend: bool
    pointer_bits: int


def binding_ids(bound: Sequence[Layer]) -> dict[str, int]:
    """The ids of Input or Output layers, by name."""
    return {layer.name: layer.binding_id for layer in bound}


class Runner:
    """A started runner, which holds one loaded file at a time. After a crash or a hang it is of no further use."""

    def __init__(self, connection: Connection, where: str, timeout: float, gpu: GpuSettings | None = None) -> None:
        self._connection = connection
        self._title = f"Arm NN on {where}"
        self._timeout = math.ceil(timeout)
        self._inputs: dict[str, TensorInfo] = {}
        self._outputs: dict[str, TensorInfo] = {}
        gpu = gpu or GpuSettings()
        start: list[Field | str | int] = ["start", self._timeout, IDLE_SECONDS, int(gpu.time_kernels), gpu.tuning_level]
        try:
            (facts,) = self.request("starting", start if gpu.tuning is None else [*start, gpu.tuning])
        except ArmnnError as error:
            raise DeviceError(error.message + (_CRASH_AT_START if error.failure is Failure.CRASHED else "")) from error
        self.description = describe_device(where, facts)
        self._title = self.description.title

    @property
    def is_running(self) -> bool:
        """Whether it can still answer, as far as is known."""
        return self._connection.is_open

    def load(
        self,
        data: Field,
        inputs: Mapping[str, int],
        outputs: Mapping[str, int],
        options: LoadOptions,
        describe: bool = False,
    ) -> Loading:
        """Deserialize, optimize and load a file with these binding ids. `describe` asks for the optimized network."""
        check_load_options(options, self.description)
        settings = [int(options.fast_math), int(options.fp16_turbo), options.threads or 0, int(describe)]
        reply = self.request("loading", ["load", data, ",".join(options.backends), *settings])
        readings, (dot, input_count, *described) = list(map(int, reply[:4])), reply[4:]
        self._inputs = _tensor_infos(described[: int(input_count)], inputs)
        self._outputs = _tensor_infos(described[int(input_count) :], outputs)
        return Loading([Interval(*readings[:2]), Interval(*readings[2:])], dot.decode(errors="replace"))

    def infer(self, feeds: Mapping[str, Array]) -> Inference:
        """Run the loaded file once, on the stored values of its inputs."""
        for name, info in self._inputs.items():
            if feeds[name].dtype != info.dtype.numpy:
                message = f"{self._title} takes the input {name!r} for {info.dtype.name}, but it is {feeds[name].dtype}"
                raise ArmnnError(Failure.REFUSED, message)
        values = [feeds[name].tobytes() for name in self._inputs]
        size = sum(info.nbytes for info in self._outputs.values())
        start, end, *results = self.request("running", ["infer", *values], size)
        outputs = dict(zip(self._outputs, map(_values, results, self._outputs.values()), strict=True))
        return Inference(outputs, Interval(int(start), int(end)))

    def start_profiler(self) -> None:
        """Have Arm NN's profiler record the next inferences."""
        self.request("profiling", ["start profiler"])

    def profile(self) -> str:
        """Stop the profiler, and return what it prints."""
        (events,) = self.request("profiling", ["profile"])
        return events.decode(errors="replace")

    def peak_bytes(self) -> int | None:
        """The most memory that the runner has held so far, or None on a system that does not tell."""
        status, smaps = self.request("profiling", ["memory"])
        return peak_bytes_in(status.decode(errors="replace"), smaps.decode(errors="replace"))

    def unload(self) -> None:
        """Free the loaded file, which is when a damaged heap often shows."""
        self.request("unloading", ["unload"])

    def installation(self) -> Installation:
        """Ask what is installed. This looks for a GPU as Arm NN does, even without GpuAcc."""
        opencl, has_gpu_backend, pointer_bits = self.request("looking for a GPU", ["installation"])
        return Installation(opencl.decode(), has_gpu_backend == b"true", int(pointer_bits))

    def finish_gpu_tuning(self) -> bytes:
        """The tuning file for the kernels that have run. After this, the runner is of no further use."""
        (tuning,) = self.request("tuning", ["finish gpu tuning"])
        return tuning

    def keep_tuning(self, data: Field, options: str, gpu_tuning: bytes) -> str:
        """Store what was tuned for a file where its sessions look, and return that folder of the device."""
        (folder,) = self.request("tuning", ["keep tuning", data, options, gpu_tuning])
        return folder.decode(errors="replace")

    def request(self, activity: str, parts: Sequence[Field | str | int], reply_bytes: int = 0) -> list[bytes]:
        """Send one of native/runner.cpp's requests, and return its reply, which may take as long as `reply_bytes`."""
        if not self.is_running:
            raise DeviceError(f"{self._title} has ended, after an earlier failure or an interrupt")
        request = [str(part).encode(errors="replace") if isinstance(part, str | int) else part for part in parts]
        size = sum(map(len, request)) + reply_bytes
        seconds = self._timeout + _GRACE_SECONDS + size / _SLOWEST_LINK
        try:
            status, log, *reply = self._connection.exchange(request, seconds)
        except ConnectionEndedError as ended:
            raise self._explain(ended, activity) from None
        raise_for_status(int(status), log, self._title, activity)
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


def raise_for_status(status: int, log: bytes, title: str, activity: str) -> None:
    """Raise the error that an armconv_status stands for, if any. `title` is such as "Arm NN on the emulator"."""
    if not status:
        return
    reasons = summarize_log(log.decode(errors="replace"))
    if status == _BAD_ARGUMENT:
        raise UsageError(reasons)
    if status == _DEVICE_ERROR:
        raise DeviceError(f"{title}: {reasons}")
    raise ArmnnError(Failure.REFUSED, f"{title} refused the file while {activity}: {reasons}")


def summarize_log(log: str) -> str:
    """The last distinct lines of what a program printed, as one line."""
    lines = dict.fromkeys(" ".join(line.split()) for line in log.splitlines() if line.strip())
    # QEMU's own line about a crash only repeats the signal.
    lines = {line: None for line in lines if not line.startswith("qemu: uncaught")}
    text = "; ".join(line.rstrip(".") for line in list(lines)[-_LOG_LINES:])
    return text if len(text) <= _LONGEST_LOG else f"...{text[-_LONGEST_LOG:]}"


def _tensor_infos(described: Sequence[bytes], ids: Mapping[str, int]) -> dict[str, TensorInfo]:
    """By name, in the runner's order."""
    names = {binding_id: name for name, binding_id in ids.items()}
    rows = (each.decode().split() for each in described)
    return {names[int(binding_id)]: TensorInfo(map(int, sizes), TYPES[dtype]) for binding_id, dtype, *sizes in rows}


def _values(data: bytes, info: TensorInfo) -> Array:
    if info.dtype is DataType.Boolean:
        # CpuAcc and GpuAcc store true as 255.
        return np.frombuffer(data, np.uint8).astype(bool).reshape(info.shape)
    return np.frombuffer(data, info.dtype.numpy).reshape(info.shape).copy()

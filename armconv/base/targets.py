"""The formats that a model can come from, and the Arm NN releases and backends that it can be written for."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from armconv.base.errors import UsageError

if TYPE_CHECKING:
    from armconv.ir.graph import Kind

# Names are YY.MM, so comparing them as text orders them in time.
RELEASES = (
    "20.08", "20.11", "21.02", "21.05", "21.08", "21.11", "22.02", "22.05", "22.08", "22.11", "23.02",
    "23.05", "23.08", "23.11", "24.02", "24.05", "24.08", "24.11", "25.02", "25.11", "26.01", "26.07",
)  # fmt: skip
DEFAULT_RELEASE = "23.08"
# The releases from which on a file is written in another way.
OUTPUTS_BY_SLOT_SINCE = "21.05"
NEW_DEPTHWISE_LAYOUT_SINCE = "21.08"
WEIGHTS_AS_INPUTS_SINCE = "22.08"
# The first release with a Log and a Sin.
LOG_AND_SIN_SINCE = "21.08"
# The first release with a Gelu activation.
GELU_SINCE = "23.11"
# A tensor in a .armnn file has no more axes than this.
MAX_FILE_RANK = 5
# The most entries to choose from, or to list. The layers for that count in float32, and need room above a position.
MAX_LISTED = 2**22
BACKENDS = ("CpuRef", "CpuAcc", "GpuAcc")
# The architectures that --cpu takes. CpuAcc has float16 kernels only from the second on.
CPUS = ("armv8.0", "armv8.2")
SOURCE_FORMATS = ("tflite", "onnx", "caffe", "tensorflow", "armnn")


class Platform(NamedTuple):
    """One backend, in every release from `oldest` to `newest`, on a processor of at least the architecture `cpu`."""

    backend: str
    oldest: str
    newest: str = RELEASES[-1]
    cpu: str | None = None

    @staticmethod
    def exactly(backend: str, release: str, cpu: str | None = None) -> Platform:
        """The backend in one release."""
        return Platform(backend, release, release, cpu)

    @property
    def cpu_has_float16(self) -> bool:
        """Whether the processor, and the Compute Library's build for it, are known to have float16 kernels."""
        return self.cpu == "armv8.2"

    def overlaps(self, since: str, until: str | None) -> bool:
        """Whether it has a release from `since` on and, unless that is None, before `until`."""
        return since <= self.newest and (until is None or self.oldest < until)


@dataclass(frozen=True)
class Target:
    """The oldest release that must load a file and, if one is named, the backend that must run all of it."""

    release: str = DEFAULT_RELEASE
    backend: str | None = None
    # The processor's architecture, if the user states it.
    cpu: str | None = None

    def __post_init__(self) -> None:
        if self.release not in RELEASES:
            raise UsageError(f"{self.release!r} is not an Arm NN release; choose from {', '.join(RELEASES)}")
        if self.backend not in (None, *BACKENDS):
            raise UsageError(f"{self.backend!r} is not an Arm NN backend; choose from {', '.join(BACKENDS)}")
        if self.cpu not in (None, *CPUS):
            raise UsageError(f"{self.cpu!r} is not a processor's architecture; choose from {', '.join(CPUS)}")

    def __str__(self) -> str:
        return f"{self.backend} of Arm NN {self.release}" if self.backend else f"Arm NN {self.release}"

    @cached_property
    def platforms(self) -> tuple[Platform, ...]:
        """Where the file must be right: on every backend, as an application falls back to the next in silence.

        A backend that is not served may take any layer that the newest processor lets it run.
        """
        return tuple(
            Platform(backend, self.release, cpu=self.cpu if self.serves(backend) else CPUS[-1]) for backend in BACKENDS
        )

    def serves(self, backend: str) -> bool:
        """Whether a layer that this backend turns down should be replaced. CpuRef is every application's fallback."""
        return self.backend in (None, backend) or backend == "CpuRef"

    def has(self, kind: type[Kind]) -> bool:
        """Whether the oldest release reads this kind of layer."""
        return kind.since is not None and not self.before(kind.since)

    def before(self, release: str) -> bool:
        """Whether the oldest release is older than this one."""
        return self.release < release

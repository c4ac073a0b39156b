"""The formats that a model can come from, and the Arm NN releases and backends that it can be written for."""

from __future__ import annotations

from dataclasses import dataclass

from armconv.errors import UsageError

# Names are YY.MM, so comparing them as text orders them in time.
RELEASES = (
    "20.08", "20.11", "21.02", "21.05", "21.08", "21.11", "22.02", "22.05", "22.08", "22.11", "23.02",
    "23.05", "23.08", "23.11", "24.02", "24.05", "24.08", "24.11", "25.02", "25.11", "26.01", "26.07",
)  # fmt: skip
DEFAULT_RELEASE = "23.08"
BACKENDS = ("CpuRef", "CpuAcc", "GpuAcc")
SOURCE_FORMATS = ("tflite", "onnx", "caffe", "tensorflow", "armnn")


@dataclass(frozen=True)
class Target:
    """The oldest release that must load a file and, if one is named, the backend that must run all of it."""

    release: str = DEFAULT_RELEASE
    backend: str | None = None

    def __post_init__(self) -> None:
        if self.release not in RELEASES:
            raise UsageError(f"{self.release!r} is not an Arm NN release; choose from {', '.join(RELEASES)}")
        if self.backend not in (None, *BACKENDS):
            raise UsageError(f"{self.backend!r} is not an Arm NN backend; choose from {', '.join(BACKENDS)}")

    @property
    def backends(self) -> tuple[str, ...]:
        """Those that rewrites aim at. CpuRef is always among them, as it is every application's fallback."""
        return tuple(dict.fromkeys(("CpuRef", self.backend or "CpuAcc")))

    def before(self, release: str) -> bool:
        return self.release < release

"""What `tune` takes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY

from armconv.armnn.device.options import DeviceOptions
from armconv.base.errors import UsageError
from armconv.base.files import PathLike
from armconv.base.options.declaring import arguments
from armconv.base.options.groups import SampleOptions
from armconv.base.options.values import Choice, Switch
from armconv.base.progress import silent

# Each one's position is Arm NN's TuningLevel.
GPU_TUNER_LEVELS = ("off", "rapid", "normal", "exhaustive")


@arguments
class TuneRequest(SampleOptions, DeviceOptions):
    """The arguments of `tune`."""

    file: PathLike
    _: KW_ONLY
    gpu_tuner: Choice[str] = Choice(GPU_TUNER_LEVELS, "How long the GPU's own tuner searches.", default="normal")
    keep_float32: Switch = Switch("Do not try --fp16-turbo.")
    progress: Callable[[str], None] = silent

    def __post_init__(self) -> None:
        if self.on is None:
            raise UsageError("tune measures on the real Arm NN; add --on local, --on ssh://HOST or --on emulator")
        super().__post_init__()
        if self.fp16_turbo:
            self.refuse(["keep_float32"], "with --fp16-turbo")

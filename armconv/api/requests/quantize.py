"""What `quantize` takes."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import TYPE_CHECKING

from armconv.base.errors import UsageError
from armconv.base.files import PathLike
from armconv.base.options.declaring import arguments
from armconv.base.options.groups import (
    WEIGHTS_ONLY,
    BindingOptions,
    CostOptions,
    PictureOptions,
    QuantizerOptions,
    SampleOptions,
    SamplingOptions,
    SourceOptions,
    TargetOptions,
)
from armconv.base.options.values import Files, Tensors
from armconv.base.progress import Progress, silent

if TYPE_CHECKING:
    from armconv.accuracy.tasks.scores import Metric
    from armconv.api.sources.opening import ModelLike


@arguments
class QuantizeRequest(QuantizerOptions, SamplingOptions, SourceOptions, BindingOptions, TargetOptions, CostOptions):
    """The arguments of `quantize`."""

    source: ModelLike
    output: PathLike | None = None
    _: KW_ONLY
    calibration: Tensors = Tensors(SampleOptions.declared()["inputs"].help)
    test_inputs: Tensors = Tensors(
        "Other samples, which serve only the report. Without them, some are held out for it.", flag="--test-input"
    )
    labels: Files = Files(
        "For a classifier's accuracy: a CSV of files and classes, a list of the classes, or a folder for each.",
        metavar="PATH",
    )
    metric: Metric | None = None
    progress: Progress = silent

    def __post_init__(self) -> None:
        super().__post_init__()
        self.refuse_idle_aim()
        if self.metric is not None and not callable(self.metric):
            raise UsageError(f"metric is {self.metric!r:.200}, but takes a function")
        if self.task not in (None, "classification"):
            self.refuse(["labels"], f"with --task {self.task}: they are for classification")
        if not self.calibration and not self.test_inputs:
            self.refuse(["labels"], "without --calibration or --test-input")
            if self.metric:
                raise UsageError("metric would have no effect without calibration or test_inputs")
        if self.calibration:
            if self.fixed_ranges:
                raise UsageError("--fixed-ranges is for when there are no samples; pass it or --calibration, not both")
            return
        if self.scheme != WEIGHTS_ONLY and self.ranges is None and not self.fixed_ranges:
            raise UsageError(
                "quantizing needs the range of each tensor: pass --calibration with some typical inputs (32 will do), "
                "or --ranges with a file of ranges. --fixed-ranges guesses them, as Arm NN's old quantizer did, "
                f"and --scheme {WEIGHTS_ONLY} needs none"
            )
        for_pictures = () if self.embed_preprocessing else PictureOptions.declared()
        for_samples = () if self.test_inputs else ("seed", *for_pictures)
        self.refuse(["samples", "method", "min_snr", *for_samples], "without --calibration")

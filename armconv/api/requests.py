"""What each public function takes: its arguments, its own options, and the groups that it shares with others.

The function's signature, the command's flags and a manifest's keys all follow from these classes.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY
from typing import TYPE_CHECKING, ParamSpec, TypeVar, cast

from armconv.armnn.device.options import DeviceOptions, LoadOptions
from armconv.base.errors import UsageError
from armconv.base.files import PathLike
from armconv.base.options.declaring import Options, arguments, option_group
from armconv.base.options.groups import (
    WEIGHTS_ONLY,
    BindingOptions,
    CompileOptions,
    GoalOptions,
    PictureOptions,
    QuantizerOptions,
    ReadingOptions,
    SampleOptions,
    SamplingOptions,
    SourceOptions,
    TargetOptions,
)
from armconv.base.options.values import Choice, Count, File, Seconds, Switch, Tensors, Tolerance
from armconv.base.progress import Progress, silent

if TYPE_CHECKING:
    from armconv.api.sources.opening import ModelLike

Arguments = ParamSpec("Arguments")
Request = TypeVar("Request", bound=Options)
Result = TypeVar("Result")


def takes(
    request: Callable[Arguments, Request],
) -> Callable[[Callable[[Request], Result]], Callable[Arguments, Result]]:
    """Turn a function of a request into one that takes the request's fields, for type checkers and `help` too."""
    options = cast(type[Options], request).declared()
    signature = inspect.signature(request)
    parameters = [
        inspect.Parameter(name, each.kind, default=options[name].default if name in options else each.default)
        for name, each in signature.parameters.items()
    ]

    def decorate(function: Callable[[Request], Result]) -> Callable[Arguments, Result]:
        @functools.wraps(function, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
        def call(*values: Arguments.args, **keywords: Arguments.kwargs) -> Result:
            return function(request(*values, **keywords))

        returned = function.__annotations__["return"]
        call.__annotations__ = {"return": returned}
        vars(call)["__signature__"] = inspect.Signature(parameters, return_annotation=returned)
        return call

    return decorate


@option_group
class ConversionOptions(ReadingOptions, GoalOptions, DeviceOptions):
    """The options that `convert`, `batch` and a manifest share."""

    check: Switch = Switch("Read the file back, run it and compare.", default=True)
    verify: Switch = Switch("Also compare with the source's own framework.")


@arguments
class ConvertRequest(SourceOptions, ConversionOptions):
    """The arguments of `convert`."""

    source: ModelLike
    output: PathLike | None = None
    _: KW_ONLY
    progress: Callable[[str], None] = silent


@arguments
class BatchRequest(ConversionOptions):
    """The arguments of `batch`."""

    paths: PathLike | Sequence[PathLike]
    output: PathLike
    _: KW_ONLY
    manifest: File = File("Options for single models.", metavar="FILE.toml")
    jobs: Count[int | None] = Count("Models at a time. By default, one a core.", short_flag="-j")
    timeout: Seconds = Seconds("For each model.")
    junit: File = File("Write the results for CI.", metavar="OUT.xml")
    report: File = File("Write the results as one page.", metavar="OUT.html")
    progress: Progress = silent

    def __post_init__(self) -> None:
        """Leave the rules between options to each model's own request, as a manifest may add to these."""


@arguments
class VerifyRequest(SampleOptions, SourceOptions, BindingOptions, DeviceOptions):
    """The arguments of `verify`."""

    source: ModelLike
    file: ModelLike
    _: KW_ONLY
    rtol: Tolerance = Tolerance("Instead of the default limits: |error| <= A + R * |expected|.", metavar="R")
    atol: Tolerance = Tolerance("See --rtol. In real values, for quantized outputs too.", metavar="A")
    report: File = File("Write a page with the verdict and a plot.", metavar="OUT.html")
    junit: File = File("Write the result for a CI server.", metavar="OUT.xml")
    save_case: File = File(
        "Write inputs and expected outputs. With --on, also the smallest file that fails there.", metavar="DIR"
    )
    actual: Tensors = Tensors("Also compare the outputs that a device returned for the same inputs. Repeatable.")
    progress: Callable[[str], None] = silent

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.on and self.actual:
            raise UsageError("--actual brings a device's outputs, and --on fetches them; give one of the two")


@arguments
class QuantizeRequest(QuantizerOptions, SamplingOptions, SourceOptions, BindingOptions, TargetOptions):
    """The arguments of `quantize`."""

    source: ModelLike
    output: PathLike
    _: KW_ONLY
    calibration: Tensors = Tensors(SampleOptions.declared()["inputs"].help)
    progress: Progress = silent

    def __post_init__(self) -> None:
        super().__post_init__()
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
        self.refuse(["samples", "seed", "method", "min_snr", *for_pictures], "without --calibration")


@arguments
class InspectRequest(SourceOptions, GoalOptions):
    """The arguments of `inspect`."""

    model: ModelLike
    _: KW_ONLY
    dot: File = File("Draw the graph, for Graphviz.", metavar="OUT.dot")


@arguments
class ProfileRequest(SampleOptions, SourceOptions, GoalOptions, DeviceOptions):
    """The arguments of `profile`."""

    model: ModelLike
    _: KW_ONLY
    trace: File = File("Write a Chrome trace, which Perfetto opens.", metavar="OUT.json")


@arguments
class StarterRequest(LoadOptions, SampleOptions):
    """The arguments of `starter`."""

    file: ModelLike
    output: PathLike

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.samples != 1:
            self.refuse(["samples"], "here, as the self-test has one sample")


@arguments
class LoadRequest(SourceOptions):
    """The arguments of `load`."""

    path: ModelLike


# Three functions also take an option by position, and so list it again. Their models must come before it, which the
# fields of a dataclass's last base do.
@arguments
class _Model:
    model: ModelLike


@arguments
class _Network:
    network: ModelLike


@arguments
class _NetworkAndPath(_Network):
    path: PathLike


@arguments
class CheckRequest(GoalOptions, SourceOptions, _Model):
    """The arguments of `check`."""

    backend: Choice[str | None] = vars(TargetOptions)["backend"]


@arguments
class RunRequest(SampleOptions, SourceOptions, DeviceOptions, _Network):
    """The arguments of `run`."""

    inputs: Tensors = vars(SampleOptions)["inputs"]
    _: KW_ONLY
    save: File = File("Write the outputs, by name, as they are stored.", metavar="OUT.npz")


@arguments
class SaveRequest(CompileOptions, SourceOptions, _NetworkAndPath):
    """The arguments of `save`."""

    target: Choice[str] = vars(TargetOptions)["target"]
    _: KW_ONLY
    optimize: Switch = Switch("Also make the rewrites that Arm NN does not need.")
    check: Switch = vars(ConversionOptions)["check"]

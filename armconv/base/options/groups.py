"""The options that several commands share. Those for a device are in `armnn/device/options.py`."""

from __future__ import annotations

from armconv.base.errors import UsageError
from armconv.base.options.declaring import Options, option_group
from armconv.base.options.values import (
    CallArguments,
    ChannelNumbers,
    Choice,
    Constants,
    Count,
    File,
    FileOrRanges,
    Files,
    FrameSize,
    Names,
    NewNames,
    Number,
    OutputsByInput,
    Ranges,
    Shapes,
    Sizes,
    Switch,
    Tensors,
    Text,
)
from armconv.base.targets import BACKENDS, CPUS, DEFAULT_RELEASE, MAX_LISTED, RELEASES, SOURCE_FORMATS, Target

# Earlier releases hold weights in other ways, and the other forms of products were not measured on them.
PRODUCT_FORMS_SINCE = "23.08"
MAX_LENGTH = 1 << 22
MAX_SAMPLES = 1_000_000
MAX_CACHE_LENGTH = 131_072
WEIGHTS_ONLY = "int8-weights"
QUANTIZATION_SCHEMES = ("int8", "uint8", "int16", WEIGHTS_ONLY)
TASKS = ("classification", "embedding", "detection", "segmentation", "tokens")


@option_group
class ShapeOptions(Options):
    """Where a source model starts and ends, and its sizes there. A file's inputs and outputs show these."""

    input_shapes: Shapes = Shapes("An input's shape, as in data=1,3,224,224. Repeatable.", flag="--input-shape")
    dims: Sizes = Sizes("A named dynamic dimension. Repeatable.", flag="--dim")
    input_names: Names = Names("Start here. Repeatable.", flag="--input-name", metavar="TENSOR")
    output_names: Names = Names("End here. Repeatable.", flag="--output-name", metavar="TENSOR")
    max_detections: Count[int | None] = Count(
        "Give outputs whose size depends on the data room for K entries, and add the output num_detections.",
        metavar="K",
        most=MAX_LISTED,
    )


@option_group
class GraphOptions(ShapeOptions):
    """Which network a source model gives. A file records each of these."""

    max_length: Count[int | None] = Count(
        "Give a length that depends on the data, as that of speech does, room for N, and add the output needed_length.",
        metavar="N",
        most=MAX_LENGTH,
    )
    signature: Text = Text(
        "The signature of a TFLite model or a SavedModel, or encoder for that of a model of Transformers.",
        metavar="KEY",
    )
    cache_length: Count[int | None] = Count(
        "Give a decoder's growing cache room for N tokens, and record it as state.", least=2, most=MAX_CACHE_LENGTH
    )
    step_tokens: Count[int] = Count("With --cache-length: room for this many tokens in one call.", default=1)
    expose_state: Switch = Switch("TFLite: make state that lives across calls inputs and outputs.")
    legacy_bindings: Switch = Switch("Use the binding ids and names that ArmnnConverter gave.", flag="")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.cache_length is None:
            self.refuse(["step_tokens"], "without --cache-length")
        elif self.step_tokens > self.cache_length:
            raise UsageError(f"--step-tokens {self.step_tokens} do not fit a --cache-length of {self.cache_length}")


@option_group
class ReadingOptions(GraphOptions):
    """How a model is read. Many models can share these."""

    format: Choice[str | None] = Choice(SOURCE_FORMATS, "If the file itself does not tell.")
    input_values: Constants = Constants(
        "Fix an input as a constant, as in scale=2 or sizes=1,3,64,64. Repeatable.", flag="--input-value"
    )
    plugins: Files = Files(
        "Run this Python file, which defines custom operators. Repeatable.", flag="--plugin", metavar="FILE.py"
    )


@option_group
class SourceOptions(ReadingOptions):
    """How one model is read."""

    weights: File = File("Caffe: the .caffemodel file.", flag="")
    example_inputs: CallArguments = CallArguments("For a torch.nn.Module: what to call it with.", flag="")


@option_group
class RangeOptions(Options):
    """What the inputs lie between. Random samples keep to that, and a conversion relies on it."""

    input_ranges: Ranges = Ranges("The real values that an input lies between. Repeatable.", flag="--input-range")


@option_group
class PictureOptions(Options):
    """How a picture becomes a model's input: (pixel - mean) / std, with pixels from 0 to 255."""

    mean: ChannelNumbers = ChannelNumbers("Pictures: subtracted from pixels of 0-255.", metavar="M[,M,M]")
    std: ChannelNumbers = ChannelNumbers("Pictures: what pixels are then divided by.", metavar="S[,S,S]")
    bgr: Switch = Switch("Pictures: blue first, as Caffe and OpenCV have it.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if min(self.std, default=1) <= 0:
            raise UsageError("--mean takes finite numbers, and --std positive ones")
        if self.mean and self.std and max(self.mean + self.std) < 1:
            mean = ",".join(f"{number * 255:g}" for number in self.mean)
            std = ",".join(f"{number * 255:g}" for number in self.std)
            raise UsageError(f"--mean and --std are for pixels from 0 to 255, not 0 to 1: --mean {mean} --std {std}")


@option_group
class BindingOptions(PictureOptions, RangeOptions):
    """How a file's inputs and outputs differ from its source's."""

    rename: NewNames = NewNames("Rename an input or output. Repeatable.")
    state: OutputsByInput = OutputsByInput("Record that this output is the next call's input. Repeatable.")
    embed_preprocessing: Switch = Switch(
        "Take pictures as uint8 NHWC frames, and apply --mean, --std and --bgr in the file."
    )
    frame_order: Choice[str | None] = Choice(("rgb", "bgr"), "By default rgb. OpenCV's frames are bgr.")
    frame_size: FrameSize = FrameSize("Take frames of this size, and resize them.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.embed_preprocessing:
            # Samples have a use of their own for the picture options.
            for_pictures = () if isinstance(self, SamplingOptions) else PictureOptions.declared()
            self.refuse(["frame_order", "frame_size", *for_pictures], "without --embed-preprocessing")


@option_group
class SamplingOptions(PictureOptions, RangeOptions):
    """How samples are read or drawn."""

    samples: Count[int | None] = Count("How many random samples, or of yours at most.", most=MAX_SAMPLES)
    seed: Count[int] = Count("The seed of the random inputs.", least=0, default=0)


@option_group
class SampleOptions(SamplingOptions):
    """The inputs that a network is run on."""

    inputs: Tensors = Tensors(
        "Your own inputs: .npy, .npz, ONNX .pb, text, raw .bin, a picture, or a folder of them. Repeatable.",
        flag="--input",
    )


@option_group
class TargetOptions(Options):
    """The Arm NN that a file is for. A file records each of these."""

    target: Choice[str] = Choice(
        RELEASES,
        f"The oldest Arm NN release that must load the file, from {RELEASES[0]} on.",
        metavar="RELEASE",
        default=DEFAULT_RELEASE,
    )
    backend: Choice[str | None] = Choice(BACKENDS, "The backend that must run every layer, and to tune for.")
    cpu: Choice[str | None] = Choice(
        CPUS, "The device's processor. With armv8.2, and a Compute Library built for it, CpuAcc runs float16."
    )
    optimize_for: Choice[str] = Choice(
        ("speed", "memory"),
        "With memory, the forms that take the least on the device, even if slower.",
        default="speed",
    )

    def as_target(self) -> Target:
        """The release, the backend and the processor together."""
        return Target(self.target, self.backend, self.cpu)

    def refuse_idle_aim(self) -> None:
        """Raise UsageError if --optimize-for is set for a target whose products have only one form."""
        if self.backend == "CpuRef":
            self.refuse(["optimize_for"], "with --backend CpuRef, which makes no copies of weights")
        if self.as_target().before(PRODUCT_FORMS_SINCE):
            self.refuse(["optimize_for"], f"with a --target before {PRODUCT_FORMS_SINCE}")


@option_group
class CostOptions(Options):
    """The measurements that choices between equal forms go by."""

    costs: File = File("Choose by this table, from `armconv device calibrate`.", metavar="BOARD.json")


@option_group
class CompileOptions(TargetOptions, CostOptions):
    """How a network is rewritten for its target."""

    optimize: Switch = Switch("Without it, only the rewrites that Arm NN needs.", default=True)
    fp16: Switch = Switch("Store and compute in float16 where that is safe.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.optimize:
            self.refuse(["optimize_for", "costs"], "with --no-optimize")


@option_group
class TaskOptions(Options):
    """What the outputs are for, and how near to the source's they must stay. A file records each of these."""

    task: Choice[str | None] = Choice(TASKS, "What the outputs are for, where their structure does not settle it.")
    min_snr: Number = Number("Keep the worst layers float32 until each output has this.", metavar="DB")


@option_group
class AccuracyOptions(TaskOptions):
    """What must be left when `quantize` or --fp16 lowers the precision."""

    keep_float: Names = Names("A layer that stays float32. Repeatable.", metavar="NAME")


@option_group
class GoalOptions(CompileOptions, AccuracyOptions, BindingOptions):
    """All that decides a file once its source is parsed."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.fp16:
            self.refuse(AccuracyOptions.declared(), "without --fp16")


@option_group
class QuantizerOptions(AccuracyOptions):
    """How a float network is quantized."""

    scheme: Choice[str] = Choice(
        QUANTIZATION_SCHEMES, f"{WEIGHTS_ONLY} only stores the weights in 8 bits, and needs no samples.", default="int8"
    )
    method: Choice[str] = Choice(
        ("mse", "minmax", "percentile"),
        "How a range is drawn from the samples; mse is the least squared error.",
        default="mse",
    )
    ranges: FileOrRanges = FileOrRanges('JSON such as {"input": [0, 255]}.', metavar="FILE")
    fixed_ranges: Switch = Switch("Without samples: the old quantizer's guesses, mostly -15 to 15.")
    quantized_io: Switch = Switch("Quantize the inputs and outputs too.")
    quantized_input: Switch = Switch("Quantize the inputs too.")
    quantized_output: Switch = Switch("Quantize the outputs too.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.scheme == WEIGHTS_ONLY:
            for_activations = "method", "ranges", "fixed_ranges", "quantized_io", "quantized_input", "quantized_output"
            self.refuse(for_activations, f"with --scheme {WEIGHTS_ONLY}, which leaves every activation float")

    @property
    def quantizes_inputs(self) -> bool:
        """Whether the inputs are quantized too."""
        return self.quantized_io or self.quantized_input

    @property
    def quantizes_outputs(self) -> bool:
        """Whether the outputs are quantized too."""
        return self.quantized_io or self.quantized_output

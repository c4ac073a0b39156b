"""How a network was made from its source. A file keeps this, so that no flag is needed twice."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from armconv.base.frozen import frozen
from armconv.base.options.declaring import option_group
from armconv.base.options.groups import QUANTIZATION_SCHEMES, GraphOptions, TargetOptions, TaskOptions
from armconv.ir.graph.tensor_info import Array, DataType, Shape, TensorInfo

if TYPE_CHECKING:
    from armconv.ir.graph.network import Network

# A file that was neither quantized nor made float16 is "float32" or, if its source was one of those, "source".
PRECISIONS = ("float32", "source", "float16", *QUANTIZATION_SCHEMES)


@frozen
class Frame:
    """How an input's uint8 NHWC frame becomes the picture that the source takes."""

    # The shape of the source's input, with or without a batch axis.
    picture_shape: Shape
    channels_first: bool
    # As in `--mean`, `--std` and `--bgr`.
    mean: tuple[float, ...]
    std: tuple[float, ...]
    bgr: bool
    frame_is_bgr: bool
    # The source quantizes its picture, so a resized frame is rounded to 8 bits.
    stays_8_bit: bool

    @property
    def nhwc_shape(self) -> Shape:
        """The picture's batch, height, width and channels."""
        batch, first, second, third = (1, *self.picture_shape)[-4:]
        return (batch, second, third, first) if self.channels_first else (batch, first, second, third)


class Distribution(StrEnum):
    """What a random input is drawn from."""

    UNIFORM = "uniform"
    NORMAL = "normal"
    TRUNCATED_NORMAL = "truncated normal"


@frozen
class Draw:
    """The random numbers that an input takes in place of an operator of the source."""

    distribution: Distribution
    # A uniform distribution's lowest value and its excluded upper end, or a normal one's mean and standard deviation.
    parameters: tuple[float, float]
    # The operator's output. It is the input itself, or is computed from it.
    tensor: str


class RangeOrigin(StrEnum):
    """Why an input is taken to lie in a range."""

    # The user said so, with `--input-range`.
    STATED = "stated"
    # It indexes a table, and the source fails on other values.
    TABLE = "table"
    # It holds integers, and the file is exact for these.
    EXACT = "exact"
    # It counts tokens, and a decoder's cache has room for these.
    CACHE = "cache"


@frozen
class InputRange:
    """The real values of an input for which a file is right. Both ends are included."""

    low: float
    high: float
    origin: RangeOrigin

    def __str__(self) -> str:
        return f"from {self.low:.10g} to {self.high:.10g}"


@frozen
class State:
    """An input that takes what an output gave in the call before."""

    output: str
    # Its stored values in the first call: one for all elements, or one for each. Without any, it starts at real zero.
    initial: tuple[float, ...] = ()

    def initial_value(self, info: TensorInfo) -> Array:
        """What the input, which is `info`, holds in the first call."""
        values = np.array(self.initial or [info.quantization.offset], info.dtype.numpy)
        return np.broadcast_to(values, info.size).reshape(info.shape)


def whole_states(network: Network, states: Mapping[str, State]) -> dict[str, State]:
    """Those states whose input and output the network has. A cut or the optimizer may have dropped either."""
    inputs = {layer.name for layer in network.inputs}
    outputs = {layer.name for layer in network.outputs}
    return {name: state for name, state in states.items() if name in inputs and state.output in outputs}


def state_problem(network: Network, states: Mapping[str, State]) -> str | None:
    """Why these outputs of the network cannot be fed back to these inputs, if so."""
    inputs = {layer.name: layer.bound_info for layer in network.inputs}
    outputs = {layer.name: layer.bound_info for layer in network.outputs}
    taken = set()
    for name, state in whole_states(network, states).items():
        if state.output in taken:
            return f"the output {state.output!r} is the state of two inputs"
        if inputs[name] != outputs[state.output]:
            return f"the input {name!r} is {inputs[name]}, but the output {state.output!r} is {outputs[state.output]}"
        if len(state.initial) not in (0, 1, inputs[name].size):
            return f"the input {name!r} is {inputs[name]}, but has {len(state.initial)} initial values"
        taken.add(state.output)
    return None


class Processors(Protocol):
    """How a model's makers turn pictures and text into its inputs."""

    def picture_scaling(self) -> tuple[tuple[float, ...], tuple[float, ...], bool] | None:
        """The values of --mean, --std and --bgr, if the model states them."""

    def tokenize(self, text: str, length: int | None = None) -> Mapping[str, Array]:
        """The model's inputs for a text, by name: cut or padded to this many tokens, or else all of them."""


@frozen
class SourceIdentity:
    """Which model a network was read from, without saying where that is."""

    # Of its first file, without the folder.
    name: str
    format: str
    # Of all its files, one after the other.
    sha256: str


@option_group
class Provenance(TaskOptions, TargetOptions, GraphOptions):
    """Who made a network, from what and for what, with the options that were given for that."""

    # armconv's.
    version: str
    # None for a network that a program has built or may have changed.
    source: SourceIdentity | None = None
    # Of the plugins' files. They are only shown: no code is ever run because a file names it.
    plugin_names: tuple[str, ...] = ()
    # One of PRECISIONS.
    precision: str

    @property
    def is_quantized(self) -> bool:
        """Whether armconv's quantizer made it."""
        return self.precision in QUANTIZATION_SCHEMES


def own_precision(network: Network) -> str:
    """The precision of a network that armconv has not lowered: "source" if it has float16 or quantized tensors."""
    infos = (info for layer in network for info in layer.output_infos)
    return "source" if any(info.is_scaled or info.dtype is DataType.Float16 for info in infos) else "float32"


@frozen
class Record:
    """How a network was made, and how its bindings differ from its source's.

    Each mapping but `values` goes by the network's own names.
    """

    # None in a file from Arm NN's own tools, or from armconv up to 0.2.0.
    provenance: Provenance | None = None
    frames: Mapping[str, Frame] = field(default_factory=dict)
    draws: Mapping[str, Draw] = field(default_factory=dict)
    # The source's inputs that are constants here, as nested lists. None stands for a value too large to keep.
    values: Mapping[str, Any] = field(default_factory=dict)
    # The source's names for the bindings that were renamed.
    input_origins: Mapping[str, str] = field(default_factory=dict)
    output_origins: Mapping[str, str] = field(default_factory=dict)
    # Proofs rest on these, so set them with `lowering.value_ranges.assume_ranges`.
    ranges: Mapping[str, InputRange] = field(default_factory=dict)
    states: Mapping[str, State] = field(default_factory=dict)
    # Those that came with the source. A file does not keep them.
    processors: Processors | None = field(default=None, compare=False)

    @property
    def changes_bindings(self) -> bool:
        """Whether the inputs and outputs are other than the source's."""
        return any((self.frames, self.draws, self.values, self.input_origins, self.output_origins))

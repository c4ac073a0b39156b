"""What a file is compared with: a network on the reference runtime, or the source model on its own framework."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from armconv.accuracy.limits import Precision, float_precision
from armconv.accuracy.verification.checkpoints import Checkpoint, Location
from armconv.accuracy.verification.frameworks.base import Framework
from armconv.accuracy.verification.padded_outputs import LengthCheck, real_rows, with_padding_of, with_rows
from armconv.accuracy.verification.tracing import ReferenceValues
from armconv.base.errors import ConversionError
from armconv.frontend.samples import Feeds
from armconv.ir import layers
from armconv.ir.graph import Array, Layer, Network, Shape
from armconv.ir.runtime import Execution, decode
from armconv.parsers.cutting import needed_nodes
from armconv.parsers.padded_lengths import NEEDED_OUTPUT, SHAPE_SUFFIX
from armconv.parsers.padded_outputs import COUNT_OUTPUT
from armconv.parsers.source import Node, ParseOptions, SourceModel

# The framework is run once for each this many bytes of inner tensors, so that memory does not grow with depth.
WINDOW_BYTES = 256 << 20
_LONGEST_FRAMEWORK_MESSAGE = 600


class Reference:
    """A network on the reference runtime, as the side of a comparison that is taken to be right."""

    # What runs it, for messages.
    title = "armconv's reference runtime"

    def __init__(self, network: Network) -> None:
        self.network = network
        # By operator, where what runs it is known to depart from the format's definition.
        self.known_differences: Mapping[str, str] = {}
        # What the user should know of a comparison with it.
        self.warnings: list[str] = []

    def offers(self, layer: Layer) -> bool:
        """Whether it can give the tensor of this layer, and the layer's name means the same in the file."""
        return not layer.holds.is_intermediate

    def precision(self, layer: Layer) -> Precision:
        """How finely it computes this layer."""
        quantized = any(info.is_scaled for info in layer.output_infos)
        return Precision.QUANTIZED if quantized else float_precision(layer)

    def run(self, feeds: Feeds, checkpoints: Sequence[Checkpoint]) -> ReferenceValues:
        """Start on one sample, and return the function that gives its values at these checkpoints."""
        return _LazyExecution(self.network, feeds, checkpoints)


class ParsedGraphReference(Reference):
    """The graph that a file is being made from, whose quantized layers the file must follow to the step."""

    def offers(self, layer: Layer) -> bool:
        # Intermediate layers that no source operator made are skipped, but for the results of quantized layers:
        # compared as one, a run of those would amplify a step of rounding.
        return layer.source is not None or not layer.holds.is_intermediate or isinstance(layer.kind, layers.Quantize)

    def precision(self, layer: Layer) -> Precision:
        return float_precision(layer)


class _LazyExecution:
    """Runs a network only as far as it is asked, and frees each inner tensor once it has given it."""

    def __init__(self, network: Network, feeds: Feeds, checkpoints: Sequence[Checkpoint]) -> None:
        self._execution = Execution(network, feeds)
        self._remaining_layers = iter(self._execution)
        self._requests_left = Counter(point.original.layer for point in checkpoints)
        self._ready: dict[Layer, Array] = {}

    def __call__(self, point: Checkpoint) -> Array:
        location = point.original
        while location.layer not in self._ready:
            layer = next(self._remaining_layers)
            if layer in self._requests_left:
                self._ready[layer] = self._execution.values[Location(layer).slot]
        stored = self._ready[location.layer]
        self._requests_left[location.layer] -= 1
        if not self._requests_left[location.layer] and not point.is_output:
            del self._ready[location.layer]
        return location.to_source(decode(stored, location.info))


class FrameworkReference(Reference):
    """A source model on its own framework.

    `network` is the source as parsed, which says how the framework's tensors are bound and quantized.
    """

    def __init__(self, network: Network, model: SourceModel, options: ParseOptions, framework: Framework) -> None:
        super().__init__(network)
        self._framework = framework
        self.title = self._framework.title
        self.known_differences = self._framework.known_differences
        # Both map the name of a binding to the framework's name for the tensor.
        cuts = {model.binding_name(name, True): model.resolve(name) for name in options.input_names}
        self._inputs = {model.binding_name(name, True): name for name in model.inputs} | cuts
        chosen = {name: model.resolve_output(name) for name in options.output_names}
        ends = chosen or {name: model.resolve(name) for name in model.outputs}
        self._outputs = {model.binding_name(name, False): tensor for name, tensor in ends.items()}
        has_count = COUNT_OUTPUT not in self._outputs and any(x.name == COUNT_OUTPUT for x in network.outputs)
        # The number of rows that outputs of a variable size were given, if there are any.
        self._rows = options.max_detections if has_count else None
        added = {layer.name for layer in network.outputs}.difference(self._outputs)
        self._padded = {name for name in self._outputs if name + SHAPE_SUFFIX in added}
        has_lengths = options.max_length and NEEDED_OUTPUT in added
        self._length_check = LengthCheck(network, options.max_length or 0) if has_lengths else None
        if self._length_check or self._rows:
            self._framework.cut_draws_to_size()
        nodes = needed_nodes(self._framework.producers, list(self._outputs.values()), set(self._inputs.values()))
        self._dropped = self._dropped_inputs(model, options, nodes)
        self._way_out = _way_round_plugins(nodes, model)

    def _dropped_inputs(self, model: SourceModel, options: ParseOptions, nodes: Sequence[Node]) -> dict[str, Array]:
        """Zeros for the inputs that operators read, although no output depends on their values."""
        read = {name for node in nodes for name in node.inputs}.intersection(self._inputs.values())
        zeros = {}
        for name in read - {self._inputs[layer.name] for layer in self.network.inputs}:
            if declared := model.declared(name):
                sizes = [
                    size if isinstance(size, int) else options.dims.get(size or "", 1) for size in declared.shape or ()
                ]
                given = options.input_shapes.get(name) or options.input_shapes.get("")
                zeros[name] = np.zeros(given or sizes, declared.encoding.dtype.numpy)
        return zeros

    def offers(self, layer: Layer) -> bool:
        return self._framework.offers(layer.holds.name_in_any_layout)

    def precision(self, layer: Layer) -> Precision:
        return self._framework.precision(layer)

    def run(self, feeds: Feeds, checkpoints: Sequence[Checkpoint]) -> ReferenceValues:
        fed = self._dropped | {self._inputs[name]: values for name, values in feeds.items()}
        windows = _windows([point for point in checkpoints if not point.is_output])
        outputs = [point for point in checkpoints if point.is_output]
        ready = {}
        if self._length_check:
            needed = self._length_check.needed_length(feeds)
            ready = {point: needed for point in outputs if point.name == NEEDED_OUTPUT}
        ready |= self._fetch(fed, [*(point for point in outputs if point not in ready), *next(windows)])

        def values_at(point: Checkpoint) -> Array:
            if point not in ready:
                ready.update(self._fetch(fed, next(windows)))
            real = self._as_real(point, ready[point] if point.is_output else ready.pop(point))
            if point.is_output and point.name in self._padded:
                return with_padding_of(real, np.zeros(point.original.source_shape))
            return with_rows(real, point.original.source_shape, self._rows) if point.is_output and self._rows else real

        return values_at

    def _fetch(self, feeds: Feeds, points: Sequence[Checkpoint]) -> dict[Checkpoint, Array]:
        added = [point for point in points if point.is_output and point.name not in self._outputs]
        counts = [point for point in added if point.name == COUNT_OUTPUT]
        shapes = [point for point in added if point not in counts]
        own = [point for point in points if point not in added]
        tensors = {point: self._outputs[point.name] if point.is_output else point.name for point in own}
        tensors |= {point: self._outputs[point.name.removesuffix(SHAPE_SUFFIX)] for point in shapes}
        wanted = [name for name in dict.fromkeys(tensors.values()) if name not in feeds]
        try:
            results = dict(zip(wanted, self._framework.run(feeds, wanted) if wanted else (), strict=True))
        except self._framework.errors as error:
            reason = " ".join(str(error).split())[:_LONGEST_FRAMEWORK_MESSAGE]
            message = f"{self.title} cannot run the source, so nothing was verified: {reason}"
            raise ConversionError(message, way_out=self._way_out) from error
        fetched = {point: results[name] if name in results else feeds[name] for point, name in tensors.items()}
        fetched |= {point: np.array(fetched[point].shape) for point in shapes}
        if counts and self._rows:
            outputs = [(fetched[point], point.original.source_shape) for point in own if point.is_output]
            fetched |= dict.fromkeys(counts, np.array([real_rows(outputs, self._rows)]))
        return fetched

    def _as_real(self, point: Checkpoint, stored: Array) -> Array:
        info = point.original.info
        shape = point.original.source_shape
        if not self._framework.keeps_rank and _without_ones(stored.shape) == _without_ones(shape):
            stored = stored.reshape(shape)
        stored = np.atleast_1d(stored)
        if stored.dtype.kind in "iu" and info.is_scaled:
            return decode(stored, info)
        with np.errstate(over="ignore"):
            return stored if stored.dtype.kind in "iub" else stored.astype(np.float32, copy=False)


def _way_round_plugins(nodes: Sequence[Node], model: SourceModel) -> str:
    """What to do if the framework fails on these nodes, given that it may not know a plugin's operator."""
    used = dict.fromkeys(node.operator for node in nodes if model.custom_operator(node))
    if not used:
        return ""
    return (
        f"A plugin defines {', '.join(used)} for armconv, but not for the framework. Convert without --verify, and "
        "verify the subgraphs before and after, cut with --output-name and --input-name."
    )


def _without_ones(shape: Shape) -> list[int]:
    return [size for size in shape if size != 1]


def _windows(points: Sequence[Checkpoint]) -> Iterator[list[Checkpoint]]:
    """Split the checkpoints, in their order, into groups of at most WINDOW_BYTES."""
    window: list[Checkpoint] = []
    size = 0
    for point in points:
        if window and size + point.original.info.nbytes > WINDOW_BYTES:
            yield window
            window = []
            size = 0
        window.append(point)
        size += point.original.info.nbytes
    yield window

"""What a file is verified against: the source on its own framework, or another .armnn file on the runtime."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from armconv.errors import ConversionError
from armconv.graph import Array, Layer, Network, Shape, names
from armconv.parsers.cutting import needed_nodes
from armconv.parsers.source import ParseOptions, SourceModel
from armconv.runtime import decode
from armconv.verification.checkpoints import Checkpoint
from armconv.verification.frameworks.base import Framework
from armconv.verification.limits import Precision, float_precision
from armconv.verification.tracing import NetworkReference, Reference

# The framework is run once for each this many bytes of inner tensors, so that memory does not grow with depth.
WINDOW_BYTES = 256 << 20


class Original:
    """A .armnn file as the source."""

    title = "armconv's reference runtime"

    def __init__(self, network: Network) -> None:
        self.network = network
        self.doubts: Mapping[str, str] = {}

    def offers(self, layer: Layer) -> bool:
        return not names.is_step(layer.name)

    def precision(self, layer: Layer) -> Precision:
        quantized = any(info.is_scaled for info in layer.output_infos)
        return Precision.QUANTIZED if quantized else float_precision(layer)

    def run(self, feeds: Mapping[str, Array], checkpoints: list[Checkpoint]) -> Reference:
        return NetworkReference(self.network, feeds, checkpoints)


class OriginalOnFramework(Original):
    """`network` is the source as parsed, which says how the framework's tensors are bound and quantized."""

    def __init__(self, network: Network, model: SourceModel, options: ParseOptions, engine: type[Framework]) -> None:
        super().__init__(network)
        self._framework = engine(model)
        self.title, self.doubts = self._framework.title, engine.doubts
        cuts = {model.binding_name(name, True): model.resolve(name) for name in options.input_names}
        self._inputs = {model.binding_name(name, True): name for name in model.inputs} | cuts
        chosen = {name: model.resolve_output(name) for name in options.output_names}
        ends = chosen or {name: model.resolve(name) for name in model.outputs}
        self._outputs = {model.binding_name(name, False): tensor for name, tensor in ends.items()}
        self._dropped = self._dropped_inputs(model, options)

    def _dropped_inputs(self, model: SourceModel, options: ParseOptions) -> dict[str, Array]:
        """Zeros for the inputs that operators read, although no output depends on their values."""
        nodes = needed_nodes(self._framework.producers, list(self._outputs.values()), set(self._inputs.values()))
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
        return self._framework.offers(names.split_transposed(layer.name)[0])

    def precision(self, layer: Layer) -> Precision:
        return self._framework.precision(layer)

    def run(self, feeds: Mapping[str, Array], checkpoints: list[Checkpoint]) -> Reference:
        fed = self._dropped | {self._inputs[name]: values for name, values in feeds.items()}
        windows = _windows([point for point in checkpoints if not point.is_output])
        outputs = [point for point in checkpoints if point.is_output]
        ready = self._fetch(fed, [*outputs, *next(windows)])

        def reference(point: Checkpoint) -> Array:
            if point not in ready:
                ready.update(self._fetch(fed, next(windows)))
            return self._as_real(point, ready[point] if point.is_output else ready.pop(point))

        return reference

    def _fetch(self, feeds: Mapping[str, Array], points: Sequence[Checkpoint]) -> dict[Checkpoint, Array]:
        tensors = {point: self._outputs[point.name] if point.is_output else point.name for point in points}
        wanted = [name for name in dict.fromkeys(tensors.values()) if name not in feeds]
        try:
            results = dict(zip(wanted, self._framework.run(feeds, wanted) if wanted else (), strict=True))
        except self._framework.errors as error:
            reason = " ".join(str(error).split())[:600]
            raise ConversionError(f"{self.title} cannot run the source, so nothing was verified: {reason}") from error
        return {point: results[name] if name in results else feeds[name] for point, name in tensors.items()}

    def _as_real(self, point: Checkpoint, stored: Array) -> Array:
        info, shape = point.original.info, point.original.source_shape
        if not self._framework.keeps_rank and _without_ones(stored.shape) == _without_ones(shape):
            stored = stored.reshape(shape)
        stored = np.atleast_1d(stored)
        if stored.dtype.kind in "iu" and info.is_scaled:
            return decode(stored, info)
        with np.errstate(over="ignore"):
            return stored if stored.dtype.kind in "iub" else stored.astype(np.float32, copy=False)


def _without_ones(shape: Shape) -> list[int]:
    return [size for size in shape if size != 1]


def _windows(points: Sequence[Checkpoint]) -> Iterator[list[Checkpoint]]:
    window: list[Checkpoint] = []
    size = 0
    for point in points:
        if window and size + point.original.info.nbytes > WINDOW_BYTES:
            yield window
            window, size = [], 0
        window.append(point)
        size += point.original.info.nbytes
    yield window

"""Quantizes a float network: optimizes and calibrates it, chooses layers and encodings, and inserts conversions."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from armconv import layers, passes
from armconv.backends.composites import expand_composites
from armconv.errors import ConversionError, UsageError
from armconv.graph import Layer, Network, OutputSlot
from armconv.progress import Progress, track
from armconv.quantizer import placement
from armconv.quantizer.calibration import Calibration, calibrate
from armconv.quantizer.encodings import KnownRanges, choose_encodings
from armconv.quantizer.equalization import equalize
from armconv.quantizer.frames import fold_for_8_bits
from armconv.quantizer.insertion import QuantizationPlan, insert_conversions
from armconv.quantizer.naming import NameResolver, list_names
from armconv.quantizer.predicates import computes_floats, is_activation, is_compute_heavy
from armconv.quantizer.schemes import SCHEMES, Scheme
from armconv.quantizer.static_ranges import implied_ranges
from armconv.rewrite import MatchContext, Replacement, rewrite, rule
from armconv.runtime import decode
from armconv.runtime.cost import check_affordable
from armconv.samples import Range, Samples
from armconv.serializer.custom_kinds import refuse_custom_kinds
from armconv.targets import Target
from armconv.wording import quoted


@dataclass(frozen=True)
class Settings:
    """The user's choices. The fields are the options of `armconv.quantize`."""

    scheme: str
    target: Target
    method: str = "mse"
    quantized_io: bool = False
    keep_float: Sequence[str] = ()
    ranges: Mapping[str, Range] = field(default_factory=dict)
    fixed_ranges: bool = False


class Quantizer:
    """Quantizes one network. It optimizes and calibrates once, and can then try any choice of float layers."""

    def __init__(self, parsed: Network, settings: Settings, samples: Samples | None, progress: Progress) -> None:
        refuse_custom_kinds(parsed)
        self._settings = settings
        self._scheme = SCHEMES[settings.scheme]
        self.parsed = parsed
        self.target = _target_for(self._scheme, settings.target)
        self.network = _float_network(parsed, self.target)
        names = NameResolver(parsed, self.network)
        named_float = {layer for name in settings.keep_float for layer in names.layers(name, "--keep-float")}
        stated = self._stated_ranges(names)
        if samples is None:
            self._calibration = Calibration(implied_ranges(self.network, stated, settings.fixed_ranges))
        else:
            named_by_user = named_float | {tensor.owner for tensor in stated}
            self._calibration = self._calibrate(samples, named_by_user, progress)
        if self._scheme.is_symmetric:
            self.network.note("Only CpuRef runs int16 convolutions; CpuAcc and GpuAcc refuse them.")
        self._ranges = KnownRanges(self._calibration.ranges, stated)
        self._float_by_reason = {
            "--keep-float names them": named_float,
            **placement.float_layers(self.network, self._scheme, self.target, self._calibration, settings.quantized_io),
        }
        if not self.quantizes_any():
            raise ConversionError("\n".join(["the model has no Float32 layer to quantize.", *self.build().notes]))

    def _stated_ranges(self, names: NameResolver) -> dict[OutputSlot, Range]:
        """The user's ranges, by tensor of the optimized network."""
        stated = {}
        unused = []
        for name, bounds in self._settings.ranges.items():
            producers = names.producers(name, "--ranges")
            if not producers:
                unused.append(name)
            for layer in producers:
                stated[layer.output] = bounds
        if unused:
            self.network.note(f"These ranges are unused because no tensor of the file has the name: {quoted(unused)}.")
        return stated

    def _calibrate(self, samples: Samples, not_equalized: Collection[Layer], progress: Progress) -> Calibration:
        if not self._scheme.is_symmetric:
            equalize(self.network, track(progress, "equalizing channels", samples), not_equalized)
        return calibrate(self.network, track(progress, "calibrating", samples), self._scheme, self._settings.method)

    def plan(self, also_kept: Collection[Layer] = ()) -> QuantizationPlan:
        """The layers to quantize and their encodings, if the `also_kept` layers stay float too."""
        network = self.network
        kept = set(also_kept).union(*self._float_by_reason.values())
        quantized = placement.choose_quantized(network, kept, self._settings.quantized_io)
        if self._settings.quantized_io:
            quantized.update(network.inputs, network.outputs)
        encodings = choose_encodings(network, quantized, self._ranges, self._scheme)
        return QuantizationPlan(network, self._scheme, quantized, encodings, self._calibration)

    def quantizes_any(self, also_kept: Collection[Layer] = ()) -> bool:
        """Whether any layer is left to quantize if the `also_kept` layers stay float too."""
        return any(map(computes_floats, self.plan(also_kept).quantized))

    def build(self, also_kept: Collection[Layer] = ()) -> Network:
        """The quantized network for `plan(also_kept)`, with notes on what stays float and why."""
        plan = self.plan(also_kept)
        result = insert_conversions(plan)
        candidates = list(filter(computes_floats, self.network.topological_order()))
        float_names = {layer.name for layer in candidates if layer not in plan.quantized}
        for layer in result:
            layer.keep_float = layer.name in float_names
        # Each layer is listed under the first reason that it has.
        for reason, kept in {**self._float_by_reason, "--min-snr needs them to": set(also_kept)}.items():
            explained = [layer for layer in candidates if layer in kept]
            if explained:
                result.note(f"These layers stay float because {reason}: {list_names(explained)}.")
                candidates = [layer for layer in candidates if layer not in kept]
        return result


def _target_for(scheme: Scheme, target: Target) -> Target:
    if not scheme.is_symmetric:
        return target
    if target.backend not in (None, "CpuRef"):
        raise UsageError(f"only CpuRef runs int16 networks; for {target.backend} choose int8 or uint8")
    return Target(target.release, "CpuRef")


def _float_network(parsed: Network, target: Target) -> Network:
    """An optimized copy, in which weights that were only stored quantized are float too."""
    network = parsed.copy()
    for layer in network:
        if isinstance(layer.kind, layers.Dequantize):
            _fold_if_constant(layer)
    quantized = list(filter(_is_quantized_layer, network))
    if quantized:
        raise ConversionError(
            f"the model is quantized already, at {list_names(quantized[:1])}; armconv convert takes it as it is"
        )
    fold_for_8_bits(network)
    passes.optimize(network)
    # Each step of an expansion needs a range of its own.
    if expand_composites(network, target):
        passes.clean_up(network)
    rewrite(network, [expand_linear])
    check_affordable(network)
    return network


@rule(layers.Activation)
def expand_linear(context: MatchContext[layers.Activation]) -> Replacement:
    """Write a Linear activation as a multiplication and an addition, since only CpuRef has it quantized."""
    kind = context.kind
    if kind.function is not layers.ActivationFunction.Linear or not is_activation(context.layer.output):
        return None
    scaled = context.x if kind.a == 1 else context.x * kind.a
    return scaled + kind.b if kind.b else scaled


def _fold_if_constant(dequantize: Layer) -> None:
    stored = dequantize.inputs[0].source
    if stored.constant is not None:
        network = dequantize.network
        real = network.add_constant(decode(stored.constant, stored.info), dequantize.output.info, dequantize.name)
        network.substitute({dequantize.output: real})


def _is_quantized_layer(layer: Layer) -> bool:
    return isinstance(layer.kind, layers.Quantize) or (is_compute_heavy(layer) and layer.output.info.is_scaled)

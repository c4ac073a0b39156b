"""From a float network, samples and the user's wishes to a quantized network."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from armconv import layers, passes
from armconv.backends.composites import expand_composites
from armconv.errors import ConversionError, UsageError, require
from armconv.graph import Layer, Network, OutputSlot
from armconv.progress import Progress, track
from armconv.quantizer import placement
from armconv.quantizer.calibration import Calibration, calibrate
from armconv.quantizer.encodings import Ranges, choose_encodings
from armconv.quantizer.equalization import equalize
from armconv.quantizer.insertion import Plan, insert_conversions
from armconv.quantizer.naming import Names, listed
from armconv.quantizer.partition import gains_most, is_activation
from armconv.quantizer.schemes import SCHEMES, Scheme
from armconv.quantizer.static_ranges import implied_ranges
from armconv.rewrite import MatchContext, Replacement, rewrite, rule
from armconv.runtime import decode
from armconv.runtime.cost import check_affordable
from armconv.samples import Range, Samples
from armconv.targets import Target


@dataclass(frozen=True)
class Settings:
    scheme: str
    target: Target
    method: str = "mse"
    quantized_io: bool = False
    keep_float: Sequence[str] = ()
    ranges: Mapping[str, Range] = field(default_factory=dict)
    fixed_ranges: bool = False


class Quantizer:
    """Optimizes and calibrates once. After that, any number of choices of layers can be tried."""

    def __init__(self, parsed: Network, settings: Settings, samples: Samples | None, progress: Progress) -> None:
        self._settings, self._scheme = settings, SCHEMES[settings.scheme]
        self.parsed, self.target = parsed, _target_for(self._scheme, settings.target)
        self.network = _float_network(parsed, self.target)
        names = Names(parsed, self.network)
        asked = {layer for name in settings.keep_float for layer in names.layers(name, "--keep-float")}
        stated = self._stated_ranges(names)
        if samples is None:
            self._calibration = Calibration(implied_ranges(self.network, stated, settings.fixed_ranges))
        else:
            if not self._scheme.is_symmetric:
                equalize(
                    self.network, track(progress, "equalizing channels", samples), {*asked, *(t.owner for t in stated)}
                )
            self._calibration = calibrate(
                self.network, track(progress, "calibrating", samples), self._scheme, settings.method
            )
        if self._scheme.is_symmetric:
            self.network.note("Only CpuRef runs int16 convolutions; CpuAcc and GpuAcc refuse them.")
        self._ranges = Ranges(self._calibration.ranges, stated)
        self._kept = {
            "--keep-float names them": asked,
            **placement.float_layers(self.network, self._scheme, self.target, self._calibration, settings.quantized_io),
        }
        if not self.quantizes_any():
            raise ConversionError("\n".join(["the model has no Float32 layer to quantize.", *self.build().notes]))

    def _stated_ranges(self, names: Names) -> dict[OutputSlot, Range]:
        holders = {name: names.holders(name, "--ranges") for name in self._settings.ranges}
        if unused := [repr(name) for name, layers in holders.items() if not layers]:
            self.network.note(f"These ranges are unused, as no tensor of the file has the name: {', '.join(unused)}.")
        return {layer.output: self._settings.ranges[name] for name, layers in holders.items() for layer in layers}

    def plan(self, also_kept: Collection[Layer] = ()) -> Plan:
        settings, network = self._settings, self.network
        quantized = placement.choose_quantized(
            network, set(also_kept).union(*self._kept.values()), settings.quantized_io
        )
        if settings.quantized_io:
            quantized.update(network.inputs, network.outputs)
        encodings = choose_encodings(network, quantized, self._ranges, self._scheme)
        return Plan(network, self._scheme, quantized, encodings, self._calibration)

    def quantizes_any(self, also_kept: Collection[Layer] = ()) -> bool:
        return any(map(placement.computes_floats, self.plan(also_kept).quantized))

    def build(self, also_kept: Collection[Layer] = ()) -> Network:
        """With notes on what stays float."""
        plan = self.plan(also_kept)
        result = insert_conversions(plan)
        unexplained = dict.fromkeys(filter(placement.computes_floats, self.network.topological_order()))
        float_names = {layer.name for layer in unexplained if layer not in plan.quantized}
        for layer in result:
            layer.keep_float = layer.name in float_names
        for reason, kept in {**self._kept, "--min-snr needs them to": set(also_kept)}.items():
            if explained := [layer for layer in unexplained if layer in kept]:
                result.note(f"These layers stay float, as {reason}: {listed(explained)}.")
                unexplained = dict.fromkeys(layer for layer in unexplained if layer not in kept)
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
        stored = layer.producers[0].kind if isinstance(layer.kind, layers.Dequantize) else None
        if isinstance(stored, layers.Constant):
            real = network.add_constant(decode(stored.value, stored.info), layer.output.info, layer.name)
            network.substitute({layer.output: real})
    computed = [layer for layer in network if layer.inputs and not isinstance(layer.kind, layers.Dequantize)]
    require(
        not any(isinstance(layer.kind, layers.Quantize) or _computes_quantized(layer) for layer in computed),
        "the model is quantized already; armconv convert takes it as it is",
    )
    passes.optimize(network)
    # Each step of an expansion needs a range of its own.
    if expand_composites(network, target):
        passes.clean_up(network)
    rewrite(network, [spell_out_linear])
    check_affordable(network)
    return network


@rule(layers.Activation)
def spell_out_linear(context: MatchContext[layers.Activation]) -> Replacement:
    """Only CpuRef has a quantized Linear, but every backend has the arithmetic."""
    kind = context.kind
    if kind.function is not layers.ActivationFunction.Linear or not is_activation(context.layer.output):
        return None
    scaled = context.x if kind.a == 1 else context.x * kind.a
    return scaled + kind.b if kind.b else scaled


def _computes_quantized(layer: Layer) -> bool:
    return gains_most(layer) and layer.output.info.is_scaled

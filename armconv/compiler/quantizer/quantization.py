"""Quantizes a float network: optimizes and calibrates it, chooses layers and encodings, and inserts conversions."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from armconv.base.errors import ConversionError, UsageError
from armconv.base.progress import Progress, track
from armconv.base.targets import Target
from armconv.base.wording import quoted
from armconv.compiler import passes
from armconv.compiler.composites import expand_composites
from armconv.compiler.integers.overflow import settle_integers
from armconv.compiler.packing import PACKED_PRODUCTS_SINCE
from armconv.compiler.passes.rows import has_tied_weights
from armconv.compiler.passes.stages import fold_scales
from armconv.compiler.precision.naming import NameResolver, list_names
from armconv.compiler.precision.predicates import computes_floats, is_activation, is_compute_heavy
from armconv.compiler.quantizer import placement
from armconv.compiler.quantizer.blocks import Blocks, find_blocks
from armconv.compiler.quantizer.calibration import Calibration, calibrate
from armconv.compiler.quantizer.candidates import expose_candidates, remove_candidates
from armconv.compiler.quantizer.encodings import KnownRanges, choose_encodings
from armconv.compiler.quantizer.equalization import equalize
from armconv.compiler.quantizer.frames import fold_for_8_bits
from armconv.compiler.quantizer.insertion import QuantizationPlan, insert_conversions
from armconv.compiler.quantizer.quality import Parts, find_parts, with_reference_outputs
from armconv.compiler.quantizer.row_scaling import RowScaledProduct, calibrate_products
from armconv.compiler.quantizer.schemes import SCHEMES, WEIGHTS_ONLY
from armconv.compiler.quantizer.static_ranges import implied_ranges
from armconv.compiler.quantizer.stored_weights import can_store
from armconv.frontend.samples import Range, Samples
from armconv.ir import layers
from armconv.ir.graph import Layer, Network, OutputSlot
from armconv.ir.layers.convolution import Weighted
from armconv.ir.rewrite import MatchContext, Replacement, rewrite, rule
from armconv.ir.runtime import decode
from armconv.ir.runtime.cost import check_affordable
from armconv.serializer.custom_kinds import refuse_custom_kinds

_SAMPLES_FOR_PARTS = 8


@dataclass(frozen=True)
class Settings:
    """The user's choices. The fields are the options of `armconv.quantize`."""

    scheme: str
    target: Target
    method: str = "mse"
    quantized_input: bool = False
    quantized_output: bool = False
    keep_float: Sequence[str] = ()
    ranges: Mapping[str, Range] = field(default_factory=dict)
    fixed_ranges: bool = False


@dataclass(frozen=True)
class Exemption:
    """Layers that stay float beyond those that must, and why. Unless `exact`, their weights still take 8 bits."""

    layers: Collection[Layer] = ()
    reason: str = ""
    exact: bool = False


_NO_EXEMPTION = Exemption()


class Quantizer:
    """Quantizes one network. It optimizes and calibrates once, and can then try any choice of float layers."""

    def __init__(self, parsed: Network, settings: Settings, samples: Samples | None, progress: Progress) -> None:
        refuse_custom_kinds(parsed)
        self._settings = settings
        self._is_weights_only = settings.scheme == WEIGHTS_ONLY
        self._scheme = SCHEMES["int8" if self._is_weights_only else settings.scheme]
        self.parsed = parsed.copy()
        self.candidates = expose_candidates(self.parsed)
        self.target = _target_for(settings.scheme, settings.target)
        self.network = _float_network(self.parsed, self.target)
        self.parts: Parts = {}
        if samples:
            cases = with_reference_outputs(self.network, samples.evenly_spaced(_SAMPLES_FOR_PARTS))
            self.parts = find_parts(self.network, cases)
        names = NameResolver(parsed, self.network)
        self._named_float = {layer for name in settings.keep_float for layer in names.layers(name, "--keep-float")}
        self._float_by_reason = {"--keep-float names them": self._named_float}
        self._blocks = Blocks()
        if self._is_weights_only or (samples and not self._scheme.is_symmetric):
            self._blocks = find_blocks(self.network)
        self._bindings = self._quantized_bindings()
        self._stated = self._stated_ranges(names)
        self._calibration = Calibration()
        self._row_scaled: dict[Layer, RowScaledProduct] = {}
        if not self._is_weights_only:
            self._calibrate(samples, progress)
        self._storable = set()
        if not self._scheme.is_symmetric:
            self._storable = {layer for layer in self.network if can_store(layer, self.target)} - self._named_float
        if not self.quantizes_any() or (self._calibration.not_finite and not self.plan().quantizes_activations):
            lacking = "weights worth storing in 8 bits" if self._is_weights_only else "Float32 layer to quantize"
            raise ConversionError("\n".join([f"the model has no {lacking}.", *self.build().notes]))

    def _quantized_bindings(self) -> set[Layer]:
        """The Input and Output layers to quantize."""
        bindings = set(self.network.inputs) if self._settings.quantized_input else set()
        for output in self.network.outputs if self._settings.quantized_output else ():
            if output.name in self.candidates.added:
                continue
            if output.name in self.parts:
                ranges = " and ".join(f"{part.range:.3g}" for part in self.parts[output.name])
                self.network.note(
                    f"The output {output.name!r} stays float: it joins values up to {ranges}, which no one scale "
                    "can hold. To quantize them apart, name the tensors that it joins with --output-name."
                )
            else:
                bindings.add(output)
        return bindings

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

    def _calibrate(self, samples: Samples | None, progress: Progress) -> None:
        """Find the ranges and the row-scaled products, and the layers that must stay float."""
        network = self.network
        scheme = self._scheme
        if samples is None:
            self._calibration = Calibration(implied_ranges(network, self._stated, self._settings.fixed_ranges))
        else:
            if not scheme.is_symmetric:
                not_equalized = self._named_float | {tensor.owner for tensor in self._stated}
                equalize(network, track(progress, "equalizing channels", samples), not_equalized)
            wide = self._blocks.wide_products
            tracked = track(progress, "calibrating", samples)
            self._calibration = calibrate(network, tracked, scheme, self._settings.method, set(wide))
            # Each use of shared weights would need a copy with its own scales.
            unshared = [layer for layer in wide if layer.inputs[1].source.connection_count == 1]
            products = [layer for layer in unshared if layer not in self._blocks.heads]
            self._row_scaled = calibrate_products(network, products, samples, scheme, progress)
        if scheme.is_symmetric:
            network.note("Only CpuRef runs int16 convolutions; CpuAcc and GpuAcc refuse them.")
        split_outputs = [output for output in network.outputs if output.name in self.parts]
        self._float_by_reason |= {
            **placement.float_layers(network, scheme, self.target, self._calibration, self._blocks, self._bindings),
            "they lead to an output with parts of unlike range": placement.layers_joining_parts(network, split_outputs),
            "they share their weights, or meet infinite values": set(self._blocks.wide_products)
            - set(self._row_scaled),
        }

    def plan(self, exemption: Exemption = _NO_EXEMPTION) -> QuantizationPlan:
        """The layers to quantize and their encodings, if the exempt layers stay float too."""
        network = self.network
        kept = set(exemption.layers).union(*self._float_by_reason.values())
        row_scaled = {layer: product for layer, product in self._row_scaled.items() if layer not in kept}
        quantized: set[Layer] = set()
        if not self._is_weights_only:
            quantized = placement.choose_quantized(network, kept.union(row_scaled), self._bindings)
        ranges = KnownRanges(self._calibration.ranges, self._stated)
        return QuantizationPlan(
            network=network,
            scheme=self._scheme,
            quantized=quantized,
            encodings=choose_encodings(network, quantized, ranges, self._scheme),
            calibration=self._calibration,
            target=self.target,
            row_scaled=row_scaled,
            stored=self._storable.difference(quantized, row_scaled, exemption.layers if exemption.exact else ()),
            evened=set(self._blocks.wide_products),
        )

    def quantizes_any(self, exemption: Exemption = _NO_EXEMPTION) -> bool:
        """Whether any layer or any weights are left to quantize if the exempt layers stay float too."""
        plan = self.plan(exemption)
        return bool(plan.stored) or plan.quantizes_activations

    def build(self, exemption: Exemption = _NO_EXEMPTION) -> Network:
        """The quantized network for `plan(exemption)`, with notes on what stays float and why."""
        result = self.build_with_candidates(exemption)
        remove_candidates(result, self.candidates)
        return result

    def build_with_candidates(self, exemption: Exemption) -> Network:
        """As `build`, with the outputs of `self.parsed`: for a detector, its candidates too."""
        plan = self.plan(exemption)
        result = insert_conversions(plan)
        unlisted = list(filter(computes_floats, self.network.topological_order()))
        if row_scaled := [layer for layer in unlisted if layer in plan.row_scaled]:
            result.note(f"These products have a scale for each row, which the file computes: {list_names(row_scaled)}.")
        # Each layer is listed under the first reason that it has.
        for reason, kept in {**self._float_by_reason, exemption.reason: set(exemption.layers)}.items():
            explained = [layer for layer in unlisted if layer in kept]
            if explained:
                result.note(f"These layers stay float because {reason}: {list_names(explained)}.")
                unlisted = [layer for layer in unlisted if layer not in kept]
        return result


def _target_for(scheme: str, target: Target) -> Target:
    if scheme == WEIGHTS_ONLY:
        if target.before(PACKED_PRODUCTS_SINCE):
            raise UsageError(f"--scheme {WEIGHTS_ONLY} needs --target {PACKED_PRODUCTS_SINCE} or later; choose int8")
        return target
    if not SCHEMES[scheme].is_symmetric:
        return target
    if target.backend not in (None, "CpuRef"):
        raise UsageError(f"only CpuRef runs int16 networks; for {target.backend} choose int8 or uint8")
    return Target(target.release, "CpuRef")


def _float_network(parsed: Network, target: Target) -> Network:
    """An optimized copy, in which weights that were only stored quantized are float too. Quantized layers stay."""
    network = parsed.copy()
    settle_integers(network)
    if any(isinstance(layer.kind, layers.Quantize) for layer in network):
        # This fuses the quantized layers, while their weights are still quantized.
        passes.optimize(network)
    for layer in network:
        if isinstance(layer.kind, layers.Dequantize):
            _fold_if_constant(layer)
    fold_for_8_bits(network)
    passes.optimize(network)
    _untie_weights(network)
    quantized = list(filter(_is_quantized_layer, network))
    if quantized and not any(is_compute_heavy(layer) and computes_floats(layer) for layer in network):
        raise ConversionError(
            f"the model is quantized already, at {list_names(quantized[:1])}; armconv convert takes it as it is"
        )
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


def _untie_weights(network: Network) -> None:
    """Give a product whose weights are a table of embeddings too a copy of its own, and fold gamma and beta into that.

    Each is stored with its own scales anyway, and gamma would magnify the rounding of a few channels.
    """
    products = [layer for layer in network if isinstance(layer.kind, Weighted) and layer.producers[1].is_constant]
    tied = list(filter(has_tied_weights, products))
    for product in tied:
        product.inputs[1].reconnect(network.add(product.producers[1].kind).output)
    if tied:
        fold_scales(network)


def _fold_if_constant(dequantize: Layer) -> None:
    stored = dequantize.inputs[0].source
    if stored.constant is not None:
        network = dequantize.network
        real = network.add_constant(decode(stored.constant, stored.info), dequantize.output.info, dequantize.name)
        network.substitute({dequantize.output: real})


def _is_quantized_layer(layer: Layer) -> bool:
    return isinstance(layer.kind, layers.Quantize) or (is_compute_heavy(layer) and layer.output.info.is_scaled)

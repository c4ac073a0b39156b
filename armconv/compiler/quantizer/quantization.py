"""Quantizes a float network: optimizes and calibrates it, chooses layers and encodings, and inserts conversions."""

from __future__ import annotations

import copy
import random
from collections.abc import Collection
from dataclasses import dataclass, replace

from armconv.accuracy.quality import Parts, find_parts, with_reference_outputs
from armconv.base.errors import ConversionError, UsageError
from armconv.base.options.groups import WEIGHTS_ONLY, QuantizerOptions
from armconv.base.progress import Progress, begin_stage, track
from armconv.base.targets import Target
from armconv.base.wording import quoted
from armconv.compiler.goal import Goal
from armconv.compiler.packing import PACKED_PRODUCTS_SINCE
from armconv.compiler.pipeline import prepare
from armconv.compiler.precision.naming import NameResolver, list_names
from armconv.compiler.precision.predicates import computes_floats, is_compute_heavy
from armconv.compiler.quantizer import placement
from armconv.compiler.quantizer.blocks import Blocks, find_blocks
from armconv.compiler.quantizer.calibration import Calibration, calibrate
from armconv.compiler.quantizer.candidates import expose_candidates, remove_candidates
from armconv.compiler.quantizer.encodings import KnownRanges, choose_encodings
from armconv.compiler.quantizer.equalization import equalize, with_headroom
from armconv.compiler.quantizer.insertion import QuantizationPlan, insert_conversions
from armconv.compiler.quantizer.row_calibration import calibrate_products
from armconv.compiler.quantizer.row_scaling import RowScaledProduct
from armconv.compiler.quantizer.schemes import SCHEMES
from armconv.compiler.quantizer.static_ranges import implied_ranges, read_ranges
from armconv.compiler.quantizer.stored_weights import can_store
from armconv.compiler.quantizer.tied_tables import TiedTable, find_ties
from armconv.frontend.samples import Range, Samples
from armconv.ir import layers
from armconv.ir.graph import Layer, Network, OutputSlot
from armconv.ir.runtime.cost import check_affordable
from armconv.serializer.custom_kinds import refuse_custom_kinds

SAMPLES_FOR_PARTS = 8
# From this many samples on, some are held out of calibration, to measure on.
_ENOUGH_TO_HOLD_OUT = 16
_SAMPLES_PER_HELD_OUT = 6
_MOST_HELD_OUT = 64


@dataclass(frozen=True)
class Exemption:
    """Layers that stay float beyond those that must, and why. Only the `exact` ones keep float weights too."""

    layers: Collection[Layer] = ()
    reason: str = ""
    exact: Collection[Layer] = ()


_NO_EXEMPTION = Exemption()


class Quantizer:
    """Quantizes one network. It optimizes and calibrates once, and can then try any choice of float layers."""

    def __init__(
        self,
        parsed: Network,
        goal: Goal,
        settings: QuantizerOptions,
        samples: Samples | None,
        progress: Progress,
        tests: Samples | None = None,
    ) -> None:
        """The `tests` serve only the report. Without them, some of the samples are held out for it."""
        begin_stage(progress, "optimizing the float model")
        refuse_custom_kinds(parsed)
        self._given_ranges = read_ranges(settings.ranges or {})
        samples, self.held_out_samples = (samples, None) if tests else _hold_out(samples, settings)
        self.measured_samples = tests or self.held_out_samples or samples
        self.calibration_samples = samples
        self.source = parsed
        self.settings = settings
        self._is_weights_only = settings.scheme == WEIGHTS_ONLY
        self._scheme = SCHEMES["int8" if self._is_weights_only else settings.scheme]
        self.parsed = parsed.copy()
        self.candidates = expose_candidates(self.parsed)
        # The scheme may leave only one backend.
        self.goal = replace(goal, target=_target_for(settings.scheme, goal.target))
        self.network = _float_network(self.parsed, self.goal)
        self.parts: Parts = {}
        if samples:
            cases = with_reference_outputs(self.network, samples.evenly_spaced(SAMPLES_FOR_PARTS))
            self.parts = find_parts(self.network, cases)
        self._names = NameResolver(parsed, self.network)
        self.named_float = self._layers_named(settings.keep_float)
        self._float_by_reason: dict[str, set[Layer]] = {}
        self._blocks = Blocks()
        if self._is_weights_only or (samples and not self._scheme.is_symmetric):
            self._blocks = find_blocks(self.network)
        self._bindings = self._quantized_bindings()
        self._stated = self._stated_ranges()
        self._calibration = Calibration()
        self._row_scaled: dict[Layer, RowScaledProduct] = {}
        self._tied: dict[Layer, TiedTable] = {}
        if not self._is_weights_only:
            self._calibrate(samples, progress)
        self._storable = set()
        if not self._scheme.is_symmetric:
            self._storable = {layer for layer in self.network if can_store(layer, self.goal.target)}
        if not self.quantizes_any() or (self._calibration.not_finite and not self.plan().quantizes_activations):
            lacking = "weights worth storing in 8 bits" if self._is_weights_only else "Float32 layer to quantize"
            raise ConversionError("\n".join([f"the model has no {lacking}.", *self.build().notes]))

    def keeping_float(self, names: Collection[str]) -> Quantizer:
        """The quantizer that these names for `--keep-float` would give. Calibration does not depend on them."""
        other = copy.copy(self)
        other.named_float = self._layers_named(names)
        return other

    def _layers_named(self, names: Collection[str]) -> set[Layer]:
        return {layer for name in names for layer in self._names.layers(name, "--keep-float")}

    def _quantized_bindings(self) -> set[Layer]:
        """The Input and Output layers to quantize."""
        bindings = set(self.network.inputs) if self.settings.quantizes_inputs else set()
        for output in self.network.outputs if self.settings.quantizes_outputs else ():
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
        states = self.network.record.states
        fed_back = {layer for layer in self.network.inputs if layer.name in states}
        fed_back |= {layer for layer in self.network.outputs if layer.name in {x.output for x in states.values()}}
        if bindings & fed_back:
            self.network.note("The state stays float, so that each of its outputs still fits its input.")
        return bindings - fed_back

    def _stated_ranges(self) -> dict[OutputSlot, Range]:
        """The user's ranges, by tensor of the optimized network."""
        stated = {}
        unused = []
        for name, bounds in self._given_ranges.items():
            producers = self._names.producers(name, "--ranges")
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
            self._calibration = Calibration(implied_ranges(network, self._stated, self.settings.fixed_ranges))
        else:
            evened = {}
            if not scheme.is_symmetric:
                not_equalized = {tensor.owner for tensor in self._stated}
                evened = equalize(network, track(progress, "equalizing channels", samples), not_equalized)
            tracked = track(progress, "calibrating", samples)
            self._calibration = calibrate(network, tracked, scheme, self.settings.method, self._blocks.unranged)
            ranges = self._calibration.ranges
            if self.settings.method == "mse":
                ranges |= {x: with_headroom(ranges[x], evened[x] * len(samples)) for x in evened if x in ranges}
            self._calibrate_rows(samples, progress)
        if scheme.is_symmetric:
            network.note("Only CpuRef runs int16 convolutions; CpuAcc and GpuAcc refuse them.")
        split_outputs = [output for output in network.outputs if output.name in self.parts]
        self._float_by_reason |= {
            **placement.float_layers(
                network, scheme, self.goal.target, self._calibration, self._blocks, self._bindings
            ),
            "they lead to an output with parts of unlike range": placement.layers_joining_parts(network, split_outputs),
            "they share their weights, or meet infinite values": set(self._blocks.wide_products)
            - set(self._row_scaled),
        }

    def _calibrate_rows(self, samples: Samples, progress: Progress) -> None:
        """Find the constants of the row-scaled products, and the tables that can be read from their weights."""
        blocks = self._blocks
        # Each use of shared weights would need a copy with its own scales.
        unshared = [layer for layer in blocks.wide_products if layer.inputs[1].source.connection_count == 1]
        products = [layer for layer in unshared if layer not in blocks.small_heads]
        ties = find_ties(self.network, products)
        tied = {tie.product: tie.gains for tie in ties.values()}
        constants = calibrate_products(self.network, products, blocks.heads, tied, samples, self._scheme, progress)
        self._row_scaled = constants
        tables = {x: TiedTable(tie, constants[tie.product]) for x, tie in ties.items() if tie.product in constants}
        self._tied = {layer: table for layer, table in tables.items() if table.is_accurate}

    def plan(self, exemption: Exemption = _NO_EXEMPTION) -> QuantizationPlan:
        """The layers to quantize and their encodings, if the exempt layers stay float too."""
        network = self.network
        kept = set(exemption.layers).union(self.named_float, *self._float_by_reason.values())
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
            target=self.goal.target,
            row_scaled=row_scaled,
            stored=self._storable.difference(quantized, row_scaled, self.named_float, exemption.exact),
            evened=set(self._blocks.wide_products),
            tied={layer: table for layer, table in self._tied.items() if table.tie.product in row_scaled},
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
        named = {"--keep-float names them": self.named_float}
        for reason, kept in {**named, **self._float_by_reason, exemption.reason: set(exemption.layers)}.items():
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
    return replace(target, backend="CpuRef")


def _hold_out(samples: Samples | None, settings: QuantizerOptions) -> tuple[Samples | None, Samples | None]:
    """The samples to calibrate on and, if there are enough, the others. Where nothing is calibrated, all serve."""
    if not samples or samples.count < _ENOUGH_TO_HOLD_OUT or settings.scheme == WEIGHTS_ONLY:
        return samples, None
    count = min(samples.count // _SAMPLES_PER_HELD_OUT, _MOST_HELD_OUT)
    # At random, since samples are often sorted by their class, or take turns.
    # The first always calibrates, since a decoder's first step has values that no other has.
    held_out = set(random.Random(0).sample(range(1, samples.count), count))
    others = [index for index in range(samples.count) if index not in held_out]
    return samples.select(others), samples.select(sorted(held_out))


def _float_network(parsed: Network, goal: Goal) -> Network:
    """An optimized copy without composite layers. Raises ConversionError if all its products are quantized."""
    network = parsed.copy()
    prepare(network, replace(goal, for_calibration=True))
    quantized = list(filter(_is_quantized_layer, network))
    if quantized and not any(is_compute_heavy(layer) and computes_floats(layer) for layer in network):
        raise ConversionError(
            f"the model is quantized already, at {list_names(quantized[:1])}; armconv convert takes it as it is"
        )
    check_affordable(network)
    return network


def _is_quantized_layer(layer: Layer) -> bool:
    return isinstance(layer.kind, layers.Quantize) or (is_compute_heavy(layer) and layer.output.info.is_scaled)

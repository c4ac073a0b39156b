"""One verification of a file: against its source, on the reference runtime and perhaps on a device."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path

from armconv.accuracy.limits import Limit, precision_of_loading
from armconv.accuracy.verification.adapted import AdaptedReference
from armconv.accuracy.verification.frameworks import find_framework, how_to_get_framework
from armconv.accuracy.verification.frameworks.base import Framework
from armconv.accuracy.verification.frameworks.growing_cache import GrowingCache
from armconv.accuracy.verification.frameworks.original import OriginalFramework
from armconv.accuracy.verification.on_device import DeviceCheck
from armconv.accuracy.verification.references import FrameworkReference, Reference
from armconv.accuracy.verification.results import Findings
from armconv.accuracy.verification.verifier import Verifier
from armconv.api.sources.contents import Contents
from armconv.api.sources.opening import Source
from armconv.armnn.device.connecting import ConnectedDevice
from armconv.base.errors import UsageError
from armconv.frontend.interface.caches import FixedCacheModel
from armconv.frontend.interface.parsing import with_fixed_cache
from armconv.frontend.samples import Feeds, SampleOptions, Samples
from armconv.ir.graph import Network
from armconv.serializer.reader import StoredNetwork


def reference_for(source: Source, parsed: Network, bound: Network, connected: ConnectedDevice | None) -> Reference:
    """What runs a source: its own framework, or the reference runtime for a .armnn file or a Network.

    `bound` is the `parsed` source with the file's frames and names.
    A run on a device is worth making even where the framework is missing, as it often is on a board.
    """
    if source.model is None:
        return Reference(bound)
    original = source.origin and source.origin.original
    if original and _has_original_ends(source, parsed):
        return _on_framework(source, parsed, bound, OriginalFramework(source.model, original))
    try:
        adapter = find_framework(source.format)
    except UsageError:
        if connected is None:
            raise
        reference = Reference(bound)
        reference.warnings.append(
            "The source ran as armconv parsed it, so a misread operator would pass. "
            + how_to_get_framework(source.format)
        )
        return reference
    reference = _on_framework(source, parsed, bound, adapter(source.model))
    if original:
        reference.warnings.append(f"{original.title} cannot run a part of a model, so its export was compared.")
    return reference


def _has_original_ends(source: Source, parsed: Network) -> bool:
    """Whether the network starts at the model's own inputs, and ends at some of its own outputs."""
    assert source.model is not None
    outputs = set(map(source.model.resolve_output, source.options.output_names))
    return not source.options.input_names and not parsed.record.draws and outputs <= set(source.model.outputs)


def _on_framework(source: Source, parsed: Network, bound: Network, framework: Framework) -> Reference:
    assert source.model is not None
    model = with_fixed_cache(source.model, source.options, source.format)
    if isinstance(model, FixedCacheModel):
        framework = GrowingCache(model, framework)
    if bound.record.changes_bindings:
        return AdaptedReference(bound, parsed, model, source.options, framework)
    return FrameworkReference(bound, model, source.options, framework)


class Verification:
    """Compares `written` with a reference. Given a device, it loads the file there, which `contents` then holds."""

    def __init__(
        self,
        reference: Reference,
        written: Network,
        stated_limit: Limit | None,
        connected: ConnectedDevice | None,
        contents: Contents | None,
    ) -> None:
        self._reference = reference
        self._warnings = [*reference.warnings, *(connected.warnings if connected else ())]
        device_precision = precision_of_loading(bool(connected and connected.options.fp16_turbo))
        self._verifier = Verifier(reference, written, stated_limit, device_precision)
        self._device = None
        if connected and contents:
            self._device = DeviceCheck(
                connected, contents.data, StoredNetwork(written, contents.layers, contents.quirks)
            )

    def load_samples(self, options: SampleOptions, default_count: int) -> Samples:
        """Load samples that the reference accepts."""
        return self._verifier.load_samples(options, default_count)

    def compare(
        self, samples: Samples, brought: Samples | None, progress: Callable[[str], None]
    ) -> Iterator[tuple[int, Feeds, Feeds]]:
        """Measure each sample, and yield its index, its inputs and the source's outputs.

        `brought` are the outputs that the user brought from a device.
        """
        for index, feeds in enumerate(samples):
            progress(f"comparing sample {index + 1} of {len(samples)}")
            returned = [brought[index]] if brought else []
            if self._device:
                # Some bugs show only in a second inference.
                returned = self._device.run(index, [feeds] * (2 if len(samples) == 1 else 1))
            yield index, feeds, self._verifier.add(feeds, returned)

    def compare_structured(self, options: SampleOptions) -> None:
        """Measure structured samples too, on the reference runtime."""
        self._verifier.add_structured(options)

    def findings(self, samples: Samples, case_folder: Path | None, progress: Callable[[str], None]) -> Findings:
        """The verdict. If the device fails, the smallest file that it fails on goes into `case_folder`."""
        on_device = None
        if self._device:
            wrong_sample = self._verifier.wrong_device_sample()
            on_device = self._device.findings(samples, wrong_sample, self._reference.network, case_folder, progress)
        findings = self._verifier.findings(samples.description, on_device)
        return dataclasses.replace(findings, warnings=[*self._warnings, *findings.warnings])

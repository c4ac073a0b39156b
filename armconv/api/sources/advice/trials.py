"""Converts a model again in memory, with other options, to see whether they would do."""

from __future__ import annotations

from dataclasses import dataclass, replace

from armconv.api.sources.opening import Source
from armconv.base.errors import ArmconvError, ConversionError
from armconv.base.targets import Target
from armconv.compiler.goal import Goal
from armconv.compiler.pipeline import prepare
from armconv.frontend.interface.parsing import parse_model, survey_model
from armconv.ir.graph import Network
from armconv.parsers import read_source
from armconv.parsers.source import ParseOptions
from armconv.parsers.survey import Survey


@dataclass(frozen=True)
class Trials:
    """Tries a source for a goal. Nothing is written or run."""

    source: Source
    goal: Goal | None

    def parse(self, options: ParseOptions) -> Network | ConversionError:
        """The network that these options give, or why they give none."""
        source = self.source
        # A reader looks at the options too. Only Caffe is given more than its first file.
        assert source.model is not None
        files = source.model.files if source.format == "caffe" else source.model.files[:1]
        try:
            network = parse_model(read_source(files, source.format, options), options, source.format)
            network.validate()
        except ArmconvError as error:
            return _as_refusal(error)
        return network

    def converts(self, options: ParseOptions) -> bool:
        """Whether these options give a network that the goal's target takes."""
        network = self.parse(options)
        try:
            return isinstance(network, Network) and self.refusal(self.with_bindings_changed(network)) is None
        except ArmconvError:
            return False

    def survey(self) -> Survey | None:
        """The survey of a model that parses. None for a .armnn file or a Network, which cannot be cut."""
        model = self.source.model
        return None if model is None else survey_model(model, self.source.options, self.source.format)

    def with_bindings_changed(self, network: Network) -> Network:
        """The network with the changes to its bindings. Raises ArmconvError if they do not fit it."""
        change = self.goal.change_bindings if self.goal else None
        return change(network.copy()) if change else network

    def refusal(self, network: Network, target: Target | None = None) -> ConversionError | None:
        """Why the goal's target, or this other one, refuses the network. None if it does not."""
        if self.goal is None:
            return None
        target = target or self.goal.target
        try:
            prepare(network.copy(), replace(self.goal, target=target))
        except ArmconvError as error:
            return _as_refusal(error)
        return None


def _as_refusal(error: ArmconvError) -> ConversionError:
    # The traceback would keep the trial's weights in memory.
    return error.with_traceback(None) if isinstance(error, ConversionError) else ConversionError(str(error))

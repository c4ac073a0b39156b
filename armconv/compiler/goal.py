"""What a model is being converted for."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import field

from armconv.armnn.costs.model import CostModel
from armconv.armnn.costs.table import CostTable
from armconv.base.frozen import frozen
from armconv.base.options.groups import AccuracyOptions, SampleOptions
from armconv.base.targets import Target
from armconv.ir.graph import Network


def _unchanged(network: Network) -> Network:
    return network


@frozen
class Goal:
    """The options of a conversion that come after parsing. A way out of a refusal is tried with the same."""

    target: Target
    optimize: bool = True
    fp16: bool = False
    # Applies --embed-preprocessing, --rename and --input-range.
    change_bindings: Callable[[Network], Network] = _unchanged
    # What the check and the choices of --fp16 run the network on.
    samples: SampleOptions = field(default_factory=SampleOptions)
    # What the outputs are for, and what --fp16 must keep.
    aims: AccuracyOptions = field(default_factory=AccuracyOptions)
    # "speed" or "memory".
    optimize_for: str = "speed"
    # The measurements that choices between equal forms go by, if not those that come with armconv.
    cost_table: CostTable | None = field(default=None, repr=False)
    # Stop at the float network that the quantizer calibrates.
    for_calibration: bool = False
    # Validate the network after each stage, to find the one that breaks it. This is slow, and meant for tests.
    validate_stages: bool = False
    # For --fp16, the network before the first stage. The pipeline sets it.
    source: Network | None = field(default=None, repr=False)

    @property
    def costs(self) -> CostModel:
        """What layers cost on the target."""
        return CostModel.for_target(self.target, self.cost_table)

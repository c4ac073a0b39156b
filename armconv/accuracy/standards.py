"""What each output of a file is held to: a limit for each of its parts, by its precision and its task."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from armconv.accuracy.decisions import decisions_before
from armconv.accuracy.limits import END_TO_END, EXACT, STEPS_IN_8_BITS, Limit, Precision, is_discrete, step_size
from armconv.accuracy.output_parts import OutputSplitter
from armconv.accuracy.tasks import Task, output_tasks
from armconv.accuracy.tasks.structure import is_layer_normalized
from armconv.base.options.groups import TaskOptions
from armconv.ir import layers
from armconv.ir.graph import Array, Network, OutputSlot, TensorInfo
from armconv.ir.lowering.sensitivity import rounds_to_whole_numbers

# An error of this share of an embedding's length leaves a cosine of 0.999.
_EMBEDDING_ERROR = math.sqrt(1 - 0.999**2)
# For limits whose steps are already real values.
_REAL = TensorInfo(())


@dataclass(frozen=True)
class LimitedPart:
    """Some elements of an output, as a Boolean array of its shape, and their limit. A whole output has no `range`."""

    members: Array
    limit: Limit
    range: float | None = None

    def share(self, expected: Array, error: Array) -> float:
        """The errors of these elements as a share of their limit."""
        if self.range is None:
            return self.limit.share(expected, error, _REAL)
        return self.limit.share(expected[self.members], error[self.members], _REAL)

    def outliers(self, expected: Array, error: Array) -> Array:
        """Which of the output's elements are in this part, and too far off by themselves."""
        found = np.zeros(error.shape, bool)
        found[self.members] = self.limit.outliers(expected[self.members], error[self.members], _REAL)
        return found


class Standard:
    """The limit for one output, which is `tensor` in the source. `stated_limit` is the user's own."""

    def __init__(
        self, tensor: OutputSlot, stored_as: TensorInfo, precision: Precision, stated_limit: Limit | None = None
    ) -> None:
        self.tensor = tensor
        self.precision = precision
        self.is_stated = stated_limit is not None
        self._stored_as = stored_as
        decisions = decisions_before(tensor)
        self.rests_on_decisions = bool(decisions)
        self.limit = stated_limit or END_TO_END[precision]
        self._splitter = None
        if not stated_limit and is_discrete(stored_as):
            # Pixels that are rounded at the end are amounts, and a file that is less precise need not hit each one.
            holds_amounts = stored_as.dtype.numpy.kind != "b" and all(map(rounds_to_whole_numbers, decisions))
            is_lossy = precision > Precision.FLOAT32
            self.limit = replace(self.limit, absolute=1) if decisions and holds_amounts and is_lossy else EXACT
        elif not stated_limit:
            self._splitter = OutputSplitter(tensor)

    @property
    def is_exact(self) -> bool:
        """Whether the output holds indices, counts or truth values, for which no error is small."""
        return self.limit is EXACT

    def describe(self) -> str:
        """The limit in words."""
        return self.limit.describe(self._stored_as)

    def as_if_as_large(self, expected: Array, usual: Array) -> Standard:
        """The same with `Limit.as_if_as_large`."""
        wider = copy.copy(self)
        wider.limit = self.limit.as_if_as_large(expected, usual)
        return wider

    def parts(self, expected: Array) -> Sequence[LimitedPart]:
        """The parts of unlike range that these values have, or else the whole as one."""
        source_step = _step_before(self.tensor)
        fits = expected.size == self.tensor.info.size > 0
        parts = self._splitter.parts(expected, expected) if self._splitter and fits else []
        if not parts:
            step = max(source_step, step_size(self._stored_as))
            return [LimitedPart(np.ones(expected.shape, bool), self.limit.with_step(step))]
        limited = []
        for part in parts:
            # A scale that only the file shares between the parts is no excuse for losing the smaller one.
            own_step = part.range / STEPS_IN_8_BITS if self.precision.has_steps else 0
            limit = self.limit.with_step(max(source_step, own_step))
            limited.append(LimitedPart(part.members.reshape(expected.shape), limit, part.range))
        return limited


def _step_before(tensor: OutputSlot) -> float:
    """The step of a tensor that is quantized, or that only holds the real values of one."""
    while len(tensor.owner.inputs) == 1 and (
        tensor.owner.kind.copies_bytes or isinstance(tensor.owner.kind, layers.Dequantize)
    ):
        tensor = tensor.owner.inputs[0].source
    return 0.0 if tensor.info.is_per_axis else step_size(tensor.info)


def output_standards(
    source: Network,
    precisions: Mapping[str, Precision],
    made_for: TaskOptions | None = None,
    file: Network | None = None,
    stated_limit: Limit | None = None,
) -> dict[str, Standard]:
    """The standard for each output that `precisions` names. `made_for` has the file's --task and --min-snr."""
    stored_as = {layer.name: layer.bound_info for layer in (file or source).outputs}
    tensors = {layer.name: layer.inputs[0].source for layer in source.outputs}
    standards = {name: Standard(tensors[name], stored_as[name], precisions[name], stated_limit) for name in precisions}
    in_float16 = [name for name, standard in standards.items() if standard.limit is END_TO_END[Precision.FLOAT16]]
    tasks = output_tasks(source, made_for.task if made_for else None) if in_float16 else {}
    for name in in_float16:
        # An encoder's features are read through dot products, as embeddings are, so no single value matters.
        is_vector = tasks[name] is Task.EMBEDDING if name in tasks else is_layer_normalized(tensors[name])
        allowed = _EMBEDDING_ERROR if is_vector else 0
        if made_for and made_for.min_snr is not None:
            # However little was asked for, a file that is worse than 8 bits may be does not agree.
            allowed = max(allowed, min(10 ** (-made_for.min_snr / 20), END_TO_END[Precision.APPROXIMATE].of_rms))
        standards[name].limit = replace(standards[name].limit, or_of_rms=allowed)
    return standards

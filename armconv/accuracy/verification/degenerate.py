"""The degenerate-output check: finds outputs whose values are too uniform for a match to prove much."""

from __future__ import annotations

import hashlib

import numpy as np

from armconv.accuracy.limits import Limit, is_discrete, step_size
from armconv.accuracy.metrics import absolute_error, finite
from armconv.ir.graph import Array, TensorInfo

# A float this close to 0, 1 or -1 counts as the saturated result of a sigmoid, a softmax or a tanh.
_SATURATED_WITHIN = 1e-4
# Values count as more than rounding noise once they are this many times the file's own error.
_NOISE_MARGIN = 4
# A quantized output counts as more than a constant once it is this many steps from one, in the source and in the file.
_SIGNAL_STEPS = 2


class ConstantOutputCheck:
    """Watches whether the values of one output vary, within a sample and from one to the next."""

    def __init__(self) -> None:
        self._sample_count = 0
        self._digests: set[bytes] = set()
        self._always_undefined = True
        self._always_constant = True

    def add(self, expected: Array) -> None:
        """Look at the values of one sample."""
        self._sample_count += 1
        if len(self._digests) < 2:
            # Adding zero makes -0.0 the same as 0.0.
            self._digests.add(hashlib.sha256((expected + 0).tobytes()).digest())
        self._always_undefined &= not np.isfinite(expected).any()
        self._always_constant &= expected.size > 1 and is_constant(expected)

    def proves_nothing(self) -> bool:
        """Whether the output has shown no sign of depending on the inputs."""
        if self._always_undefined:
            return True
        return len(self._digests) == 1 if self._sample_count > 1 else self._always_constant


class DegenerateOutputCheck(ConstantOutputCheck):
    """Watches the source's values of one output, which is compared within `limit`, over all the samples."""

    def __init__(self, info: TensorInfo, limit: Limit) -> None:
        super().__init__()
        self._info = info
        self._limit = limit
        self._always_saturated = True
        self._always_near_constant = True

    def add(self, expected: Array) -> None:
        super().add(expected)
        self._always_saturated = self._always_saturated and self._is_saturated(expected)
        self._always_near_constant = self._always_near_constant and self._would_accept_a_constant(expected)

    def finding(self) -> str:
        """What is degenerate about the output, such as "is constant", or "" if nothing is."""
        if self._always_undefined:
            return "is all NaN or infinity"
        if self._always_constant:
            return "is constant"
        if self._always_saturated:
            return "is saturated"
        if self._sample_count > 1 and len(self._digests) == 1:
            return "is the same for every sample"
        if self._always_near_constant:
            return "is within the limit of a constant"
        return ""

    def _is_saturated(self, expected: Array) -> bool:
        if is_discrete(self._info):
            return False
        if self._info.dtype.is_quantized:
            limits = np.iinfo(self._info.dtype.numpy)
            stored = expected / self._info.quantization.scale + self._info.quantization.offset
            return bool(((stored < limits.min + 0.5) | (stored > limits.max - 0.5)).all())
        near_zero = np.abs(expected) < _SATURATED_WITHIN
        near_one = np.abs(np.abs(expected) - 1) < _SATURATED_WITHIN
        return bool((near_zero | near_one).all() and near_one.any())

    def _would_accept_a_constant(self, expected: Array) -> bool:
        """Whether a result of only zeros, or of only the mean, would be within the limit."""
        if is_discrete(self._info):
            return False
        constants = [0.0]
        if expected.size > 1:
            constants.append(float(finite(expected).mean(dtype=np.float64)))
        results = (np.full(expected.shape, constant, np.float32) for constant in constants)
        return any(self._limit.share_between(expected, result, self._info) <= 1 for result in results)


def is_blank(info: TensorInfo, expected: Array, in_file: Array, returned: Array) -> bool:
    """Whether a device returned one value throughout (zero, for a single element) where there is more to return.

    A limit cannot show that for an output that is tiny or nearly flat. The file's own error tells such values from
    rounding noise, which a device may well not reproduce.
    """
    if not expected.shape == in_file.shape == returned.shape or not is_constant(returned):
        return False
    if returned.size == 1 and returned.item() != 0:
        return False

    def signal(values: Array) -> float:
        values = finite(values).astype(np.float64)
        return float(np.ptp(values) if returned.any() else np.abs(values).max())

    step = step_size(info)
    if step and min(signal(expected), signal(in_file)) > _SIGNAL_STEPS * step:
        return True
    return signal(expected) > max(step, _NOISE_MARGIN * float(absolute_error(expected, in_file).max()))


def is_constant(values: Array) -> bool:
    """Whether all the elements are equal."""
    return bool((values == values.flat[0]).all())

"""One operator with its inputs, and the values that cases are made of."""

from dataclasses import dataclass, replace

import numpy as np

from tests.tflite.models import Model, Result, Value


@dataclass
class Case:
    operator: str
    inputs: tuple
    options: dict
    tolerance: float = 1e-5
    steps: int = 0

    def add_to(self, model):
        model.expose(*model.add(self.operator, *self.inputs, **self.options))
        return model

    def model(self):
        return self.add_to(Model())

    def within(self, tolerance=1e-5, steps=0):
        return replace(self, tolerance=tolerance, steps=steps)


def case(operator, /, *inputs, **options):
    return Case(operator, inputs, options)


def label(each):
    types = (value.array.dtype.name for value in each.inputs if isinstance(value, Value))
    return "-".join([each.operator, *dict.fromkeys(types)])


def fed(array, scale=None, zero=0, **more):
    return Value(np.asarray(array), scale, zero, fed=True, **more)


def variable(*shape, dtype=np.float32, scale=None, zero=0, name=None):
    return Value(np.zeros(shape, dtype), scale, zero, variable=True, name=name)


def ints(*numbers):
    return np.array(numbers, np.int32)


INT32, INT64, BOOL = Result(np.int32), Result(np.int64), Result(bool)


class Draw:
    """Seeded values. The methods that give a Value give a model input."""

    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)

    def weights(self, *shape, low=-1, high=1):
        return self.rng.uniform(low, high, shape).astype(np.float32)

    def floats(self, *shape, low=-3, high=3):
        return fed(self.weights(*shape, low=low, high=high))

    def integers(self, *shape, low=-20, high=20, dtype=np.int32):
        return fed(self.rng.integers(low, high, shape, dtype))

    def booleans(self, *shape):
        return fed(self.rng.random(shape) < 0.5)

    def stored(self, *shape, dtype=np.int8):
        limits = np.iinfo(dtype)
        return self.rng.integers(limits.min + 1, limits.max, shape, dtype, endpoint=True)

    def quantized(self, *shape, dtype=np.int8, scale=0.02, zero=0):
        return fed(self.stored(*shape, dtype=dtype), scale, zero)

    def quantized_weights(self, *shape, axis=None, scale=0.005):
        scales = scale if axis is None else scale * self.weights(shape[axis], low=0.5, high=1.5)
        return Value(self.stored(*shape), scales, axis=axis or 0)

    def bias(self, x, weights, count, dtype=np.int32):
        return Value(self.rng.integers(-3000, 3000, count, dtype), np.float32(x.scale) * np.float32(weights.scale))

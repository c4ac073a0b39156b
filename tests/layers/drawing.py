"""Builds the one-layer networks of the table of cases, and runs them."""

import dataclasses
import itertools
import random
import zlib
from collections.abc import Callable

import numpy as np

from armconv import DataType, Network, Quantization, TensorInfo, ValidationError
from armconv.ir.runtime import encode
from armconv.serializer import serialize

# Each covers about -2 to 2, or more.
QUANTIZATIONS = {
    DataType.QAsymmU8: [Quantization(0.02, 120), Quantization(0.037, 101)],
    DataType.QAsymmS8: [Quantization(0.02, -7), Quantization(0.037, 11)],
    DataType.QSymmS8: [Quantization(0.02), Quantization(0.037)],
    DataType.QSymmS16: [Quantization(2**-10), Quantization(0.0013)],
}


class Draw(random.Random):
    """One case under construction: random choices, its network, and values for its inputs."""

    def __init__(self, name, dtype):
        super().__init__(name)
        self.name, self.dtype = name, dtype
        self.numbers = np.random.default_rng(zlib.crc32(name.encode()))
        self.network, self.feeds, self.layer = Network(), {}, None

    def flag(self, chance=0.5):
        return self.random() < chance

    def integers(self, count, low, high):
        return tuple(self.randint(low, high) for _ in range(count))

    def shape(self, *ranks):
        return self.integers(self.choice(ranks or (1, 2, 3, 4, 4, 5)), 1, 4)

    def pads(self, count, most):
        return tuple(self.integers(2, 0, most) for _ in range(count))

    def info(self, shape, dtype=None):
        dtype = self.dtype if dtype is None else dtype
        return TensorInfo(shape, dtype, self.choice(QUANTIZATIONS.get(dtype, [Quantization()])))

    def values(self, info, low=-2, high=2):
        if info.dtype is DataType.Boolean:
            return self.numbers.random(info.shape) < 0.5
        if info.dtype.is_integer and not info.is_scaled:
            return self.numbers.integers(np.ceil(4 * low), np.ceil(4 * high), info.shape, info.dtype.numpy)
        return encode(self.numbers.uniform(low, high, info.shape), info)

    def tensor(self, info, values, constant):
        if constant:
            return self.network.add_constant(values, info)
        name = f"x{len(self.feeds)}"
        self.feeds[name] = np.asarray(values, info.dtype.numpy)
        return self.network.add_input(name, info)

    def input(self, shape, low=-2, high=2, *, constant=False):
        """A tensor of the case's type, or of the one given by passing a TensorInfo for the shape."""
        info = shape if isinstance(shape, TensorInfo) else self.info(shape)
        return self.tensor(info, self.values(info, low, high), constant)

    def constant(self, shape, low=-2, high=2):
        return self.input(shape, low, high, constant=True)

    def indices(self, values):
        return self.tensor(TensorInfo(np.shape(values), DataType.Signed32), values, self.flag())

    def add(self, kind, *inputs, info=None, requantize=True):
        """Add the layer under test. Half the time, one that can requantize does."""
        self.layer = self.network.add(kind, *inputs, name="layer", info=info)
        proposed = self.layer.output.info
        if info is None and requantize and not kind.copies_bytes and self.flag():
            self.layer.output.info = self.info(proposed.shape, proposed.dtype)

    def finish(self):
        for slot in self.layer.outputs:
            self.network.add_output(f"y{slot.index}", slot)
        self.network.validate()
        return self


@dataclasses.dataclass
class Row:
    """A kind, the function that draws a case of it, and the choices of which each combination is a case."""

    kind: type
    build: Callable
    choices: dict

    def draw(self, dtype, seed):
        """The valid cases of this type."""
        for chosen in itertools.product(*self.choices.values()):
            words = [self.kind.__name__, dtype, *chosen, seed]
            case = Draw("-".join(getattr(word, "name", str(word)) for word in words), dtype)
            try:
                self.build(case, self.kind, **dict(zip(self.choices, chosen, strict=True)))
                yield case.finish()
            except ValidationError:
                continue


def run_for_real(engine, cases, folder, dry_run=False):
    """For each case its outputs, or the ArmnnError. Networks are written as they are, without legalization."""
    feeds = {folder / f"{case.name}.armnn": case.feeds for case in cases}
    for path, case in zip(feeds, cases, strict=True):
        path.write_bytes(serialize(case.network, engine.release))
    results = engine.run_many(feeds, dry_run)
    return [result if isinstance(result, Exception) else _at_least_1d(result) for result in results]


def defined_outputs(case):
    """The names of the outputs but an Lstm's scratch buffer and the final states that Arm NN never fills in."""
    undefined = {"Lstm": 1, "UnidirectionalSequenceLstm": 2}.get(case.layer.kind.name, 0)
    return [layer.name for layer in case.network.outputs[undefined:]]


def rounding(case, dtype):
    """How far CpuRef's result may be from ours: a share of the peak for floats, and steps for quantized types."""
    units = 1
    if case.layer.kind.name == "Lstm" and dtype.itemsize == 2:
        # CpuRef rounds a 16-bit gate by up to half a unit after each product, and the runtime only at the end.
        units = sum(info.shape[1] for info in case.layer.input_infos[:2]) // 2
    return 2**-10 * units if dtype == np.float16 else 1e-5, units * (dtype.kind in "iu" and dtype.itemsize <= 2)


def _at_least_1d(outputs):
    # Rank's output is a scalar.
    return {name: np.atleast_1d(y) for name, y in outputs.items()}

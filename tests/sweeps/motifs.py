"""Runs many small graphs, or motifs, on the real Arm NN. They share a file, as loading one is slow under QEMU."""

import itertools
import random
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import armconv
from armconv import DataType, Quantization, TensorInfo
from armconv.base.targets import Target
from armconv.compiler.compiling import compile_network
from armconv.compiler.goal import Goal
from armconv.ir.lowering import Builder, arithmetic
from armconv.ir.runtime import encode
from tests.support.engines import Engine

MOTIFS_IN_A_FILE = 40
# One run of Arm NN has a time limit, and GpuAcc may have to compile every kernel.
FILES_IN_A_RUN = 20
# Every 8-bit tensor covers about -4 to 4, on one of these two grids.
SCALES = (0.031, 0.037)
OFFSETS = {DataType.QAsymmS8: (3, -9), DataType.QAsymmU8: (131, 119)}


class Numbers:
    """Makes the inputs, weights and results of a motif float, or quantized by pairs of Quantize and Dequantize."""

    def __init__(self, builder, dtype, seed):
        self.builder = builder
        self.dtype = dtype
        self.random = np.random.default_rng(seed)
        self.offsets = OFFSETS.get(dtype)

    def grid(self, which):
        return Quantization(SCALES[which], self.offsets[which])

    def input(self, shape, gain=1.0):
        """`gain` narrows the range of an 8-bit input."""
        position = len(self.builder.network.inputs)
        if self.dtype.is_float:
            return self.builder.input(f"x{position}", TensorInfo(shape), position)
        info = TensorInfo(shape, self.dtype, Quantization(gain * SCALES[0], self.grid(0).offset))
        return arithmetic.dequantize(self.builder.input(f"x{position}", info, position))

    def weights(self, shape, gain=1.0, per_axis=None):
        values = self.random.uniform(-gain, gain, shape)
        if self.dtype.is_float:
            return self.builder.constant(values)
        scales = gain / 127 * self.random.uniform(1, 1.5, 1 if per_axis is None else shape[per_axis])
        quantization = Quantization(scales, axis=per_axis)
        stored = np.round(values / quantization.broadcast_scales(len(shape)))
        return arithmetic.dequantize(self.builder.constant(stored, TensorInfo(shape, DataType.QAsymmS8, quantization)))

    def stored(self, x, grid=0):
        """The tensor as an output holds it."""
        return x if self.dtype.is_float else arithmetic.quantize(x, self.dtype, self.grid(grid))

    def rounded(self, x, grid=0):
        """The tensor as the next layer reads it."""
        return x if self.dtype.is_float else arithmetic.dequantize(self.stored(x, grid))


@dataclass(frozen=True)
class Motif:
    """`build` takes a `Numbers`, and returns the outputs."""

    name: str
    dtype: DataType
    build: Callable
    # How many steps an 8-bit output may be off.
    steps: int
    # It floors or compares, so that a rounding error before that flips a tenth of the elements, or one.
    is_discontinuous: bool = False


@dataclass(frozen=True)
class Deployment:
    """How a file is converted and loaded. Without a fallback in the engine's list, it is converted for that backend."""

    engine: Engine
    fp16: bool = False

    def __str__(self):
        return f"{self.engine}{'-float16-file' if self.fp16 else ''}"

    @property
    def target(self):
        is_alone = self.engine.backends in ("CpuAcc", "GpuAcc")
        return Target(self.engine.release, self.engine.backend if is_alone else None)

    @property
    def tolerance(self):
        """For float outputs, as a share of the peak. Fast math allows Winograd with large tiles."""
        if self.fp16 or "fp16" in self.engine.options:
            return 2e-2
        return 1e-3 if "fast-math" in self.engine.options else 1e-4


class Bundle:
    """One network that holds several motifs side by side."""

    def __init__(self, motifs):
        self.motifs = motifs
        self.motif_of_output = {}
        builder = Builder()
        for motif in motifs:
            for result in motif.build(Numbers(builder, motif.dtype, list(motif.name.encode()))):
                name = f"y{len(self.motif_of_output)}"
                builder.network.add_output(name, result.slot, len(self.motif_of_output))
                self.motif_of_output[name] = motif
        self.network = builder.network
        self.network.remove_unread()
        # Two different ones, as some bugs show only in the second inference.
        self.samples = [self._sample(seed) for seed in (0, 1)]

    def _sample(self, seed):
        generator = np.random.default_rng(seed)
        feeds = {}
        for layer in self.network.inputs:
            info = layer.bound_info
            limit = 64 * info.quantization.scale if info.is_scaled else 2
            feeds[layer.name] = encode(generator.uniform(-limit, limit, info.shape), info)
        return feeds

    def write(self, path, deployment):
        """Our optimizer is left out, as it would merge the very neighbours that are to be tried."""
        goal = Goal(deployment.target, optimize=False, fp16=deployment.fp16)
        path.write_bytes(compile_network(self.network.copy(), goal, check=False).data)

    def wrong_motifs(self, results, tolerance):
        found = {}
        for feeds, actual in zip(self.samples, results, strict=True):
            for name, expected in armconv.run(self.network, feeds).items():
                motif = self.motif_of_output[name]
                errors = np.abs(actual[name].astype(float) - expected)
                limit = tolerance * max(np.abs(expected).max(), 1) if motif.dtype.is_float else motif.steps
                wrong = np.count_nonzero(~(errors <= limit))
                may_flip = max(errors.size // 10, 1) if motif.is_discontinuous else 0
                if wrong > may_flip:
                    found[motif.name] = f"{wrong} of an output's {errors.size} are off, by up to {errors.max():.3g}"
        return found


def failures(motifs, deployment, folder):
    """For each motif that is refused, crashes or is computed wrongly, what went wrong."""
    found = {}
    paths = (folder / f"{number}.armnn" for number in itertools.count())
    groups = [motifs[start : start + MOTIFS_IN_A_FILE] for start in range(0, len(motifs), MOTIFS_IN_A_FILE)]
    while groups:
        bundles = {}
        errors = []
        for bundle, path in zip(map(Bundle, groups[:FILES_IN_A_RUN]), paths, strict=False):
            try:
                bundle.write(path, deployment)
                bundles[path] = bundle
            except armconv.ConversionError as error:
                errors.append((bundle.motifs, error))
        results = deployment.engine.run_samples({path: bundle.samples for path, bundle in bundles.items()})
        for bundle, result in zip(bundles.values(), results, strict=True):
            if isinstance(result, Exception):
                errors.append((bundle.motifs, result))
            else:
                found |= bundle.wrong_motifs(result, deployment.tolerance)
        # A file that fails as a whole is split, until the motif to blame stands alone.
        groups = groups[FILES_IN_A_RUN:]
        for group, error in errors:
            if len(group) == 1:
                found[group[0].name] = " ".join(str(error).split())[-300:]
            else:
                groups += [group[part::4] for part in range(min(4, len(group)))]
    return found


def sample_of(motifs, count, seed):
    """The same few on every run."""
    return random.Random(str(seed)).sample(motifs, min(count, len(motifs)))

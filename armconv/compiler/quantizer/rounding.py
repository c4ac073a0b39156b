"""Rounds weights so that their errors cancel on inputs like the samples, by the method of GPTQ (Frantar et al.).

Neighbouring pixels and channels move together, so the weights not yet rounded can make up for the error of each one.
"""

from __future__ import annotations

import math

import numpy as np

from armconv.ir import layers
from armconv.ir.graph import Array, Layer, TensorInfo
from armconv.ir.kernels.padding import pad

# The terms are the weights of one output. Memory and time grow with the square of their number.
_MAX_TERMS = 1024
_PATCHES_PER_SAMPLE = 256
# The errors of earlier terms reach this many later ones in a single matrix product.
_BLOCK = 64
# This share of the mean diagonal is added to each diagonal entry, to keep the matrix well conditioned.
_DAMPING = 0.01
# Keeps a matrix of zeros invertible.
_SMALLEST_DAMPING = 1e-30


class Correlations:
    """The correlations between the input values that a layer's weights multiply.

    There is one matrix for each group of outputs that read the same inputs: a single group, unless it is depthwise.
    """

    def __init__(self, layer: Layer) -> None:
        self._layer = layer
        self._generator = np.random.default_rng(0)
        groups, _, terms = self._by_output(np.empty(layer.input_infos[1].shape, bool)).shape
        self._products = np.zeros((groups, terms, terms), np.float32)
        self._count = 0
        self._pending: list[Array] = []

    @staticmethod
    def supports(layer: Layer) -> bool:
        """Whether the layer's weights can be rounded this way."""
        kind = layer.kind
        if not isinstance(kind, layers.FullyConnected | layers.Convolution2d | layers.DepthwiseConvolution2d):
            return False
        weights = layer.input_infos[1]
        terms = weights.size // weights.shape[kind.weights_output_axis]
        channels_last = kind.output_channel_axis == layer.output.info.rank - 1
        return channels_last and terms <= _MAX_TERMS

    def _by_output(self, weights: Array) -> Array:
        """A view of an array shaped like the weights, as [groups, outputs of a group, terms]."""
        kind = self._layer.kind
        if isinstance(kind, layers.DepthwiseConvolution2d):
            channels = self._layer.input_infos[0].shape[3]
            return weights.reshape(math.prod(weights.shape[:3]), channels, -1).transpose(1, 2, 0)
        transposed = isinstance(kind, layers.FullyConnected) and not kind.transpose_weights
        return weights.T[None] if transposed else weights.reshape(1, len(weights), -1)

    def _patches(self, x: Array) -> Array:
        """The input values that a random choice of output positions read, as [groups, positions, terms]."""
        kind = self._layer.kind
        positions = self._layer.output.info.shape[:-1]
        count = min(math.prod(positions), _PATCHES_PER_SAMPLE)
        chosen = self._generator.choice(math.prod(positions), count, replace=False)
        if not isinstance(kind, layers.Convolution2d | layers.DepthwiseConvolution2d):
            return np.asarray(x.reshape(1, len(x), -1)[:, chosen])
        batch, output_y, output_x = np.unravel_index(chosen[:, None], positions)
        kernel_y, kernel_x = np.indices(self._layer.input_infos[1].shape[1:3]).reshape(2, -1)
        input_y = output_y * kind.strides[0] + kernel_y * kind.dilations[0]
        input_x = output_x * kind.strides[1] + kernel_x * kind.dilations[1]
        padded = pad(x, ((0, 0), *kind.pads, (0, 0)))
        pixels = np.ravel_multi_index((batch, input_y, input_x), padded.shape[:3])
        patches: Array = padded.reshape(-1, x.shape[3]).take(pixels, axis=0)
        if isinstance(kind, layers.DepthwiseConvolution2d):
            return np.ascontiguousarray(patches.transpose(2, 0, 1))
        return patches.reshape(1, count, -1)

    def add(self, x: Array) -> None:
        """Take in the layer's input for one sample."""
        self._pending.append(self._patches(x))
        # With few patches at a time, updating the matrix takes longer than multiplying them.
        if 2 * sum(patches.shape[1] for patches in self._pending) >= self._products.shape[1]:
            self._take_in_pending()

    def _take_in_pending(self) -> None:
        if self._pending:
            patches = np.concatenate(self._pending, axis=1)
            with np.errstate(all="ignore"):
                self._products += patches.transpose(0, 2, 1) @ patches
            self._count += patches.shape[1]
            self._pending = []

    def _error_shares(self) -> Array:
        """A matrix for each group. Entry [k, j] is the share of an earlier weight j's error that weight k undoes."""
        self._take_in_pending()
        products = self._products.astype(float)
        if not np.isfinite(products).all():
            # Zeros give plain rounding to the nearest step.
            products = np.zeros(products.shape)
        terms = products.shape[1]
        energy = np.einsum("gii->gi", products)
        # The fewer patches were seen, the less their correlations are trusted.
        distrust = terms / max(self._count, 1)
        energy += energy * distrust + _DAMPING * energy.mean(axis=1, keepdims=True) + _SMALLEST_DAMPING
        # Factored from the last term to the first, the matrix needs no inverse.
        factor = np.linalg.cholesky(products[:, ::-1, ::-1])[:, ::-1, ::-1].transpose(0, 2, 1)
        return np.ascontiguousarray(factor / np.diagonal(factor, axis1=1, axis2=2)[..., None], np.float32)

    def round(self, weights: Array, info: TensorInfo) -> Array:
        """The layer's weights quantized to `info`, one term after another, each making up for the errors before it."""
        stored = np.empty(info.shape, info.dtype.numpy)
        self._by_output(stored)[:] = self._round_steps(self._by_output(_in_steps(weights, info)), info)
        return stored

    def round_matrix(self, weights: Array, info: TensorInfo) -> Array:
        """The same for any weights [outputs, inputs] that read the input of this FullyConnected layer."""
        return np.ascontiguousarray(self._round_steps(_in_steps(weights, info)[None], info)[0], info.dtype.numpy)

    def _round_steps(self, steps: Array, info: TensorInfo) -> Array:
        """Whole numbers for weights [groups, outputs of a group, terms]."""
        shares = self._error_shares()
        limits = np.iinfo(info.dtype.numpy)
        # Per-axis weights are symmetric, so they do not use -128.
        lowest = -limits.max if info.is_per_axis else limits.min
        exact = np.ascontiguousarray(steps.transpose(0, 2, 1), np.float32)
        rounded = np.empty_like(exact)
        errors = np.empty_like(exact)
        terms = exact.shape[1]
        for start in range(0, terms, _BLOCK):
            block = slice(start, start + _BLOCK)
            rounded[:, block] = exact[:, block] + shares[:, block, :start] @ errors[:, :start]
            for term in range(terms)[block]:
                wanted = rounded[:, term] + (shares[:, None, term, start:term] @ errors[:, start:term])[:, 0]
                rounded[:, term] = np.minimum(np.maximum(np.rint(wanted), lowest), limits.max)
                errors[:, term] = exact[:, term] - rounded[:, term]
        return rounded.transpose(0, 2, 1)


def _in_steps(weights: Array, info: TensorInfo) -> Array:
    return np.asarray(weights / info.quantization.broadcast_scales(info.rank) + np.float32(info.quantization.offset))

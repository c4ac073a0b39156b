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
        patches = self._patches(x)
        with np.errstate(all="ignore"):
            self._products += patches.transpose(0, 2, 1) @ patches
        self._count += patches.shape[1]

    def _error_shares(self) -> Array:
        """A matrix for each group. Entry [k, j] is the share of weight k's error that a later weight j undoes."""
        products = self._products.astype(float)
        if not np.isfinite(products).all():
            # Zeros give plain rounding to the nearest step.
            products = np.zeros(products.shape)
        terms = products.shape[1]
        energy = np.diagonal(products, axis1=1, axis2=2)
        # The fewer patches were seen, the less their correlations are trusted.
        damping = energy * terms / self._count + _DAMPING * energy.mean(axis=1, keepdims=True) + _SMALLEST_DAMPING
        inverse = np.linalg.inv(products + damping[:, None] * np.eye(terms))
        factor = np.linalg.cholesky(inverse).transpose(0, 2, 1)
        return np.asarray(factor / np.diagonal(factor, axis1=1, axis2=2)[..., None], np.float32)

    def round(self, weights: Array, info: TensorInfo) -> Array:
        """The weights quantized to `info`, one term after another, each making up for the errors before it."""
        exact = weights / info.quantization.broadcast_scales(info.rank) + np.float32(info.quantization.offset)
        shares = self._error_shares()
        limits = np.iinfo(info.dtype.numpy)
        # Per-axis weights are symmetric, so they do not use -128.
        lowest = -limits.max if info.is_per_axis else limits.min
        stored = np.empty(info.shape, info.dtype.numpy)
        unrounded = self._by_output(exact)
        # A view, through which the loop fills `stored`.
        results = self._by_output(stored)
        groups, outputs, terms = unrounded.shape
        errors = np.zeros((groups, terms, outputs), np.float32)
        for term in range(terms):
            earlier_errors = shares[:, None, :term, term] @ errors[:, :term]
            wanted = unrounded[..., term] - earlier_errors[:, 0]
            results[..., term] = np.rint(wanted).clip(lowest, limits.max)
            errors[:, term] = wanted - results[..., term]
        return stored

"""Rounds weights so that their errors cancel on inputs like the samples, by the method of GPTQ (Frantar et al.).

Neighbouring pixels and channels move together, so the weights not yet rounded can make up for the error of each one.
"""

from __future__ import annotations

import math

import numpy as np

from armconv import layers
from armconv.graph import Array, Layer, TensorInfo

# Memory and time grow with the square of a layer's weights for one output.
_MOST_TERMS = 1024
_PATCHES_PER_SAMPLE = 256
_DAMPING = 0.01


class Correlations:
    """Of the inputs that a layer's weights multiply: a matrix for each group of outputs that read the same ones."""

    def __init__(self, layer: Layer) -> None:
        self._layer = layer
        self._generator = np.random.default_rng(0)
        groups, _, terms = self._by_output(np.empty(layer.input_infos[1].shape, bool)).shape
        self._products = np.zeros((groups, terms, terms), np.float32)
        self._count = 0

    @staticmethod
    def suit(layer: Layer) -> bool:
        kind = layer.kind
        if not isinstance(kind, layers.FullyConnected | layers.Convolution2d | layers.DepthwiseConvolution2d):
            return False
        weights, channels_last = layer.input_infos[1], kind.output_channel_axis == layer.output.info.rank - 1
        return channels_last and weights.size // weights.shape[kind.weights_output_axis] <= _MOST_TERMS

    def _by_output(self, weights: Array) -> Array:
        """As [groups, outputs of a group, terms]."""
        kind = self._layer.kind
        if isinstance(kind, layers.DepthwiseConvolution2d):
            channels = self._layer.input_infos[0].shape[3]
            return weights.reshape(math.prod(weights.shape[:3]), channels, -1).transpose(1, 2, 0)
        transposed = isinstance(kind, layers.FullyConnected) and not kind.transpose_weights
        return weights.T[None] if transposed else weights.reshape(1, len(weights), -1)

    def _patches(self, x: Array) -> Array:
        """What some of the output positions read, as [groups, positions, terms]."""
        kind, places = self._layer.kind, self._layer.output.info.shape[:-1]
        count = min(math.prod(places), _PATCHES_PER_SAMPLE)
        chosen = self._generator.choice(math.prod(places), count, replace=False)
        if not isinstance(kind, layers.Convolution2d | layers.DepthwiseConvolution2d):
            return np.asarray(x.reshape(1, len(x), -1)[:, chosen])
        batch, *corner = np.unravel_index(chosen[:, None], places)
        taps = np.indices(self._layer.input_infos[1].shape[1:3]).reshape(2, -1)
        rows, columns = (corner[axis] * kind.strides[axis] + taps[axis] * kind.dilations[axis] for axis in (0, 1))
        patches: Array = np.pad(x, ((0, 0), *kind.pads, (0, 0)))[batch, rows, columns]
        is_depthwise = isinstance(kind, layers.DepthwiseConvolution2d)
        return np.ascontiguousarray(patches.transpose(2, 0, 1)) if is_depthwise else patches.reshape(1, count, -1)

    def add(self, x: Array) -> None:
        patches = self._patches(x)
        with np.errstate(all="ignore"):
            self._products += patches.transpose(0, 2, 1) @ patches
        self._count += patches.shape[1]

    def _shares(self) -> Array:
        """Entry [k, j] says how much of the error of weight k a later weight j takes over."""
        products = self._products.astype(float) if np.isfinite(self._products).all() else np.zeros(self._products.shape)
        terms = products.shape[1]
        energy = np.diagonal(products, axis1=1, axis2=2)
        # The fewer patches were seen, the less their correlations are trusted.
        damping = energy * terms / self._count + _DAMPING * energy.mean(axis=1, keepdims=True) + 1e-30
        factor = np.linalg.cholesky(np.linalg.inv(products + damping[:, None] * np.eye(terms))).transpose(0, 2, 1)
        return np.asarray(factor / np.diagonal(factor, axis1=1, axis2=2)[..., None], np.float32)

    def round(self, weights: Array, info: TensorInfo) -> Array:
        """The stored values."""
        exact = weights / info.quantization.broadcast_scales(info.rank) + np.float32(info.quantization.offset)
        limits, shares = np.iinfo(info.dtype.numpy), self._shares()
        lowest = -limits.max if info.is_per_axis else limits.min
        stored = np.empty(info.shape, info.dtype.numpy)
        steps, results = self._by_output(exact), self._by_output(stored)
        errors = np.zeros((len(steps), steps.shape[2], steps.shape[1]), np.float32)
        for term in range(steps.shape[2]):
            wanted = steps[..., term] - (shares[:, None, :term, term] @ errors[:, :term])[:, 0]
            results[..., term] = np.rint(wanted).clip(lowest, limits.max)
            errors[:, term] = wanted - results[..., term]
        return stored

"""Boxes and scores to suppress, and the comparison of many files on one start of Arm NN."""

import numpy as np

import armconv
from tests.support.comparing import assert_all_close


def crowd(count, seed=0):
    """Boxes [count, 4] round a few centres, lower corner first."""
    rng = np.random.default_rng(seed)
    centres = rng.uniform(20, 80, (6, 2))[rng.integers(0, 6, count)] + rng.normal(0, 4, (count, 2))
    halves = rng.uniform(5, 15, (count, 2))
    return np.float32(np.c_[centres - halves, centres + halves])


def grid(count, seed=0):
    """Boxes with small whole corners: many are flipped or flat, many touch, and many overlap by exactly 1/2 or 1/4."""
    return np.float32(np.random.default_rng(seed).integers(0, 7, (count, 4)))


def scores(*shape, levels=None, seed=0):
    """Scores from 0 to 1. With `levels` there are only that many different ones, each exact in float32."""
    rng = np.random.default_rng([seed, *shape])
    return np.float32(rng.random(shape) if levels is None else rng.integers(0, levels, shape) / levels)


def with_rows(outputs, rows, axis=0):
    """What --max-detections makes of outputs whose size varies along an axis."""
    fixed = {}
    for name, values in outputs.items():
        count = min(values.shape[axis], rows)
        pads = [(0, rows - count if each == axis else 0) for each in range(values.ndim)]
        fixed[name] = np.pad(values.take(range(count), axis), pads)
    return fixed | {"num_detections": np.array([count])}


def run_files(engine, samples_by_path):
    """For each file the outputs of each sample, or the error that Arm NN gave."""
    if engine.build is None:
        return [[engine.run(path, feeds) for feeds in samples] for path, samples in samples_by_path.items()]
    return engine.with_fallback.run_samples(samples_by_path)


def assert_files_agree(engine, cases):
    """`cases` maps each converted file to pairs of its feeds and the outputs that it must give."""
    results = run_files(engine, {path: [feeds for feeds, _ in pairs] for path, pairs in cases.items()})
    for (path, pairs), outputs in zip(cases.items(), results, strict=True):
        assert not isinstance(outputs, Exception), f"{path}: {outputs}"
        for sample, ((_, expected), actual) in enumerate(zip(pairs, outputs, strict=True)):
            try:
                assert_all_close(actual, expected)
            except AssertionError as error:
                raise AssertionError(f"{path}, sample {sample}: {error}") from None


def convert_onnx(model, path, **options):
    path.with_suffix(".onnx").write_bytes(model.SerializeToString())
    return armconv.convert(path.with_suffix(".onnx"), **options)

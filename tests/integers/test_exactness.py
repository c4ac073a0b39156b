"""Integer operators on all of int32, on the real Arm NN, against ONNX Runtime."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto

import armconv
from tests.onnx.models import integers, make_model, merge, node, run_converted, run_onnxruntime, single
from tests.support.engines import CPUACC, CPUREF, GPUACC, OLD_CPUREF

LOWEST, HIGHEST = -(2**31), 2**31 - 1
EDGES = [LOWEST, LOWEST + 1, -(2**24) - 1, -65537, -65536, -1, 0, 1, 65535, 65536, 2**24 + 1, HIGHEST - 64, HIGHEST]
# Told that the inputs can be anything, armconv may not narrow them to where nothing overflows.
ANY_INT32 = {"": (LOWEST, HIGHEST)}


def anything(seed=0, dtype=np.int32):
    """Three rows of 21, as CpuAcc treats the end of a row otherwise than the rest."""
    values = integers(3, 21, low=LOWEST, high=HIGHEST, seed=seed, dtype=dtype)
    values[seed % 3, : len(EDGES)] = np.roll(EDGES, seed)
    return values


A, B = anything(), anything(1)
# Neighbours, which float32 does not tell apart.
CLOSE = (1_700_000_000 + integers(3, 21, dtype=np.int32)) * np.int32([[1], [-1], [1]])
NEAR_A = np.clip(A + integers(3, 21, low=-1, high=2), LOWEST, HIGHEST).astype(np.int32)
DIVISORS = (B >> integers(3, 21, low=0, high=31, dtype=np.int32)) | 2
ROWS = np.int64([2, 0, 0, 1])


def comparisons():
    for operator in ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"):
        yield single(operator, np.concatenate([A, A]), np.concatenate([NEAR_A, B]), live=2)


def on_every_release():
    yield from comparisons()
    yield single("Gather", A, ROWS)
    yield single("ArgMax", CLOSE.T[:, :1].copy(), axis=1)
    yield single("Add", A, B, live=2)
    yield single("Sub", A, B, live=2)
    yield single("Mul", A, B, live=2)
    yield single("Mod", A, np.int32(1024))


def movements():
    yield single("Pad", A, [1, 0, 0, 2], np.int32(-1_700_000_001))
    yield single("Pad", A, [0, 2, 0, 2], mode="reflect")
    yield single("Concat", A, B, live=2, axis=1)
    yield single("Tile", A, [2, 2])
    yield single("Transpose", A)
    yield single("Slice", A, [20], [0], [1], [-3])
    yield single("GatherND", A, [[2, 20], [0, 0], [0, -1]])
    yield single("Where", A > B, A, B, live=3)
    yield single("ScatterND", A, [[2], [0]], B[:2])


def reductions():
    for axis in (0, 1):
        yield single("ReduceMax", CLOSE, [axis])
        yield single("ReduceMin", A, [axis])
        yield single("ArgMin", CLOSE, axis=axis)
    yield single("ArgMax", A, axis=1)
    yield single("CumSum", A[:, :5].copy(), np.int32(1))
    yield single("TopK", np.concatenate([CLOSE, A]), [3], outputs=2)
    yield single("TopK", CLOSE, [1], outputs=2, largest=0)
    yield single("ScatterElements", A, np.int64([[0, 2] * 10 + [1]] * 2), B[:2], reduction="add")


def divisions():
    yield single("Div", A, DIVISORS, live=2)
    yield single("Div", A, np.int32([[1], [-7], [1000]]))
    yield single("Mod", A, DIVISORS, live=2)
    yield single("Mod", A, np.int32(86_400))


def long_products():
    high = integers(2, 2000, low=200, high=256, dtype=np.uint8)
    yield single("MatMulInteger", high, high.T.copy())
    yield single("MatMul", A, B.T.copy(), live=2)
    yield make_model([node("Cast", "x", to=TensorProto.INT16)], {"x": A}), {"x": A}


def assert_exact(engine, cases, **options):
    model, feeds = merge(cases)
    actual = run_converted(engine.installed(), model, feeds, **options)
    for name, expected in run_onnxruntime(model, feeds).items():
        result = actual[name] != 0 if expected.dtype == bool else actual[name]
        np.testing.assert_array_equal(result, expected, name)


@pytest.mark.parametrize("engine", [CPUREF, CPUACC], ids=str)
def test_operators_are_exact_on_all_of_int32(engine):
    cases = [*on_every_release(), *movements(), *reductions(), *divisions(), *long_products()]
    assert_exact(engine, cases, input_ranges=ANY_INT32)


def test_they_are_exact_on_gpu_acc():
    """Only a few, as each kernel has to be compiled."""
    cases = [single("Add", A, B, live=2), single("Less", A, NEAR_A, live=2), single("Mod", A, DIVISORS, live=2)]
    assert_exact(GPUACC, cases, input_ranges=ANY_INT32)


def test_a_release_without_cast_is_exact_or_refuses():
    assert_exact(OLD_CPUREF, on_every_release(), input_ranges=ANY_INT32)
    with pytest.raises(armconv.ConversionError):
        assert_exact(OLD_CPUREF, [single("Div", A, DIVISORS, live=2)])


@pytest.mark.parametrize("engine", [CPUREF, CPUACC], ids=str)
def test_sums_and_products_wrap_as_int32_does(engine):
    """NumPy is the reference here, since ONNX Runtime reduces in floats."""
    model, feeds = merge([single("ReduceSum", A, [1]), single("ReduceProd", A | 1, [1])])
    total, product = run_converted(engine.installed(), model, feeds, input_ranges=ANY_INT32).values()
    np.testing.assert_array_equal(total, A.sum(1, np.int32, keepdims=True))
    np.testing.assert_array_equal(product, (A | 1).prod(1, np.int32, keepdims=True))


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(1, 31), st.integers(1, 31), st.integers(0, 2**16))
def test_quotients_are_exact_for_operands_of_any_size(cpuref, dividend_bits, divisor_bits, seed):
    b = integers(4000, low=-(2**divisor_bits), high=2**divisor_bits, seed=seed)
    b[np.isin(b, (0, -1))] = 1
    a = integers(4000, low=-(2**dividend_bits), high=2**dividend_bits, seed=seed + 1)
    # At and next to multiples of the divisor.
    a[:3000] = np.clip(a[:3000] // b[:3000] * b[:3000] + np.arange(3000) % 3 - 1, a.min(), a.max())
    nodes = [node("Div", "a b", "quotient"), node("Mod", "a b", "floored"), node("Mod", "a b", "truncated", fmod=1)]
    feeds = {"a": a.astype(np.int32), "b": b.astype(np.int32)}
    model = make_model(nodes, feeds, outputs=["quotient", "floored", "truncated"])
    ranges = {name: (x.min(), x.max()) for name, x in feeds.items()}
    actual = run_converted(cpuref, model, feeds, input_ranges=ranges)
    np.testing.assert_array_equal(actual["quotient"], (a - np.fmod(a, b)) // b)
    np.testing.assert_array_equal(actual["floored"], np.mod(a, b))
    np.testing.assert_array_equal(actual["truncated"], np.fmod(a, b))

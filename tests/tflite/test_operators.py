"""Every operator against LiteRT."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import armconv
from armconv.api.sources.opening import open_source
from armconv.parsers.tflite import supported_operators
from tests.support.comparing import assert_all_close, assert_close
from tests.support.engines import RUNTIME
from tests.tflite.all_cases import CASES
from tests.tflite.case import Draw, case, fed, ints, label
from tests.tflite.graph_cases import GRAPH_CASES
from tests.tflite.models import (
    SAME,
    SIGN_BIT,
    TANH,
    VALID,
    Model,
    Result,
    Value,
    assert_like_litert,
    convert,
    kinds_in,
    refusal,
    run_litert,
)
from tests.tflite.plain_cases import strides
from tests.tflite.quantized_cases import EIGHT_BIT_CASES
from tests.tflite.recurrent_cases import lstm_parameters, lstm_states

LABELS = [f"{number}-{label(each)}" for number, each in enumerate(CASES)]
NUMBERS = {id(each): number for number, each in enumerate(CASES)}
draw = Draw(4)


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """From a case's number to its report, its inputs and LiteRT's outputs."""
    folder = tmp_path_factory.mktemp("cases")

    @cache
    def convert_case(number):
        model = CASES[number].model()
        path = model.save(folder / f"{number}.tflite")
        return armconv.convert(path, check=False), model.feeds, run_litert(path, model.feeds)

    return convert_case


@pytest.mark.parametrize("number", range(len(CASES)), ids=LABELS)
def test_operator(number, converted, quick_engine):
    report, feeds, expected = converted(number)
    assert_all_close(quick_engine.run(report.output, feeds), expected, CASES[number].tolerance, CASES[number].steps)


@pytest.mark.parametrize("name", GRAPH_CASES)
def test_graph(name, tmp_path, quick_engine):
    assert_like_litert(GRAPH_CASES[name], tmp_path, quick_engine)


def test_the_cases_cover_just_the_supported_operators():
    in_graphs = {name for model in GRAPH_CASES.values() for name in model.operators()}
    in_detectors = {"NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5"}
    assert {each.operator for each in CASES} | in_graphs | in_detectors == set(supported_operators())


@pytest.mark.parametrize("each", EIGHT_BIT_CASES, ids=label)
def test_eight_bits_stay_eight_bits(each, converted):
    network = armconv.load(converted(NUMBERS[id(each)])[0].output)
    assert [str(layer) for layer in network for slot in layer.outputs if slot.info.dtype.is_float] == []


def suits_cpuacc(each):
    """CpuAcc lacks the 16-bit types, and with XNNPACK LiteRT would compute the other cases differently."""
    out = each.options.get("out")
    types = [value.array.dtype for value in each.inputs if isinstance(value, Value) and value.fed]
    types += [np.dtype(out.dtype)] if isinstance(out, Result) else []
    return each.operator != "Convolution2DTransposeBias" and all(dtype.itemsize != 2 for dtype in types)


@pytest.mark.parametrize("part", range(8))
def test_on_cpuacc(part, cpuacc, tmp_path):
    """Many cases in one model. CpuAcc's fixed-point arithmetic adds a step."""
    cases = [each for each in CASES if suits_cpuacc(each)][part::8]
    model = Model()
    owners = {f"t0_{index}": each for each in cases for index in model.add(each.operator, *each.inputs, **each.options)}
    model.expose(*(int(name[3:]) for name in owners))
    report = convert(model, tmp_path, backend="CpuAcc", check=False)
    actual = cpuacc.run(report.output, model.feeds)
    for name, expected in run_litert(tmp_path / "model.tflite", model.feeds).items():
        each = owners[name]
        steps = max(each.steps, expected.dtype in (np.int8, np.uint8))
        assert_close(actual[name], expected, each.tolerance, steps, label(each))


def test_a_float_sequence_lstm_stays_one_layer(tmp_path):
    inputs = draw.floats(4, 2, 3), *lstm_parameters(), *lstm_states()
    model = case("UNIDIRECTIONAL_SEQUENCE_LSTM", *inputs, timeMajor=True, fusedActivationFunction=TANH).model()
    network = open_source(model.save(tmp_path / "lstm.tflite")).build()
    assert [layer.kind.name for layer in network].count("UnidirectionalSequenceLstm") == 1


def test_shape_arithmetic_folds_away(tmp_path, quick_engine):
    model, whole = Model(), Result(np.int32)
    x = model.tensor(draw.floats(2, 3, 4))
    (shape,) = model.add("SHAPE", x, outType=2, out=whole)
    (batch,) = model.add("STRIDED_SLICE", shape, ints(0), ints(1), ints(1), shrinkAxisMask=1, out=whole)
    (flat,) = model.add("PACK", batch, np.int32(-1), valuesCount=2, out=whole)
    model.expose(*model.add("RESHAPE", x, flat))
    assert kinds_in(assert_like_litert(model, tmp_path, quick_engine)) == ["Input", "Reshape", "Output"]


def test_rank_six_inside_the_graph(tmp_path, quick_engine):
    model = Model()
    (blocks,) = model.add("RESHAPE", draw.floats(12, 12), ints(2, 3, 2, 2, 3, 2))
    (turned,) = model.add("TRANSPOSE", blocks, ints(5, 3, 1, 0, 4, 2))
    (shifted,) = model.add("ADD", turned, draw.weights(2, 1, 3, 1, 3, 1))
    model.expose(*model.add("MEAN", shifted, ints(0, 3, 5)))
    assert_like_litert(model, tmp_path, quick_engine)


def test_hybrid_weights_are_noted(tmp_path):
    model = case("FULLY_CONNECTED", draw.floats(2, 8), draw.quantized_weights(4, 8), None).model()
    assert any("Dynamic-range" in note for note in convert(model, tmp_path).notes)


def test_an_integer_bias_counts_in_the_product_of_the_scales(tmp_path, quick_engine):
    x, weights = draw.quantized(1, 3, 3, 2), draw.quantized_weights(2, 1, 1, 2, axis=0)
    bias = Value(ints(9000, -9000), [1.0, 1.0])
    model = case("CONV_2D", x, weights, bias, out=Result(np.int8, 0.03), **strides(1, 1)).model()
    assert_like_litert(model, tmp_path, quick_engine, steps=1)


axis_slices = st.tuples(st.integers(-6, 6), st.integers(-6, 6), st.sampled_from([-2, -1, 1, 2, 3]))


@given(st.lists(axis_slices, min_size=3, max_size=3), st.integers(0, 7), st.integers(0, 7))
def test_any_strided_slice(tmp_path_factory, slices, begin_mask, end_mask):
    inputs = Draw().floats(3, 4, 5), *(ints(*column) for column in zip(*slices, strict=True))
    model = Model()
    (sliced,) = model.add("STRIDED_SLICE", *inputs, beginMask=begin_mask, endMask=end_mask)
    # The padding keeps an empty slice from being the output.
    model.expose(*model.add("PAD", sliced, ints([1, 0], [1, 0], [1, 0])))
    assert_like_litert(model, tmp_path_factory.mktemp("slice"), RUNTIME)


@given(st.integers(1, 5), st.integers(1, 3), st.integers(5, 12), st.sampled_from([SAME, VALID]))
def test_any_transposed_convolution(tmp_path_factory, kernel, stride, size, padding):
    values, rows = Draw(), (size - (1 if padding == SAME else kernel)) // stride + 1
    inputs = ints(1, size, 2, 3), values.weights(3, kernel, 1, 2), values.floats(1, rows, 2, 2), values.weights(3)
    model = case("TRANSPOSE_CONV", *inputs, padding=padding, **strides(stride, 1)).model()
    assert_like_litert(model, tmp_path_factory.mktemp("transposed"), RUNTIME)


x = draw.floats(2, 4)
REFUSALS = [
    (case("ADD", x, x, fusedActivationFunction=TANH), "fused activation TANH"),
    (case("MUL", x, x, fusedActivationFunction=SIGN_BIT), "fused activation SIGN_BIT"),
    (case("FULLY_CONNECTED", x, draw.weights(4, 4), None, weightsFormat=1), "shuffled"),
    (case("FULLY_CONNECTED", x, draw.weights(4, 3), None), "do not fit"),
    (case("MAX_POOL_2D", draw.floats(1, 2, 2, 1), filterHeight=1, filterWidth=1), "strides must be positive"),
    (case("CONV_2D", draw.quantized(1, 2, 2, 1), Value(draw.stored(1, 1, 1, 1), 0.1, 3)), "have a zero point"),
    (case("RESHAPE", x, fed(ints(4, 2))), "needs a constant"),
    (case("WHERE", draw.booleans(3), out=Result(np.int64)), "--max-detections"),
    (case("ADD", x), "input 1 is missing"),
    (case("RANGE", np.int32(0), np.int32(2**31 - 1), np.int32(1), out=Result(np.int32)), "limit"),
    (case("GATHER", x, ints(0), out=Result("STRING")), "is STRING"),
    (case("CAST", x, out=Result(np.uint32)), "is UINT32"),
    (case("LSTM", draw.floats(2, 3), *lstm_parameters(), *lstm_states()), "activation is NONE"),
    (case("FlexErf", x), "Flex operator"),
    (case("edgetpu-custom-op", x), "Edge TPU"),
    (case("MaxUnpooling2D", x), "custom operator"),
]


@pytest.mark.parametrize(("each", "reason"), REFUSALS, ids=[reason for _, reason in REFUSALS])
def test_refusal(each, reason, tmp_path):
    message = refusal(each.model(), tmp_path)
    assert each.operator in message
    assert reason in message

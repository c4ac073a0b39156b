"""The range that each integer input gets, and arithmetic that outgrows 32 bits, in each format."""

import numpy as np
import pytest
from onnx import TensorProto

import armconv
from tests.onnx.models import check_model, floats, integers, make_model, node, single
from tests.tensorflow.models import Graph
from tests.tflite.case import case, fed
from tests.tflite.models import Result

TABLE = floats(600, 2)
TOKENS = (1, 512)


@pytest.fixture
def convert(tmp_path):
    def converted(model, **options):
        source = tmp_path / "model.onnx"
        source.write_bytes(model.SerializeToString())
        return armconv.convert(source, **options)

    return converted


def ranges_in(report):
    return {x.name: (x.range.low, x.range.high, x.range.origin) for x in report.inputs if x.range}


def test_an_index_lies_within_its_table_whatever_the_range_for_all_inputs(convert):
    nodes = [node("Add", "ids two", "rows"), node("Gather", "table rows", "found"), node("Add", "found x", "y")]
    model = make_model(nodes, {"ids": integers(3), "x": floats(3, 2)}, {"two": 2, "table": TABLE})
    assert ranges_in(convert(model, input_ranges={"": (-1, 1)})) == {
        "ids": (-602, 597, "table"),
        "x": (-1, 1, "stated"),
    }


def test_another_input_gets_the_widest_range_in_which_nothing_overflows(convert):
    nodes = [node("Mul", "a hundred", "product"), node("Max", "b b", "larger")]
    model = make_model(nodes, {"a": integers(3), "b": integers(3)}, {"hundred": 100}, ["product", "larger"])
    assert ranges_in(convert(model)) == {"a": (-21_474_836, 21_474_836, "exact"), "b": (-(2**31), 2**31 - 1, "exact")}


@pytest.mark.parametrize("check", [True, False])
def test_int64_that_may_overflow_is_refused_until_a_range_rules_that_out(convert, cpuref, check):
    model, feeds = single("Mul", integers(4, low=0, high=86_400), 1000)
    with pytest.raises(armconv.ConversionError, match=r"(?s)int64 result.*--input-range x0=LOW,HIGH"):
        convert(model, check=check)
    with pytest.raises(armconv.ConversionError, match="int64 result"):
        convert(model, check=check, input_ranges={"x0": (0, 2**22)})
    with pytest.raises(armconv.ConversionError, match="binds 'x0' as int32"):
        convert(model, check=check, input_ranges={"x0": (0, 2**40)})
    check_model(cpuref, model, feeds, input_ranges={"x0": (0, 86_400)})


def test_a_cast_changes_which_overflows_wrap(convert, cpuref):
    def hashed(x, to):
        nodes = [node("Cast", "x", "cast", to=to), node("Mul", "cast cast", "square"), node("Add", "square cast", "y")]
        return make_model(nodes, {"x": x}), {"x": x}

    check_model(cpuref, *hashed(integers(9, low=10**6, high=10**9), TensorProto.INT32), tolerance=0)
    check_model(cpuref, *hashed(integers(9, low=10**6, high=10**9), TensorProto.INT16), tolerance=0)
    with pytest.raises(armconv.ConversionError, match="int64 result"):
        convert(hashed(integers(9, dtype=np.int32), TensorProto.INT64)[0])


def test_unsigned_integers_may_not_become_negative(convert):
    a = integers(4, low=0, dtype=np.uint32)
    assert ranges_in(convert(single("Add", a, np.uint32(7))[0])) == {"x0": (0, 2**31 - 8, "exact")}
    for model, _ in (single("Sub", a, a, live=2), single("Cast", integers(4), to=TensorProto.UINT64)):
        with pytest.raises(armconv.ConversionError, match=r"uint\d\d result can lie from -"):
            convert(model)


def test_a_pad_value_must_fit(tmp_path):
    graph = Graph()
    x = graph.placeholder("x", [4], np.int64)
    graph.add("PadV2", "y", x, graph.constant("pads", [[1, 0]]), graph.constant("fill", np.int64(2**40)), T=np.int64)
    with pytest.raises(armconv.ConversionError, match="does not fit 32 bits"):
        armconv.convert(graph.write(tmp_path))


def test_an_empty_segment_of_int64_has_no_value_that_fits(tmp_path):
    graph = Graph()
    x = graph.placeholder("x", [3], np.int64)
    graph.add("UnsortedSegmentMax", "y", x, graph.constant("ids", [0, 0, 2]), graph.constant("count", 3), T=np.int64)
    with pytest.raises(armconv.ConversionError, match="the limit of int64"):
        armconv.convert(graph.write(tmp_path))


def positions_and_length(mask):
    nodes = [
        node("CumSum", f"{mask} axis", "counted"),
        node("Mul", f"counted {mask}", "positions"),
        node("Gather", "table positions", "embedded"),
        node("ReduceSum", mask, "total", keepdims=0),
        node("Cast", "total", "length", to=TensorProto.FLOAT),
    ]
    feeds = {mask: integers(*TOKENS, low=0, high=2)}
    return make_model(nodes, feeds, {"axis": 1, "table": TABLE}, ["embedded", "length"]), feeds


def test_a_mask_needs_no_flag_and_no_more_layers_than_with_one(convert, cpuref):
    model, feeds = positions_and_length("attention_mask")
    report = convert(model)
    assert report.inputs[0].range.high > 1
    assert report.layer_count == convert(model, input_ranges={"attention_mask": (0, 1)}).layer_count
    check_model(cpuref, model, feeds)


def test_a_mask_of_another_name_is_computed_more_widely(cpuref):
    check_model(cpuref, *positions_and_length("x"))


def test_a_sum_that_becomes_a_float_may_exceed_32_bits(engine):
    feeds = {"x": integers(2, 300, low=2**30, high=2**31) * [[1], [-1]]}
    nodes = [node("ReduceSum", "x axes", "total", keepdims=0), node("Cast", "total", to=TensorProto.FLOAT)]
    check_model(engine, make_model(nodes, feeds, {"axes": [1]}), feeds, tolerance=0)


def test_integers_from_floats_keep_the_bounds_of_those(convert):
    def scaled(*first):
        nodes = [*first, node("Cast", "real", "whole", to=TensorProto.INT64), node("Mul", "whole width", "y")]
        return make_model(nodes, {"x": floats(4)}, {"width": 1920, "low": 0.0, "high": 1079.0})

    assert not any("casts" in note for note in convert(scaled(node("Clip", "x low high", "real"))).notes)
    with pytest.raises(armconv.ConversionError, match="--input-range x=LOW,HIGH"):
        convert(scaled(node("Abs", "x", "real")))
    notes = convert(single("Cast", floats(4), to=TensorProto.INT64)[0]).notes
    assert any("exact for results from -2147483520 to 2147483520" in note for note in notes)


def test_float16_and_quantized_files_keep_integers_exact(convert, cpuref, tmp_path):
    nodes = [node("Mod", "n day", "time"), node("Pad", "n pads", "padded"), node("MatMul", "x table", "y")]
    feeds = {"n": 1_700_000_000 + integers(5), "x": floats(1, 600)}
    model = make_model(nodes, feeds, {"day": 86_400, "pads": [1, 0], "table": TABLE}, ["time", "padded", "y"])
    half = convert(model, fp16=True)
    quantized = armconv.quantize(half.source, tmp_path / "int8.armnn", calibration=feeds)
    for report in (half, quantized):
        actual = cpuref.run(report.output, feeds)
        np.testing.assert_array_equal(actual["time"], feeds["n"] % 86_400)
        np.testing.assert_array_equal(actual["padded"], [0, *feeds["n"]])


def tflite_model(operator, a, b, folder):
    path = folder / "model.tflite"
    case(operator, fed(a), fed(b), out=Result(a.dtype.type)).model().save(path)
    return path


def tensorflow_model(op, a, b, folder):
    graph = Graph()
    graph.add(op, "y", graph.placeholder("a", a.shape, a.dtype), graph.placeholder("b", b.shape, b.dtype), T=a.dtype)
    return graph.write(folder)


@pytest.mark.parametrize(
    ("write", "operator", "expected"),
    [
        (tflite_model, "SQUARED_DIFFERENCE", lambda a, b: np.square(a - b)),
        (tflite_model, "FLOOR_DIV", np.floor_divide),
        (tflite_model, "POW", np.power),
        (tensorflow_model, "FloorMod", np.mod),
        (tensorflow_model, "Mul", np.multiply),
    ],
)
def test_int32_in_the_other_formats(write, operator, expected, cpuref, tmp_path):
    a = integers(40, low=-(2**30), high=2**30, dtype=np.int32)
    b = integers(40, low=1, high=30, dtype=np.int32)
    source = write(operator, a, b, tmp_path)
    first, second = (layer.name for layer in armconv.load(source).inputs)
    report = armconv.convert(source, input_ranges={second: (1, 30)})
    (actual,) = cpuref.run(report.output, {first: a, second: b}).values()
    np.testing.assert_array_equal(actual, expected(a, b))


@pytest.mark.parametrize(("write", "operator"), [(tflite_model, "MUL"), (tensorflow_model, "Mul")])
def test_int64_in_the_other_formats(write, operator, tmp_path):
    with pytest.raises(armconv.ConversionError, match="int64 result"):
        armconv.convert(write(operator, integers(4), integers(4), tmp_path))


def test_a_product_beyond_64_bits_is_refused(tmp_path):
    model, _ = single("ReduceProd", np.ones((2, 6), np.int64), [1])
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(armconv.ConversionError, match="may overflow"):
        armconv.convert(tmp_path / "model.onnx")

"""Files in conventions that the serializer does not use, read as Arm NN reads them."""

import numpy as np
import pytest

from armconv import ConversionError, DataType, Quantization, TensorInfo, layers
from armconv.armnn.device.runner import ArmnnError
from armconv.base.targets import Platform
from armconv.ir import runtime
from armconv.serializer import quirks
from armconv.serializer.reader import read_stored
from tests.layers.drawing import Draw
from tests.layers.table import ROWS
from tests.serializer.rewriting import Tables
from tests.support.comparing import assert_all_close, assert_same_network


def one_layer(kind, *shapes, dtype=DataType.Float32):
    case = Draw("conventions", dtype)
    case.add(kind, *map(case.input, shapes), requantize=False)
    return case.finish()


def saved(tables, tmp_path):
    (tmp_path / "file.armnn").write_bytes(tables.to_bytes())
    return tmp_path / "file.armnn"


def read(tables):
    network, _, found = read_stored(tables.to_bytes())
    network.validate()
    return network, [quirk for _, quirk in found]


def assert_read_as(engine, tables, feeds, tmp_path):
    assert_all_close(runtime.run(read(tables)[0], feeds), engine.run(saved(tables, tmp_path), feeds), steps=1)


def test_binding_ids_that_are_layer_indexes(cpuref, tmp_path):
    case = one_layer(layers.Subtraction(), [3], [3])
    tables = Tables(case.network)
    for name, binding_id in {"x0": 70, "x1": -4, "y0": 9}.items():
        tables.layers[name]["base"]["binding_id"] = binding_id
    tables.graph |= {"features": None, "input_ids": [0, 1], "output_ids": [3]}
    assert [layer.binding_id for layer in read(tables)[0].inputs] == [70, -4]
    assert_read_as(cpuref, tables, case.feeds, tmp_path)


def test_superseded_type_names(cpuref, tmp_path):
    case = one_layer(layers.Abs(), [5], dtype=DataType.QAsymmU8)
    tables = Tables(case.network)
    tables.output_info("x0")["type"] = tables.output_info("layer")["type"] = 2
    assert_read_as(cpuref, tables, case.feeds, tmp_path)


@pytest.mark.parametrize("target", [(6,), (2**32 - 1,)])
def test_the_written_type_of_a_reshape_is_discarded(cpuref, tmp_path, target):
    case = Draw("reshape", DataType.QAsymmS8)
    flat = case.network.add(layers.Reshape((6,)), case.input([2, 3]), name="flat")
    case.add(layers.Dequantize(), flat.output)
    tables = Tables(case.finish().network)
    tables.output_info("flat").update(scale=5.0, offset=1, type=DataType.QAsymmU8)
    tables.layers["flat"]["descriptor"]["_shape"] = target
    assert_read_as(cpuref, tables, case.feeds, tmp_path)


@pytest.mark.parametrize("kind", [layers.Slice((1,), (3,)), layers.Transpose((0,)), layers.Pad(((0, 0),))], ids=repr)
def test_a_movement_layer_with_another_output_scale(cpuref, tmp_path, kind):
    case = one_layer(kind, [6], dtype=DataType.QAsymmS8)
    tables = Tables(case.network)
    tables.output_info("layer").update(scale=0.05, offset=3)
    assert read(tables)[0].outputs[0].bound_info.quantization == Quantization(0.05, 3)
    assert_read_as(cpuref, tables, case.feeds, tmp_path)


def test_an_overridden_slot(cpuref, tmp_path):
    case = one_layer(layers.Abs(), [4])
    tables = Tables(case.network)
    bits = {"dimensions": (2, 2), "type": DataType.Signed32}
    tables.base("layer")["inputs"][0].update(overridden=True, info=bits)
    tables.output_info("layer").update(bits)
    assert_read_as(cpuref, tables, case.feeds, tmp_path)


def test_an_override_without_its_flag_is_ignored():
    case = one_layer(layers.Abs(), [4])
    tables = Tables(case.network)
    tables.base("layer")["inputs"][0]["info"] = {"dimensions": (9,), "type": DataType.Boolean}
    assert_same_network(read(tables)[0], case.network)


def test_a_scalar_index_drops_its_axis():
    case = Draw("scalar", DataType.Float32)
    case.add(layers.Gather(), case.input([4, 3]), case.tensor(TensorInfo([1], DataType.Signed32), [2], constant=False))
    tables = Tables(case.finish().network)
    tables.output_info("x1").update(dimensionality=2, dimensions=())
    tables.output_info("layer")["dimensions"] = (3,)
    network, found = read(tables)
    np.testing.assert_array_equal(runtime.run(network, case.feeds)["y0"], case.feeds["x0"][2], strict=True)
    assert not found


def test_bindings_without_names_of_their_own_are_given_some():
    tables = Tables(one_layer(layers.Addition(), [3], [3]).network)
    tables.base("x1")["name"], tables.base("y0")["name"] = "x0", ""
    network, _ = read(tables)
    assert [layer.name for layer in network.inputs + network.outputs] == ["x0", "x0_1", "output_0"]
    assert len(network.notes) == 2


def test_an_input_that_the_file_does_not_list_is_refused():
    tables = Tables(one_layer(layers.Addition(), [3], [3]).network)
    tables.graph["input_ids"] = [0]
    with pytest.raises(ConversionError, match="'x1' is missing from the file's list of bindings"):
        read(tables)


@pytest.mark.parametrize("dtype", [DataType.Float32, DataType.QAsymmU8, DataType.QAsymmS8], ids=lambda d: d.name)
def test_old_depthwise_weights_with_multipliers_and_scales(old_cpuref, cpuref, tmp_path, dtype):
    row = next(row for row in ROWS if row.kind is layers.DepthwiseConvolution2d)
    cases = [case for seed in range(6) for case in row.draw(dtype, seed) if len(case.feeds) == 1]
    cases = [case for case in cases if case.layer.input_infos[1].is_per_axis == dtype.is_quantized]
    assert any(
        case.layer.input_infos[1].shape[3] > case.layer.kind.layout.split(case.layer.input_infos[0])[2] > 1
        for case in cases
    )
    for case in cases:
        for engine in (old_cpuref, cpuref):
            assert_read_as(engine, Tables(case.network, "20.08"), case.feeds, tmp_path)


def test_a_concat_axis_that_contradicts_the_origins(cpuref, tmp_path):
    case = one_layer(layers.Concat(1), [2, 3, 2], [2, 1, 2])
    tables = Tables(case.network)
    tables.layers["layer"]["descriptor"]["_axis"] = 0
    assert read(tables)[1] == [quirks.CONCAT_AXIS]
    assert_read_as(cpuref, tables, case.feeds, tmp_path)


def projecting_lstm():
    row = next(row for row in ROWS if row.kind is layers.Lstm)
    return next(case for case in row.draw(DataType.Float32, 0) if case.layer.kind.projection)


def with_constant():
    case = Draw("constant", DataType.Float32)
    case.add(layers.Addition(), case.input([3]), case.network.add_constant(np.ones(3), name="ones"))
    return case.finish()


def dense():
    case = Draw("dense", DataType.Float32)
    case.add(layers.FullyConnected(), case.input([1, 3]), case.network.add_constant(np.ones((3, 2)), name="ones"))
    return case.finish()


def renumber(tables):
    tables.base("ones")["index"] = 7
    tables.base("layer")["inputs"][1]["connection"] = (7, 0)


FLAWS = [
    (quirks.CONSTANT_IN_OLD_LAYOUT, with_constant, lambda it: it.graph["features"].update(new_depthwise_layout=0)),
    (quirks.UNTAGGED_PAYLOAD, with_constant, lambda it: it.layers["ones"]["value"].update(payload_tag=0)),
    (quirks.INDEX_IS_NOT_POSITION, with_constant, renumber),
    (quirks.OUTPUT_SHAPE, with_constant, lambda it: it.output_info("layer").update(dimensions=(1, 3))),
    (quirks.WEIGHTS_MISDECLARED, dense, lambda it: it.graph["features"].update(weights_as_inputs=0)),
    (
        quirks.MISSING_LSTM_PARAMETER,
        projecting_lstm,
        lambda it: it.layers["layer"]["parameters"].update(cell_to_input=None),
    ),
    (
        quirks.MISSING_LSTM_PARAMETER,
        projecting_lstm,
        lambda it: it.layers["layer"]["parameters"].update(projection_bias=None),
    ),
    (
        quirks.NEGATIVE_STACK_AXIS,
        lambda: one_layer(layers.Stack(1), [3], [3]),
        lambda it: it.layers["layer"]["descriptor"].update(_axis=2**32 - 1),
    ),
]


@pytest.mark.parametrize(("quirk", "build", "spoil"), FLAWS, ids=[quirk.name for quirk, *_ in FLAWS])
def test_reads_and_names_what_arm_nn_cannot_load(cpuref, tmp_path, quirk, build, spoil):
    case = build()
    tables = Tables(case.network)
    assert cpuref.run(saved(tables, tmp_path), case.feeds)
    assert quirk not in read(tables)[1]
    spoil(tables)
    assert quirk in read(tables)[1]
    assert quirk.concerns(Platform.exactly("CpuRef", "23.08"))
    with pytest.raises(ArmnnError):
        cpuref.run(saved(tables, tmp_path), case.feeds)

"""The table of costs, and the model that tuning and the quantizer consult."""

import json
from dataclasses import replace

import pytest

import armconv
from armconv import DataType, UsageError, layers
from armconv.armnn.costs import shipped
from armconv.armnn.costs.keys import ALL_KEYS, Amount, Key, TypeClass, WorkClass
from armconv.armnn.costs.model import CostModel
from armconv.armnn.costs.table import read_table
from armconv.armnn.costs.work import is_direct_on_gpu
from armconv.base.targets import Target
from armconv.compiler.goal import Goal
from armconv.compiler.pipeline import prepare
from armconv.compiler.tuning import choosing
from tests.cli.small_models import invoke_json
from tests.layers.table import ROWS
from tests.support.networks import build, kinds_in, noise, weights, write_as_is

POOLING = Key(WorkClass.POOLING, TypeClass.FLOAT)


def test_every_class_of_work_has_an_entry():
    assert {key.work_class for key in ALL_KEYS} == set(WorkClass)
    assert shipped.usual_table().cpu.keys() == shipped.usual_table().gpu.keys() == set(ALL_KEYS)


@pytest.mark.parametrize("path", [shipped.USUAL, shipped.ARMV8_0, shipped.OLD_LIBRARY], ids=lambda path: path.name)
def test_a_table_is_written_as_it_was_read(path):
    assert read_table(path).to_json() == path.read_text(encoding="utf-8")


@pytest.mark.parametrize("dtype", [DataType.Float32, DataType.QAsymmS8])
def test_every_kind_of_layer_has_a_cost(dtype):
    costs = Goal(Target()).costs
    drawn = [case.layer for row in ROWS if row.kind.since for case in row.draw(dtype, 0)]
    free = {layer.kind.name for layer in drawn if costs.layer_cost(layer, []) <= 0}
    assert len(drawn) > 100
    assert free <= {"Input", "Constant", "Reinterpret"}


def mean_network():
    return build(lambda x: x.apply(layers.Mean((1, 2), True)), (1, 7, 7, 64))


def write_table(path, pooling_rate, encoding="utf-8"):
    """A table for CpuAcc alone, with the usual rates for a Mean and this one for a pooling."""
    usual = shipped.usual_table()
    cpu = {key: rates for key, rates in usual.cpu.items() if key.work_class is WorkClass.MEAN_OF_COLUMNS}
    table = replace(usual, backends=("CpuAcc",), cpu=cpu | {POOLING: {Amount.TAPS: pooling_rate}}, gpu={})
    path.write_text(table.to_json(), encoding=encoding, newline="\r\n")
    return path


@pytest.mark.parametrize(("rate", "kind", "encoding"), [(0.5, "Pooling2d", "utf-8-sig"), (1000, "Mean", "utf-16")])
def test_convert_chooses_by_a_boards_table(tmp_path, rate, kind, encoding):
    table = write_table(tmp_path / "board.json", rate, encoding)
    source = write_as_is(mean_network(), tmp_path / "a.armnn")
    invoke_json("convert", source, "-o", tmp_path / "b.armnn", "--costs", table)
    assert kind in kinds_in(armconv.load(tmp_path / "b.armnn"))


def test_a_batch_converts_again_when_its_table_changes(tmp_path):
    write_as_is(mean_network(), tmp_path / "a.armnn")
    (tmp_path / "batch.toml").write_text('[[model]]\npath = "a.armnn"\ncosts = "board.json"\n')
    for rate, kind in [(0.5, "Pooling2d"), (1000, "Mean")]:
        write_table(tmp_path / "board.json", rate)
        invoke_json("batch", tmp_path / "batch.toml", "-o", tmp_path / "out")
        assert kind in kinds_in(armconv.load(tmp_path / "out/a.armnn"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (b"\x89PNG\xff", "it is not JSON"),
        (b"[" * 100_000, "it is not JSON"),
        (b" " * (2 << 20), "larger than 1 MiB"),
        (b"[1]", "'format' is missing"),
        ({"format": "armconv costs 9"}, "its format is 'armconv costs 9'"),
        ({"threads": 0}, "from 1 to 64 threads"),
        ({"threads": 10**400}, "from 1 to 64 threads"),
        ({"threads": "4"}, "'threads' is '4'"),
        ({"unit": "cycles"}, "the unit 'instructions' or 'nanoseconds'"),
        ({"cpu": {}}, "it has no entries"),
        ({"backends": ["CpuAcc", "GpuAcc"]}, "its backends are not those"),
        ({"cpu": {"pooling": {}}}, "'pooling' is no class of layers"),
        ({"cpu": {"pooling in float": 3}}, "3 stands in place of rates"),
        ({"cpu": {"pooling in float": {"speed": 3}}}, "'speed' is not a valid Amount"),
        ({"cpu": {"pooling in float": {"taps": -1}}}, "'taps' is -1"),
        ({"cpu": {"pooling in float": {"taps": float("nan")}}}, "'taps' is nan"),
        ({"gpu": {"pooling in float": {"launches": 1}}}, "'time' is missing"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_table_is_refused_with_the_cause(tmp_path, change, message):
    path = write_table(tmp_path / "board.json", 1)
    path.write_bytes(
        change if isinstance(change, bytes) else json.dumps(json.loads(path.read_text()) | change).encode()
    )
    with pytest.raises(UsageError, match=f"board.json is not a table of costs.*{message}"):
        armconv.convert(mean_network(), tmp_path / "a.armnn", costs=path)
    assert not (tmp_path / "a.armnn").exists()


@pytest.mark.parametrize(
    ("output", "options", "message"),
    [
        ("a.armnn", {"backend": "GpuAcc"}, "has the costs of CpuAcc, but the file is for GpuAcc"),
        ("a.armnn", {"optimize": False}, "--costs would have no effect"),
        ("a.armnn", {"costs": "absent.json"}, "cannot read absent.json"),
        ("board.json", {}, "would overwrite"),
    ],
)
def test_a_table_that_does_not_fit_is_bad_usage(tmp_path, output, options, message):
    with pytest.raises(UsageError, match=message):
        armconv.convert(
            mean_network(), tmp_path / output, **{"costs": write_table(tmp_path / "board.json", 1)} | options
        )


def test_what_a_table_lacks_is_scaled_to_what_it_has():
    usual = shipped.usual_table()
    slow = replace(usual, cpu={POOLING: {name: 8 * rate for name, rate in usual.cpu[POOLING].items()}})
    pad = Key(WorkClass.PAD, TypeClass.FLOAT)
    assert slow.completed_from(usual).cpu[pad] == {name: 8 * rate for name, rate in usual.cpu[pad].items()}


def two_products(x):
    for seed in (1, 2):
        x = x.apply(layers.Convolution2d(), weights(x, 256, 1, 1, 256, seed=seed))
    return x


@pytest.mark.parametrize(("cpu", "low", "high"), [(None, 0.3, 0.4), ("armv8.0", 0.8, 0.95)])
def test_without_a_dot_product_8_bits_save_little(tmp_path, cpu, low, high):
    """The emulator counts 35% on its Neoverse-N1, and 90% on a Cortex-A72."""
    shape = (1, 14, 14, 256)
    report = armconv.quantize(build(two_products, shape), tmp_path / "a.armnn", calibration=noise(4, *shape), cpu=cpu)
    assert low < report.device_cost / report.float_device_cost < high


@pytest.mark.parametrize(("on", "cpu"), [("emulator", None), ("emulator:Cortex-A72", "armv8.0")])
def test_the_share_of_8_bits_is_near_that_on_the_emulated_processor(cpuacc, tmp_path, on, cpu):
    shape = (1, 14, 14, 256)
    network = build(two_products, shape)
    int8 = armconv.quantize(network, tmp_path / "a.armnn", calibration=noise(4, *shape), cpu=cpu, min_snr=0)
    files = int8.output, armconv.convert(network, tmp_path / "b.armnn", cpu=cpu).output
    quantized, in_float = (armconv.profile(file, on=on, samples=1).total.instructions for file in files)
    assert int8.device_cost / int8.float_device_cost == pytest.approx(quantized / in_float, abs=0.1)


def upsampling():
    kind = layers.TransposeConvolution2d(False, (2, 2))
    return build(lambda x: x.apply(kind, weights(x, 16, 2, 2, 4)), (1, 32, 32, 4))


@pytest.mark.parametrize(("release", "is_rewritten"), [("23.05", False), ("23.08", False), ("24.02", True)])
def test_no_form_is_taken_that_an_older_library_is_slow_on(release, is_rewritten):
    """DepthToSpace took 140 instructions an element until 24.02. Only Debian's 23.08 has the quick one."""
    network = upsampling()
    prepare(network, Goal(Target(release, "CpuAcc")))
    assert ("DepthToSpace" in kinds_in(network)) == is_rewritten


def test_it_is_only_the_regret_that_holds_such_a_form_back(monkeypatch):
    monkeypatch.setattr(choosing, "_MOST_REGRET", 100)
    assert "convolve_by_phases" in prepare(upsampling(), Goal(Target(backend="CpuAcc")))


def depthwise(*window):
    return lambda x: x.apply(layers.DepthwiseConvolution2d(), weights(x, 1, *window, x.shape[3]))


# Pairs that do the same work, but that the threads share differently.
SHARED_LAYERS = [
    (depthwise(1, 9), (1, 1, 512, 64)),
    (depthwise(9, 1), (1, 512, 1, 64)),
    (lambda x: x.apply(layers.Pad(((0, 0), (0, 0), (1, 1)))), (1, 800, 8)),
    (lambda x: x.apply(layers.Pad(((0, 0), (0, 0), (1, 1)))), (800, 1, 8)),
    (lambda x: x.apply(layers.Softmax()), (1, 400, 64)),
    (lambda x: x.apply(layers.Softmax()), (400, 1, 64)),
    (lambda x: x.transpose([1, 0]), (200, 384)),
    (lambda x: x.transpose([1, 0]), (197, 384)),
    (depthwise(1, 1), (1, 1, 197, 384)),
    (lambda x: x.apply(layers.FullyConnected(), weights(x, 256, 256)), (32, 256)),
]


def test_the_estimate_is_near_the_busiest_of_four_threads(cpuacc, tmp_path):
    makers, shapes = zip(*SHARED_LAYERS, strict=True)
    network = build(lambda *inputs: [make(x) for make, x in zip(makers, inputs, strict=True)], *shapes)
    drawn = [output.producers[0] for output in network.outputs]
    for number, layer in enumerate(drawn):
        layer.name = f"drawn {number}"
    file = write_as_is(network, tmp_path / "a.armnn")
    report = armconv.profile(file, on="emulator", backends="CpuAcc", threads=4, samples=1)
    measured = {layer.name: layer.busiest_thread for layer in report.layers}
    costs = CostModel(Target(backend="CpuAcc"), shipped.usual_table(), threads=(4,))
    assert [costs.layer_cost(x, []) for x in drawn] == pytest.approx([measured[x.name] for x in drawn], rel=0.25)
    assert measured["drawn 0"] > 2 * measured["drawn 1"]


def test_the_gpus_work_is_counted_and_its_roofline_estimated(gpuacc, tmp_path):
    def layers_of(x, y):
        product = x.apply(layers.Convolution2d(), weights(x, 512, 1, 1, 512))
        return product, y * y

    network = build(layers_of, (1, 16, 16, 512), (1024, 1024))
    report = armconv.profile(write_as_is(network, tmp_path / "a.armnn"), on="emulator", backends="GpuAcc", samples=1)
    by_type = {layer.type: layer for layer in report.layers}
    product, square = by_type["Convolution2d"], by_type["ElementwiseBinary"]
    assert (product.gpu_bytes, product.gpu_products) == (4 * (2 * 256 + 512) * 512, 256 * 512 * 512)
    assert (square.gpu_bytes, square.gpu_products) == (3 * 4 * 1024 * 1024, 0)
    # The one is bound by its arithmetic, and the other by its traffic.
    bounds = product.gpu_products / 256e6 + square.gpu_bytes / 34.1e6 + 2 * 50_000 / 2.4e6
    assert report.device.later_inference.roofline_ms == pytest.approx(bounds)
    assert Goal(Target(backend="GpuAcc")).costs.network_cost(network) / 2.4e6 == pytest.approx(bounds, rel=0.1)


@pytest.mark.parametrize(("release", "is_free"), [("23.08", False), ("24.02", True)])
def test_gpu_acc_is_charged_only_for_the_reshapes_that_it_runs(release, is_free):
    network = build(lambda x: (x + 1).reshape([4, 6]) + 1, (2, 12))
    (reshape,) = [layer for layer in network if isinstance(layer.kind, layers.Reshape)]
    assert (Goal(Target(release, "GpuAcc")).costs.layer_cost(reshape, reshape.consumers) == 0) == is_free


@pytest.mark.parametrize(("outputs", "stride"), [(8, 1), (32, 2), (64, 2)])
def test_the_direct_convolutions_are_those_of_one_launch(gpuacc, tmp_path, outputs, stride):
    kind = layers.Convolution2d(strides=(stride, stride))
    network = build(lambda x: x.apply(kind, weights(x, outputs, 3, 3, 3)), (1, 160, 160, 3))
    report = armconv.profile(write_as_is(network, tmp_path / "a.armnn"), on="emulator", backends="GpuAcc", samples=1)
    assert any(map(is_direct_on_gpu, network)) == (report.total.kernel_launches == 1)

"""Weights that a source has quantized take at most 8 bits each in the file, and keep their values."""

import ml_dtypes
import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import armconv
from armconv import layers
from armconv.compiler.tuning import products
from tests.support.comparing import assert_all_close
from tests.support.engines import CPUACC, CPUREF, GPUACC
from tests.support.networks import kinds_in

TYPES = {"int4": ml_dtypes.int4, "uint4": ml_dtypes.uint4, "int8": np.int8, "uint8": np.uint8}
MICROSOFT = "com.microsoft"


class Source:
    """An ONNX model that is being written, and how many quantized weights and groups of them it has."""

    def __init__(self, seed=0):
        self.generator = np.random.default_rng(seed)
        self.inputs = []
        self.nodes = []
        self.outputs = []
        self.constants = {}
        self.feeds = {}
        self.weights = 0
        self.groups = 0

    def name(self):
        return f"t{len(self.constants) + len(self.nodes) + len(self.inputs)}"

    def input(self, values):
        name = self.name()
        self.inputs.append(f"{'float' if values.dtype.kind == 'f' else 'int32'}{list(values.shape)} {name}")
        self.feeds[name] = values
        return name

    def floats(self, *shape):
        return self.generator.normal(size=shape).astype("f")

    def constant(self, values):
        name = self.name()
        self.constants[name] = np.asarray(values)
        return name

    def node(self, operator, *inputs):
        name = self.name()
        self.nodes.append(f"{name} = {operator}({', '.join(inputs)})")
        return name

    def integers(self, dtype, shape):
        limits = ml_dtypes.iinfo(dtype)
        return self.constant(self.generator.integers(limits.min, limits.max + 1, shape).astype(dtype))

    def scales(self, shape, signed=False):
        self.groups += int(np.prod(shape))
        signs = self.generator.choice([-1, 1], shape) if signed else 1
        return self.constant(np.asarray(signs * self.generator.uniform(0.002, 0.01, shape), "f"))

    def dequantized(self, shape, dtype, axis, block, has_zeros):
        """`block` is the size of the blocks along the axis, 0 for a scale for each channel, and None for one scale."""
        self.weights += int(np.prod(shape))
        groups = () if block is None else (shape[axis],)
        if block:
            groups = (*shape[:axis], -(-shape[axis] // block), *shape[axis + 1 :])
        zeros = [self.integers(dtype, groups)] if has_zeros else []
        operator = f"DequantizeLinear<axis={axis}, block_size={block or 0}>"
        return self.node(operator, self.integers(dtype, shape), self.scales(groups, bool(block)), *zeros)

    def n_bits(self, x, depth, outputs, bits, block, zeros):
        self.weights += depth * outputs
        blocks = -(-depth // block)
        inputs = [self.integers(np.uint8, (outputs, blocks, block * bits // 8)), self.scales((outputs, blocks), True)]
        if zeros == "packed":
            inputs.append(self.integers(np.uint8, (outputs, -(-blocks * bits // 8))))
        elif zeros == "float":
            inputs.append(self.constant(self.generator.uniform(6, 9, (outputs, blocks)).astype("f")))
        return self.node(
            f"{MICROSOFT}.MatMulNBits<K={depth}, N={outputs}, bits={bits}, block_size={block}>", x, *inputs
        )

    def normalized(self, x, depth):
        return self.node("LayerNormalization", x, self.constant(self.floats(depth)), self.constant(self.floats(depth)))

    def save(self, folder):
        header = f'<ir_version: 10, opset_import: ["": 21, "{MICROSOFT}": 1]>'
        outputs = ", ".join(f"float[] {name}" for name in self.outputs)
        model = onnx.parser.parse_model(
            f"{header} m ({', '.join(self.inputs)}) => ({outputs}) {{ {' '.join(self.nodes)} }}"
        )
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(value, name) for name, value in self.constants.items()
        )
        onnx.save(model, folder / "model.onnx")
        return folder / "model.onnx"


def check(source, folder, engine, **options):
    """Convert the source, count the bits, and compare the real Arm NN with ONNX Runtime."""
    path = source.save(folder)
    report = armconv.convert(path, **options)
    constants = [layer.output.info for layer in armconv.load(report.output) if layer.is_constant]
    # A last block is filled up. A group has a scale and a zero point, and vectors such as biases are short.
    assert sum(info.size for info in constants if info.is_scaled) <= 1.5 * source.weights
    wide = sum(info.size for info in constants if info.dtype.is_float and info.size > 600)
    assert wide <= 2 * source.groups, report.notes
    assert not any("stored as float32" in note for note in report.notes)
    session_options = onnxruntime.SessionOptions()
    # Its own fusions round the activations.
    session_options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    expected = onnxruntime.InferenceSession(path, session_options).run(source.outputs, source.feeds)
    actual = engine.run(report.output, source.feeds)
    assert_all_close(actual, dict(zip(source.outputs, expected, strict=True)), 2e-5)
    return report


def transformer_block(source, rows, depth, product):
    """Products between normalizations and after joined heads, where the optimizer rewrites float weights."""
    heads = source.input(source.floats(1, 4, rows, depth // 4))
    joined = source.node("Transpose<perm=[0,2,1,3]>", heads)
    stream = product(source.node("Reshape", joined, source.constant([1, rows, depth])))
    update = source.node("Mul", product(source.normalized(stream, depth)), source.constant(np.float32(-0.3)))
    update = source.node("Add", update, source.constant(source.floats(depth)))
    source.outputs.append(source.normalized(source.node("Add", stream, update), depth))


def table(source, *encoding):
    ids = source.input(np.array([[0, 69, 3]], np.int32))
    source.outputs.append(source.normalized(source.node("Gather", source.dequantized((70, 72), *encoding), ids), 72))


@settings(max_examples=16, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(
    seed=st.integers(0, 99),
    dtype=st.sampled_from(list(TYPES.values())),
    block=st.sampled_from([None, 0, 16, 32]),
    has_zeros=st.booleans(),
    rows=st.sampled_from([1, 3, 70]),
    depth=st.sampled_from([64, 72]),
    backend=st.sampled_from([None, "CpuAcc", "GpuAcc", "CpuRef"]),
)
def test_any_quantized_weights_stay_in_8_bits(tmp_path, cpuref, seed, dtype, block, has_zeros, rows, depth, backend):
    source = Source(seed)

    def product(x):
        return source.node("MatMul", x, source.dequantized((depth, depth), dtype, 0 if block else 1, block, has_zeros))

    transformer_block(source, rows, depth, product)
    table(source, dtype, 1 if block else 0, block, has_zeros)
    check(source, tmp_path, cpuref, backend=backend)


def every_form():
    source = Source()
    for rows, depth, outputs, *encoding in [
        (1, 128, 256, 4, 32, None),
        (1, 72, 40, 8, 16, "packed"),
        (3, 128, 256, 4, 32, "float"),
        (96, 64, 64, 8, 32, None),
    ]:
        source.outputs.append(source.n_bits(source.input(source.floats(rows, depth)), depth, outputs, *encoding))
    table(source, np.uint8, 1, 16, True)
    picture = source.input(source.floats(1, 24, 6, 6))
    source.outputs.append(source.node("Conv", picture, source.dequantized((24, 24, 3, 3), np.uint8, 0, 0, True)))
    weights = source.dequantized((24, 1, 7, 7), np.int8, 0, 0, False)
    source.outputs.append(source.node("Conv<group=24, pads=[3,3,3,3]>", picture, weights))
    operand = source.dequantized((2, 24, 32), np.uint8, 0, None, True)
    source.outputs.append(source.node("MatMul", source.input(source.floats(2, 3, 24)), operand))
    return source


def test_every_form_is_right_on_every_backend(tmp_path, engine):
    report = check(every_form(), tmp_path, engine, backend="CpuAcc")
    assert report.rewrites["pack_blocks_of_product"] == 4
    # The products of few rows add up their blocks by pooling, and the other scales its weights.
    assert kinds_in(armconv.load(report.output))["Pooling2d"] in (2, 3)


def test_every_form_is_right_on_the_gpu(tmp_path, gpuacc):
    check(every_form(), tmp_path, gpuacc)


@pytest.mark.parametrize("backend", [CPUREF, CPUACC, GPUACC], ids=["CpuRef", "CpuAcc", "GpuAcc"])
def test_for_memory_blocks_stay_in_8_bits_while_the_file_runs(tmp_path, backend, monkeypatch):
    monkeypatch.setattr(products, "LARGEST_EXPANDED_BYTES", 50_000)
    source = Source()
    for rows, depth, outputs, *encoding in [(1, 128, 250, 4, 32, None), (96, 120, 200, 8, 32, "packed")]:
        source.outputs.append(source.n_bits(source.input(source.floats(rows, depth)), depth, outputs, *encoding))
    source.weights += 200 * 128
    stored = source.integers(np.uint8, [100 * 128]), source.scales([400])
    operator = f"{MICROSOFT}.MatMulBnb4<K=128, N=200, block_size=64, quant_type=1>"
    source.outputs.append(source.node(operator, source.input(source.floats(2, 128)), *stored))
    network = armconv.load(check(source, tmp_path, backend.installed(), optimize_for="memory").output)
    readers = [layer.consumers[0] for layer in network if layer.is_constant and layer.output.info.is_scaled]
    assert [reader.kind for reader in readers] == [layers.Gather(0)] * 9


def test_converting_the_file_again_keeps_its_size(tmp_path):
    first = armconv.convert(every_form().save(tmp_path), backend="CpuAcc")
    assert (
        armconv.convert(first.output, tmp_path / "again.armnn", backend="CpuAcc").size_bytes < 1.05 * first.size_bytes
    )


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(("dtype", "bits"), [(ml_dtypes.int4, 4), (ml_dtypes.uint4, 4), (np.uint8, 4), (np.uint8, 8)])
def test_a_table_in_blocks_is_looked_up(tmp_path, cpuref, dtype, bits, has_zeros):
    source = Source()
    per_element = 8 // bits if dtype is np.uint8 else 1
    source.weights = 50 * 128
    inputs = [source.integers(dtype, (50, 128 // per_element)), source.input(np.array([[49, -2, 0]], np.int32))]
    inputs += [source.scales((50, 4)), *([source.integers(dtype, (50, 4 // per_element))] if has_zeros else [])]
    source.outputs.append(source.node(f"{MICROSOFT}.GatherBlockQuantized<bits={bits}, block_size=32>", *inputs))
    check(source, tmp_path, cpuref)


def lstm(time_steps, units, directions, dtype):
    source = Source()
    weights = [source.dequantized((directions, 4 * units, size), dtype, 1, 0, True) for size in (40, units)]
    attributes = f'hidden_size={units}, direction="{"forward" if directions == 1 else "bidirectional"}"'
    source.groups *= directions
    source.outputs.append(source.node(f"LSTM<{attributes}>", source.input(source.floats(time_steps, 1, 40)), *weights))
    return source


@pytest.mark.parametrize("sizes", [(3, 80, 2, np.uint8), (17, 256, 1, np.int8)])
def test_an_lstm_keeps_its_8_bits(tmp_path, cpuref, sizes):
    source = lstm(*sizes)
    path = source.save(tmp_path)
    report = armconv.convert(path)
    assert report.size_bytes < source.weights + 16 * source.groups + 6000 * sizes[0] * sizes[2]
    assert any(note.startswith(f"{source.weights:,} weights are stored in 8 bits") for note in report.notes)
    expected = onnxruntime.InferenceSession(path).run(None, source.feeds)
    assert_all_close(cpuref.run(report.output, source.feeds), dict(zip(source.outputs, expected, strict=True)), 1e-3)


def test_a_note_counts_the_weights_that_become_float(tmp_path):
    source = lstm(300, 32, 1, np.int8)
    notes = armconv.convert(source.save(tmp_path), check=False).notes
    assert any(note.startswith(f"{source.weights:,} quantized weights are stored as float32") for note in notes)
    assert not any("stored in 8 bits" in note for note in notes)


@pytest.mark.parametrize("backend", [CPUREF, CPUACC, GPUACC], ids=["CpuRef", "CpuAcc", "GpuAcc"])
def test_bitsandbytes_and_reordered_weights_stay_in_8_bits(tmp_path, backend):
    source = Source()
    for quant_type, rows, depth, block in [(0, 1, 64, 64), (1, 5, 96, 64), (1, 1, 128, 32)]:
        source.weights += 48 * depth
        operator = f"{MICROSOFT}.MatMulBnb4<K={depth}, N=48, block_size={block}, quant_type={quant_type}>"
        stored = source.integers(np.uint8, [24 * depth]), source.scales([48 * depth // block])
        source.outputs.append(source.node(operator, source.input(source.floats(rows, depth)), *stored))
    for depth in (64, 56):
        source.weights += 48 * depth
        owners = source.constant(source.generator.permutation(np.arange(depth, dtype=np.int32) // 16))
        # ONNX Runtime's CPU kernel ignores packed zero points beside a g_idx.
        zeros = source.constant(source.generator.integers(0, 16, (48, 4)).astype("f"))
        stored = source.integers(np.uint8, (48, 4, 8)), source.scales((48, 4)), zeros
        operator = f"{MICROSOFT}.MatMulNBits<K={depth}, N=48, bits=4, block_size=16>"
        source.outputs.append(source.node(operator, source.input(source.floats(2, depth)), *stored, owners))
    check(source, tmp_path, backend.installed())


@pytest.mark.parametrize("blocks", [3, 4])
def test_packed_zero_points_count_beside_a_group_index(tmp_path, cpuref, blocks):
    source = Source()
    depth = 16 * blocks
    x = source.floats(2, depth)
    weights, zeros = source.generator.integers(0, 16, (8, depth)), source.generator.integers(0, 16, (8, 4))
    scales = source.generator.uniform(0.1, 1, (8, blocks)).astype("f")
    owners = source.generator.permutation(np.arange(depth, dtype=np.int32) // 16)
    packed_weights, packed_zeros = (np.uint8(each[:, ::2] + 16 * each[:, 1::2]) for each in (weights, zeros))
    stored = map(source.constant, (packed_weights.reshape(8, blocks, 8), scales, packed_zeros, owners))
    operator = f"{MICROSOFT}.MatMulNBits<K={depth}, N=8, bits=4, block_size=16>"
    source.outputs.append(source.node(operator, source.input(x), *stored))
    report = armconv.convert(source.save(tmp_path), verify=True)
    assert report.verification.passed
    expected = x @ ((weights - zeros[:, owners]) * scales[:, owners]).T
    assert_all_close(cpuref.run(report.output, source.feeds), {source.outputs[0]: expected.astype("f")}, 1e-5)


def test_a_model_that_permits_int8_products_is_verified_in_float(tmp_path):
    source = Source()
    operator = f"{MICROSOFT}.MatMulNBits<K=64, N=8, bits=4, block_size=32, accuracy_level=4>"
    stored = source.integers(np.uint8, (8, 2, 16)), source.scales((8, 2))
    source.outputs.append(source.node(operator, source.input(source.floats(1, 64)), *stored))
    assert armconv.convert(source.save(tmp_path), verify=True).verification.passed

"""armconv.Session, on the reference runtime and through a runner. test_in_process.py has `local`."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest

import armconv
from armconv import layers
from armconv.armnn.device import connection, runner
from armconv.ir.graph.record import Record, State
from armconv.ir.lowering import arithmetic
from tests.cli.small_models import classifier, write_as_it_is
from tests.device import models as faulty
from tests.onnx.models import floats, node
from tests.project.markdown import ROOT
from tests.session import models
from tests.support.comparing import assert_close
from tests.support.engines import CPUACC, CPUREF, OLD_CPUREF, RUNTIME
from tests.support.networks import build, write_as_is
from tests.tflite import models as tflite
from tests.tflite.graph_cases import accumulator
from tests.verification.sources import save_onnx


def open_on(engine, file, **options):
    if engine.installed().build:
        options |= {"on": f"emulator:{engine.release}", "backends": engine.with_fallback.backends}
    return armconv.Session(file, **options)


@pytest.mark.parametrize("engine", [RUNTIME, CPUREF, CPUACC, OLD_CPUREF], ids=str)
def test_a_stream_gives_its_frameworks_outputs_over_100_chunks(engine, tmp_path):
    source, file = models.stream(tmp_path, target=engine.release)
    signal = models.chunks(100)
    expected = models.streamed_by_onnx_runtime(source, signal)
    with open_on(engine, file) as session:
        assert [[x.name for x in side] for side in (session.inputs, session.outputs)] == [["chunk"], ["y"]]
        assert {x.name: (x.shape, x.dtype) for x in session.state} == {
            "past": ((1, 4, 2), "f4"),
            "h": ((1, 1, 16), "f4"),
        }
        assert_close(np.stack([session.run({"chunk": chunk})["y"] for chunk in signal]), expected)
        session.reset()
        first = session.run({"chunk": signal[0]}, ["y", "past_next"])
        assert_close(first["y"], expected[0])
        assert np.array_equal(first["past_next"], signal[0][..., -2:])
        saved = session.get()
        session.run({"chunk": signal[50]})
        session.set(saved)
        assert_close(session.run({"chunk": signal[1]})["y"], expected[1])


def test_a_resource_variable_starts_as_in_litert(quick_engine, tmp_path):
    model = accumulator()
    file = tflite.convert(model, tmp_path, expose_state=True).output
    interpreter = tflite.open_litert(tmp_path / "model.tflite")
    with open_on(quick_engine, file) as session:
        for _ in range(3):
            actual = session.run(model.feeds)
            for name, expected in tflite.invoke(interpreter, model.feeds).items():
                assert_close(actual[name], expected)


def test_a_counter_past_its_range_is_an_exception_and_set_inputs_stay(engine, tmp_path):
    # The loader reads these names from the record's JSON.
    name = 'n° "\\ 位置 🙂'
    source, file = models.counter(tmp_path)
    armconv.convert(file, tmp_path / "renamed.armnn", rename={"position": name, "next": f"{name}!"})
    oracle = onnxruntime.InferenceSession(source)
    bias = floats(1, 3)
    with open_on(engine, (tmp_path / "renamed.armnn").read_bytes()) as session:
        with pytest.raises(armconv.UsageError, match="no value was given for the input 'bias'"):
            session.run({"token": [1]})
        session.set({"bias": bias})
        for _ in range(2):
            with pytest.raises(armconv.UsageError, match=r"the input 'token' holds 10, but .* from -10 to 9$"):
                session.run({"token": [10]})
            for position in range(4):
                y, high, _ = oracle.run(None, {"token": np.int32([7]), "position": np.int32([position]), "bias": bias})
                outputs = session.run({"token": [7]})
                assert_close(outputs["y"], y)
                assert outputs["high"].tobytes() == high.tobytes()
            with pytest.raises(armconv.UsageError, match="holds 4, but the file is only right from -4 to 3; reset"):
                session.run({"token": [7]})
            assert session.get()[name] == 4
            session.reset()


def test_a_result_beyond_the_files_room_is_an_exception(quick_engine, tmp_path):
    source = save_onnx(tmp_path, [node("Compress", "x kept", "y")], {"x": floats(6), "kept": np.ones(6, bool)})
    file = armconv.convert(source, max_length=3, rename={"needed_length": "wanted"}, check=False).output
    x = floats(6)
    with open_on(quick_engine, file) as session:
        assert_close(session.run({"x": x, "kept": np.arange(6) < 3})["y"], x[:3])
        with pytest.raises(armconv.UsageError, match="need a length of 4, and the file has room for 3"):
            session.run({"x": x, "kept": np.arange(6) < 4}, "y")


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [
        ({"chnk": floats(1, 4, 8)}, None, "no input 'chnk'; it has 'chunk'"),
        ({"chunk": floats(1, 4, 8)}, "z", "no output 'z'"),
        ({"chunk": floats(1, 8, 4)}, None, r"takes float32\[1, 4, 8\], but was given float32\[1, 8, 4\]"),
        ({"chunk": np.zeros((1, 4, 8), np.uint8)}, None, "was given uint8"),
        ({"chunk": [[1], []]}, None, "was given no array"),
        ({"chunk": None}, None, "was given object"),
        (floats(1, 4, 8), None, "the inputs go by name"),
    ],
)
def test_a_wrong_call_is_bad_usage(inputs, outputs, message, tmp_path):
    with pytest.raises(armconv.UsageError, match=message):
        armconv.Session(models.stream(tmp_path, check=False)[1]).run(inputs, outputs)


def test_any_layout_of_an_array_gives_the_same(quick_engine, tmp_path):
    source, file = models.stream(tmp_path)
    (chunk,) = models.chunks(1)
    unaligned = np.frombuffer(b"\0" + chunk.tobytes(), np.float32, offset=1).reshape(chunk.shape)
    with open_on(quick_engine, file) as session:
        for given in (np.asfortranarray(chunk), chunk.astype(">f4"), chunk.astype(float), chunk.tolist(), unaligned):
            session.reset()
            assert_close(session.run({"chunk": given})["y"], models.streamed_by_onnx_runtime(source, [chunk])[0])
    with pytest.raises(armconv.UsageError, match="the session is closed"):
        session.run({"chunk": chunk})


def test_what_is_no_converted_file_is_named(cpuref, tmp_path):
    source, file = models.stream(tmp_path, check=False)
    with pytest.raises(armconv.UsageError, match="convert it first"):
        open_on(cpuref, source)
    with pytest.raises(armconv.ConversionError, match="cannot read"):
        open_on(cpuref, tmp_path / "absent.armnn")
    with pytest.raises(armconv.ConversionError, match="it is damaged"):
        open_on(cpuref, (tmp_path / file).read_bytes()[:300])


def test_it_says_which_backends_took_the_layers(cpuacc, tmp_path):
    # CpuAcc has no Ceil.
    network = build(lambda x: arithmetic.tanh(x.apply(layers.ElementwiseUnary(layers.UnaryOperation.Ceil))), (2, 3))
    with armconv.Session(write_as_is(network, tmp_path / "m.armnn"), on="emulator", threads=2) as session:
        assert session.title == "CpuAcc,CpuRef (--threads 2) of Arm NN 23.08 on the emulator"
        assert session.layers_by_backend == {"CpuAcc": 1, "CpuRef": 1}
    with armconv.Session(models.stream(tmp_path, backend="CpuRef")[1], on="emulator") as session:
        assert list(session.layers_by_backend) == list(session.options.backends) == ["CpuRef"]


def test_threads_share_a_runner(cpuref, tmp_path):
    source, file = models.counter(tmp_path)
    oracle = onnxruntime.InferenceSession(source)
    calls = [
        {"token": np.int32([n % 10]), "position": np.int32([n % 4]), "bias": floats(1, 3, seed=n)} for n in range(200)
    ]
    with open_on(cpuref, file) as session, ThreadPoolExecutor(4) as pool:
        for feeds, outputs in zip(calls, pool.map(session.run, calls), strict=True):
            assert_close(outputs["y"], oracle.run(["y"], feeds)[0])


def test_an_idle_session_stays_alive(cpuref, tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "IDLE_SECONDS", 1)
    with open_on(cpuref, write_as_it_is(classifier(), tmp_path / "m.armnn"), device_timeout=1) as session:
        time.sleep(1.5)
        assert session.run({x.name: np.zeros(x.shape) for x in session.inputs})


def test_after_a_crash_the_session_says_that_it_has_ended(cpuref, tmp_path):
    with open_on(cpuref, faulty.crashing(tmp_path)) as session:
        feeds = {x.name: np.ones(x.shape) for x in session.inputs}
        with pytest.raises(armconv.MismatchError, match="crashed with SIGABRT"):
            session.run(feeds)
        with pytest.raises(armconv.DeviceError, match="has ended"):
            session.run(feeds)


@pytest.mark.parametrize("initial", [(), (1,), (1, 0, 1)], ids=["zero", "one for all", "one for each"])
def test_state_of_every_type_starts_as_recorded(initial, quick_engine, tmp_path):
    network = armconv.Network()
    expected = {}
    for dtype in ("Float16", "Float32", "Signed32", "Boolean", "QAsymmU8", "QAsymmS8", "QSymmS16"):
        zero = {"QAsymmU8": 128, "QAsymmS8": -3}.get(dtype, 0)
        info = armconv.TensorInfo((1, 3), armconv.DataType[dtype])
        if info.is_scaled:
            info = info.with_type(info.dtype, armconv.Quantization(0.5, zero))
        network.add_output(f"{dtype}_next", network.add(layers.Reshape((1, 3)), network.add_input(dtype, info)).output)
        expected[dtype] = np.broadcast_to(initial or zero, (1, 3)).tolist()
    network.record = Record(states={name: State(f"{name}_next", initial) for name in expected})
    with open_on(quick_engine, write_as_it_is(network, tmp_path / "m.armnn")) as session:
        assert {name: values.tolist() for name, values in session.get().items()} == expected
        assert {name[:-5]: values.tolist() for name, values in session.run({}).items()} == expected


@pytest.mark.parametrize("file", sorted((ROOT / "tests/fixtures").glob("*/*.armnn")), ids=lambda file: file.stem)
def test_the_files_of_earlier_releases_have_the_same_bindings_on_arm_nn(file, cpuref, old_cpuref):
    ours = armconv.Session(file)
    # Later releases misread the constants of 0.1.0's files for 20.08.
    with open_on(old_cpuref if "20_08" in file.stem else cpuref, file) as real:
        assert (real.inputs, real.outputs, real.state) == (ours.inputs, ours.outputs, [])


def test_after_an_interrupt_no_call_gets_an_earlier_ones_reply(cpuref, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with open_on(cpuref, models.stream(tmp_path, check=False)[1]) as session:
        # It comes between the reply's sizes and its contents.
        monkeypatch.setattr(connection, "int", interrupt, raising=False)
        with pytest.raises(KeyboardInterrupt):
            session.get()
        monkeypatch.undo()
        with pytest.raises(armconv.DeviceError, match="has ended"):
            session.get()

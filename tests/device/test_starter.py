"""armconv starter: the program builds with CMake, and its self-test tells right from wrong on the real Arm NN."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import armconv
from armconv import DataType, Network, TensorInfo, layers
from armconv.api.codegen.cpp_text import identifiers, string_literal
from tests.cli.small_models import classifier, invoke_json, write_as_it_is
from tests.session import models
from tests.support.comparing import assert_close
from tests.support.engines import need
from tests.verification.sources import detector, pictures, two_heads

ODD_NAMES = ['a "b" \\ */ ??/\n$x ${y} é', "a-b", "a_b", "int", ""]


@pytest.fixture
def int8_starter(tmp_path):
    armconv.quantize(two_heads(tmp_path), tmp_path / "int8.armnn", fixed_ranges=True, quantized_io=True)
    report = invoke_json("starter", tmp_path / "int8.armnn", "-o", tmp_path / "app")
    assert [binding["type"] for binding in report["outputs"]] == ["QAsymmS8"] * 2
    return tmp_path / "app"


def spoil(expected):
    expected.write_bytes(bytes(byte ^ 0x40 for byte in expected.read_bytes()))


def run(*command, **settings):
    return subprocess.run(command, capture_output=True, text=True, errors="replace", **settings)


def build_and_test(folder, engine):
    """Build a starter for the emulator, and require that its self-test passes. Returns the command that runs it."""
    need(shutil.which("cmake"), "needs cmake")
    toolchain = armconv.device_info().cmake_toolchain
    build = folder / "build"
    for command in (
        ["cmake", "-B", build, "--toolchain", toolchain],
        ["cmake", "--build", build],
        ["ctest", "--test-dir", build],
    ):
        done = run(*command, cwd=folder)
        assert done.returncode == 0, done.stdout + done.stderr
    return ["sh", engine.emulator_build.folder / "run", build / "starter"]


def run_python(folder):
    return run(sys.executable, folder / "main.py", "emulator")


USE_STREAM = """void Use(Model& model) {
    std::ifstream signal("signal.bin", std::ios::binary);
    std::ofstream results("results.bin", std::ios::binary);
    for (int count = 1; signal.read(static_cast<char*>(model.input_chunk.Data()), model.input_chunk.Bytes()); ++count) {
        model.Run();
        results.write(static_cast<char*>(model.output_y.Data()), model.output_y.Bytes());
        if (count == 10) model.Reset();
    }
    std::cout << model.Describe();
}
"""


def test_a_starter_feeds_state_back_on_the_backend_that_its_file_was_made_for(tmp_path, gpuacc):
    source, file = models.stream(tmp_path, backend="CpuRef")
    app = tmp_path / "app"
    armconv.starter(file, app)
    assert "Self-test passed.\n'y' starts with" in run_python(app).stdout
    main = (app / "main.cpp").read_text()
    (app / "main.cpp").write_text(re.sub(r"(?ms)^void Use.*?^}\n", lambda _: USE_STREAM, main))
    signal = models.chunks(15)
    np.stack(signal).tofile(app / "signal.bin")
    assert '"backends":"CpuRef"' in run(*build_and_test(app, gpuacc), cwd=app).stdout
    expected = np.concatenate([models.streamed_by_onnx_runtime(source, part) for part in (signal[:10], signal[10:])])
    assert_close(np.fromfile(app / "results.bin", np.float32), expected.ravel())


def test_an_int8_starter_builds_and_tests_itself_under_qemu(int8_starter, gpuacc, tmp_path, monkeypatch):
    monkeypatch.setenv("ARMCONV_TUNING", str(tmp_path / "tuning"))
    program = build_and_test(int8_starter, gpuacc)
    build = int8_starter / "build"
    assert "left[0] = " in run(*program, "--fast-math", "--threads", "2").stdout

    # It keeps its kernels where a session does.
    assert not (tmp_path / "tuning").exists()
    assert run(*program, "--self-test", "--backends", "GpuAcc,CpuRef").stdout == "Self-test passed.\n"
    (cache,) = tmp_path.glob("tuning/*/*/*")
    saved = cache.stat()
    armconv.Session(tmp_path / "int8.armnn", on="emulator", backends="GpuAcc").close()
    assert list(tmp_path.glob("tuning/*/*/*")) == [cache]
    assert cache.stat().st_mtime_ns == saved.st_mtime_ns
    # It takes what was tuned, and the self-test goes by that.
    (cache.parent / "options.txt").write_text("backends=GpuAcc fast_math=1 fp16_turbo=1 threads=0\n")
    assert run(*program, "--self-test").stdout == "Self-test passed.\n"
    assert len(list(cache.parent.glob("kernels-*"))) == 2

    spoil(build / "sample/expected_1.bin")
    failed = run(*program, "--self-test")
    assert (failed.returncode, "Output 1 is wrong" in failed.stdout) == (1, True)


def test_the_python_form_runs_on_a_session(cpuref, tmp_path, int8_starter):
    armconv.starter(tmp_path / "int8.armnn", int8_starter, backends="CpuRef")
    done = run_python(int8_starter)
    assert "Self-test passed.\n'left' starts with" in done.stdout, done.stderr
    spoil(int8_starter / "sample/expected_0.bin")
    assert "Self-test FAILED." in run_python(int8_starter).stderr


def test_the_python_form_leaves_only_near_ties_open(cpuref, tmp_path):
    network = Network()
    scores = network.add_input("scores", TensorInfo((3, 2), DataType.QAsymmU8, armconv.Quantization(0.1)))
    network.add_output("best", network.add(layers.ArgMinMax(layers.ArgMinMaxFunction.Max, 1), scores).output)
    armconv.save(network, tmp_path / "best.armnn")
    sample = np.uint8([[7, 7], [9, 200], [200, 9]])
    armconv.starter(tmp_path / "best.armnn", tmp_path / "app", backends="CpuRef", inputs=sample)
    for expected, status in [([1, 1, 0], 0), ([0, 0, 0], 1)]:
        np.int32(expected).tofile(tmp_path / "app/sample/expected_0.bin")
        assert run_python(tmp_path / "app").returncode == status


@pytest.mark.parametrize("layout", ["candidates", "one table"])
def test_a_detector_that_finds_nothing_fails_both_self_tests(layout, cpuacc, tmp_path):
    options = {"calibration": pictures(8), "min_snr": 0} | ({"max_detections": 40} if layout == "one table" else {})
    armconv.quantize(detector(tmp_path, layout), tmp_path / "sound.armnn", **options)
    armconv.quantize(detector(tmp_path, layout, bias=-30.0), tmp_path / "dead.armnn", **options)
    app = tmp_path / "app"
    assert not armconv.starter(tmp_path / "sound.armnn", app, inputs=pictures(1, seed=1), backends="CpuRef").notes
    program = [*build_and_test(app, cpuacc), "--self-test", "--backends", "CpuAcc,CpuRef", "--folder", app]
    for file, status in [("sound.armnn", 0), ("dead.armnn", 1)]:
        shutil.copy(tmp_path / file, app / "model.armnn")
        assert run(*program).returncode == status
        assert run_python(app).returncode == status


HALVES = """#include "tensor.hpp"
#include <cstdio>
int main() {
    for (double real; std::fread(&real, sizeof real, 1, stdin);) {
        const Half half(real);
        const double back = double(half);
        std::fwrite(&half, sizeof half, 1, stdout);
        std::fwrite(&back, sizeof back, 1, stdout);
    }
}
"""


def test_every_type_and_any_name_compiles_and_runs_on_20_08_too(tmp_path, old_cpuref):
    network = Network()
    dtypes = [DataType.Float16, DataType.Signed32, DataType.Float32, DataType.Float32]
    tensors = [
        network.add_input(name, TensorInfo([2, 3], dtype)) for name, dtype in zip(ODD_NAMES, dtypes, strict=False)
    ]
    network.add_output(
        ODD_NAMES[0], network.add(layers.Comparison(layers.ComparisonOperation.Less), *tensors[2:]).output
    )
    for name, tensor in zip(ODD_NAMES[1:], tensors[:2], strict=False):
        network.add_output(name, network.add(layers.Reshape((3, 2)), tensor).output)
    app = tmp_path / "app"
    armconv.starter(write_as_it_is(network, tmp_path / "a.armnn", "20.08"), app, backends="CpuRef")
    assert run_python(app).stdout.startswith("Self-test passed.")

    build = old_cpuref.emulator_build
    flags = ["-std=c++17", "loader/armconv.cpp", *build.compiler_flags, "-larmnn", "-larmnnSerializer"]
    subprocess.run([build.compiler, "main.cpp", "-o", "starter", *flags], cwd=app, check=True, capture_output=True)
    launch = build.launch(app / "starter")
    assert run(*launch.command, env=os.environ | launch.environment).stdout.startswith(
        f"Self-test passed.\n{ODD_NAMES[0]}[0] = 0"
    )

    (app / "halves.cpp").write_text(HALVES)
    subprocess.run([build.compiler, "-std=c++17", "halves.cpp", "-o", "halves"], cwd=app, check=True)
    exact = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(float)
    exact = exact[~np.isnan(exact)]
    reals = np.concatenate([exact, exact * (1 + 2**-11), exact * (1 - 2**-12), exact / 3])
    results = np.frombuffer(subprocess.check_output(app / "halves", input=reals.tobytes()), "<u2,<f8")
    with np.errstate(over="ignore"):
        assert np.array_equal(results["f0"], reals.astype(np.float16).view(np.uint16))
        assert np.array_equal(results["f1"], reals.astype(np.float16))


@given(st.lists(st.text(max_size=6), max_size=6))
def test_names_become_distinct_identifiers_and_plain_literals(names):
    members = identifiers("input", names)
    assert len(set(members)) == len(names)
    assert all(member.isascii() and member.isidentifier() and "__" not in member for member in members)
    for name in names:
        inside = string_literal(name)[1:-1]
        assert inside.encode().decode("unicode_escape").encode("latin-1") == name.encode()
        assert not set(inside) & set('"\n?$')


def test_a_second_run_keeps_the_users_code_and_no_run_overwrites_other_files(tmp_path):
    file = write_as_it_is(classifier(), tmp_path / "a.armnn")
    armconv.starter(file, tmp_path / "app")
    (tmp_path / "app/main.cpp").write_text("mine")
    report = armconv.starter(tmp_path / "app/model.armnn", tmp_path / "app", backends="GpuAcc")
    assert (tmp_path / "app/main.cpp").read_text() == "mine"
    assert "main.cpp differs" in report.notes[0]
    assert '"backends=GpuAcc"' in (tmp_path / "app/model.hpp").read_text()

    (tmp_path / "README.md").write_text("mine")
    assert "would overwrite" in invoke_json("starter", file, "-o", tmp_path, status=2)["error"]["message"]
    assert not (tmp_path / "main.cpp").exists()

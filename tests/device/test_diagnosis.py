"""`device info` on boards that are set up wrongly: the real Arm NN, with a mock OpenCL or a mock compiler."""

import shlex
import subprocess

import pytest

import armconv
from armconv.armnn.device.description import DeviceDescription
from armconv.armnn.device.diagnosis import diagnose
from armconv.armnn.device.runner import Installation
from tests.device.boards import write_script

OPENCL = """
int clGetPlatformIDs(unsigned room, void** ids, unsigned* count) {
    if (ids && PLATFORMS) *ids = (void*)1;
    if (count) *count = PLATFORMS;
    return PLATFORMS ? 0 : -1001;
}
int clGetDeviceIDs(void* platform, unsigned long type, unsigned room, void** ids, unsigned* count) {
    if (ids && GPUS) *ids = (void*)1;
    if (count) *count = GPUS;
    return GPUS ? 0 : -1;
}
int clGetDeviceInfo() { return 0; }
"""
# It leaves the launcher at -o, unless it is to link a library that the board lacks.
COMPILER = """#!/bin/sh
for word in "$@"; do
    [ "$previous" = -o ] && cp {folder}/launcher "$word"
    case " {lacks} " in *" $word "*) exit 1 ;; esac
    previous=$word
done
"""


@pytest.fixture
def info(gpuacc, tmp_path, monkeypatch):
    """Describes a board with this OpenCL library, these backends, and without these flags for the linker."""
    build = gpuacc.emulator_build

    def describe(library=None, platforms=1, gpus=0, backends="backends", lacks="", launcher=None):
        if library:
            (tmp_path / "opencl.c").write_text(OPENCL)
            flags = ["-shared", "-fPIC", f"-DPLATFORMS={platforms}", f"-DGPUS={gpus}", "-o", tmp_path / library]
            subprocess.run([build.compiler.replace("g++", "gcc"), tmp_path / "opencl.c", *flags], check=True)
        command = list(build.launch(build.runner()).command)
        command[-2] += f":{tmp_path}"
        words = ["env", f"ARMNN_BACKENDS_PATH={build.folder / backends}", *command]
        write_script(tmp_path / "launcher", f'#!/bin/sh\n{launcher or "exec " + shlex.join(words)} "$@"\n')
        write_script(tmp_path / "compiler", COMPILER.format(folder=tmp_path, lacks=lacks))
        monkeypatch.setenv("CXX", str(tmp_path / "compiler"))
        monkeypatch.setenv("ARMCONV_CACHE", str(tmp_path / "cache"))
        return armconv.device_info("local")

    return describe


def test_gpuacc_with_an_opencl_that_has_no_gpu_is_named_before_it_crashes(info):
    with pytest.raises(armconv.DeviceError, match=r"would crash in every program.* armnn-latest-cpu armnn-latest-ref"):
        info("libOpenCL.so")


@pytest.mark.parametrize(
    ("board", "advice"),
    [
        ({}, "there is no OpenCL library"),
        ({"library": "libOpenCL.so.1", "gpus": 1}, "apt-get install ocl-icd-opencl-dev"),
        ({"library": "libOpenCL.so", "platforms": 0}, "OpenCL lists no platform"),
        ({"library": "libOpenCL.so", "backends": "cpu-backends"}, "Do not install armnn-latest-all"),
        ({"library": "libmali.so", "gpus": 1, "backends": "cpu-backends"}, "install libarmnn-gpuacc-backend33"),
    ],
)
def test_why_gpuacc_is_missing(board, advice, info):
    report = info(**board)
    assert report.backends == ["CpuAcc", "CpuRef"]
    (note,) = report.notes
    assert advice in note


def test_a_board_without_backends_is_told_their_packages(info, tmp_path):
    (tmp_path / "none").mkdir()
    notes = " ".join(info(backends=tmp_path / "none").notes)
    assert "libarmnn-cpuacc-backend33" in notes
    assert "libarmnn-cpuref-backend33" in notes


def test_a_32_bit_system_is_not_sent_for_a_package_that_it_lacks():
    board = DeviceDescription("pi", "20.08", "22.0.0", ["CpuRef"], "4 x Cortex-A72 (aarch64)", None, None)
    assert "32-bit system" in diagnose(board, Installation("no library", False, 32))[1]


def test_the_deserializers_own_library_will_do(info):
    assert info(lacks="-larmnnSerializer").release == "23.08"


@pytest.mark.parametrize(
    ("board", "advice"),
    [
        ({"lacks": "-larmnnSerializer -larmnnDeserializer"}, "-DBUILD_ARMNN_SERIALIZER=1"),
        ({"launcher": "echo libarmnn.so.33: cannot open shared object file >&2; exit 127 #"}, "-Wl,-rpath,"),
    ],
)
def test_an_arm_nn_of_ones_own_that_cannot_be_linked(board, advice, info):
    with pytest.raises(armconv.DeviceError, match=advice):
        info(**board)

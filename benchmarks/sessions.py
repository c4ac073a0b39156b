"""What a session with on="local" costs beside ONNX Runtime's: the import, a load and a call. Then a long run.

    python -m benchmarks.sessions

It runs CpuRef on this PC, and needs `armconv device install`. The exit status is 1 if the long run gives a wrong result
or grows by more than a megabyte.
"""

import argparse
import ctypes
import os
import re
import subprocess
import sys
import tempfile
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import armconv
from armconv.armnn.device.cache import compiled
from armconv.armnn.device.library import load_library
from benchmarks.interpreters import native_python

STARTS_TIMED = 7
# Many short ones, so that some are not interrupted.
REPEATS = 200
CALLS_PER_REPEAT = 100
THREADS = 4
MOST_GROWTH_KB = 1024
# Each prints the milliseconds of its import and of a load, and the megabytes that the load leaves and that it peaks at.
START = """
import re, sys, time, numpy
def memory(name): return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
start = time.perf_counter()
{importing}
imported, before = time.perf_counter(), memory("VmRSS")
session = {loading}
print((imported - start) * 1000, (time.perf_counter() - imported) * 1000, end=" ")
print(memory("VmRSS") - before, memory("VmHWM") - before)
"""
STARTS = {
    "armconv": ("from armconv import Session", "Session(sys.argv[1] + '.armnn', on='local', backends='CpuRef')"),
    "ONNX Runtime": ("from onnxruntime import InferenceSession", "InferenceSession(sys.argv[1] + '.onnx')"),
}


def write_model(stem: Path, width: int, depth: int) -> Path:
    """A stack of products with Tanh between them, as .onnx and as .armnn."""
    random = np.random.default_rng([width, depth])
    names = ["x", *(f"h{index}" for index in range(1, depth)), "y"]
    nodes = "".join(f" p{i} = MatMul({names[i]}, w{i}) {names[i + 1]} = Tanh(p{i})" for i in range(depth))
    header = f'<ir_version: 8, opset_import: ["": 17]> g (float[1, {width}] x) => (float[1, {width}] y)'
    model = onnx.parser.parse_model(f"{header} {{ {nodes} }}")
    for index in range(depth):
        weights = random.normal(0, width**-0.5, (width, width)).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, f"w{index}"))
    onnx.save(model, stem.with_suffix(".onnx"))
    armconv.convert(stem.with_suffix(".onnx"), backend="CpuRef")
    return stem


def open_both(stem: Path) -> tuple[armconv.Session, onnxruntime.InferenceSession]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    ours = armconv.Session(stem.with_suffix(".armnn"), on="local")
    return ours, onnxruntime.InferenceSession(stem.with_suffix(".onnx"), options)


def best_microseconds(function, calls_in_it: int = 1) -> float:
    times = timeit.repeat(function, number=CALLS_PER_REPEAT // calls_in_it, repeat=REPEATS)
    return min(times) / CALLS_PER_REPEAT * 1e6


def time_calls(stem: Path) -> None:
    ours, theirs = open_both(stem)
    x = np.ones(ours.inputs[0].shape, np.float32)
    y = np.empty_like(x)
    library = load_library()
    handle = ctypes.c_void_p()
    library.armconv_open(bytes(stem.with_suffix(".armnn")), None, ctypes.byref(handle))
    loop = compiled("repeat.so", "gcc", Path(__file__).with_name("repeat_call.c"), ["-O2", "-shared", "-fPIC"])
    repeat = ctypes.CDLL(str(loop)).repeat
    arguments = [library.armconv_run, handle, *((ctypes.c_void_p * 1)(each.ctypes.data) for each in (x, y))]
    in_c = best_microseconds(lambda: repeat(*arguments, CALLS_PER_REPEAT), CALLS_PER_REPEAT)
    library.armconv_close(handle)
    assert np.array_equal(y, ours.run({"x": x})["y"])
    in_python = best_microseconds(lambda: ours.run({"x": x}))
    peer = best_microseconds(lambda: theirs.run(None, {"x": x}))
    print(
        f"A call: {in_python:.1f} µs, which is {in_python - in_c:.1f} over C's {in_c:.1f}. ONNX Runtime: {peer:.1f} µs"
    )


def time_starts(stem: Path) -> None:
    print(f"A load is of {stem.with_suffix('.armnn').stat().st_size / 2**20:.0f} MB, in a new process that has NumPy.")
    for name, (importing, loading) in STARTS.items():
        command = [*native_python().command, "-c", START.format(importing=importing, loading=loading), stem]
        runs = [list(map(float, subprocess.check_output(command).split())) for _ in range(STARTS_TIMED)]
        imported, loaded, held, peak = np.min(runs, axis=0)
        print(f"{name}: import {imported:.0f} ms, load {loaded:.0f} ms, holds {held:.0f} MB, peak {peak:.0f} MB")


def resident_kb() -> int:
    return int(re.search(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def run_long(stems: list[Path], calls: int) -> bool:
    """Each thread calls the sessions in turn, and compares every result with ONNX Runtime's."""
    cases = []
    for ours, theirs in map(open_both, stems):
        inputs = np.random.default_rng(0).normal(size=(50, *ours.inputs[0].shape)).astype(np.float32)
        cases.append([(ours, x, theirs.run(None, {"x": x})[0]) for x in inputs])
    turns = [case for pair in zip(*cases, strict=True) for case in pair]

    def count_wrong(thread: int, count: int) -> int:
        chosen = (turns[(call + 7 * thread) % len(turns)] for call in range(count))
        return sum(not np.abs(session.run({"x": x})["y"] - y).max() < 1e-5 for session, x, y in chosen)

    with ThreadPoolExecutor(THREADS) as pool:
        # The first calls give each thread its stack and its heap.
        wrong = sum(pool.map(count_wrong, range(THREADS), [len(turns)] * THREADS))
        before = resident_kb()
        start = time.perf_counter()
        wrong += sum(pool.map(count_wrong, range(THREADS), [calls // THREADS] * THREADS))
        growth = resident_kb() - before
    print(
        f"{calls:,} calls from {THREADS} threads on {len(stems)} sessions: {wrong} wrong, "
        f"{growth} kB more memory, {time.perf_counter() - start:.1f} s"
    )
    return not wrong and growth <= MOST_GROWTH_KB


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--calls", type=int, default=100_000, help="of the long run")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not arguments.inside:
        command, environment = native_python()
        # An installed package has its bytecode.
        environment |= {"PYTHONDONTWRITEBYTECODE": ""}
        command += ["-m", "benchmarks.sessions", "--inside", *sys.argv[1:]]
        return subprocess.run(command, env=os.environ | environment).returncode
    with tempfile.TemporaryDirectory() as scratch:
        small = write_model(Path(scratch, "small"), width=8, depth=1)
        time_calls(small)
        time_starts(write_model(Path(scratch, "large"), width=1024, depth=16))
        return 0 if run_long([small, write_model(Path(scratch, "other"), width=16, depth=2)], arguments.calls) else 1


if __name__ == "__main__":
    sys.exit(main())

"""Measures armconv beside its yardsticks, and prints the ratios: python -m benchmarks.speed [PART...]

Run it from the checkout on an idle machine, with the test extra, Arm NN 23.08 and the public models.
`quantizing` needs scikit-image too. With --baseline it measures against that checkout, and against ONNX Runtime.
"""

import argparse
import functools
import multiprocessing
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.public_models import models_folder
from benchmarks.tflite_converter import converter_command

ARMCONV = str(Path(sys.executable).with_name("armconv"))
ROOT = Path(__file__).resolve().parents[1]
PUBLIC = models_folder()


class ProcessCost(NamedTuple):
    """What one run of a command took."""

    seconds: float
    peak_bytes: int
    processor_seconds: float


class Row(NamedTuple):
    """One measurement beside its yardstick. The target is a ratio that is a ceiling, or with `at_least` a speed-up."""

    work: str
    ours: float
    theirs: float
    unit: str
    target: float
    at_least: bool = False

    def __str__(self) -> str:
        ratio = self.theirs / self.ours if self.at_least else self.ours / self.theirs
        met = ratio >= self.target if self.at_least else ratio <= self.target
        figures = f"{self.ours:.3g} {self.unit} | {self.theirs:.3g} {self.unit} | {ratio:.2f}"
        target = f"{'at least' if self.at_least else 'at most'} {self.target:g}"
        return f"| {self.work} | {figures} | {target} | {'yes' if met else 'NO'} |"


def cost_of(*command: object) -> ProcessCost:
    """Run a command, and measure its time and its peak memory."""
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    if status:
        sys.exit(f"failed: {command}")
    return ProcessCost(time.perf_counter() - start, usage.ru_maxrss * 1024, usage.ru_utime + usage.ru_stime)


def best_of(repeats: int, *commands: list[object]) -> list[ProcessCost]:
    """Each command's quickest run. They take turns, so that a slow moment hits them alike."""
    rounds = [[cost_of(*command) for command in commands] for _ in range(repeats)]
    return [min(costs) for costs in zip(*rounds, strict=True)]


def quickest(work: Callable[[], object], repeats: int) -> float:
    """The seconds of the quickest of several calls."""

    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return min(once() for _ in range(repeats))


def _make(builder: str, *arguments: object) -> None:
    from benchmarks import large_models

    getattr(large_models, builder)(*arguments)


def made(path: Path, builder: str, *arguments: object) -> Path:
    """Make a model unless it is there.

    That happens in a process of its own, since a child's peak memory starts from its parent's.
    """
    if not path.exists():
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(_make, (builder, path, *arguments))
    return path


def large(options: argparse.Namespace) -> Iterator[Row]:
    """Time and memory for models of 420 MB."""
    convert = [ARMCONV, "convert", "--no-check", "-o"]
    out = options.scratch / "large.armnn"
    model = made(options.scratch / "dense.tflite", "dense_tflite")
    ours, theirs = best_of(3, [*convert, out, model], [*converter_command(), model, out])
    yield Row("420 MB TFLite: time, against Arm NN's converter", ours.seconds, theirs.seconds, "s", 0.5)
    yield Row("420 MB TFLite: peak memory, against the same", ours.peak_bytes / 1e9, theirs.peak_bytes / 1e9, "GB", 0.7)
    for name, file in (("ONNX", "dense.onnx"), ("Caffe", "dense.caffemodel")):
        model = made(options.scratch / file, f"dense_{name.lower()}")
        peak = cost_of(*convert, out, model).peak_bytes
        yield Row(f"420 MB {name}: peak memory, against its size", peak / 1e9, model.stat().st_size / 1e9, "GB", 3)


def _armconv_of(checkout: Path) -> list[object]:
    """The command that runs the armconv of a checkout."""
    return ["env", f"PYTHONPATH={checkout}", sys.executable, "-P", "-m", "armconv"]


def _peak_gigabytes(baseline: Path, *arguments: object) -> list[float]:
    """The peak memory of one command of armconv, here and in the baseline."""
    return [cost_of(*_armconv_of(checkout), *arguments).peak_bytes / 1e9 for checkout in (ROOT, baseline)]


def _least_processor_seconds(repeats: int, *commands: list[object]) -> list[float]:
    """As `best_of`, for the time on the processor, which other work on the machine disturbs less."""
    rounds = [[cost_of(*command).processor_seconds for command in commands] for _ in range(repeats)]
    return [min(times) for times in zip(*rounds, strict=True)]


def nodes(options: argparse.Namespace) -> Iterator[Row]:
    """The time for a model of many small layers, against the baseline."""
    model = made(options.scratch / "8000.onnx", "residual_onnx", 8_000)
    commands = [[*_armconv_of(checkout), "convert", model] for checkout in (ROOT, options.baseline)]
    # With fewer runs, a shared machine may have no calm moment for one of the two.
    ours, theirs = _least_processor_seconds(10, *commands)
    yield Row("convert 8,000 ONNX nodes with the check: processor time, against the baseline", ours, theirs, "s", 1.1)


def streaming(options: argparse.Namespace) -> Iterator[Row]:
    """Peak memory where weights go from the source to the file, against the baseline."""
    for name, file, builder in (
        ("TFLite", "dense.tflite", "dense_tflite"),
        ("ONNX with external data", "external.onnx", "dense_external_onnx"),
    ):
        model = made(options.scratch / file, builder)
        ours, theirs = _peak_gigabytes(options.baseline, "convert", "--no-check", model)
        yield Row(f"420 MB {name}: peak memory, against the baseline", ours, theirs, "GB", 1.1)


def verifying(options: argparse.Namespace) -> Iterator[Row]:
    """Peak memory where the source's framework runs the model too, against the baseline."""
    model = made(options.scratch / "deeper.onnx", "dense_onnx", 29)
    ours, theirs = _peak_gigabytes(options.baseline, "convert", "--verify", model)
    yield Row("convert and verify 487 MB of ONNX: peak memory, against the baseline", ours, theirs, "GB", 1.1)


def quantizing(options: argparse.Namespace) -> Iterator[Row]:
    """The time to quantize a detector on 16 pictures, and the noise on 16 others, against the baseline."""
    import numpy as np

    import armconv
    from benchmarks.quantization import CALIBRATION_PHOTOS, TEST_PHOTOS, crops, run_onnx, worst_snr

    model = PUBLIC / "onnx/fastestdet.onnx"
    shape = [1, 3, 352, 352]
    samples = options.scratch / "calibration.npy"
    np.save(samples, crops(CALIBRATION_PHOTOS, 16, shape, (0, 1), seed=0))
    files = {ROOT: options.scratch / "ours.armnn", options.baseline: options.scratch / "theirs.armnn"}
    quantize = ["quantize", model, "--calibration", samples, "-o"]
    commands = [[*_armconv_of(checkout), *quantize, file] for checkout, file in files.items()]
    ours, theirs = _least_processor_seconds(3, *commands)
    yield Row("quantize fastestdet on 16 samples: processor time, against the baseline", ours, theirs, "s", 1.1)

    tests = [{"input.1": crop} for crop in crops(TEST_PHOTOS, 16, shape, (0, 1), seed=1)]
    expected = run_onnx(model, tests)
    noise = []
    for network in map(armconv.load, files.values()):
        decibels = worst_snr(expected, [armconv.run(network, feeds) for feeds in tests])
        noise.append(100 * 10 ** (-decibels / 20))
    yield Row("its error on other pictures, as a share of the RMS, against the baseline", *noise, "%", 1)


def start(options: argparse.Namespace) -> Iterator[Row]:
    """The time to start up."""
    convert = [
        ARMCONV,
        "convert",
        "--no-check",
        PUBLIC / "tflite/resnet8_float.tflite",
        "-o",
        options.scratch / "r.armnn",
    ]
    imports, small, usage = best_of(
        10, [sys.executable, "-c", "import click, flatbuffers, numpy, tflite"], convert, [ARMCONV, "--help"]
    )
    yield Row("convert resnet8_float, against importing its libraries", small.seconds, imports.seconds, "s", 2)
    yield Row("`--help`, against the same", usage.seconds, imports.seconds, "s", 1)


def scaling(options: argparse.Namespace) -> Iterator[Row]:
    """How the time grows with the number of nodes."""
    files = [made(options.scratch / f"{count}.onnx", "residual_onnx", count) for count in (20_000, 2_000)]
    many, few = best_of(2, *([ARMCONV, "convert", file] for file in files))
    yield Row("convert 20,000 ONNX nodes, against 2,000", many.seconds, few.seconds, "s", 11)


def batch(options: argparse.Namespace) -> Iterator[Row]:
    """What a second worker gains."""

    def seconds(jobs: int) -> float:
        shutil.rmtree(options.scratch / "batch", ignore_errors=True)
        return cost_of(ARMCONV, "batch", PUBLIC / "tflite", "-o", options.scratch / "batch", "--jobs", jobs).seconds

    rounds = [(seconds(2), seconds(1)) for _ in range(2)]
    two, one = (min(times) for times in zip(*rounds, strict=True))
    yield Row("`batch --jobs 2` on the 25 TFLite models: speed-up over `--jobs 1`", two, one, "s", 1.6, at_least=True)


def _converted(source: Path, out: Path, **settings: object) -> tuple[Callable[[], object], dict[str, object]]:
    """One inference of the converted model on the reference runtime, and its inputs."""
    import armconv
    from armconv.frontend.samples import SampleOptions, load_samples

    armconv.convert(source, out, check=False, **settings)
    network = armconv.load(out)
    feeds = load_samples(network, SampleOptions())[0]
    return functools.partial(armconv.run, network, feeds), feeds


def cpu_ref_seconds(file: Path) -> float:
    """The time of one inference on the real CpuRef."""
    import armconv
    from armconv.armnn.device.connecting import connect
    from armconv.armnn.device.options import DeviceOptions, choose_device
    from armconv.frontend.samples import SampleOptions, load_samples

    network = armconv.load(file)
    with connect(choose_device(DeviceOptions(on="emulator", backends="CpuRef"))) as connected:
        connected.load(file.read_bytes(), network)
        start, end = connected.runner.infer(load_samples(network, SampleOptions())[0]).interval
    return (end - start) / 1e9


def cpuref(options: argparse.Namespace) -> Iterator[Row]:
    """The reference runtime against Arm NN's CpuRef."""
    out = options.scratch / "model.armnn"
    ours = []
    theirs = []
    for name in ("deeplabv3_float", "slimnet_float", "prisma_int8", "mobilenet_v2_torch_int8"):
        infer, _ = _converted(PUBLIC / f"tflite/{name}.tflite", out)
        ours.append(quickest(infer, 5))
        theirs.append(cpu_ref_seconds(out))
    means = map(statistics.geometric_mean, (ours, theirs))
    yield Row("inference, geometric mean of four models: speed-up over CpuRef", *means, "s", 30, at_least=True)


def _least_numpy_work(file: Path) -> Callable[[], object]:
    """A floor for any runtime in NumPy that gives each layer's result: the matrix products, and copies for the rest."""
    import numpy as np

    import armconv
    from armconv.ir.runtime.cost import multiply_accumulates

    steps = []
    for layer in armconv.load(file):
        if not layer.inputs or not layer.outputs or layer.kind.name == "Reshape":
            continue
        result = np.ones(layer.output.info.shape, np.float32)
        columns = result.shape[-1]
        terms = multiply_accumulates(layer) // result.size
        if layer.kind.name == "BatchMatMul":
            factors = [(*result.shape[:-1], terms), (*result.shape[:-2], terms, columns)]
        elif layer.kind.name in ("Convolution2d", "FullyConnected"):
            factors = [(result.size // columns, terms), (terms, columns)]
        else:
            steps.append(result.copy)
            continue
        steps.append(functools.partial(np.matmul, *(np.ones(shape, np.float32) for shape in factors)))

    def run() -> None:
        for step in steps:
            step()

    return run


def onnx_runtime(options: argparse.Namespace) -> Iterator[Row]:
    """The reference runtime against ONNX Runtime."""
    import onnxruntime

    for name, path, dims in (
        ("ResNet-50", options.resnet50, {}),
        ("MiniLM, 128 tokens", options.minilm, {"sequence_length": 128}),
    ):
        if path is None:
            print(f"{name} is left out: give its file.", file=sys.stderr)
            continue
        infer, feeds = _converted(path, options.scratch / "model.armnn", dims=dims)
        ours = quickest(infer, 20)
        floor = quickest(_least_numpy_work(options.scratch / "model.armnn"), 20)
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = int(os.environ.get("OPENBLAS_NUM_THREADS", os.cpu_count()))
        session = onnxruntime.InferenceSession(path, settings)
        wide = {key: value.astype("int64") if value.dtype.kind == "i" else value for key, value in feeds.items()}
        theirs = quickest(functools.partial(session.run, None, wide), 20)
        del session
        yield Row(f"inference of {name}, against ONNX Runtime", ours * 1e3, theirs * 1e3, "ms", 1.6)
        yield Row("only its matrix products, and a copy for each other layer", floor * 1e3, theirs * 1e3, "ms", 1.6)


AGAINST_BASELINE = (nodes, streaming, verifying, quantizing)
AGAINST_OTHERS = (large, start, scaling, batch, cpuref, onnx_runtime)
PARTS = {part.__name__: part for part in (*AGAINST_BASELINE, *AGAINST_OTHERS)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--resnet50", type=Path, help="microsoft/resnet-50, exported with torch.onnx.export")
    parser.add_argument("--minilm", type=Path, help="onnx/model.onnx of Xenova/all-MiniLM-L6-v2")
    parser.add_argument("--baseline", type=Path, help="a checkout of an earlier release")
    parser.add_argument("--scratch", type=Path, help="keep the generated models here, for the next run")
    options = parser.parse_args()
    default_parts = (*AGAINST_BASELINE, onnx_runtime) if options.baseline else AGAINST_OTHERS
    parts = [PARTS[name] for name in options.parts] or default_parts
    if options.baseline is None and any(part in AGAINST_BASELINE for part in parts):
        parser.error("these parts need --baseline")
    # An installed package is compiled once, and not at every start.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as scratch:
        options.scratch = options.scratch or Path(scratch)
        options.scratch.mkdir(parents=True, exist_ok=True)
        print("| Work | armconv | Yardstick | Ratio | Target | Met |\n| --- | --- | --- | --- | --- | --- |")
        for part in parts:
            for row in part(options):
                print(row, flush=True)


if __name__ == "__main__":
    main()

"""Converts graphs, runs them on the real Arm NN, and compares the results with ONNX Runtime's."""

import enum
import tempfile
import traceback
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

import armconv
from tests.random_graphs.graphs import generate
from tests.random_graphs.reference import open_session
from tests.support.engines import RUNTIME, Engine

# The error that one node may add, as a share of its result's peak.
FLOAT32_ROUNDING = 1e-5
FLOAT16_ROUNDING = 1e-3
QUANTIZED_ROUNDING = 5e-3


class Outcome(enum.Enum):
    PASS = "the outputs are within their tolerances"
    REFUSED = "armconv refused the model"
    SELF_CHECK = "armconv's own check found the file wrong"
    INTERNAL = "armconv raised an unintended exception"
    REJECTED = "Arm NN refused the file, or crashed on it"
    WRONG = "Arm NN computed something else"


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    reason: str = ""

    @property
    def is_fault(self):
        return self.outcome not in (Outcome.PASS, Outcome.REFUSED)

    def __str__(self):
        return ": ".join(filter(None, [self.outcome.value, self.reason]))


@dataclass(frozen=True)
class Mode:
    """Which kind of graphs to make, how to convert them, and what runs them.

    The engine's release is the target. If it has CpuAcc or GpuAcc with no fallback, the conversion is for that backend.
    `quantize` is a scheme of `armconv.quantize`; our own runtime then gives the expected outputs.
    """

    engine: Engine
    kind: str = "float"
    fp16: bool = False
    quantize: str | None = None

    def __str__(self):
        parts = [str(self.engine), self.kind, self.fp16 and "fp16_file", self.quantize]
        return "-".join(filter(None, parts))

    @property
    def rounding(self):
        if self.quantize:
            return QUANTIZED_ROUNDING
        if self.fp16 or "fp16" in self.engine.options.split(","):
            return FLOAT16_ROUNDING
        return FLOAT32_ROUNDING

    def graph(self, seed):
        return generate(seed, self.kind, self.rounding)

    def convert(self, source, destination, feeds):
        backend = self.engine.backends if self.engine.backends in ("CpuAcc", "GpuAcc") else None
        goal = {"target": self.engine.release, "backend": backend}
        if self.kind == "integer":
            _convert_integers(source, destination, feeds, goal)
        elif self.quantize:
            armconv.quantize(source, destination, calibration=feeds, scheme=self.quantize, **goal)
        else:
            armconv.convert(source, destination, fp16=self.fp16, **goal)


def _convert_integers(source, destination, feeds, goal):
    """Promise the inputs' ranges only if the file would otherwise be refused, or be for other values."""
    ranges = {name: (int(values.min()), int(values.max())) for name, values in feeds.items()}
    try:
        armconv.convert(source, destination, **goal)
    except armconv.ConversionError as error:
        if isinstance(error, armconv.MismatchError):
            raise
    else:
        recorded = armconv.load(destination).record.ranges
        if all(limits.low <= ranges[name][0] and ranges[name][1] <= limits.high for name, limits in recorded.items()):
            return
    armconv.convert(source, destination, input_ranges=ranges, **goal)


def judge(mode, graphs):
    """The verdict on each graph, from one start of Arm NN."""
    verdicts = {}
    converted = {}  # the graph and its expected outputs, by the path of its .armnn file
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{i}.armnn") for i in range(len(graphs))]
        for path, graph in zip(paths, graphs, strict=True):
            source = path.with_suffix(".onnx")
            expected = _save_and_run(graph, source)
            try:
                mode.convert(source, path, graph.feeds)
                if mode.quantize:
                    expected = RUNTIME.run(path, graph.feeds)
            except Exception as error:
                verdicts[path] = _verdict_on_error(error)
            else:
                converted[path] = graph, expected
        results = mode.engine.run_many({path: graph.feeds for path, (graph, _) in converted.items()})

    for (path, (graph, expected)), result in zip(converted.items(), results, strict=True):
        if isinstance(result, Exception):
            verdicts[path] = Verdict(Outcome.REJECTED, str(result))
        else:
            verdicts[path] = compare(result, expected, graph.tolerances)
    return [verdicts[path] for path in paths]


def compare(actual, expected, tolerances):
    for name, wanted in expected.items():
        if name not in actual:
            return Verdict(Outcome.WRONG, f"{name} is missing")
        if actual[name].shape != wanted.shape:
            return Verdict(Outcome.WRONG, f"{name} has shape {actual[name].shape}, not {wanted.shape}")
        error = np.abs(actual[name].astype(float) - wanted).max()
        if np.isnan(error) or error > tolerances[name]:
            return Verdict(Outcome.WRONG, f"{name} is off by {error:.3g}, and may be by {tolerances[name]:.3g}")
    return Verdict(Outcome.PASS)


def _save_and_run(graph, path):
    """Write the ONNX model, and return ONNX Runtime's outputs. An exception here is the generator's fault."""
    model = graph.to_onnx()
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, path)
    outputs = open_session(model).run(graph.outputs, graph.feeds)
    return dict(zip(graph.outputs, outputs, strict=True))


def _verdict_on_error(error):
    if isinstance(error, armconv.MismatchError):
        return Verdict(Outcome.SELF_CHECK, str(error))
    if isinstance(error, armconv.ConversionError):
        return Verdict(Outcome.REFUSED, str(error))
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return Verdict(Outcome.INTERNAL, f"{error!r} in {frame.name} ({frame.filename}:{frame.lineno})")

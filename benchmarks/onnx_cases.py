"""Runs ONNX's own operator cases on the real Arm NN: python -m benchmarks.onnx_cases [OPERATOR_OR_CASE...]

The cases come with the onnx package. It needs `armconv device install`.
"""

import argparse
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase

from armconv import ArmconvError
from benchmarks.judging import Case, Verdict, add_device_arguments, judge, summarize

# Arm NN wants shapes, axes and weights as constants, so of other operators only the first input stays an input.
ALL_INPUTS_STAY = {
    *("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Mean", "Sum", "And", "Or", "Xor", "Where"),
    *("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Attention", "Concat", "Einsum", "MatMul"),
}
# Training, randomness, and operators whose first input can only be a constant.
LEFT_OUT = {
    *("Adagrad", "Adam", "Momentum", "NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss", "Bernoulli"),
    *("BlackmanWindow", "HammingWindow", "HannWindow", "MelWeightMatrix", "Constant", "ConstantOfShape", "Range"),
}
TYPES = {"float32", "float16", "int32", "int64", "bool", "uint8", "int8"}
MAX_RANK = 5


def operator_of(test: TestCase) -> str:
    """The operator that a case is about."""
    return test.model.graph.node[0].op_type


def is_counted(test: TestCase) -> bool:
    """Whether a case is one of inference, on tensors that Arm NN can bind. An expanded case repeats another."""
    inputs, outputs = test.data_sets[0]
    if "expanded" in test.name or "training" in test.name or operator_of(test) in LEFT_OUT or not inputs:
        return False
    if not all(isinstance(x, np.ndarray | np.generic) and str(x.dtype) in TYPES for x in [*inputs, *outputs]):
        return False
    return all(x.size and x.ndim <= MAX_RANK for x in [inputs[0], *outputs])


def write_case(test: TestCase, path: Path) -> Case:
    """Save a case's model, with constants in place of the inputs that do not stay."""
    graph = test.model.graph
    inputs, outputs = test.data_sets[0]
    feeds = {x.name: np.asarray(value) for x, value in zip(graph.input, inputs, strict=True)}
    if operator_of(test) not in ALL_INPUTS_STAY:
        graph.initializer.extend(onnx.numpy_helper.from_array(feeds.pop(x.name), x.name) for x in graph.input[1:])
        del graph.input[1:]
    onnx.save(test.model, path)
    expected = {y.name: np.asarray(value) for y, value in zip(graph.output, outputs, strict=True)}
    return Case(path, feeds, expected, any(node.op_type.startswith(("Quantize", "QLinear")) for node in graph.node))


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("only", nargs="*", metavar="OPERATOR_OR_CASE", help="default: all")
    add_device_arguments(parser, backends="CpuAcc")
    options = parser.parse_args(arguments)
    with warnings.catch_warnings(action="ignore"):
        tests = list(filter(is_counted, collect_testcases(None)))
    if unknown := set(options.only) - {word for test in tests for word in (test.name, operator_of(test))}:
        parser.error(f"no case or operator is called {', '.join(sorted(unknown))}")
    chosen = [
        test for test in tests if not options.only or test.name in options.only or operator_of(test) in options.only
    ]
    print(f"Running {len(chosen):,} of {len(tests):,} cases of ONNX {onnx.__version__}.", flush=True)
    verdicts = []
    refused: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for test in chosen:
            verdict, detail = judge(write_case(test, Path(folder, "case.onnx")), options.release, options.backends)
            verdicts.append(verdict)
            if verdict is Verdict.REFUSED:
                refused[operator_of(test)] += 1
            if options.only or verdict in (Verdict.WRONG, Verdict.FAILED):
                print(f"{test.name:60}{verdict}: {detail}", flush=True)
    print("Refused:", ", ".join(f"{operator} {count}" for operator, count in refused.most_common()) or "none")
    return summarize(verdicts)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except ArmconvError as error:
        sys.exit(str(error))

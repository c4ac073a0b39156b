"""Each operator is converted and run, and compared with the outputs that TensorFlow gave."""

import numpy as np
import pytest

import armconv
from armconv.parsers.tensorflow import supported_operators
from tests.support.comparing import assert_all_close
from tests.tensorflow import cases
from tests.tensorflow.cases import CASES, ONES, SMALL, W, X
from tests.tensorflow.models import Case, Graph, recorded_outputs

# They make sense only among other nodes; see test_tensorflow_graphs.py.
TESTED_IN_GRAPHS = {"Merge", "Placeholder", "PlaceholderWithDefault", "Switch"}
# tests/detectors has these.
DETECTION = {
    "Where",
    "CombinedNonMaxSuppression",
    "NonMaxSuppression",
    *(f"NonMaxSuppressionV{n}" for n in range(2, 6)),
}
# They differ from While, If and PartitionedCall only in what TensorFlow may optimize.
SECOND_NAMES = {"StatelessWhile", "StatelessIf", "StatefulPartitionedCall"}


def check(named, folder, engine, tolerance=1e-5, **options):
    graph, feeds, expected = Graph(), {}, {}
    for prefix, case in named.items():
        case.add_to(graph, prefix)
        feeds |= case.feeds(prefix)
        expected |= case.expected(prefix)
    report = armconv.convert(graph.write(folder), output_names=list(expected), **options)
    assert_all_close(engine.run(report.output, feeds), expected, tolerance)


def test_every_operator_has_a_case():
    graphs = [case.graph.message for case in cases.LOOP_CASES]
    bodies = [
        *(graph.node for graph in graphs),
        *(each.node_def for graph in graphs for each in graph.library.function),
    ]
    in_loops = {node.op for nodes in bodies for node in nodes}
    elsewhere = SECOND_NAMES | TESTED_IN_GRAPHS | DETECTION
    assert {case.op for case in CASES} | in_loops | elsewhere == set(supported_operators())


def test_the_recorded_outputs_are_those_of_the_present_cases():
    keys = {case.key() for case in cases.RECORDED_CASES}
    assert keys == recorded_outputs().keys(), "run: python -m tests.tensorflow.record"


def test_a_changed_case_has_no_recorded_outputs():
    assert Case("LeakyRelu", SMALL, alpha=1.5).expected()
    for changed in (Case("LeakyRelu", SMALL, alpha=1.25), Case("LeakyRelu", cases.POSITIVE, alpha=1.5)):
        with pytest.raises(LookupError, match=r"tests\.tensorflow\.record"):
            changed.expected()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.op)
def test_operator(case, tmp_path, quick_engine):
    check({"": case}, tmp_path, quick_engine)


def test_all_operators_on_cpuacc(tmp_path, cpuacc):
    check({f"{number}_{case.op}_": case for number, case in enumerate(CASES)}, tmp_path, cpuacc, 1e-4, backend="CpuAcc")


def test_transposed_convolution_of_any_geometry(tmp_path, cpuref):
    check({f"{number}_": case for number, case in enumerate(cases.TRANSPOSED_GEOMETRIES)}, tmp_path, cpuref)


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (Case("Relu", SMALL, slope=0.5), "attribute slope is unknown"),
        (Case("Relu", SMALL, SMALL), "cannot have 2 inputs"),
        (Case("Conv2D", X, W, strides=ONES), "attribute padding is missing"),
        (Case("Conv2D", X, W, padding="SAME"), "attribute strides is missing"),
        (Case("Conv2D", X, W, strides=ONES, padding="SAME", data_format="NCHW_VECT_C"), "not NCHW_VECT_C"),
        (
            Case("MaxPool", X, ksize=[1, 1, 1, 2], strides=ONES, padding="SAME"),
            "1 for the batch and the channels",
        ),
        (
            Case("Conv2DBackpropInput", [2, 9, 9, 4], W, (2, 2, 2, 5), strides=ONES, padding="SAME"),
            "does not fit",
        ),
        (Case("Add", cases.BYTES, cases.BYTES), "8-bit integers"),
        (Case("Cast", SMALL, DstT=np.complex64), "no tensors of the type complex64"),
        (Case("Reshape", SMALL, cases.INTEGERS), "needs a constant"),
        (Case("Slice", SMALL, [0, 0, 3], [1, 1, 2]), "lies outside"),
        (Case("Fill", [2**30, 2**30], 1.0), "limit of 2 GiB"),
        (Case("Where", cases.BOOLEANS[0]), "Where 'y': the shape of its result depends on the data"),
        (Case("VariableV2"), "not frozen"),
    ],
)
def test_refusal_says_why(case, reason, tmp_path):
    with pytest.raises(armconv.ConversionError, match=reason):
        armconv.convert(case.add_to(Graph()).write(tmp_path))
    assert not list(tmp_path.glob("*.armnn"))

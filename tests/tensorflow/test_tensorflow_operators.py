import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import armconv
from armconv.parsers.tensorflow import supported_operators
from tests.support.comparing import assert_all_close
from tests.tensorflow import cases
from tests.tensorflow.cases import CASES, ONES, SMALL, W, X
from tests.tensorflow.models import Case, Graph, random

# They make sense only among other nodes; see test_tensorflow_graphs.py.
TESTED_IN_GRAPHS = {"Merge", "Placeholder", "PlaceholderWithDefault", "Switch"}


def check(named, folder, engine, tolerance=1e-5, **options):
    graph, feeds, expected = Graph(), {}, {}
    for prefix, case in named.items():
        case.add_to(graph, prefix)
        feeds |= case.feeds(prefix)
        expected |= case.expected(prefix)
    report = armconv.convert(graph.write(folder), output_names=list(expected), **options)
    assert_all_close(engine.run(report.output, feeds), expected, tolerance)


def test_every_operator_has_a_case():
    assert {case.op for case in CASES} | TESTED_IN_GRAPHS == set(supported_operators())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.op)
def test_operator(case, tmp_path, quick_engine):
    check({"": case}, tmp_path, quick_engine)


def test_all_operators_on_cpuacc(tmp_path, cpuacc):
    check({f"{number}_{case.op}_": case for number, case in enumerate(CASES)}, tmp_path, cpuacc, 1e-4, backend="CpuAcc")


@given(st.integers(1, 9), st.integers(1, 4), st.integers(1, 4), st.booleans())
def test_transposed_convolution_of_any_geometry(tmp_path_factory, cpuref, size, kernel, stride, same):
    assume(same or size >= kernel)
    length = -(-(size if same else size - kernel + 1) // stride)
    padding = max((length - 1) * stride + kernel - size, 0)
    case = Case(
        "Conv2DBackpropInput",
        cases.transposed([stride] * 2, [(padding // 2, padding - padding // 2)] * 2),
        [1, size, size, 2],
        random((kernel, kernel, 2, 3)),
        (1, length, length, 3),
        strides=[1, stride, stride, 1],
        padding="SAME" if same else "VALID",
    )
    check({"": case}, tmp_path_factory.mktemp("transposed"), cpuref)


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (Case("Relu", None, SMALL, slope=0.5), "attribute slope is unknown"),
        (Case("Relu", None, SMALL, SMALL), "cannot have 2 inputs"),
        (Case("Conv2D", None, X, W, strides=ONES), "attribute padding is missing"),
        (Case("Conv2D", None, X, W, padding="SAME"), "attribute strides is missing"),
        (Case("Conv2D", None, X, W, strides=ONES, padding="SAME", data_format="NCHW_VECT_C"), "not NCHW_VECT_C"),
        (
            Case("MaxPool", None, X, ksize=[1, 1, 1, 2], strides=ONES, padding="SAME"),
            "1 for the batch and the channels",
        ),
        (
            Case("Conv2DBackpropInput", None, [2, 9, 9, 4], W, (2, 2, 2, 5), strides=ONES, padding="SAME"),
            "does not fit",
        ),
        (Case("Add", None, cases.BYTES, cases.BYTES), "8-bit integers"),
        (Case("Cast", None, SMALL, DstT=np.complex64), "no tensors of the type complex64"),
        (Case("Reshape", None, SMALL, cases.INTEGERS), "needs a constant"),
        (Case("Slice", None, SMALL, [0, 0, 3], [1, 1, 2]), "lies outside"),
        (Case("Fill", None, [2**30, 2**30], 1.0), "limit of 2 GiB"),
        (Case("Where", None, cases.TRUTHS[0]), "Where 'y': armconv cannot express"),
        (Case("VariableV2", None), "not frozen"),
    ],
)
def test_refusal_says_why(case, reason, tmp_path):
    with pytest.raises(armconv.ConversionError, match=reason):
        armconv.convert(case.add_to(Graph()).write(tmp_path))
    assert not list(tmp_path.glob("*.armnn"))

"""The verdict, on measurements that are written out here. No network runs."""

import pytest

from armconv.accuracy.metrics import Metrics
from armconv.accuracy.verification.measurements import Measurements
from armconv.accuracy.verification.results import Divergence, OutputResult
from armconv.accuracy.verification.verdict import Policy, reach_verdict

FAITHFUL = Policy()
QUANTIZED = Policy(was_quantized=True)
DIVERGENCE = Divergence("conv", "Conv", 0, "element [0] is 1, but should be 2")


def output(state="agrees", error=0.0, steps=None, name="y"):
    metrics = Metrics(error, error, 1.0, 60.0, steps, None)
    return OutputResult(name, state == "agrees", metrics, "a limit", 0.5, "it is off", state != "inconclusive")


def measured(*outputs, **details):
    return Measurements("a framework", "3 samples", outputs, **details)


@pytest.mark.parametrize(
    ("in_file", "on_device", "status"),
    [
        ("agrees", "agrees", 0),
        ("inconclusive", "agrees", 4),
        ("agrees", "inconclusive", 4),
        ("inconclusive", "differs", 1),
        ("differs", "inconclusive", 1),
    ],
)
def test_the_worst_output_decides(in_file, on_device, status):
    findings = reach_verdict(measured(output(name="z"), output(in_file), device_outputs=[output(on_device)]), FAITHFUL)
    assert (findings.exit_status, findings.passed, findings.conclusive) == (status, status == 0, status != 4)


@pytest.mark.parametrize("state", ["inconclusive", "differs"])
@pytest.mark.parametrize("has_own_inputs", [False, True])
def test_input_is_advised_only_if_it_was_not_given(state, has_own_inputs):
    findings = reach_verdict(measured(output(state), has_own_inputs=has_own_inputs), QUANTIZED)
    assert ("--input" in findings.summary) != has_own_inputs


@pytest.mark.parametrize(
    ("result", "degenerate", "passed"),
    [
        (output(error=1e-6), {}, True),
        (output(error=1e-4), {}, False),
        (output(steps=0), {}, False),
        (output(), {"y": "is constant"}, False),
    ],
    ids=["near exact", "merely within the limit", "quantized output", "degenerate output"],
)
def test_a_diverging_layer_fails_the_file_or_is_a_warning(result, degenerate, passed):
    findings = reach_verdict(measured(result, first_divergence=DIVERGENCE, degenerate_outputs=degenerate), FAITHFUL)
    assert findings.passed == passed
    assert findings.first_divergence == (None if passed else DIVERGENCE)
    assert any("'conv' (Conv) does" in warning for warning in findings.warnings) == passed


def test_a_failing_device_does_not_blame_the_file():
    findings = reach_verdict(measured(output(), device_outputs=[output("differs")]), FAITHFUL)
    assert (findings.passed, findings.results[0].passed) == (False, True)
    assert findings.summary == (
        "the device's output 'y' differs from the source run by a framework, on 3 samples, although the file's does not"
    )


def test_the_summary_names_the_outputs_the_layer_and_a_known_difference_of_the_framework():
    outputs = output("differs", name="a"), output(name="b"), output("differs", name="c")
    details = {"first_divergence": DIVERGENCE, "known_differences": {"Conv": "it pads"}}
    findings = reach_verdict(measured(*outputs, **details), FAITHFUL)
    assert findings.summary.startswith("the outputs 'a', 'c' differ from")
    assert "first layer that diverges is 'conv'" in findings.summary
    assert findings.summary.endswith("it pads")

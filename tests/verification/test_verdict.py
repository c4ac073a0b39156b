"""The verdict, on measurements that are written out here. No network runs."""

import pytest

from armconv.accuracy.limits import Limit
from armconv.accuracy.metrics import Metrics
from armconv.accuracy.verification.measurements import Cause, Deviation, Measurements, OutputMeasurement
from armconv.accuracy.verification.results import Divergence
from armconv.accuracy.verification.verdict import Policy, judge

FAITHFUL = Policy()
QUANTIZED = Policy(was_quantized=True)
FLOAT16 = Policy(was_made_float16=True)
STATED = Policy(stated_limit=Limit(of_value=0.1))
DIVERGENCE = Divergence("conv", "Conv", 0, "element [0] is 1, but should be 2")


def output(*causes, error=0.0, steps=None, name="y"):
    deviations = [Deviation(cause, f"sample {number} is off") for number, cause in enumerate(causes)]
    return OutputMeasurement(name, Metrics(error, error, 1.0, 60.0, steps, None), "a limit", 0.5, deviations)


def measured(*outputs, **details):
    return Measurements("a framework", "3 samples", outputs, **details)


@pytest.mark.parametrize(
    ("cause", "passes_under"),
    [
        (Cause.UNKNOWN, []),
        (Cause.TIE, [FAITHFUL, QUANTIZED, FLOAT16, STATED]),
        (Cause.SOURCE_NAN, [FAITHFUL, QUANTIZED, FLOAT16, STATED]),
        (Cause.AS_NOISY_AS_FILE, [FAITHFUL, QUANTIZED, FLOAT16, STATED]),
        (Cause.ACCUMULATED_ROUNDING, [FAITHFUL]),
        (Cause.FOLLOWS_FILE, [FAITHFUL]),
        (Cause.BLANK, [STATED]),
    ],
)
def test_which_policy_waives_which_cause(cause, passes_under):
    policies = [FAITHFUL, QUANTIZED, FLOAT16, STATED]
    assert [policy for policy in policies if judge(measured(output(cause)), policy).passed] == passes_under


@pytest.mark.parametrize(("policy", "warns"), [(FAITHFUL, False), (QUANTIZED, True), (FLOAT16, True)])
def test_a_tie_in_a_lossy_file_warns_that_the_loss_was_not_judged(policy, warns):
    findings = judge(measured(output(Cause.TIE), output(name="z")), policy)
    assert findings.passed
    assert ["'y'" in warning and "not judged" in warning for warning in findings.warnings] == [True] * warns


def test_the_first_failing_sample_is_the_remark_whatever_else_is_waived():
    findings = judge(measured(output(Cause.TIE, Cause.UNKNOWN, Cause.UNKNOWN, Cause.TIE)), FAITHFUL)
    assert [(result.passed, result.remark) for result in findings.results] == [(False, "sample 1 is off")]


@pytest.mark.parametrize(
    ("result", "degenerate", "policy", "passed"),
    [
        (output(error=1e-6), {}, FAITHFUL, True),
        (output(error=1e-4), {}, FAITHFUL, False),
        (output(steps=0), {}, FAITHFUL, False),
        (output(), {"y": "is constant"}, FAITHFUL, False),
        (output(error=1e-4), {"y": "is constant"}, QUANTIZED, True),
    ],
    ids=["near exact", "merely within the limit", "quantized output", "degenerate output", "lossy file"],
)
def test_a_diverging_layer_fails_the_file_or_is_a_warning(result, degenerate, policy, passed):
    findings = judge(measured(result, first_divergence=DIVERGENCE, degenerate_outputs=degenerate), policy)
    assert findings.passed == passed
    assert findings.first_divergence == (None if passed else DIVERGENCE)
    assert any("'conv' (Conv) does not" in warning for warning in findings.warnings) == passed


def test_a_failing_device_does_not_blame_the_file():
    findings = judge(measured(output(), device_outputs=[output(Cause.UNKNOWN)]), FAITHFUL)
    assert (findings.passed, findings.results[0].passed) == (False, True)
    assert findings.summary == (
        "the device's output 'y' differs from the source run by a framework, on 3 samples, "
        "although the file agrees with it"
    )


def test_the_summary_names_the_outputs_the_layer_and_a_known_difference_of_the_framework():
    outputs = output(Cause.UNKNOWN, name="a"), output(name="b"), output(Cause.UNKNOWN, name="c")
    findings = judge(measured(*outputs, first_divergence=DIVERGENCE, known_differences={"Conv": "it pads"}), FAITHFUL)
    assert findings.summary.startswith("the outputs 'a', 'c' differ from")
    assert "first layer that diverges is 'conv'" in findings.summary
    assert findings.summary.endswith("it pads")

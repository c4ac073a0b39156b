"""--state: which outputs are the next call's inputs."""

import pytest

import armconv
from tests.advice.models import written
from tests.cli.small_models import invoke
from tests.onnx.models import floats
from tests.session.models import STATE, stream, stream_source


def pairs(report):
    """The file's pairs, each of which must be bound alike."""
    outputs = {output.name: output for output in report.outputs}
    found = {binding.name: binding.fed_by for binding in report.inputs if binding.fed_by}
    for binding in filter(lambda each: each.fed_by, report.inputs):
        assert str(binding) == str(outputs[binding.fed_by])
    return found


def test_inspect_shows_the_pairs_by_their_new_names(tmp_path):
    source = stream_source(tmp_path)
    invoke("convert", source, "--rename", "h=memory", "--state", "memory=h_next", "--state", "past=past_next")
    file = source.with_suffix(".armnn")
    assert "feeds 'past_next' to 'past', 'h_next' to 'memory'." in invoke("inspect", file).output
    again = armconv.convert(file, tmp_path / "again.armnn", rename={"past": "a", "past_next": "b"})
    assert pairs(armconv.inspect(again.output)) == {"a": "b", "memory": "h_next"}


def test_the_pairs_agree_in_float16_and_in_8_bits(tmp_path):
    _, file = stream(tmp_path, fp16=True, backend="GpuAcc")
    assert pairs(armconv.inspect(file)) == STATE
    _, file = stream(tmp_path)
    samples = {"chunk": floats(4, 1, 4, 8), "past": floats(4, 1, 4, 2), "h": floats(4, 1, 1, 16) / 2}
    report = armconv.quantize(file, tmp_path / "int8.armnn", calibration=samples, quantized_io=True)
    assert pairs(armconv.inspect(report.output)) == STATE
    assert [binding.type for binding in report.inputs] == ["QAsymmS8", "Float32", "Float32"]


def test_a_range_without_a_name_does_not_cover_state(tmp_path):
    _, file = stream(tmp_path, input_ranges=(-1, 1))
    assert list(armconv.load(file).record.ranges) == ["chunk"]


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"h": "past_next"}, r"'h' is Float32\[1, 1, 16\], but the output 'past_next' is Float32\[1, 4, 2\]"),
        ({"past": "past_next", "h": "past_next"}, "the state of two inputs"),
        ({"h_next": "h"}, "h_next"),
        ({"h": "h_nxt"}, "h_next"),
    ],
)
def test_a_pair_that_does_not_fit_is_bad_usage(state, message, tmp_path):
    with pytest.raises(armconv.UsageError, match=message):
        armconv.convert(stream_source(tmp_path), state=state)


def test_verify_compares_a_stated_pair_with_the_record(tmp_path):
    source, file = stream(tmp_path)
    assert armconv.verify(source, file, state=STATE).passed
    with pytest.raises(armconv.MismatchError, match="not converted with --state h=y"):
        armconv.verify(source, file, state={"h": "y"})


def test_a_summary_lists_only_the_first_of_many_states(tmp_path):
    inputs, outputs = (", ".join(f"float[2] {letter}{index}" for index in range(8)) for letter in "xy")
    nodes = " ".join(f"y{index} = Neg(x{index})" for index in range(8))
    source = written(tmp_path, f"({inputs}) => ({outputs}) {{ {nodes} }}")
    pairs = [f"--state=x{index}=y{index}" for index in range(8)]
    summary = invoke("convert", source, "-o", tmp_path / "a.armnn", *pairs).output
    assert "`armconv inspect` lists: 3" in summary
    assert "y7" not in summary
    assert "'y7' to 'x7'" in invoke("inspect", tmp_path / "a.armnn").output

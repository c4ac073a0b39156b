"""profile --on: Arm NN's own workloads, under the source's names."""

import json

import pytest

import armconv
from armconv import DataType, layers
from armconv.api.profiler.armnn_output import (
    ProfilerEvent,
    pair_with_layers,
    read_optimized_layers,
    read_workload_events,
)
from armconv.api.profiler.on_device import _timed_workloads
from armconv.api.profiler.source_names import original_names
from armconv.armnn.device.connecting import connect
from armconv.armnn.device.options import DeviceOptions, choose_device
from armconv.ir.lowering import arithmetic
from tests.cli.small_models import classifier, invoke, invoke_json, write_as_it_is
from tests.support.networks import build, weights, write_as_is
from tests.sweeps.motifs import Bundle
from tests.sweeps.neighbours import PLAIN, SHAPES, into_concat
from tests.sweeps.steps import STEPS


def test_cpu_acc_is_counted_in_instructions_that_add_up(cpuacc, tmp_path):
    file = write_as_it_is(classifier(), tmp_path / "a.armnn")
    report = invoke_json("profile", file, "--on", "emulator", "--trace", tmp_path / "trace.json")
    device = report["device"]
    (fused,) = [layer for layer in report["layers"] if layer["type"] == "Convolution2d"]
    assert (fused["name"], fused["backend"], fused["multiply_accumulates"], fused["time_ms"]) == (
        "conv + relu",
        "CpuAcc",
        768,
        None,
    )
    assert device["first_inference"]["instructions"] > device["later_inference"]["instructions"]
    # The profiler adds some to each workload, and an inference has some outside them: 12% of one so small.
    assert report["total"]["instructions"] == pytest.approx(device["later_inference"]["instructions"], rel=0.15)
    assert sum(kind["instructions"] for kind in device["kinds"]) == report["total"]["instructions"]
    assert invoke_json("profile", file, "--on", "emulator")["device"]["later_inference"] == device["later_inference"]
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["args"]["instructions"] for event in events if event["name"] == "conv + relu"] == [
        fused["instructions"]
    ] * 3


def test_gpu_acc_is_counted_in_launches_with_its_fallbacks_and_copies(gpuacc, tmp_path):
    def function(x):
        for _ in range(21):
            x = arithmetic.tanh(x)
        return arithmetic.tanh(x.apply(layers.ElementwiseUnary(layers.UnaryOperation.Ceil)))

    file = write_as_is(build(function, (2, 8)), tmp_path / "a.armnn")
    report = armconv.profile(file, on="emulator", backends="GpuAcc,CpuRef")
    assert report.device.later_inference.kernel_launches == report.total.kernel_launches == 22
    by_guid = {layer.guid: layer for layer in report.layers}
    assert [(by_guid[guid].type, by_guid[guid].backend) for guid in report.device.fallbacks] == [
        ("ElementwiseUnary", "CpuRef")
    ]
    assert [by_guid[guid].type for guid in report.device.copies] == ["MemCopy"] * 2
    flags = ["--on", "emulator", "--backends", "GpuAcc,CpuRef"]
    top, whole = (invoke("profile", file, *flags, *more).stdout for more in ([], ["--layers"]))
    assert [printed.count("GpuAcc   Activation") for printed in (top, whole)] == [20 + 1, 22 + 1]
    assert "Fallbacks: 1 layer that GpuAcc does not run (ElementwiseUnary on CpuRef)" in top


def test_an_old_release_is_profiled_by_name_too(old_cpuacc, tmp_path):
    report = armconv.profile(write_as_it_is(classifier(), tmp_path / "a.armnn", "20.08"), on="emulator:20.08")
    types = {layer.name: layer.type for layer in report.layers}
    assert types == {
        "image": "Input",
        "conv": "Convolution2d",
        "relu": "Activation",
        "dense": "FullyConnected",
        "scores": "Output",
    }


@pytest.mark.parametrize("backends", ["CpuRef", "CpuAcc,CpuRef", "GpuAcc,CpuRef"])
def test_pairing_by_order_agrees_with_the_names_that_23_08_gives_its_events(backends, gpuacc, tmp_path):
    bundle = Bundle([into_concat([name], SHAPES[-1], 1, DataType.Float32) for name in STEPS])
    bundle.write(tmp_path / "a.armnn", PLAIN[0])
    with connect(choose_device(DeviceOptions(on="emulator", backends=backends)), dry_run=True) as connected:
        dot = connected.load((tmp_path / "a.armnn").read_bytes(), armconv.load(tmp_path / "a.armnn"), describe=True).dot
        connected.runner.start_profiler()
        connected.runner.infer(bundle.samples[0])
        events = read_workload_events(connected.runner.profile())
    pairs = pair_with_layers(events, read_optimized_layers(dot))
    assert len(pairs) == len(events) > len(STEPS)
    assert [event.label for layer, event in pairs if not layer.is_copy and not event.label.startswith(layer.name)] == []


def test_the_wait_for_the_gpu_is_not_charged_to_the_copy():
    events = [
        ProfilerEvent("queued", [0], [1_000], [[3_000_000], [1_000_000]]),
        ProfilerEvent("queued", [1_000], [2_000], [[2_000_000]]),
        ProfilerEvent("copy", [2_000], [6_500_000]),
    ]
    assert [effort.time_ms for (effort,) in _timed_workloads(events)] == [4, 2, 0.5]


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("fused-b-into-a-into-x", ["a-into-x", "b"]),
        ("fused-b-into-folded-p-into-c", ["c", "p", "b"]),
        ("[ as_reshape-b (0) -> c (1) ]", ["b"]),
        ("convert_fp16_to_fp32-0-c", ["c"]),
        ("reduce_layer_0", []),
    ],
)
def test_the_names_that_optimize_makes_are_taken_apart(name, parts):
    assert original_names(name, {"a-into-x", "b", "c", "p"}) == parts


def test_fast_math_reaches_the_backend_although_its_last_value_is_false(gpuacc, tmp_path):
    """GpuAcc takes Winograd's method, with its three launches, for a 5x5 kernel only with fast math."""
    network = build(lambda x: x.apply(layers.Convolution2d(), weights(x, 32, 5, 5, 32)), (1, 16, 16, 32))
    file = write_as_is(network, tmp_path / "a.armnn")
    plain, fast = (armconv.profile(file, on="emulator:G610", samples=1, fast_math=flag) for flag in (False, True))
    assert plain.total.kernel_launches < 3 <= fast.total.kernel_launches

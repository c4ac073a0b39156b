"""The public functions: one for each command, with its options, for a path or a Network."""

import inspect
import pkgutil
import subprocess
import sys

import click
import numpy as np
import pytest
from PIL import Image

import armconv
from armconv import DataType, Network, TensorInfo, UsageError, ValidationError, layers
from armconv.cli import main
from tests.cli.small_models import classifier, invoke_json, write_as_it_is, write_onnx
from tests.support.networks import noise

COMMANDS = main.list_commands(click.Context(main))
# These only choose how a command prints its report.
PRINTING_OPTIONS = {"as_json", "all_layers", "verbose"}
IMAGE = noise(1, 8, 8, 3)


def commands_by_function():
    """A group's commands are the functions GROUP_COMMAND."""
    for name in COMMANDS:
        command = main.get_command(click.Context(main), name)
        if isinstance(command, click.Group):
            yield from ((f"{name}_{inner}", each) for inner, each in command.commands.items())
        else:
            yield name, command


def described(network):
    """Everything about a network that a caller can see."""
    return network.notes, [
        (x.guid, x.name, x.kind, [y.guid for y in x.producers], [s.is_info_set and s.info for s in x.outputs])
        for x in network
    ]


def unfinished_classifier():
    """With a layer that is wired by hand, so that it has no tensor info yet, and one that legalization replaces."""
    network = classifier()
    tail = network.add(layers.Activation(layers.ActivationFunction.Gelu), name="gelu")
    network.outputs[0].inputs[0].source.connect(tail.inputs[0])
    network.add_output("smooth", tail.output)
    return network


@pytest.mark.parametrize("name", dict(commands_by_function()))
def test_a_function_takes_every_option_of_its_command(name):
    command = dict(commands_by_function())[name]
    options = {option.name for option in command.params if isinstance(option, click.Option) or option.name == "weights"}
    assert options - PRINTING_OPTIONS - set(inspect.signature(getattr(armconv, name)).parameters) == set()


def test_no_module_hides_a_function():
    modules = {module.name for module in pkgutil.iter_modules(armconv.__path__)}
    assert {name for name in armconv.__all__ if callable(getattr(armconv, name))} & modules == set()


def test_dir_lists_the_public_names_without_importing_them():
    program = "import sys, armconv; print(*dir(armconv)); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", program], check=True, capture_output=True, text=True)
    listed, imported = map(str.split, done.stdout.splitlines())
    assert [name for name in listed if not name.startswith("__")] == armconv.__all__
    assert not {"numpy", "click"} & set(imported)


@pytest.mark.parametrize(
    "use",
    [
        lambda network, out: armconv.save(network, out, fp16=True),
        lambda network, out: armconv.convert(network, out, verify=True),
        lambda network, out: armconv.quantize(network, out, calibration=IMAGE),
        lambda network, _: armconv.run(network, {"image": IMAGE}),
        lambda network, _: armconv.run(network),
        lambda network, _: armconv.verify(network, network),
        lambda network, _: armconv.check(network, "CpuAcc"),
        lambda network, _: armconv.inspect(network),
        lambda network, _: armconv.profile(network),
        lambda network, _: armconv.load(network).note("only in the copy"),
    ],
    ids=["save", "convert", "quantize", "run", "run on random inputs", "verify", "check", "inspect", "profile", "load"],
)
def test_a_network_is_taken_and_left_as_it_is(use, tmp_path):
    network = unfinished_classifier()
    before = described(network)
    use(network, tmp_path / "out.armnn")
    assert described(network) == before


def test_a_network_gives_what_its_file_does(tmp_path):
    network = classifier()
    file = armconv.convert(network, tmp_path / "a.armnn").output
    assert armconv.verify(network, file).passed
    assert armconv.inspect(network).layers == armconv.inspect(file).layers
    assert armconv.profile(network).total.multiply_accumulates == 4 * 4 * 4 * 12 + 64 * 10
    assert armconv.check(network, "CpuRef").supported
    np.testing.assert_array_equal(*(armconv.run(model, {"image": IMAGE})["scores"] for model in (network, file)))


def test_what_a_network_cannot_take_is_refused(tmp_path):
    with pytest.raises(UsageError, match="pass an output"):
        armconv.convert(classifier())
    with pytest.raises(UsageError, match="is a Network"):
        armconv.inspect(classifier(), output_names=["relu"])
    network = Network()
    network.add_output("y", Network().add_input("x", TensorInfo([2])))
    with pytest.raises(ValidationError, match="belongs to another"):
        armconv.save(network, tmp_path / "a.armnn")


def test_save_takes_fp16(tmp_path):
    armconv.save(classifier(), tmp_path / "a.armnn", fp16=True)
    assert DataType.Float16 in {info.dtype for x in armconv.load(tmp_path / "a.armnn") for info in x.output_infos}


def test_quantize_prepares_pictures_as_its_command_does(tmp_path):
    model = write_as_it_is(classifier(), tmp_path / "model.armnn")
    picture = tmp_path / "picture.png"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)).save(picture)
    armconv.quantize(model, tmp_path / "a.armnn", calibration=picture, mean=[9, 99, 199], std=[50], bgr=True)
    armconv.quantize(model, tmp_path / "plain.armnn", calibration=picture)
    flags = ["--calibration", picture, "--mean", "9,99,199", "--std", 50, "--bgr"]
    invoke_json("quantize", model, "-o", tmp_path / "b.armnn", *flags)
    a, b, plain = ((tmp_path / f"{name}.armnn").read_bytes() for name in ("a", "b", "plain"))
    assert a == b != plain


def test_run_gives_what_its_command_saves(tmp_path):
    model = write_onnx(tmp_path / "model.onnx")
    outputs = armconv.run(model, samples=3, seed=4, input_ranges={"x": (0, 9)}, save=tmp_path / "a.npz")
    invoke_json("run", model, "--samples", 3, "--seed", 4, "--input-range", "x=0,9", "--save", tmp_path / "b.npz")
    assert outputs["y"].shape == (3, 1, 3)
    np.testing.assert_array_equal(outputs["y"], np.load(tmp_path / "b.npz")["y"])
    assert (tmp_path / "a.npz").read_bytes() == (tmp_path / "b.npz").read_bytes()


def test_run_takes_files_and_never_fills_in_for_a_missing_array(tmp_path):
    np.save(tmp_path / "image.npy", IMAGE)
    from_file = armconv.run(classifier(), {"image": tmp_path / "image.npy"})
    np.testing.assert_array_equal(from_file["scores"], armconv.run(classifier(), {"image": IMAGE.tolist()})["scores"])
    with pytest.raises(UsageError, match="no value was given for the input 'image'"):
        armconv.run(classifier(), {"imgae": IMAGE})


def test_inspect_describes_a_model_that_cannot_be_converted(tmp_path):
    report = armconv.inspect(write_onnx(tmp_path / "model.onnx", last="NonZero"))
    assert isinstance(report, armconv.BlockedInspectionReport)
    assert [(type(blocker), blocker.operator) for blocker in report.error.blockers] == [(armconv.Blocker, "NonZero")]


def test_batch_reports_each_model_and_its_progress(tmp_path):
    write_onnx(tmp_path / "models/good.onnx")
    write_onnx(tmp_path / "models/bad.onnx", last="NonZero")
    calls = []
    report = armconv.batch(
        str(tmp_path / "models"), tmp_path / "out", jobs=1, target="22.05", progress=lambda *call: calls.append(call)
    )
    assert (report.exit_status, report.counts) == (3, {"converted": 1, "failed": 1})
    assert report.models[1].conversion["target"] == "22.05"
    assert calls[-1] == ("", 2, 2)
    assert inspect.isfunction(armconv.batch)


@pytest.mark.parametrize(
    ("options", "error"),
    [({"jobs": 0}, UsageError), ({"timeout": 0}, UsageError), ({"target": "1.0"}, UsageError), ({"fp": 1}, TypeError)],
)
def test_batch_refuses_wrong_arguments_before_any_work(tmp_path, options, error):
    with pytest.raises(error):
        armconv.batch([write_onnx(tmp_path / "model.onnx")], tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_progress_callbacks_get_their_released_arguments(tmp_path):
    model = write_onnx(tmp_path / "model.onnx")
    stages = []
    file = armconv.convert(model, verify=True, progress=stages.append).output
    assert stages[:6] == ["reading", "optimizing", "serializing", "checking", "verifying", "comparing sample 1 of 3"]
    stages.clear()
    armconv.verify(model, file, samples=2, progress=stages.append)
    assert stages == ["reading", "comparing sample 1 of 2", "comparing sample 2 of 2"]
    steps = []
    armconv.quantize(model, tmp_path / "q.armnn", calibration=noise(2, 4), progress=lambda *call: steps.append(call))
    assert steps[-2:] == [("measuring", 0, 2), ("measuring", 1, 2)]
    assert ("calibrating", 1, 2) in steps

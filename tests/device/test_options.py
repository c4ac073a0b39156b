"""What users type for --on and its options, and how a device is described. None of this needs Arm NN."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from armconv import DeviceError, UsageError
from armconv.armnn.device.boards import board_launch
from armconv.armnn.device.description import describe_processor, release_of
from armconv.armnn.device.options import Board, DeviceOptions, Emulator, parse_place
from tests.cli.small_models import invoke_json, write_onnx


@pytest.mark.parametrize(
    ("text", "place"),
    [
        (" Emulator", Emulator()),
        ("emulator:20.08", Emulator("20.08")),
        ("emulator:G52", Emulator(gpu="G52")),
        ("emulator:mali-t860", Emulator(gpu="T860")),
        ("LOCAL", Board()),
        ("ssh://pi", Board("pi")),
        ("SSH://me@rock-5b.lan:2222/", Board("rock-5b.lan", "me", 2222)),
        ("ssh://[::1]:22", Board("::1", None, 22)),
    ],
)
def test_places(text, place):
    assert parse_place(text) == place


@pytest.mark.parametrize(
    "text",
    [
        "",
        "pi",
        "ssh://",
        "ssh://-oProxyCommand=x",
        "ssh://-a@b",
        "ssh://a b",
        "ssh://a:0",
        "ssh://a;b",
        "emulator:21.02",
        "emulator:G53",
        "emulator:",
    ],
)
def test_what_is_no_place(text):
    with pytest.raises(UsageError):
        DeviceOptions(on=text)


@given(st.text("-@:[]/ ;$a1.\n", max_size=8))
def test_no_address_becomes_an_option_of_ssh_or_shell_syntax(address):
    try:
        board = parse_place(f"ssh://{address}")
    except ValueError:
        return
    for word in filter(None, (board.host, board.user)):
        assert not word.startswith("-")
        assert not set(word) & set(" ;$\n")


def test_the_script_for_a_board_has_no_placeholder_left():
    script = board_launch(Board()).script.decode()
    assert "@" not in script
    assert script.count("END_OF_SOURCE") == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--backends", "CpuAcc"], "--backends is for the real Arm NN; add --on"),
        (["--fp16-turbo"], "--fp16-turbo is for the real Arm NN"),
        (["--on", "emulator", "--backends", "Cpu'Acc"], "takes a list of backends"),
        (["--on", "emulator", "--threads", "0"], "from 1 to 64"),
        (["--on", "emulator", "--device-timeout", "nan"], "seconds above 0"),
        (["--on", "emulator:20.08", "--backends", "GpuAcc"], "GpuAcc only with Arm NN 23.08"),
        (["--on", "emulator:G52", "--backends", "CpuAcc"], "names a GPU, which CpuAcc would not use"),
    ],
)
def test_bad_usage(flags, message, tmp_path):
    assert message in invoke_json("run", write_onnx(tmp_path / "a.onnx"), *flags, status=2)["error"]["message"]


@pytest.mark.parametrize("line", ['on = "pi"', "threads = true", "backends = []", 'device_timeout = "5"'])
def test_a_wrong_value_in_a_manifest_names_its_place(line, tmp_path):
    (tmp_path / "m.toml").write_text(f"[defaults]\n{line}\n")
    message = invoke_json("batch", tmp_path / "m.toml", "-o", tmp_path / "out", status=2)["error"]["message"]
    assert f"[defaults]: {line.split()[0]} is" in message


@pytest.mark.parametrize(
    ("version", "release"), [("22.0.0", "20.08"), ("32.1.0", "23.05"), ("33.1.0", "23.11"), ("36.0.0", "24.08")]
)
def test_a_library_version_gives_the_oldest_release_that_has_it(version, release):
    assert release_of(version) == release


def test_a_release_before_the_oldest_is_refused():
    with pytest.raises(DeviceError, match=r"older than 20\.08"):
        release_of("21.0.0")


def test_big_and_little_cores_are_named():
    core = "processor\t: 0\nFeatures\t: fp asimd\nCPU implementer\t: 0x41\nCPU part\t: {}\n\n"
    cpuinfo = core.format("0xd05") * 4 + core.format("0xd0b") * 2 + core.format("0xfff") + "Serial\t: 1\n"
    assert describe_processor(cpuinfo, "aarch64") == "4 x Cortex-A55, 2 x Cortex-A76, 1 x part 0xfff (aarch64)"

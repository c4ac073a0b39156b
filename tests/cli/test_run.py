import numpy as np
import onnx
import pytest

from tests.cli.small_models import invoke, invoke_json
from tests.onnx.models import floats, node, run_onnxruntime
from tests.support.comparing import assert_all_close
from tests.support.networks import build, write_as_is
from tests.verification.sources import converted, save_onnx, two_heads


@pytest.mark.parametrize("prepare", [converted, lambda source: source], ids=["file", "source"])
def test_saved_outputs_are_the_frameworks(tmp_path, prepare):
    source, x = two_heads(tmp_path), floats(1, 3, 8, 8)
    np.save(tmp_path / "a=b.npy", x)
    report = invoke_json("run", prepare(source), "--input", f"x={tmp_path}/a=b.npy", "--save", tmp_path / "out.npz")
    expected = run_onnxruntime(onnx.load(source), {"x": x})
    assert_all_close(dict(np.load(tmp_path / "out.npz")), expected)
    assert report["results"][0]["top"][0][0] == expected["left"].argmax()


def test_several_samples_are_stacked_under_any_name(tmp_path):
    source = save_onnx(tmp_path, [node("Relu", "x", "file")], {"x": floats(2, 3)})
    assert "4 random samples" in invoke("run", source, "--samples", 4, "--save", tmp_path / "out.npz").stdout
    assert np.load(tmp_path / "out.npz")["file"].shape == (4, 2, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--input", "x=absent.npy"], "absent.npy"),
        (["--input-range", "z=0,1"], "no input 'z'"),
        (["--input-range", "5,1"], "the lower first"),
        (["--samples", "0"], "--samples is '0'"),
    ],
)
def test_bad_usage(tmp_path, arguments, message):
    assert message in invoke_json("run", two_heads(tmp_path), *arguments, status=2)["error"]["message"]


def test_a_small_file_with_enormous_tensors_is_refused(tmp_path):
    file = write_as_is(build(lambda x: x + 1, [400_000_000]), tmp_path / "big.armnn")
    assert "limit is 1,024" in invoke_json("run", file, status=3)["error"]["message"]

"""An output beyond its limit is inconclusive if the source's own rounding explains that, and otherwise a mismatch."""

import numpy as np
import pytest

import armconv
from tests.cli.small_models import invoke, invoke_json
from tests.onnx.models import floats, node
from tests.verification.sources import converted, save_onnx


def oscillator(folder):
    """The sine of a phase that is summed up to millions, as in a vocoder."""
    nodes = [node("MatMul", "x w", "a"), node("Abs", "a", "b"), node("CumSum", "b axis", "c")]
    nodes += [node("Mul", "c k", "phase"), node("Sin", "phase")]
    constants = {"w": floats(64, 256), "axis": np.array(1), "k": np.float32(3000)}
    return save_onnx(folder, nodes, {"x": floats(1, 64)}, constants)


def test_an_ill_conditioned_model_is_written_but_not_verified(tmp_path):
    result = invoke("convert", oscillator(tmp_path), "--verify")
    assert result.exit_code == 4
    assert (tmp_path / "model.armnn").exists()
    assert all(words in result.stdout for words in ("Inconclusive", "rounds otherwise", "--input"))
    assert "Verified" not in result.stdout


def test_rounding_explains_no_error_in_a_well_conditioned_output(tmp_path):
    source = oscillator(tmp_path)
    x = floats(1, 64) * np.float32(1e-6)
    right = armconv.run(source, {"x": x})["y"]
    assert armconv.verify(source, converted(source), inputs=x, actual=right).exit_status == 0
    assert armconv.verify(source, converted(source), inputs=x, actual=right + 0.01).exit_status == 1


def test_small_errors_that_add_up_are_a_mismatch_although_each_layer_agrees(tmp_path):
    def chain(factor):
        nodes = [node("Mul", f"x{step or ''} factor", f"x{step + 1}") for step in range(40)]
        return save_onnx(tmp_path, nodes, {"x": floats(16)}, {"factor": np.float32(factor)}, ["x40"])

    file = converted(chain(1.01 * (1 + 5e-5)), optimize=False)
    report = armconv.verify(chain(1.01), file, inputs=floats(16))
    assert [layer.agrees for layer in report.layers] == [True] * 40
    assert report.exit_status == 1


def test_numbers_where_the_source_has_nan_are_inconclusive(tmp_path):
    source = save_onnx(tmp_path, [node("Sqrt", "x")], {"x": floats(3)})
    report = armconv.verify(source, converted(source), inputs=np.float32([4, 9, -1]), actual=np.float32([2, 3, 0]))
    assert (report.exit_status, "NaN" in report.summary) == (4, True)


@pytest.mark.parametrize(("others", "status"), [([], 4), (["damaged.onnx"], 3)])
def test_a_batch_stays_inconclusive_and_hides_no_failure(others, status, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    oscillator(tmp_path)
    (tmp_path / "damaged.onnx").write_text("no model")
    for _ in range(1 if others else 2):
        report = invoke_json("batch", "model.onnx", *others, "-o", "out", "--verify", "--jobs", 1, status=status)
        assert report["counts"]["inconclusive"] == 1
        assert (tmp_path / "out/model.armnn").exists()


def test_a_quantized_files_loss_is_laid_on_a_layer_that_computes(tmp_path):
    nodes = [node("MatMul", "x w", "product"), node("Transpose", "product")]
    source = save_onnx(tmp_path, nodes, {"x": floats(8, 16)}, {"w": floats(16, 12)})
    armconv.quantize(source, tmp_path / "q.armnn", calibration=floats(4, 8, 16) * 255, min_snr=0)
    summary = armconv.verify(source, tmp_path / "q.armnn", inputs=floats(8, 16)).summary
    assert "loses most is 'product' (MatMul)" in summary
    assert "--calibration" in summary

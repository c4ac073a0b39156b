"""A second of sound at 32,768 Hz is a vector that CpuAcc and GpuAcc cannot bind as it is."""

import numpy as np

import armconv
from tests.onnx.models import floats, run_onnxruntime, single
from tests.support.comparing import assert_close


def test_a_long_vector_is_bound_as_a_row(cpuacc, tmp_path):
    model, feeds = single("Tanh", floats(32768))
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    np.save(tmp_path / "sound.npy", feeds["x0"])
    report = armconv.convert(tmp_path / "model.onnx", verify=True, on="emulator")
    assert [each.shape for each in (*report.inputs, *report.outputs)] == [(1, 32768)] * 2
    assert armconv.verify(tmp_path / "model.onnx", report.output, inputs=tmp_path / "sound.npy").passed
    assert_close(cpuacc.run(report.output, feeds)["y0"][0], run_onnxruntime(model, feeds)["y0"])

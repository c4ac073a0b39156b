"""The flags that the report ends with, and what the test samples may not change."""

from pathlib import Path

import pytest

from tests.quantizer.models import between_convolutions, mobile_net


@pytest.mark.parametrize("options", [{}, {"min_snr": 0}, {"min_snr": 38}, {"keep_float": ["c3"]}])
def test_the_remedy_does_what_it_says(tmp_path, options):
    model = mobile_net(tmp_path, spread=30)
    options = {**options, "test_inputs": model.samples(4, seed=1)}
    first = model.quantize(**options)
    remedy = first.remedy
    options["keep_float"] = [*options.get("keep_float", ()), *remedy.keep_float]
    second = model.quantize(**options)
    assert second.quality[0].snr_db == pytest.approx(first.quality[0].snr_db + remedy.gain_db)
    assert (second.device_cost, second.size_bytes) == (remedy.device_cost, remedy.size_bytes)


def test_the_layer_that_ruins_the_file_comes_first_and_is_cured(tmp_path, quick_engine):
    model = between_convolutions(tmp_path, "lifted = Add(a, offset) r = Relu(lifted) b = Sub(r, offset)", offset=60.0)
    report = model.quantize(min_snr=0)
    before = model.snr(quick_engine, report)
    assert (report.worst_layers[0].layers, report.worst_layers[0].kept_float) == (["lifted"], False)
    cured = model.quantize(min_snr=0, keep_float=report.remedy.keep_float)
    assert model.snr(quick_engine, cured) - before == pytest.approx(report.remedy.gain_db, abs=2)
    assert report.remedy.gain_db > 15
    assert ["lifted"] not in [loss.layers for loss in cured.worst_layers if not loss.kept_float]


@pytest.mark.parametrize("min_snr", [None, 38])
def test_the_test_samples_do_not_change_the_file(tmp_path, min_snr):
    model = mobile_net(tmp_path)
    files = []
    for scale in (1, 50):
        report = model.quantize(test_inputs=model.samples(2, seed=1)["x"] * scale, min_snr=min_snr)
        files.append(Path(report.output).read_bytes())
    assert files[0] == files[1]

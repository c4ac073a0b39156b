"""Converts a generated model, and compares the file with LiteRT."""

import pytest

import armconv
from tests.support.comparing import assert_all_close
from tests.tflite.models import run_litert


def convert(model, folder, **options):
    return armconv.convert(model.save(folder / "model.tflite"), **options)


def assert_like_litert(model, folder, engine, tolerance=1e-5, steps=0):
    report = convert(model, folder)
    expected = run_litert(folder / "model.tflite", model.feeds)
    assert_all_close(engine.run(report.output, model.feeds), expected, tolerance, steps)
    return report


def refusal(model, folder, **options):
    """The message, after checking that no file was written."""
    with pytest.raises(armconv.ConversionError) as caught:
        convert(model, folder, **options)
    assert not list(folder.glob("*.armnn"))
    return str(caught.value)


def kinds_in(report):
    return [layer.kind.name for layer in armconv.load(report.output)]

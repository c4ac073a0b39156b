"""Which of a folder's files are samples, what they are called, and what is said of the others."""

import json
import sys

import numpy as np
import pytest
from PIL import Image

from armconv import UsageError
from armconv.api.batching import discovery
from armconv.frontend.samples import picture_files
from tests.cli.small_models import classifier, invoke_json, write_as_it_is
from tests.samples.pictures import samples_in

SHAPE = [1, 4, 6, 3]
BOOKKEEPING = ["@eaDir", "#recycle", ".@__thumb", "@Recycle", "__MACOSX", "$RECYCLE.BIN", "$Recycle.Bin", ".thumbnails"]


def put(folder, name, picture_format=None):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    if picture_format:
        Image.new("RGB", (16, 16), (200, 100, 50)).save(path, picture_format)
    else:
        path.write_text("cat")


@pytest.fixture
def without(monkeypatch):
    """A function that makes a package look uninstalled."""
    picture_files._formats.cache_clear()
    yield lambda package: monkeypatch.setitem(sys.modules, package, None)
    picture_files._formats.cache_clear()


def test_whatever_pillow_opens_is_a_sample(tmp_path):
    formats = {"1.jfif": "JPEG", "2.AVIF": "AVIF", "3.tga": "TGA", "4.Jpe": "JPEG", "5.jpg": "WEBP", "10": "PNG"}
    for name, picture_format in formats.items():
        put(tmp_path, name, picture_format)
    samples = samples_in(tmp_path, SHAPE)
    assert (samples.names, samples.description) == (list(formats), f"6 samples from {tmp_path}")
    np.testing.assert_allclose([sample["x0"][0, 0, 0] for sample in samples], [[200, 100, 50]] * 6, atol=3)


def test_what_is_left_out_is_named(without, tmp_path):
    without("pillow_heif")
    put(tmp_path, "cats/a.jpg", "JPEG")
    for name in ["LICENSE", "labels.csv", "cats/b.HEIC", "cats/c.heic", "cats/d.eps"]:
        put(tmp_path, name)
    assert samples_in(tmp_path, SHAPE).description == (
        f"1 sample from {tmp_path} (left out: 'b.HEIC' and 1 more like it, 'LICENSE', 'labels.csv', 'd.eps'; "
        "HEIC pictures need a plugin: pip install pillow-heif)"
    )


@pytest.mark.parametrize(
    ("name", "package", "advice"), [("a.HEIC", "pillow_heif", "pillow-heif"), ("a.jpg", "PIL", r"pillow\b")]
)
def test_a_missing_decoder_is_named(name, package, advice, without, tmp_path):
    without(package)
    put(tmp_path, name)
    put(tmp_path, "labels.txt")
    for path in (tmp_path, tmp_path / name):
        with pytest.raises(UsageError, match=f"{name}.*pip install {advice}"):
            samples_in(path, SHAPE)


def test_every_command_names_what_is_left_out(tmp_path):
    file = write_as_it_is(classifier(), tmp_path / "model.armnn")
    folder = tmp_path / "pictures"
    put(folder, "a.jpg", "JPEG")
    put(folder, "clip.mov")
    for command in (
        ["convert", file, "-o", tmp_path / "float.armnn", "--input"],
        ["quantize", file, "-o", tmp_path / "int8.armnn", "--calibration"],
        ["verify", file, file, "--input"],
        ["run", file, "--input"],
        ["profile", file, "--input"],
    ):
        assert "left out: 'clip.mov'" in json.dumps(invoke_json(*command, folder)), command[0]


def test_a_damaged_picture_is_an_error(tmp_path):
    put(tmp_path, "a.avif", "AVIF")
    (tmp_path / "a.avif").write_bytes((tmp_path / "a.avif").read_bytes()[:-20])
    with pytest.raises(UsageError, match=r"cannot read the picture .*a\.avif"):
        list(samples_in(tmp_path, SHAPE))


def test_bookkeeping_holds_neither_samples_nor_models(tmp_path):
    for folder in ["mine", *(f"mine/{name}" for name in BOOKKEEPING)]:
        put(tmp_path, f"pictures/{folder}/a.jpg", "JPEG")
        put(tmp_path, f"models/{folder}/a.onnx")
    for name in ["Thumbs.db", "desktop.ini", ".DS_Store", "._a.jpg"]:
        put(tmp_path / "pictures", name)
        put(tmp_path / "models", name)
    (tmp_path / "pictures/mine/loop").symlink_to(tmp_path / "pictures")
    samples = samples_in(tmp_path / "pictures", SHAPE)
    assert (samples.names, samples.description) == (["mine/a.jpg"], f"1 sample from {tmp_path / 'pictures'}")
    assert [model.source for model in discovery.in_folder(tmp_path / "models")] == [tmp_path / "models/mine/a.onnx"]


def test_samples_are_named_by_file_or_index(tmp_path):
    (tmp_path / "dogs").mkdir()
    np.save(tmp_path / "one.npy", np.zeros(3))
    np.save(tmp_path / "dogs/stack.npy", np.zeros((2, 3)))
    assert samples_in(tmp_path, [3]).names == ["one.npy", "dogs/stack.npy[0]", "dogs/stack.npy[1]"]
    assert samples_in(np.zeros((3, 3)), [3]).select([2, 0]).names == ["2", "0"]

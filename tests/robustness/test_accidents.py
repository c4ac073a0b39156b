"""Files that are not what their owner thinks, and paths as people write them."""

import gzip
import io
import tarfile
import zipfile

import pytest

from tests.caffe import models as caffe
from tests.cli.small_models import classifier, invoke_json, write_as_it_is, write_onnx
from tests.onnx.models import floats
from tests.robustness.seeds import SUFFIXES
from tests.tensorflow.models import Graph
from tests.tflite.case import fed
from tests.tflite.models import Model

DENSE = caffe.Case("InnerProduct", "inner_product_param { num_output: 2 }", [(2, 3), (2,)], [(1, 3)])


def zipped():
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr("model.tflite", "weights")
    return data.getvalue()


ACCIDENTS = {
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n",
    "web page": b"\n\n<!DOCTYPE html>\n<html lang='en'><title>model.onnx at main</title></html>",
    "archive. Unpack": zipped(),
    "an archive": gzip.compress(b"weights"),
    "archive.": tarfile.TarInfo("model.onnx").tobuf(),
    "is empty": b"",
    "UTF-16": "layer { }".encode("utf-16"),
}


def message(*arguments):
    return invoke_json(*arguments, status=3)["error"]["message"]


def write_model(reader, folder):
    if reader == "tflite":
        model = Model()
        model.expose(*model.add("RELU", fed(floats(2, 3))))
        return model.save(folder / "model.tflite")
    if reader == "tensorflow":
        graph = Graph()
        graph.add("Relu", "y", graph.placeholder("x", [2]))
        return graph.write(folder)
    if reader == "caffe":
        return DENSE.write(folder)
    if reader == "onnx":
        return write_onnx(folder / "model.onnx")
    return write_as_it_is(classifier(), folder / "model.armnn")


@pytest.mark.parametrize("suffix", [*SUFFIXES.values(), ".prototxt", ""])
@pytest.mark.parametrize("what", ACCIDENTS)
def test_an_accident_is_named_whatever_the_extension(what, suffix, tmp_path):
    (tmp_path / f"model{suffix}").write_bytes(ACCIDENTS[what])
    assert what in message("convert", tmp_path / f"model{suffix}", "-o", tmp_path / "out.armnn")


@pytest.mark.parametrize("command", ["convert", "verify", "run", "inspect", "check", "quantize", "profile"])
def test_every_command_names_a_pointer_a_folder_and_a_missing_file(command, tmp_path):
    more = {
        "verify": [write_model("armnn", tmp_path)],
        "check": ["--backend", "CpuRef"],
        "quantize": ["-o", tmp_path / "out.armnn", "--fixed-ranges"],
    }.get(command, [])
    (tmp_path / "pointer.onnx").write_bytes(ACCIDENTS["Git LFS pointer"])
    (tmp_path / "folder.onnx").mkdir()
    assert "Git LFS" in message(command, tmp_path / "pointer.onnx", *more)
    assert "is a folder" in message(command, tmp_path / "folder.onnx", *more)
    assert "No such file" in message(command, tmp_path / "absent.onnx", *more)


def test_weights_that_are_a_pointer(tmp_path):
    prototxt = DENSE.write(tmp_path)
    prototxt.with_suffix(".caffemodel").write_bytes(ACCIDENTS["Git LFS pointer"])
    assert "Git LFS" in message("convert", prototxt, prototxt.with_suffix(".caffemodel"))
    assert "Git LFS" in message("convert", prototxt)


def test_external_data_that_is_a_pointer(tmp_path):
    source = write_onnx(tmp_path / "model.onnx", external=True)
    (tmp_path / "model.onnx.data").write_bytes(ACCIDENTS["Git LFS pointer"])
    assert "Git LFS" in message("convert", source)


def test_a_prototxt_without_its_weights(tmp_path):
    prototxt = DENSE.write(tmp_path)
    prototxt.with_suffix(".caffemodel").unlink()
    assert "caffemodel" in str(invoke_json("convert", prototxt, status=3)["error"])


def test_a_file_of_no_known_kind(tmp_path):
    (tmp_path / "notes.txt").write_text("Remember to download the model.")
    assert "in no format that armconv knows" in message("convert", tmp_path / "notes.txt")


@pytest.mark.parametrize("suffix", [".onnx", ".tflite", ".bin"])
@pytest.mark.parametrize("reader", SUFFIXES)
def test_the_content_counts_for_more_than_a_wrong_extension(reader, suffix, tmp_path):
    source = write_model(reader, tmp_path)
    renamed = source.rename(source.with_suffix(suffix))
    assert invoke_json("convert", renamed, "-o", tmp_path / "out.armnn")["format"] == reader


@pytest.mark.parametrize("reader", SUFFIXES)
def test_capitals_spaces_and_accents_in_paths(reader, tmp_path):
    folder = tmp_path / "Mes modèles [2] 模型"
    folder.mkdir()
    source = write_model(reader, folder)
    invoke_json("convert", source, "-o", tmp_path / "plain.armnn")
    for path in list(folder.iterdir()):
        path.rename(folder / f"Réseau v1.2{path.suffix.upper()}")
    invoke_json("convert", folder / f"Réseau v1.2{source.suffix.upper()}", "-o", folder / "à écrire" / "É.ARMNN")
    # Only the record, which follows the FlatBuffer, has the source's name.
    written, plain = (path.read_bytes() for path in (folder / "à écrire" / "É.ARMNN", tmp_path / "plain.armnn"))
    assert written[: written.rindex(b'{"format":')] == plain[: plain.rindex(b'{"format":')]

"""Accuracy against labels, and the user's own metric."""

import numpy as np
import onnxruntime
import pytest

import armconv
from armconv.accuracy.tasks.labels import find_labels
from armconv.ir.runtime import run
from tests.quantizer.models import make

SAMPLES = ["Hund/1.jpg", "Hund/2.jpg", "Möwe/3.jpg", "Zebra/my 4.jpg"]
CLASSES = dict(zip(SAMPLES, [0, 0, 1, 2], strict=True))
TABLES = {
    "plain": b"1.jpg,0\n2.jpg,0\n3.jpg,1\nmy 4.jpg,2\nother.jpg,1\n",
    "Excel": "Datei;Klasse\r\n1.JPG;Hund\r\n2.JPG;Hund\r\n3.JPG;Möwe\r\nmy 4.JPG;Zebra\r\n;\r\n".encode("utf-8-sig"),
    "tabs": "Hund\\1.jpg\t0,00\r\nHund\\2.jpg\t0\r\nMöwe\\3.jpg\t1\r\nZebra\\my 4.jpg\t2".encode(),
    "pandas": b',path,size,label\n0,/a/Hund/1.jpg,9,0.0\n1,/a/Hund/2.jpg,9,0.0\n2,3.jpg,9,1.0\n3,"my 4.jpg",9,2.0\n',
    "class first": b"sep=;\r0;1.jpg\r0;2.jpg\r1;3.jpg\r2;my 4.jpg\r",
    "no suffixes": b"id,label\n1,0\n2,0\n3,1\nmy 4,2\n",
    "spaces": b'1.jpg 0\n2.jpg 0\n3.jpg 1\n"my 4.jpg" 2\n',
    "list of classes": "n01 Hund, dog\nn02 Möwe, gull\nn03 zebra\n".encode(),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_is_read_as_people_save_it(tmp_path, name):
    (tmp_path / "labels.csv").write_bytes(TABLES[name])
    assert find_labels([tmp_path / "labels.csv"], SAMPLES, 3).classes == CLASSES


def test_classes_are_numbered_by_a_folder_or_listed_in_order(tmp_path):
    for name in ("Affe", "Hund", "Möwe", "Zebra", ".cache"):
        (tmp_path / name).mkdir()
    assert list(find_labels([tmp_path], SAMPLES, 4).classes.values()) == [1, 1, 2, 3]
    (tmp_path / "y.txt").write_text("label\n2\n0\n")
    assert find_labels([tmp_path / "y.txt"], ["x.npy[0]", "x.npy[1]"], 4).classes == {"x.npy[0]": 2, "x.npy[1]": 0}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"1.jpg,0\n2.jpg,0\n", "no class for 2 samples, such as 'Möwe/3.jpg'"),
        (TABLES["plain"] + b"1.jpg,2\n", "two classes"),
        (TABLES["plain"].replace(b",2", b",3"), "the model's are 0 to 2"),
        (b"1.jpg,a\n2.jpg,a\n3.jpg,a\nmy 4.jpg,b\n", "2 of the model's 3 classes"),
        (b"a\nb\nc\n", "'Hund' of the sample 'Hund/1.jpg' is not among"),
        (b"", "names no sample"),
        ("3.jpg,Möwe".encode("cp1252"), "save it as CSV UTF-8"),
        ("3.jpg,Möwe".encode("utf-16"), "save it as CSV UTF-8"),
    ],
)
def test_labels_that_do_not_settle_every_class_are_refused(tmp_path, data, message):
    (tmp_path / "labels.csv").write_bytes(data)
    with pytest.raises(armconv.UsageError, match=message):
        find_labels([tmp_path / "labels.csv"], SAMPLES, 3)


def test_folders_and_a_metric_score_both_models(tmp_path):
    model = make(tmp_path, "(float[1,16] x) => (float[1,3] y) { h = MatMul(x, w) y = Softmax(h) }", w=(16, 3))
    session = onnxruntime.InferenceSession(model.path)
    samples = model.samples(30, seed=1)["x"] * 4
    answers = np.array([session.run(None, {"x": x})[0].argmax() for x in samples])
    truth = np.where(np.arange(30) < 6, (answers + 1) % 3, answers)
    for index, (x, number) in enumerate(zip(samples, truth, strict=True)):
        (tmp_path / "tests" / "abc"[number]).mkdir(parents=True, exist_ok=True)
        np.save(tmp_path / "tests" / "abc"[number] / f"{index}.npy", x)

    def right_answers(outputs):
        return sum("abc"[each["y"].argmax()] == name[0] for name, each in outputs.items())

    report = model.quantize(test_inputs=tmp_path / "tests", metric=right_answers)
    network = armconv.load(report.output)
    right = (np.array([run(network, {"x": x})["y"].argmax() for x in samples]) == truth).sum()
    assert right != 24
    assert (report.accuracy.float_model, report.accuracy.file) == (24 / 30, right / 30)
    assert (report.metric.float_model, report.metric.file) == (24, right)
    report = model.quantize(test_inputs=tmp_path / "tests", calibration=tmp_path / "tests" / "a")
    assert any("--calibration and --test-input share" in warning for warning in report.warnings)
    with pytest.raises(armconv.UsageError, match="one number"):
        model.quantize(metric=lambda outputs: None)

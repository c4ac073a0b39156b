import math

import numpy as np
import onnx
import pytest
from PIL import Image

from armconv import DataType, TensorInfo, UsageError, layers
from armconv.accuracy.metrics import Tally
from armconv.frontend.samples import SampleOptions, load_samples
from tests.support.networks import build, int8, noise

VALUES = np.array([[1.5, -2, 3], [4, 0.25, 6e3]], np.float32)


def load(*infos, **options):
    return load_samples(build(lambda *tensors: list(tensors), *infos), SampleOptions(**options))


def test_random_samples_repeat_and_differ_by_seed_and_number():
    first, again, other = (list(load([9], samples=2, seed=seed)) for seed in (1, 1, 2))
    assert np.array_equal(first[1]["x0"], again[1]["x0"])
    assert len({sample["x0"].tobytes() for sample in first + other}) == 4


def test_random_inputs_suit_their_use():
    def network(ids, divisor, mask, x, q):
        root = x.apply(layers.ElementwiseUnary(layers.UnaryOperation.Sqrt))
        return [ids.builder.constant(noise(50, 2)).apply(layers.Gather(), ids + 10), mask / divisor, root, q]

    integers = TensorInfo([4000], DataType.Signed32)
    network = build(network, integers, integers, integers, [4000], int8([4000]))
    network.inputs[2].name = "attention_mask"
    ids, divisor, mask, x, q = load_samples(network, SampleOptions())[0].values()
    assert [(ids.min(), ids.max()), (mask.min(), mask.max()), (q.min(), q.max())] == [(0, 39), (0, 1), (-128, 127)]
    assert divisor.min() == 1
    assert x.min() > 0


def test_ranges_are_real_values():
    x, q = load([999], int8([999], 0.5, 3), input_ranges={"": (10, 20), "x1": (0, 2)})[0].values()
    assert 10 <= x.min() < 11 < 19 < x.max() <= 20
    assert (q.min(), q.max()) == (3, 7)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("x.npy", lambda path: np.save(path, VALUES.astype(">f8"))),
        ("x.npz", lambda path: np.savez_compressed(path, VALUES)),
        ("x.pb", lambda path: onnx.save_tensor(onnx.numpy_helper.from_array(VALUES), path)),
        ("x.tsv", lambda path: np.savetxt(path, VALUES, delimiter="\t", header="2 rows")),
        ("x.BIN", VALUES.tofile),
        ("x.txt", lambda path: path.write_text("a:0, Float32 : 1.5 -2 3 4 0.25 6000 ")),
        ("x.csv", lambda path: path.write_bytes(b"\xef\xbb\xbf1.5;-2;3\r\n\r\n4; .25;6E3\r\n")),
    ],
)
def test_every_form_of_file_gives_the_same_tensor(tmp_path, name, write):
    write(tmp_path / name)
    (sample,) = load([2, 3], inputs=tmp_path / name)
    np.testing.assert_array_equal(sample["x0"], VALUES, strict=True)


@pytest.mark.parametrize(
    ("info", "content", "message"),
    [
        ([3, 2], VALUES, r"float32\[3, 2\].* is float32\[2, 3\]"),
        (int8([2, 3]), VALUES, r"int8\[2, 3\], quantized.* is float32\[2, 3\]"),
        (int8([3]), np.zeros(3, np.uint8), r"int8\[3\].* is uint8\[3\]"),
        (int8([2]), b"1 0.5", "holds 0.5, which does not fit int8"),
        ([2], b"1,5 2,5", "4 numbers.*comma separates"),
        ([2], b"1\nvalue", "line 2: 'value'"),
        ([2], "1 2".encode("utf-16"), "UTF-8"),
        ([1], np.array([{}]), "cannot read"),
    ],
)
def test_a_misfit_is_named(tmp_path, info, content, message):
    path = tmp_path / ("x.txt" if isinstance(content, bytes) else "x.npy")
    path.write_bytes(content) if isinstance(content, bytes) else np.save(path, content)
    with pytest.raises(UsageError, match=message):
        list(load(info, inputs=path))


def test_folders_and_stacks_hold_samples(tmp_path):
    (tmp_path / "more").mkdir()
    for number, name in enumerate(["2.npy", "10.npy", ".hidden.npy", "output_0.npy"]):
        np.save(tmp_path / name, np.full((1, 3), float(number)))
    np.save(tmp_path / "more/stack.npy", VALUES)
    samples = load([1, 3], inputs=tmp_path)
    assert [sample["x0"][0, 0] for sample in samples] == [0, 1, 1.5, 4]
    assert len(load([1, 3], inputs=tmp_path, samples=3)) == 3


def test_several_inputs_go_by_number_or_name(tmp_path):
    for position in range(2):
        np.save(tmp_path / f"input_{position}.npy", VALUES[position])
    np.testing.assert_array_equal(list(load([3], [3], inputs=tmp_path)[0].values()), VALUES)
    assert "random values for 'x0'" in load([3], [3], inputs={"x1": VALUES}).description
    with pytest.raises(UsageError, match="NAME=FILE"):
        load([3], [3], inputs=tmp_path / "input_0.npy")


def test_pictures_are_resized_laid_out_and_normalized(tmp_path):
    path = tmp_path / "cat.PNG"
    Image.new("RGB", (9, 5), (10, 20, 250)).save(path)
    planes = load([1, 3, 4, 6], inputs=path, mean=[50, 10, 0], std=[2], bgr=True)[0]["x0"]
    assert planes[0, :, 2, 5].tolist() == [100, 5, 5]
    assert load(int8([1, 4, 6, 3]), inputs=path)[0]["x0"][0, 0, 0].tolist() == [-118, -108, 122]
    with pytest.raises(UsageError, match="0 to 255"):
        load([1, 3, 4, 6], inputs=path, mean=[0.485], std=[0.229])


GREYS = np.array([[0, 51], [128, 255]])


@pytest.mark.parametrize(
    ("name", "stored"),
    [
        ("x.png", np.uint16(GREYS * 257)),
        ("x.pgm", np.int32(GREYS * 257)),
        ("x.tif", np.uint16(GREYS * 257)),
        ("x.tif", np.int32(GREYS * 257)),
        ("x.tif", np.int32(GREYS)),
        ("x.tif", np.float32(GREYS)),
        ("x.tif", np.float32(GREYS / 255)),
    ],
)
def test_deep_grey_pictures_keep_their_levels(tmp_path, name, stored):
    Image.fromarray(stored).save(tmp_path / name)
    np.testing.assert_array_equal(load([2, 2], inputs=tmp_path / name)[0]["x0"], GREYS)


@pytest.mark.parametrize(
    "stored",
    [
        np.uint16(GREYS),
        np.int32(GREYS << 16),
        np.int32(GREYS - 1),
        np.float32(GREYS / 250),
        np.float32(GREYS * 257),
        np.float32(GREYS * np.nan),
    ],
)
def test_a_picture_without_a_clear_white_is_refused(tmp_path, stored):
    Image.fromarray(stored).save(tmp_path / "x.tif")
    with pytest.raises(UsageError, match=r"values from .* save it with 8 bits"):
        list(load([2, 2], inputs=tmp_path / "x.tif"))


def measure(expected, actual, info):
    tally = Tally(info)
    tally.add(expected, actual)
    return tally.metrics()


def test_metrics_follow_their_definitions():
    found = measure(np.array([[3.0, 4.0]]), np.array([[4.0, 3.0]]), int8([1, 2], 0.5))
    assert (found.max_abs_error, found.max_rel_error, found.steps, found.top1) == (1, 0.25, 2, 0)
    assert (found.cosine, found.snr_db) == pytest.approx((24 / 25, 10 * math.log10(25 / 2)))
    odd = np.array([np.nan, np.inf, 1])
    assert measure(odd, odd, TensorInfo([3])).max_abs_error == 0
    assert measure(np.ones(3), odd, TensorInfo([3])).max_abs_error == math.inf

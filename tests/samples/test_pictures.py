"""Pictures as people have them are read as a viewer shows them, or refused with the cause."""

import cv2
import numpy as np
import pytest
from PIL import Image

from armconv import UsageError
from tests.samples.pictures import grey_press_profile, read, write_png_16

COLOURS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
INK = np.eye(4, 6, dtype=bool)


def drawing(ink, ground):
    return np.where(INK[..., None], ink, ground)


@pytest.mark.parametrize("name", ["x.png", "x.tif", "x.ppm"])
def test_16_bit_colours_are_scaled_unless_they_would_all_be_black(name, tmp_path):
    path = tmp_path / name
    cv2.imwrite(str(path), COLOURS[..., ::-1] * np.uint16(257))
    np.testing.assert_array_equal(read(path), COLOURS)
    for unused_bits in (8, 6, 4):
        cv2.imwrite(str(path), COLOURS * np.uint16(257) >> unused_bits)
        with pytest.raises(UsageError, match=r"16-bit values .* would all be black; save it with 8 bits"):
            read(path)


@pytest.mark.parametrize("channels", [3, 4])
@pytest.mark.parametrize("pixel", [[4095], [200, 65535], [200, 100, 50, 65535]])
def test_small_16_bit_values_are_refused_in_grey_and_beside_an_alpha_channel(pixel, channels, tmp_path):
    write_png_16(tmp_path / "x.png", drawing(pixel, pixel))
    with pytest.raises(UsageError, match="would all be black"):
        read(tmp_path / "x.png", channels=channels)


def test_jpeg_2000_is_refused_for_small_values_only_if_it_has_16_bits(tmp_path):
    dark = np.full((64, 64, 3), 9, np.uint8)
    Image.fromarray(dark).save(tmp_path / "x.jp2")
    assert read(tmp_path / "x.jp2").max() == 9
    cv2.imwrite(str(tmp_path / "x.jp2"), dark.astype(np.uint16))
    with pytest.raises(UsageError, match="would all be black"):
        read(tmp_path / "x.jp2")


def test_a_16_bit_tiff_in_which_0_is_white_is_no_negative(tmp_path):
    Image.fromarray(np.uint16(INK * 65535)).save(tmp_path / "x.tif", tiffinfo={262: 0})
    np.testing.assert_array_equal(read(tmp_path / "x.tif", channels=1), drawing([0], [255]))


def test_a_dark_8_bit_picture_is_read(tmp_path):
    Image.fromarray(COLOURS // 32).save(tmp_path / "x.png")
    np.testing.assert_array_equal(read(tmp_path / "x.png"), COLOURS // 32)


def save(pixels, path, **options):
    Image.fromarray(np.uint8(pixels).squeeze()).save(path, **options)


def save_with_palette(path, level):
    picture = Image.frombytes("P", (6, 4), np.uint8(INK).tobytes())
    picture.putpalette([level] * 6)
    picture.save(path, transparency=0, optimize=False)


# Each writes ink of one level, on a transparent ground that hides the same or nearly the same colour.
TRANSPARENT = {
    "rgba.png": lambda path, ink: save(drawing([ink] * 3 + [255], [ink] * 3 + [0]), path),
    "rgba.tif": lambda path, ink: save(drawing([ink] * 3 + [255], [ink] * 3 + [0]), path),
    "rgba.webp": lambda path, ink: save(drawing([ink] * 3 + [255], [ink] * 3 + [0]), path, lossless=True),
    "grey_alpha.png": lambda path, ink: save(drawing([ink, 255], [ink, 0]), path),
    "palette.png": save_with_palette,
    "palette.gif": save_with_palette,
    "grey_key.png": lambda path, ink: save(drawing([ink], [ink ^ 1]), path, transparency=ink ^ 1),
    "rgb_key.png": lambda path, ink: save(drawing([ink] * 3, [ink ^ 1] * 3), path, transparency=(ink ^ 1,) * 3),
    "rgba_16.png": lambda path, ink: write_png_16(path, drawing([ink] * 3 + [255], [ink] * 3 + [0]) * 257),
    "grey_alpha_16.png": lambda path, ink: write_png_16(path, drawing([ink, 255], [ink, 0]) * 257),
    "grey_key_16.png": lambda path, ink: write_png_16(path, drawing([ink * 257], [0x1234]), [0x1234]),
    "rgb_key_16.png": lambda path, ink: write_png_16(path, drawing([ink * 257] * 3, [0x1234] * 3), [0x1234] * 3),
}


@pytest.mark.parametrize("name", TRANSPARENT)
@pytest.mark.parametrize(("ink", "ground"), [(0, 255), (255, 0)])
def test_ink_on_a_transparent_ground_shows(name, ink, ground, tmp_path):
    TRANSPARENT[name](tmp_path / name, ink)
    np.testing.assert_array_equal(read(tmp_path / name), drawing([ink] * 3, [ground] * 3))
    np.testing.assert_array_equal(read(tmp_path / name, channels=1), drawing([ink], [ground]))
    np.testing.assert_array_equal(read(tmp_path / name, channels=4)[..., 3], INK * 255)


def test_alpha_blends_and_an_opaque_white_picture_stays_white(tmp_path):
    save(drawing([255, 0, 0, 51], [0, 0, 255, 255]), tmp_path / "x.png")
    np.testing.assert_array_equal(read(tmp_path / "x.png"), drawing([255, 204, 204], [0, 0, 255]))
    save(np.full((4, 6, 4), 255), tmp_path / "x.png")
    assert read(tmp_path / "x.png").min() == 255


def test_a_wholly_transparent_picture_is_refused(tmp_path):
    save(drawing([9, 9, 9, 1], [200, 0, 0, 0]), tmp_path / "x.png")
    with pytest.raises(UsageError, match="transparent all over"):
        read(tmp_path / "x.png")


@pytest.mark.parametrize("name", ["x.jpg", "x.png", "x.tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_picture_is_turned_upright_as_opencv_turns_it(name, orientation, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    save(COLOURS, tmp_path / name, exif=exif, subsampling=0)
    expected = cv2.imdecode(np.fromfile(tmp_path / name, np.uint8), cv2.IMREAD_COLOR_RGB)
    assert expected.shape[:2] == ((6, 4) if orientation > 4 else (4, 6))
    np.testing.assert_allclose(read(tmp_path / name, *expected.shape), expected, atol=1)


@pytest.mark.parametrize("name", ["x.jpg", "x.tif"])
def test_cmyk_follows_its_profile_if_it_has_one(name, tmp_path):
    path = tmp_path / name
    cyan = Image.new("CMYK", (6, 4), (255, 0, 0, 0))
    cyan.save(path)
    np.testing.assert_allclose(read(path)[0, 0], [0, 255, 255], atol=1)
    cyan.save(path, icc_profile=grey_press_profile())
    np.testing.assert_allclose(read(path)[0, 0], [119, 119, 119], atol=1)
    cyan.save(path, icc_profile=b"damaged")
    with pytest.raises(UsageError, match="colour profile"):
        read(path)

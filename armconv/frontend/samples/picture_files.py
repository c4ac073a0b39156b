"""Says which files are pictures, and decodes them to 8-bit pixels as a viewer shows them."""

from __future__ import annotations

import contextlib
import functools
import importlib
import io
import mimetypes
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from armconv.base.errors import MALFORMED, UsageError
from armconv.ir.graph import Array

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageFile import ImageFile

# Pillow recognizes these, but has no decoder of its own. For EPS it would run Ghostscript.
_NOT_DECODED = frozenset({"BUFR", "EPS", "GRIB", "HDF5", "IPTC", "MPEG", "WMF"})
_HEIF_SUFFIXES = (".heic", ".heif", ".hif")
# Pillow's modes by the number of channels, the likeliest first.
MODES = {3: "RGB", 1: "L", 4: "RGBA"}
_WHITE_IN_16_BITS = 65535
# A sensor's 10 or 12 bits are often stored in 16 as they are. Out of 255, such values stay below this.
_NEARLY_BLACK = 16
_NEARLY_TRANSPARENT = 16
# Ink that is nowhere darker than this can hardly be seen on white.
_NEARLY_WHITE = 224
_TIFF_BITS = 258
_TIFF_PHOTOMETRIC = 262
_TIFF_PLANES = 284
# A codestream's first two markers, and how far behind their start the first channel's bits, less one, are stored.
_JPEG2000_START = b"\xff\x4f\xff\x51"
_JPEG2000_DEPTH_OFFSET = 42
_WAY_OUT = "save it with 8 bits, or pass the input's own values in a .npy file"


@functools.cache
def _formats() -> Mapping[str, str]:
    """The formats that Pillow and its HEIF plugin decode, by suffix. Empty without Pillow."""
    try:
        from PIL import Image
    except ImportError:
        return {}
    with contextlib.suppress(ImportError):
        importlib.import_module("pillow_heif").register_heif_opener()
    decoded = Image.registered_extensions().items()
    # Pillow's JPEG reader opens MPO files.
    return {suffix: name for suffix, name in decoded if name in {*Image.OPEN, "MPO"} - _NOT_DECODED}


def _open(path: Path) -> ImageFile:
    from PIL import Image

    return Image.open(path, formats=[name for name in Image.ID if name not in _NOT_DECODED])


def is_picture(path: Path) -> bool:
    """Whether Pillow decodes files with this suffix or, if there is none, this file. A damaged picture counts."""
    if path.suffix or not _formats():
        return path.suffix.lower() in _formats()
    try:
        with _open(path):
            return True
    except _read_errors():
        return False


def missing_decoder(path: Path) -> str:
    """What to install, if this is a picture that cannot be read without. Otherwise empty."""
    suffix = path.suffix.lower()
    if suffix in _formats():
        return ""
    if suffix in _HEIF_SUFFIXES:
        return "HEIC pictures need a plugin: pip install pillow-heif"
    if not _formats() and (mimetypes.guess_type(path.name, strict=False)[0] or "").startswith("image/"):
        return "reading pictures needs Pillow: pip install pillow"
    return "AVIF pictures need a newer Pillow: pip install --upgrade pillow" if suffix == ".avif" else ""


def _read_errors() -> tuple[type[Exception], ...]:
    from PIL import Image

    # The decoders of AVIF and HEIF raise the last two.
    return (*MALFORMED, OSError, SyntaxError, Image.DecompressionBombError, RuntimeError, EOFError)


def read_pixels(path: Path, height: int, width: int, channels: int) -> Array:
    """Read a picture upright and stretched to this size. It keeps its transparency only if there are four channels."""
    from PIL import Image, UnidentifiedImageError

    try:
        with _open(path) as opened:
            picture = _as_shown(path, opened, keeps_alpha=MODES[channels] == "RGBA")
            resized = picture.convert(MODES[channels]).resize((width, height), Image.Resampling.BILINEAR)
    except UnidentifiedImageError as error:
        cause = "it is damaged, or of a kind that Pillow does not decode, such as a TIFF with float colours"
        raise UsageError(f"cannot read the picture {path}: {cause}; {_WAY_OUT}") from error
    except _read_errors() as error:
        raise UsageError(f"cannot read the picture {path}: {error}") from error
    return np.asarray(resized).reshape(height, width, channels)


def _as_shown(path: Path, opened: ImageFile, keeps_alpha: bool) -> Image:
    """The picture in RGB or RGBA."""
    from PIL import ImageOps

    white = _stored_white(path, opened)
    if white > 255 and _is_in_raw_planes(opened):
        raise UsageError(f"the picture {path} has 16-bit colours in separate planes, which Pillow misreads; {_WAY_OUT}")
    picture = ImageOps.exif_transpose(opened)
    is_deep_grey = picture.mode.startswith(("I", "F"))
    if is_deep_grey:
        picture = _from_deep_grey(path, picture, white, _tiff_tag(opened, _TIFF_PHOTOMETRIC) == 0)
    elif picture.mode == "CMYK":
        picture = _from_cmyk(path, picture)
    elif white > 255 and "transparency" in picture.info:
        # Pillow keeps the high byte of each value, but all of the transparent colour.
        picture.info["transparency"] = tuple(value >> 8 for value in picture.info["transparency"])
    picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    shown = _on_a_ground(path, picture) if picture.mode == "RGBA" and not keeps_alpha else picture
    if white == _WHITE_IN_16_BITS and not is_deep_grey and _brightest(picture) < _NEARLY_BLACK:
        raise UsageError(f"the picture {path} has 16-bit values below 4,096 only, which would all be black; {_WAY_OUT}")
    return shown


def _brightest(picture: Image) -> int:
    """The highest value on a white ground, so that black ink does not count as a black picture."""
    return int(np.asarray(_over("white", picture.convert("RGBA"))).max())


def _tiff_tag(opened: ImageFile, number: int) -> int | None:
    """A tag's value, or its first."""
    value = getattr(opened, "tag_v2", {}).get(number)
    return None if value is None else int(np.ravel(value)[0])


def _stored_white(path: Path, opened: ImageFile) -> int:
    """The highest value that the file can hold. Pillow's mode does not say, and loading forgets it."""
    if opened.format == "TIFF":
        return (1 << (_tiff_tag(opened, _TIFF_BITS) or 1)) - 1
    if opened.format == "JPEG2000" and len(opened.getbands()) > 1:
        data = path.read_bytes()
        return (2 << (data[data.index(_JPEG2000_START) + _JPEG2000_DEPTH_OFFSET] & 0x7F)) - 1
    # These formats name the depth in the arguments of their decoder. Pillow stretches a grey PGM file to 16 bits.
    decoder = str(opened.tile[0][3]) if opened.format in ("PNG", "PPM") else ""
    is_deep = ";16" in decoder or str(_WHITE_IN_16_BITS) in decoder or (opened.format, opened.mode) == ("PPM", "I")
    return _WHITE_IN_16_BITS if is_deep or opened.mode.startswith("I;16") else 255


def _is_in_raw_planes(opened: ImageFile) -> bool:
    has_planes = _tiff_tag(opened, _TIFF_PLANES) == 2 and len(opened.getbands()) > 1
    return has_planes and opened.info["compression"] == "raw"


def _from_deep_grey(path: Path, picture: Image, white: int, zero_is_white: bool) -> Image:
    """Grey of more than 8 bits in 8. Pillow would clip it at 255."""
    from PIL import Image

    stored = np.asarray(picture)
    grey = _grey_as_bytes(path, stored, white)
    result = Image.fromarray(255 - grey if zero_is_white else grey)
    if "transparency" in picture.info:
        result.putalpha(Image.fromarray(stored != picture.info["transparency"]))
    return result


def _grey_as_bytes(path: Path, grey: Array, white: int) -> Array:
    """Deep grey levels as 0 to 255. No file says which 32-bit number is white, so only the usual ones are taken."""
    lowest, highest = grey.min(), grey.max()
    is_float = grey.dtype.kind == "f"
    states_white = not is_float and 255 < white <= _WHITE_IN_16_BITS
    if lowest >= 0:
        if is_float and highest <= 1:
            return np.asarray(np.rint(grey * 255), np.uint8)
        if not states_white and highest <= 255 and (grey % 1 == 0).all():
            return grey.astype(np.uint8)
        if states_white and white < _WHITE_IN_16_BITS:
            return (grey >> (white.bit_length() - 8)).astype(np.uint8)
        if not is_float and (highest == 0 or _NEARLY_BLACK << 8 <= highest <= _WHITE_IN_16_BITS):
            return (grey >> 8).astype(np.uint8)
    problem = "which would all be black" if states_white and lowest >= 0 else "so it is not clear which is white"
    raise UsageError(
        f"the picture {path} has {'16-bit' if states_white else grey.dtype} values from {lowest:g} to {highest:g}, "
        f"{problem}; {_WAY_OUT}"
    )


def _from_cmyk(path: Path, picture: Image) -> Image:
    """Inks as RGB. Their colours depend on the press, which an embedded profile describes."""
    from PIL import ImageCms

    profile = picture.info.get("icc_profile")
    if not profile:
        return picture
    try:
        press = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        return ImageCms.buildTransform(press, ImageCms.createProfile("sRGB"), "CMYK", "RGB").apply(picture)
    except (OSError, ImageCms.PyCMSError) as error:
        raise UsageError(
            f"the CMYK picture {path} has a colour profile that does not fit it; save it as RGB"
        ) from error


def _on_a_ground(path: Path, picture: Image) -> Image:
    """An RGBA picture on white, or on black if it would vanish on white."""
    pixels = np.asarray(picture)
    alpha = pixels[..., 3]
    if alpha.max() < _NEARLY_TRANSPARENT:
        raise UsageError(f"the picture {path} is transparent all over; save it without an alpha channel")
    if alpha.min() == 255:
        return picture
    # Ink is judged where it is solid, as its soft edges may have any colour.
    ink = pixels[alpha > alpha.max() // 2, :3]
    return _over("black" if ink.min() >= _NEARLY_WHITE else "white", picture)


def _over(ground: str, picture: Image) -> Image:
    from PIL import Image

    return Image.alpha_composite(Image.new("RGBA", picture.size, ground), picture).convert("RGB")

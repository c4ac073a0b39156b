"""Converts any bytes, and says what was wrong with the way that ended."""

import traceback
import warnings
import zlib
from pathlib import Path

from PIL import Image

import armconv
from tests.robustness.mutating import RECORD_MARK
from tests.robustness.seeds import SUFFIXES

_OPTIONS = [{}, {}, {}, {}, {"optimize": False}, {"target": "20.08"}, {"backend": "CpuAcc"}, {"backend": "CpuRef"}]


def _use_record(source, output):
    """Converting only passes a file's record on. These act on it."""
    armconv.inspect(source)
    armconv.starter(source, output.with_name("starter"))
    armconv.verify(source, output, samples=1)
    if frames := armconv.load(source).record.frames:
        picture = output.with_name("picture.png")
        Image.new("RGB", (3, 2)).save(picture)
        armconv.verify(source, output, inputs=dict.fromkeys(frames, picture))


def judge(reader, data, folder):
    """The outcome, which is "converted", "refused" or else a kind of fault, and the details of a fault."""
    source = Path(folder, f"model{SUFFIXES[reader]}")
    source.write_bytes(data)
    options = _OPTIONS[zlib.crc32(data) % len(_OPTIONS)]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        # Of a bad escape in a string. Python shows these to nobody.
        warnings.filterwarnings("ignore", category=DeprecationWarning, module="google.protobuf")
        try:
            armconv.convert(source, Path(folder, "out.armnn"), **options)
            if data.endswith(RECORD_MARK):
                _use_record(source, Path(folder, "out.armnn"))
            outcome = "converted"
        except armconv.MismatchError as error:
            operator = error.message.partition("' (")[2].partition(")")[0]
            return f"MismatchError {operator}", f"{options}\n{error}"
        except (armconv.ConversionError, armconv.UsageError):
            outcome = "refused"
        except Exception as error:
            frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "/armconv/" in frame.filename]
            where = f"{Path(frames[-1].filename).stem}.{frames[-1].name}"
            return f"{type(error).__name__} {where}", f"{options}\n{traceback.format_exc()}"
    for warning in caught:
        return f"{warning.category.__name__} {Path(warning.filename).stem}.{warning.lineno}", f"{options}\n{warning}"
    return outcome, ""

"""The types of value that options take."""

from __future__ import annotations

import math
import operator
import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from armconv.base.errors import UsageError
from armconv.base.files import PathLike
from armconv.base.options.declaring import Given, Held, Option, expect

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Entry = TypeVar("Entry")
MAX_FRAME_SIDE = 16_384
_TIMES = r"[,xX\N{MULTIPLICATION SIGN}]"
_TRUTH_VALUES = {"true": True, "false": False}


def _whole(value: Any, least: int = 1, most: float = math.inf) -> int:
    expect(not isinstance(value, bool) and least <= operator.index(value) <= most)
    return int(value)


def _finite(value: Any) -> float:
    expect(isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value))
    return float(value)


def _text(value: Any) -> str:
    expect(isinstance(value, str) and value)
    return str(value)


def _path(value: Any) -> Path:
    expect("\0" not in os.fspath(value))
    return Path(value)


def _listed(value: Any) -> list[Any]:
    """Several values, or a single one, as a list."""
    expect(not isinstance(value, Mapping))
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _parse_numbers(text: str) -> list[float]:
    return list(map(float, re.split(r"\s*(?:[,;:]|\.\.)\s*|\s+", text.strip().strip("[]()").strip())))


def _parse_sizes(text: str) -> list[int]:
    """Parse sizes such as 1,3,224,224, 1x3x224x224 or [1, 3, 224, 224]."""
    sizes = re.split(rf"\s*{_TIMES}\s*|\s+", text.strip().strip("[]()").strip().rstrip(","))
    expect(all(re.fullmatch(r"0*[0-9]{1,10}", size) for size in sizes))
    return list(map(int, sizes))


class Switch(Option[bool, bool]):
    """On or off. One that is on by default also has a flag that starts with --no-."""

    expected = "true or false, without quotes"
    default = False

    @property
    def flag(self) -> str:
        """The flag that changes it."""
        return self.flag_for(not self.default)

    def flag_for(self, value: bool) -> str:
        """The flag that turns it on, or off."""
        return super().flag if value else super().flag.replace("--", "--no-")

    def convert(self, value: Any) -> bool:
        expect(value in (True, False))
        return bool(value)

    def join(self, earlier: bool, later: bool) -> bool:
        if earlier != later:
            raise UsageError(f"{self.flag_for(True)} and {self.flag_for(False)} contradict each other")
        return earlier

    def spell(self, value: bool) -> list[str]:
        return [self.flag or self.name]


class Text(Option[str, str | None]):
    """Any text."""

    expected = "text in quotes"
    expected_text = "text"

    def convert(self, value: Any) -> str:
        return _text(value)

    def spell(self, value: str | None) -> list[str]:
        return [f"{self.flag} {shlex.quote(str(value))}"]


class Choice(Option[str, Held]):
    """One of some words, in any letter case."""

    def __init__(self, choices: Sequence[str], help: str, **settings: Any) -> None:
        self.metavar = f"[{'|'.join(choices)}]"
        super().__init__(help, **settings)
        self.expected = f"one of {', '.join(choices)}"
        self._spellings = {choice.lower(): choice for choice in choices}

    def convert(self, value: Any) -> Any:
        # In a manifest, a release without its quotes is a number.
        word = f"{value:.2f}" if isinstance(value, float) else _text(value).strip().lower()
        expect(word in self._spellings)
        return self._spellings[word]


class Count(Option[int, Held]):
    """A whole number from `least` to `most`."""

    metavar = "N"

    def __init__(self, help: str, *, least: int = 1, most: float = math.inf, **settings: Any) -> None:
        super().__init__(help, **settings)
        self.expected = f"a whole number from {least} " + ("on" if most == math.inf else f"to {most:,}")
        self._limits = least, most

    def parse(self, text: str) -> int:
        return int(text)

    def convert(self, value: Any) -> Any:
        return _whole(value, *self._limits)


class CallArguments(Option[Any, "tuple[Any, ...] | dict[str, Any] | None"]):
    """A function's only argument, a tuple or a list of several, or a dict of its keywords."""

    def convert(self, value: Any) -> tuple[Any, ...] | dict[str, Any]:
        if isinstance(value, Mapping):
            return dict(value)
        return tuple(value) if isinstance(value, tuple | list) else (value,)


class Number(Option[float, float | None]):
    """A finite number."""

    expected = "a finite number"

    def parse(self, text: str) -> float:
        return float(text)

    def convert(self, value: Any) -> float:
        return _finite(value)


class Tolerance(Number):
    """A finite number, from 0 on."""

    expected = "a finite number that is not negative"

    def convert(self, value: Any) -> float:
        expect(_finite(value) >= 0)
        return float(value)


class Seconds(Number):
    """A time of up to `most` seconds."""

    metavar = "SECONDS"

    def __init__(self, help: str, *, most: float = math.inf) -> None:
        super().__init__(help)
        self.expected = "seconds above 0" + ("" if most == math.inf else f", up to {most:,}")
        self._most = most

    def convert(self, value: Any) -> float:
        expect(0 < _finite(value) <= self._most)
        return float(value)


class ChannelNumbers(Option[Sequence[float] | float, tuple[float, ...]]):
    """A number for all the channels of a picture, or one for each."""

    expected = "a finite number, or one for each channel"
    expected_text = "a list of finite numbers with commas between them"
    default = ()

    def parse(self, text: str) -> list[float]:
        return _parse_numbers(text)

    def convert(self, value: Any) -> tuple[float, ...]:
        return tuple(map(_finite, _listed(value)))


class FrameSize(Option[Sequence[int] | str, tuple[int, int] | None]):
    """A width and a height."""

    expected = f"a width and a height from 2 to {MAX_FRAME_SIDE:,}, as in [640, 480]"
    expected_text = f"a width and a height from 2 to {MAX_FRAME_SIDE:,}, as in 640x480"
    metavar = "WxH"

    def convert(self, value: Any) -> tuple[int, int]:
        width, height = _parse_sizes(value) if isinstance(value, str) else value
        return _whole(width, 2, MAX_FRAME_SIDE), _whole(height, 2, MAX_FRAME_SIDE)


class File(Option[PathLike, Path | None]):
    """The path of a file or a folder, which need not exist."""

    expected = "a path"

    def convert(self, value: Any) -> Path:
        return _path(value)


class FileOrRanges(Option[PathLike | Mapping[str, Sequence[float]], Path | Mapping[str, Sequence[float]] | None]):
    """The path of a JSON file of ranges, or what that would hold. The quantizer checks the ranges."""

    expected = "a path, or names of tensors with their ranges"

    def convert(self, value: Any) -> Path | Mapping[str, Sequence[float]]:
        return value if isinstance(value, Mapping) else _path(value)


class _Several(Option[Given, tuple[Entry, ...]]):
    """A list, to which each flag adds an entry. A single entry stands for a list of one."""

    default = ()

    def join(self, earlier: tuple[Entry, ...], later: tuple[Entry, ...]) -> tuple[Entry, ...]:
        return earlier + later

    def spell(self, value: tuple[Entry, ...]) -> list[str]:
        return [f"{self.flag} {shlex.quote(str(entry))}" for entry in value]


class Names(_Several[Sequence[str], str]):
    """Names of tensors or layers."""

    expected = "a list of names in quotes"
    expected_text = "a name"

    def convert(self, value: Any) -> tuple[str, ...]:
        return tuple(map(_text, _listed(value)))


class Files(_Several[PathLike | Sequence[PathLike], Path]):
    """Paths of files."""

    expected = "a list of paths"

    def convert(self, value: Any) -> tuple[Path, ...]:
        return tuple(map(_path, _listed(value)))


class _ByName(Option[Given, Mapping[str, Entry]]):
    """A mapping, to which each flag adds an entry as NAME=TEXT."""

    # Whether an entry may come without a name. It then goes under "".
    allows_bare = False
    default: Mapping[str, Entry] = {}

    def convert_entry(self, value: Any) -> Entry:
        """As `convert`, for one entry."""
        raise NotImplementedError

    def parse_entry(self, text: str) -> Any:
        """As `parse`, for what follows the name."""
        return text

    def split(self, text: str) -> tuple[str, str]:
        """The name and the rest. A name may have = in it."""
        name, _, rest = text.rpartition("=")
        return name, rest

    def parse(self, text: str) -> dict[str, Any]:
        name, rest = self.split(text)
        expect(rest.strip())
        return {name.strip(): self.parse_entry(rest)}

    def convert(self, value: Any) -> dict[str, Entry]:
        entries = value if isinstance(value, Mapping) else {"": value}
        expect(all(isinstance(name, str) and (name or self.allows_bare) for name in entries))
        return {name: self.convert_entry(entry) for name, entry in entries.items()}

    def join(self, earlier: Mapping[str, Entry], later: Mapping[str, Entry]) -> dict[str, Entry]:
        for name in earlier.keys() & later.keys():
            if earlier[name] != later[name]:
                which = f"for {name!r}" if name else "without a name"
                raise UsageError(f"{self.flag} is given twice {which}, with different values; write {self.metavar}")
        return {**earlier, **later}

    def spell(self, value: Mapping[str, Entry]) -> list[str]:
        flags = []
        for name, entry in value.items():
            text = ",".join(map(str, entry)) if isinstance(entry, tuple) else str(entry)
            flags.append(f"{self.flag} {shlex.quote(f'{name}={text}' if name else text)}")
        return flags


class Shapes(_ByName[Mapping[str, Sequence[int]] | Sequence[int], tuple[int, ...]]):
    """A shape for each input. One without a name is for the only input."""

    expected = 'a shape, [1, 3, 224, 224], or one for each input, { "x.1" = [1, 8] }'
    expected_text = "a shape, as in 1,3,224,224"
    metavar = "[NAME=]SHAPE"
    allows_bare = True

    def parse_entry(self, text: str) -> list[int]:
        return _parse_sizes(text)

    def convert_entry(self, value: Any) -> tuple[int, ...]:
        return tuple(_whole(size, 0) for size in value)


class Sizes(_ByName[Mapping[str, int], int]):
    """A size for each named dimension."""

    expected = "names and sizes, as in { batch = 4 }"
    expected_text = "a name and a size, as in batch=4"
    metavar = "NAME=N"

    def parse_entry(self, text: str) -> int:
        (size,) = _parse_sizes(text)
        return size

    def convert_entry(self, value: Any) -> int:
        return _whole(value, 0)


class Ranges(_ByName[Mapping[str, Sequence[float]] | Sequence[float], tuple[float, float]]):
    """The lowest and the highest value of each input. A range without a name is for every input."""

    expected = 'two finite numbers, the lower first, [0, 255], or two for each input, { "x.1" = [-1, 1] }'
    expected_text = "two finite numbers, the lower first, as in 0,255 or NAME=-1,1"
    metavar = "[NAME=]LOW,HIGH"
    allows_bare = True

    def parse_entry(self, text: str) -> list[float]:
        return _parse_numbers(text)

    def convert_entry(self, value: Any) -> tuple[float, float]:
        low, high = map(_finite, value)
        expect(low <= high)
        return low, high


class NewNames(_ByName[Mapping[str, str], str]):
    """A new name for each old one."""

    expected = 'old names with new, printable ones, as in { "input.1" = "image" }'
    expected_text = "OLD=NEW, with a printable new name"
    metavar = "OLD=NEW"

    def split(self, text: str) -> tuple[str, str]:
        old, _, new = text.partition("=")
        return old, new.strip()

    def convert_entry(self, value: Any) -> str:
        expect(_text(value).isprintable())
        return str(value)


class OutputsByInput(NewNames):
    """The name of an output for each input."""

    expected = 'names of inputs with those of outputs, as in { h = "h_next" }'
    expected_text = metavar = "INPUT=OUTPUT"


class Constants(_ByName[Mapping[str, "ArrayLike | PathLike"], Any]):
    """For each input a number, an array, or the path of a tensor file. The reader checks the numbers."""

    expected = 'names of inputs with numbers or files, as in { scale = 2.0, "x.1" = "x.npy" }'
    expected_text = "NAME=VALUE or NAME=FILE"
    metavar = "NAME=VALUE|FILE"

    def split(self, text: str) -> tuple[str, str]:
        name, _, rest = text.partition("=")
        return name, rest.strip()

    def parse_entry(self, text: str) -> float | list[float] | str:
        try:
            numbers = list(map(self._parse_number, re.findall(r"[^\s,\[\]()]+", text)))
        except ValueError:
            # The shell does not expand ~ after NAME=.
            return os.path.expanduser(text)
        return numbers[0] if len(numbers) == 1 and not re.search(r"[,\[]", text) else numbers

    @staticmethod
    def _parse_number(text: str) -> float:
        if text.lower() in _TRUTH_VALUES:
            return _TRUTH_VALUES[text.lower()]
        return int(text) if re.fullmatch(r"[+-]?[0-9]{1,18}", text) else float(text)

    def convert_entry(self, value: Any) -> Any:
        expect(not isinstance(value, Mapping))
        return _path(value) if isinstance(value, str | os.PathLike) else value


class Tensors(_ByName["Mapping[str, ArrayLike | PathLike] | ArrayLike | PathLike", Any]):
    """A file, a folder or an array of samples for each input or output. One without a name is for all."""

    expected = "a path or an array, or one for each name"
    expected_text = "the path of a file or a folder"
    metavar = "[NAME=]PATH"
    allows_bare = True

    def split(self, text: str) -> tuple[str, str]:
        """A name or a path may have = in it, so the split is where the rest exists, and otherwise at the first =."""
        # The shell does not expand ~ after NAME=.
        splits = [("", os.path.expanduser(text))]
        for match in re.finditer("=", text):
            splits.append((text[: match.start()], os.path.expanduser(text[match.end() :])))
        fallback = splits[1] if "=" in text else splits[0]
        return next((split for split in splits if os.path.exists(split[1])), fallback)

    def convert_entry(self, value: Any) -> Any:
        return _path(value) if isinstance(value, str | os.PathLike) else value

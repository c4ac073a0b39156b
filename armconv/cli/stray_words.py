"""Explains an option whose value the shell has split into several words, as in `--input-shape 1 150 40`."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Sequence

import click

from armconv.base.targets import BACKENDS

# The options that take a list in one word, and what goes between its items.
_SEPARATORS = {
    **dict.fromkeys(("--input-shape", "--dim", "--input-range", "--input-value", "--mean", "--std", "--backends"), ","),
    "--frame-size": "x",
}
# A number or several, with any of the punctuation that people put round them.
_NUMBERS = re.compile(r"[\[(]?(?:-?\.?\d[-+.\deE]*)?(?:[,xX](?:-?\.?\d[-+.\deE]*)?)*[\])]?|=")
# A word like this is meant as a file, even if there is none.
_MODEL_FILE = re.compile(r".*\.(armnn|caffemodel|onnx|pb|pbtxt|prototxt|tflite|toml|json)", re.IGNORECASE)


def refuse_stray_words(command: click.Command, arguments: Sequence[str]) -> None:
    """Raise click's UsageError, with the flags that were meant, if more words follow an option than it takes."""
    options = {flag: each for each in command.params if isinstance(each, click.Option) for flag in each.opts}
    runs = list(_runs(options, arguments))
    # Without a model, a stray word may be one whose name is mistyped.
    has_model = any(os.path.exists(word) for _, _, following in runs for word in following)
    for flag, value, following in runs:
        strays = _before_first_file(following)
        if not (flag and strays):
            continue
        if flag in _SEPARATORS and all(_NUMBERS.fullmatch(word) or word.strip(",") in BACKENDS for word in strays):
            meant = [_joined([value, *strays], flag)]
        elif options[flag].multiple and has_model and not isinstance(options[flag].type, click.Path):
            meant = [value, *strays]
        else:
            continue
        flags = " ".join(f"{flag} {shlex.quote(each)}" for each in meant)
        raise click.UsageError(f"{flag} takes one word, but has {len(strays) + 1}. Pass {flags} instead.")


def _runs(options: dict[str, click.Option], arguments: Sequence[str]) -> Iterator[tuple[str, str, list[str]]]:
    """Each option that takes a value, that value, and the words up to the next option. Other words have the flag ""."""
    flag, value = "", ""
    following: list[str] = []
    words = iter(arguments)
    for word in words:
        if not word.startswith("-") or _NUMBERS.fullmatch(word):
            following.append(word)
            continue
        yield flag, value, following
        if word == "--":
            return
        flag, equals, value = word.partition("=")
        following = []
        if flag not in options or options[flag].is_flag:
            flag = ""
        elif not equals:
            value = next(words, "")
    yield flag, value, following


def _before_first_file(words: Sequence[str]) -> Sequence[str]:
    files = (position for position, word in enumerate(words) if os.path.exists(word) or _MODEL_FILE.fullmatch(word))
    return words[: next(files, len(words))]


def _joined(words: Sequence[str], flag: str) -> str:
    """The one word that these were meant as."""
    name, _, listed = " ".join(words).rpartition("=")
    if not name and flag != "--backends" and words[0][:1].isalpha():
        name, listed = words[0], " ".join(words[1:])
    items = listed.replace(",", " ").split() if flag == "--backends" else re.findall(r"[^][(),xX\s]+", listed)
    return (f"{name.strip()}=" if name else "") + _SEPARATORS[flag].join(items)

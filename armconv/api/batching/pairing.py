"""Pairs the Caffe definitions and weights of one folder, by their names."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from pathlib import Path

_TRAINING_WORDS = {"train", "val", "trainval", "test"}


def _words(path: Path) -> list[str]:
    return re.findall(r"[^\W_]+", path.stem.casefold())


def is_for_training(definition: Path) -> bool:
    """Whether a definition's name marks it as one for training or testing, such as train_val.prototxt."""
    return not _TRAINING_WORDS.isdisjoint(_words(definition)) and "deploy" not in _words(definition)


def _network_name(path: Path) -> str:
    """The name without its usual additions: lenet, for lenet_deploy.prototxt and lenet_iter_10000.caffemodel."""
    return " ".join(re.sub(r"\b(deploy|iter \d+)\b", "", " ".join(_words(path))).split())


def definitions_for(weights: Sequence[Path], definitions: Sequence[Path]) -> dict[Path, list[Path]]:
    """The definitions that suit each weights file best. More than one is a tie."""
    chosen: dict[Path, list[Path]] = {file: [] for file in weights}
    rules: list[Callable[[Path], str]] = [lambda path: path.stem.casefold(), _network_name]
    for name_of in rules:
        by_name: dict[str, list[Path]] = {}
        for definition in definitions:
            by_name.setdefault(name_of(definition), []).append(definition)
        chosen = {file: found or by_name.get(name_of(file), []) for file, found in chosen.items()}
    taken = {definition for found in chosen.values() for definition in found}
    free = [definition for definition in definitions if definition not in taken]
    free = [definition for definition in free if not is_for_training(definition)] or free
    return {file: found or free for file, found in chosen.items()}

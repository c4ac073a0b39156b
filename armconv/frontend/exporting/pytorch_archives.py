"""Loads a .pt2 archive without running code from it.

`torch.export.load` unpickles whatever an archive holds, loads its compiled libraries, and evaluates its text as Python.
So it gets a copy that has only the one program, with nothing of that left in it.
"""

from __future__ import annotations

import ast
import io
import json
import pickle
import re
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import torch

from armconv.base.errors import ConversionError, require

_PROGRAM = "models/model.json"
_EXAMPLE_INPUTS = "data/sample_inputs/model.pt"
_LISTS_OF_TENSORS = ("data/weights/model_weights_config.json", "data/constants/model_constants_config.json")
_RAW_TENSORS = re.compile(r"data/weights/weight_\d+|data/constants/tensor_\d+")
_PLAIN_TEXT = ("archive_format", "archive_version", ".data/version", "byteorder")
# The functions of sizes, as SymPy and PyTorch write them. Each name starts with a capital, unlike Python's own.
_SIZE_FUNCTION = re.compile(r"[A-Z]\w*|floor|ceiling")
_SYMBOL = re.compile(r"[a-z]+\d+|-?[\d.e+-]+")
_CONSTANTS = ("true", "false", "oo", "int_oo", "zoo", "nan")
# PyTorch pastes the names of nodes, modules and weights into the code that it generates.
_NAME_KEYS = re.compile(r"(\w+_)?name|target|fqn")
_NAME = re.compile(r"[\w.:/ -]*")


def load(path: Path) -> Any:
    """The ExportedProgram of an archive. Raises ConversionError if it needs anything that could run code."""
    with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory(prefix="armconv-") as folder:
        members = {name.partition("/")[2]: name for name in archive.namelist()}
        require(_PROGRAM in members, f"{path} holds no program of torch.export.save, from PyTorch 2.9 or later")
        copy = Path(folder, "model.pt2")
        with zipfile.ZipFile(copy, "w") as safe:
            for name, member in members.items():
                if name in _PLAIN_TEXT or _RAW_TENSORS.fullmatch(name):
                    with archive.open(member) as source, safe.open(f"model/{name}", "w", force_zip64=True) as target:
                        shutil.copyfileobj(source, target)
                elif name in (_PROGRAM, *_LISTS_OF_TENSORS):
                    document = json.loads(archive.read(member), object_hook=lambda fields: _harmless(fields, path))
                    safe.writestr(f"model/{name}", json.dumps(document))
                elif name == _EXAMPLE_INPUTS:
                    safe.writestr(f"model/{name}", _only_tensors(archive.read(member), path))
        return torch.export.load(copy)


def _refusal(path: Path, what: str) -> ConversionError:
    return ConversionError(
        f"{path} holds {what}, which could run any code, so it was not loaded.",
        way_out="If you trust it, load it with torch.export.load, and pass the program to armconv.convert in Python.",
    )


def _only_tensors(data: bytes, path: Path) -> bytes:
    """The pickle, if PyTorch's restricted reader takes it. PyTorch tries that first, and then falls back."""
    try:
        if data:
            torch.load(io.BytesIO(data), weights_only=True)
    except pickle.UnpicklingError:
        raise _refusal(path, "pickled objects among its example inputs") from None
    return data


def _harmless(fields: dict[str, Any], path: Path) -> dict[str, Any]:
    """One object of a JSON document, without its guards, which only check a caller's inputs."""
    if fields.get("use_pickle"):
        raise _refusal(path, "a pickled object")
    if "expr_str" in fields and not _is_size(ast.parse(fields["expr_str"], mode="eval").body):
        raise _refusal(path, "an expression that is no size")
    names = [value for key, value in fields.items() if _NAME_KEYS.fullmatch(key) and isinstance(value, str)]
    if not all(map(_NAME.fullmatch, [*names, *(fields.get("forward_arg_names") or ())])):
        raise _refusal(path, "a name with punctuation in it")
    return fields | {"guards_code": []} if "guards_code" in fields else fields


def _is_size(node: ast.expr) -> bool:
    """Whether an expression has only numbers, symbols, arithmetic and the functions of sizes."""
    match node:
        case ast.Constant(str(text)):
            return bool(_SYMBOL.fullmatch(text))
        case ast.Constant():
            return True
        case ast.Name(name):
            return name in _CONSTANTS or bool(_SYMBOL.fullmatch(name))
        case ast.UnaryOp(operand=operand):
            return _is_size(operand)
        case ast.BinOp(left=left, right=right):
            return _is_size(left) and _is_size(right)
        case ast.Call(ast.Name(function), arguments, keywords):
            operands = [*arguments, *(keyword.value for keyword in keywords)]
            return bool(_SIZE_FUNCTION.fullmatch(function)) and all(map(_is_size, operands))
    return False

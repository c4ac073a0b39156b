"""Reads a model in its binary encoding or any of its three text encodings."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import onnx
from google.protobuf import json_format, message, text_format

from armconv.base.errors import ConversionError, require
from armconv.base.files import read_file
from armconv.ir.graph import Array
from armconv.parsers.formats import check_downloaded
from armconv.parsers.onnx.structure import subgraphs
from armconv.parsers.onnx.tensors import external_file, read_tensor

MAX_TEXT_NESTING = 100
_MAX_REASON_LENGTH = 300
# A file whose first bytes hold no control character but white space is text.
_TEXT = re.compile(rb"[^\x00-\x08\x0e-\x1f]+")
_HEAD_BYTES = 256


def load_model(path: Path) -> tuple[onnx.ModelProto, dict[str, Array]]:
    """Read a model. Returns it without the weights that its main graph embeds, and those weights by name."""
    model = parse_model(path)
    require(model.HasField("graph"), f"{path} is no ONNX model: it has no graph")
    weights = {tensor.name: read_tensor(tensor, path) for tensor in model.graph.initializer if _is_inline(tensor)}
    for node in model.graph.node:
        match node.op_type, node.domain, node.attribute, node.output:
            case "Constant", "", [value], [name] if value.name == "value" and _is_inline(value.t):
                weights[name] = read_tensor(value.t, path)
                node.Clear()
    for tensor in filter(_is_inline, model.graph.initializer):
        tensor.Clear()
    # Protobuf frees nothing until the whole message goes, so continue with a copy.
    with _decoding(path):
        return onnx.ModelProto.FromString(model.SerializeToString()), weights


def _is_inline(tensor: onnx.TensorProto) -> bool:
    return tensor.data_location != onnx.TensorProto.EXTERNAL


@contextlib.contextmanager
def _decoding(path: Path) -> Iterator[None]:
    try:
        yield
    except (message.Error, text_format.Error, json_format.Error, onnx.parser.ParseError, RuntimeError) as error:
        raise ConversionError(
            f"{path} is damaged, cut short, or no ONNX model ({str(error)[:_MAX_REASON_LENGTH]!r})"
        ) from error


def parse_model(path: Path) -> onnx.ModelProto:
    """Read a model as it is stored, without its external data."""
    data = read_file(path)
    with _decoding(path):
        if not _TEXT.fullmatch(data[:_HEAD_BYTES]):
            return onnx.ModelProto.FromString(data)
        return _parse_text(data.decode("utf-8-sig"))


def _parse_text(text: str) -> onnx.ModelProto:
    if text.lstrip().startswith("{"):
        return json_format.Parse(text, onnx.ModelProto())
    if not re.search(r"\)\s*=>\s*\(", text):
        return text_format.Parse(text, onnx.ModelProto())
    # ONNX's own parser recurses without a limit.
    depth = 0
    # Strings and comments are matched too, so that the brackets inside them do not count.
    for token in re.finditer(r'"(?:[^"\\]|\\.)*+"|#.*|[(){}]', text):
        if token[0] in ("(", "{"):
            depth += 1
        elif token[0] in (")", "}"):
            depth -= 1
        require(depth <= MAX_TEXT_NESTING, f"the model's text nests more than {MAX_TEXT_NESTING} brackets deep")
    return onnx.parser.parse_model(text)


def external_files(model: onnx.ModelProto, path: Path) -> list[Path]:
    """The files that hold the model's external data. Refuses one that is missing or is a failed download."""
    files = list(filter(None, (external_file(tensor, path) for tensor in external_locations(model).values())))
    for file in files:
        check_downloaded(file)
    return files


def external_locations(model: onnx.ModelProto) -> dict[str, onnx.TensorProto]:
    """Where the model says that its external data is, with one of the tensors that are there."""
    tensors = external_tensors(model)
    return {entry.value: tensor for tensor in tensors for entry in tensor.external_data if entry.key == "location"}


def external_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    """The tensors, anywhere in the model, whose bytes are in another file."""
    tensors = [*_tensors_of(model.graph)]
    tensors += [tensor for function in model.functions for tensor in _tensors_in(function.node)]
    return [tensor for tensor in tensors if not _is_inline(tensor)]


def _tensors_of(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    yield from _tensors_in(graph.node)


def _tensors_in(nodes: Sequence[onnx.NodeProto]) -> Iterator[onnx.TensorProto]:
    for node in nodes:
        yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
        for graph in subgraphs(node):
            yield from _tensors_of(graph)

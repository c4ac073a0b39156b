"""An ONNX model, as the common walk sees it."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx

from armconv.base.errors import require
from armconv.ir.graph import Array, DataType, TensorInfo
from armconv.ir.lowering import Builder, Tensor
from armconv.parsers.custom_operators import CustomOperator
from armconv.parsers.onnx.dynamic_quantization import remove_dynamic_quantization
from armconv.parsers.onnx.files import external_files, load_model
from armconv.parsers.onnx.graphs import NodeLowerer, Scope
from armconv.parsers.onnx.input_quantization import input_encoding
from armconv.parsers.onnx.op import Value
from armconv.parsers.onnx.structure import (
    captured_names,
    domain_of,
    initializers,
    is_zip_map,
    opsets_of,
    qualified_name,
    subgraphs,
)
from armconv.parsers.onnx.tensors import computed_type, read_tensor, type_name
from armconv.parsers.source import Declared, Dimension, Node, ParseOptions, SourceModel

# Their results may be constant although an input is not.
_READ_NO_VALUES = (
    "CastLike",
    "EyeLike",
    "OptionalHasElement",
    "SequenceAt",
    "SequenceLength",
    "Shape",
    "Size",
    "Where",
)


class _Container(Tensor):
    """Carries a sequence or an empty optional through the walk, which knows only tensors."""

    __slots__ = ("content",)

    def __init__(self, builder: Builder, content: Value) -> None:
        super().__init__(builder, builder.constant(np.empty(0)).slot)
        self.content = content


class OnnxModel(SourceModel):
    """The main graph of an ONNX file."""

    def __init__(self, path: Path, options: ParseOptions) -> None:
        model, self._weights = load_model(path)
        graph = model.graph
        remove_dynamic_quantization(graph, {*options.input_names, *options.output_names})
        self.files = [path, *external_files(model, path)]
        self._mapped_files = options.mapped_files
        # Those that are external or sparse, and so were not read with the weights.
        self._initializers = initializers(graph)
        self._opsets = opsets_of(model) or {"": 1}
        self._lowerer = NodeLowerer(model.functions, path, options.custom_operators)
        self._types = {value.name: value.type for value in (*graph.value_info, *graph.output, *graph.input)}
        for node in graph.node:
            if is_zip_map(node):
                self._types[node.output[0]] = onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None)
        self._positions = {value.name: position for position, value in enumerate(graph.input)}
        self.inputs = [name for name in self._positions if name not in self._weights and name not in self._initializers]
        self.outputs = [value.name for value in graph.output]
        self.nodes = [_describe(node) for node in graph.node if node.output]
        names = [*self.inputs, *self.outputs]
        names += [name for node in self.nodes for name in (node.name, *node.outputs)]
        require(all(isinstance(name, str) for name in names), f"{path} is damaged: a name in it is not UTF-8 text")
        self._computed = self._find_computed(options)
        self._builder: Builder | None = None

    def _find_computed(self, options: ParseOptions) -> set[str]:
        """Tensors that certainly depend on the values of the inputs."""
        computed = set(self.inputs).difference(options.input_values)
        for node in self.nodes:
            opaque = subgraphs(node.record) or self._lowerer.local_function(node.record) or self.custom_operator(node)
            if not (opaque or node.operator in _READ_NO_VALUES or computed.isdisjoint(node.inputs)):
                computed.update(filter(None, node.outputs))
        return computed

    def stored(self, name: str) -> Array | None:
        """The value of an initializer or of a Constant node's tensor, in its own type."""
        return (
            read_tensor(self._initializers[name], self.files[0], self._mapped_files)
            if name in self._initializers
            else self._weights.get(name)
        )

    def declared(self, name: str) -> Declared | None:
        kind = self._types[name].WhichOneof("value") if name in self._types else None
        require(
            kind in ("tensor_type", None), f"{name!r} is a sequence, map or optional, and Arm NN binds only tensors"
        )
        if kind is None:
            return None
        tensor = self._types[name].tensor_type
        if not tensor.elem_type:
            return None
        dtype = DataType.Float16 if tensor.elem_type == onnx.TensorProto.FLOAT16 else computed_type(tensor.elem_type)
        encoding = TensorInfo((), DataType.Signed32 if dtype.is_integer else dtype)
        if dtype.is_quantized:
            encoding = input_encoding(self, name, encoding)
        shape = [_dimension(size) for size in tensor.shape.dim] if tensor.HasField("shape") else None
        if shape and (axis := self._empty_axis(name, tensor.shape)):
            shape[axis] = 0
        source_type = type_name(tensor.elem_type)
        return Declared(shape, encoding, "" if source_type == encoding.dtype.numpy.name else source_type)

    def _empty_axis(self, name: str, shape: onnx.TensorShapeProto) -> int | None:
        """The axis of an empty cache. Exporters also write 0 for an unknown size, so it counts only where it grows."""
        zeros = [axis for axis, size in enumerate(shape.dim) if size.HasField("dim_value") and not size.dim_value]
        if len(zeros) != 1 or name not in self.inputs:
            return None
        readers = [node.operator for node in self.nodes if name in node.inputs]
        return zeros[0] if any(reader.endswith(("Concat", "Attention")) for reader in readers) else None

    def constant(self, name: str, builder: Builder) -> Tensor | None:
        self._use(builder)
        values = self.stored(name)
        return None if values is None else self._lowerer.constant(values, builder)

    def custom_operator(self, node: Node) -> CustomOperator | None:
        return self._lowerer.custom_operator(node.record)

    def unsupported_reason(self, node: Node) -> str | None:
        return self._lowerer.unsupported_reason(
            node.record, Scope(self._opsets), self._computed.isdisjoint(node.inputs)
        )

    def inner_reasons(self, node: Node, builder: Builder) -> Iterator[str]:
        return self._lowerer.inner_reasons(node.record, self._opsets)

    def lower(self, node: Node, inputs: Sequence[Tensor | None], builder: Builder) -> Sequence[Tensor | None]:
        self._use(builder)
        values = [x.content if isinstance(x, _Container) else x for x in inputs]
        scope = Scope(self._opsets, ChainMap(dict(zip(node.inputs, values, strict=True))))
        # From these, None is an empty optional, and not an output that is left out.
        gives_optionals = node.operator in ("Identity", "If", "Loop", "Optional")
        return [
            _Container(builder, result) if isinstance(result, list) or (gives_optionals and result is None) else result
            for result in self._lowerer.lower(node.record, scope, builder)
        ]

    def _use(self, builder: Builder) -> None:
        """Start afresh when the walk builds another network."""
        if builder is self._builder:
            return
        self._builder = builder
        self._lowerer.reset()
        opset = self._opsets.get("", 0)
        newest = onnx.defs.onnx_opset_version()
        if opset > newest:
            builder.note(f"The model's opset {opset} is newer than the onnx package, so it was read as opset {newest}.")

    def legacy_binding_id(self, name: str, position: int, is_input: bool) -> int:
        if not is_input:
            return self.outputs.index(name) if name in self.outputs else len(self.outputs) + position
        return self._positions.get(name, len(self._positions) + position)

    def adapt_output(self, name: str, result: Tensor) -> Tensor:
        require(
            not isinstance(result, _Container), f"{name!r} is a sequence or optional, and Arm NN binds only tensors"
        )
        return super().adapt_output(name, result)


def _describe(node: onnx.NodeProto) -> Node:
    operator = qualified_name(domain_of(node), node.op_type)
    return Node(operator, node.name or node.output[0], [*node.input, *captured_names(node)], list(node.output), node)


def _dimension(size: onnx.TensorShapeProto.Dimension) -> Dimension:
    """A declared size. Exporters also write an unknown one as -1, 0 or "?", which give None."""
    if size.dim_param.isascii() and size.dim_param.isdecimal() and len(size.dim_param) < 10:
        # PyTorch names a size by its number once it finds that it is fixed.
        return int(size.dim_param) or None
    return size.dim_value if size.dim_value > 0 else size.dim_param.strip("?") or None


def read(files: Sequence[Path], options: ParseOptions) -> OnnxModel:
    """Read an ONNX model in its binary encoding or any of its text encodings."""
    return OnnxModel(files[0], options)

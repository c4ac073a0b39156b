"""Runs TFLite models on LiteRT's own kernels."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import ai_edge_litert
import numpy as np
import tflite
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from armconv.accuracy.limits import Precision
from armconv.accuracy.verification.frameworks.base import Framework
from armconv.base.files import read_file
from armconv.ir.graph import Array, Layer
from armconv.ir.layers.convolution import Weighted
from armconv.ir.lowering.matching import was_quantized
from armconv.parsers.cutting import needed_nodes
from armconv.parsers.tflite.model import TfliteModel

# Where the vtables of Model and SubGraph hold these fields.
_SUBGRAPHS = 8
_INPUTS = 6
_OUTPUTS = 8
_OPERATORS = 10
# The size of an offset, and of a vector's length, in a FlatBuffer.
_WORD = 4
# MediaPipe's operators, for which only LiteRT's default delegate has kernels.
_NEED_DELEGATE = ("Convolution2DTransposeBias", "MaxPoolingWithArgmax2D", "MaxUnpooling2D")


class LiteRt(Framework):
    """LiteRT's interpreter, on a copy of the file that is cut down to the tensors asked for."""

    title = f"LiteRT {ai_edge_litert.__version__}"
    errors = (RuntimeError, ValueError)
    known_differences: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5"),
        "LiteRT repeats a box that has no area until its list is full, and orders equal scores as it likes",
    )

    def __init__(self, model: TfliteModel) -> None:
        super().__init__(model)
        self._model = model
        self._has_blocks = any(record.has_blocks for record in model.subgraph.tensors)
        self._resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        if any(node.operator in _NEED_DELEGATE for node in model.nodes):
            self._resolver = OpResolverType.BUILTIN
            self.title += " with XNNPACK"

    def offers(self, name: str) -> bool:
        if name not in self.producers or self.producers[name].operator == "ASSIGN_VARIABLE":
            return False
        record = self._model.subgraph.tensors[self._model.tensor_index(name)]
        return not (record.is_variable or record.is_complex)

    def precision(self, layer: Layer) -> Precision:
        # It rounds the activations for weights in blocks too, which the parser has made float.
        is_dynamic = isinstance(layer.kind, Weighted) and was_quantized(layer.producers[1])
        return Precision.APPROXIMATE if is_dynamic and self._has_blocks else super().precision(layer)

    def run(self, feeds: Mapping[str, Array], names: Sequence[str]) -> Sequence[Array]:
        index_of = self._model.tensor_index
        tensors = self._model.subgraph.tensors
        feeds = self._past_resource_variables(feeds)
        fed = {index_of(name): values for name, values in feeds.items()}
        wanted = [index_of(self._before_assignment(name)) for name in names]
        inputs = [index for index in fed if not tensors[index].is_variable]
        outputs = [index for index in dict.fromkeys(wanted) if not tensors[index].is_variable]
        interpreter = Interpreter(
            model_content=self._cut(inputs, outputs, self._operators(feeds, names)),
            experimental_op_resolver_type=self._resolver,
        )
        for details in interpreter.get_input_details():
            index = details["index"]
            fed[index] = fed[index].astype(details["dtype"], copy=False)
            if fed[index].shape != tuple(details["shape"]):
                interpreter.resize_tensor_input(index, fed[index].shape)
        interpreter.allocate_tensors()
        for index, values in fed.items():
            interpreter.set_tensor(index, values)
        interpreter.invoke()
        return [np.asarray(interpreter.get_tensor(index)) for index in wanted]

    def _past_resource_variables(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        """Feed the tensors that are read from a resource variable, since the variable itself is not a tensor."""
        accesses = [node for node in self._model.nodes if node.operator in ("READ_VARIABLE", "ASSIGN_VARIABLE")]
        reads = {node.outputs[0]: node.inputs[0] for node in accesses if node.operator == "READ_VARIABLE"}
        read = {name: feeds[variable] for name, variable in reads.items() if variable in feeds}
        variables = set(reads.values())
        return {name: values for name, values in feeds.items() if name not in variables} | read

    def _before_assignment(self, name: str) -> str:
        node = self.producers.get(name)
        return node.inputs[0] if node and node.operator == "ASSIGN_VARIABLE" else name

    def _operators(self, feeds: Mapping[str, Array], names: Sequence[str]) -> list[Any]:
        """The tables of the operators to run. Those that the parser made no node of set up variables, and stay."""
        needed = needed_nodes(self.producers, list(map(self._before_assignment, names)), feeds)
        idle = {node.record.operator.table for node in set(self._model.nodes).difference(needed)}
        return [record.table for record in self._model.subgraph.operators if record.table not in idle]

    def _cut(self, inputs: list[int], outputs: list[int], operators: list[Any]) -> bytes:
        """The file, with the chosen subgraph first and cut down. Patching it leaves all else as LiteRT would see it."""
        data = bytearray(read_file(self._model.files[0]))
        root = tflite.Model.GetRootAs(data)
        index = self._model.subgraph.index
        subgraphs = [root.Subgraphs(position)._tab for position in range(root.SubgraphsLength())]
        subgraphs[0], subgraphs[index] = subgraphs[index], subgraphs[0]
        _refill_tables(data, root._tab, _SUBGRAPHS, [table.Pos for table in subgraphs])
        _refill_tables(data, subgraphs[0], _OPERATORS, [operator._tab.Pos for operator in operators])
        _append_numbers(data, subgraphs[0], _INPUTS, inputs)
        _append_numbers(data, subgraphs[0], _OUTPUTS, outputs)
        return bytes(data)


def _refill_tables(data: bytearray, table: Any, field: int, positions: list[int]) -> None:
    """Overwrite a vector of tables with fewer or others. It stays in place, as offsets only point forward."""
    if offset := table.Offset(field):
        start = table.Vector(offset)
        offsets = [position - (start + _WORD * place) for place, position in enumerate(positions)]
        struct.pack_into(f"<{len(offsets) + 1}I", data, start - _WORD, len(offsets), *offsets)


def _append_numbers(data: bytearray, table: Any, field: int, numbers: list[int]) -> None:
    """Point a field at a new vector of integers, at the end of the file."""
    if offset := table.Offset(field):
        data += bytes(-len(data) % _WORD)
        struct.pack_into("<I", data, table.Pos + offset, len(data) - table.Pos - offset)
        data += struct.pack(f"<{len(numbers) + 1}i", len(numbers), *numbers)

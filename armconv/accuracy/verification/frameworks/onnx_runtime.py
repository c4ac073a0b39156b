"""Runs ONNX models on ONNX Runtime, with its optimizations off."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as states

from armconv.accuracy.limits import Precision
from armconv.accuracy.verification.frameworks.base import Framework
from armconv.ir.graph import Array, Layer
from armconv.parsers.cutting import needed_nodes, producers_of
from armconv.parsers.onnx.files import external_tensors, parse_model
from armconv.parsers.onnx.model import OnnxModel
from armconv.parsers.onnx.operators.integer_products import unpack_bits
from armconv.parsers.onnx.structure import captured_names, is_zip_map, opsets_of
from armconv.parsers.onnx.tensors import external_file
from armconv.parsers.source import Node

_FATAL_ONLY = 4
_FLOAT32_ACCURACY = 1
_CARRY_INTEGERS = ("Cast", "ConvInteger", "MatMulInteger", "Mul")
# Integer weights are left in the model, since ONNX Runtime chooses other kernels for those if they are not constant.
_SHARED_TYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16)
MIN_SHARED_BYTES = 1 << 20


class OnnxRuntime(Framework):
    """ONNX Runtime's CPU provider, on a copy of the model that is cut down to the tensors asked for."""

    title = f"ONNX Runtime {onnxruntime.__version__}"
    errors = (
        RuntimeError,
        ValueError,
        *(kind for kind in vars(states).values() if isinstance(kind, type) and issubclass(kind, Exception)),
    )

    def __init__(self, model: OnnxModel) -> None:
        super().__init__(model)
        onnxruntime.set_default_logger_severity(_FATAL_ONLY)
        # Read again, as the parser has rearranged its own copy.
        whole = parse_model(model.files[0])
        self._weights = _turn_weights_into_inputs(whole.graph, model)
        # Protobuf frees nothing until the whole message goes, so continue with a copy.
        self._model = onnx.ModelProto.FromString(whole.SerializeToString())
        self._weights_folder = _follow_links(self._model, model.files[0])
        graph = self._model.graph
        _restate(graph)
        _unpack_zero_points(graph, model)
        self._nodes = [
            Node(node.op_type, node.name or node.output[0], [*node.input, *captured_names(node)], node.output, node)
            for node in graph.node
            if node.output
        ]
        self._own_producers = producers_of(self._nodes)
        self._types = _element_types(graph)
        casts = (field.i for node in graph.node if node.op_type == "Cast" for field in node.attribute)
        self._is_half = onnx.TensorProto.FLOAT16 in (*self._types.values(), *casts)
        self._unscaled, self._rounding = self._find_dynamic_quantization()
        # The name under which a random operator's numbers are fed, if they are cut to size.
        self._drawn: dict[str, str] = {}
        # The latest session, with the names of its outputs and the shapes of its inputs.
        self._last: tuple[object, Any] | None = None

    def _find_dynamic_quantization(self) -> tuple[set[str], set[str]]:
        """The tensors that still lack a scale found at run time, and the nodes that round to such a scale."""
        unscaled: set[str] = set()
        rounding: set[str] = set()
        for node in self._nodes:
            unscaled_inputs = sum(name in unscaled for name in node.inputs)
            if unscaled_inputs or node.operator.startswith("DynamicQuantize"):
                rounding.add(node.name)
            applies_scale = node.operator == "Mul" and unscaled_inputs == 2
            carries = unscaled_inputs and node.operator in _CARRY_INTEGERS and not applies_scale
            if carries or node.operator == "DynamicQuantizeLinear":
                unscaled.update(node.outputs)
        return unscaled, rounding

    def cut_draws_to_size(self) -> None:
        make = onnx.helper.make_node
        # Before this opset, a Slice has no computed ends.
        for node in self._nodes if opsets_of(self._model).get("", 0) >= 10 else ():
            if node.operator in ("RandomNormalLike", "RandomUniformLike"):
                name = node.outputs[0]
                shape, zeros, drawn = (f"{name}/{role}" for role in ("shape", "zeros", "drawn"))
                self._drawn[name] = drawn
                steps = make("Shape", node.inputs, [shape]), make("Sub", [shape, shape], [zeros])
                for step in (*steps, make("Slice", [drawn, zeros, shape], [name])):
                    self._own_producers[step.output[0]] = Node(step.op_type, node.name, step.input, step.output, step)

    def offers(self, name: str) -> bool:
        node = self._own_producers.get(name)
        wraps = node is None or "Sequence" in node.operator or node.operator == "Optional"
        return not wraps and name not in self._unscaled

    def precision(self, layer: Layer) -> Precision:
        if layer.source and layer.source.name in self._rounding:
            return Precision.APPROXIMATE
        return max(super().precision(layer), Precision.FLOAT16 if self._is_half else Precision.FLOAT32)

    def run(self, feeds: Mapping[str, Array], names: Sequence[str]) -> Sequence[Array]:
        if feeds.keys() - self._types.keys():
            self._types = _element_types(onnx.shape_inference.infer_shapes(self._model).graph)
        typed = self._weights | {
            self._drawn.get(name, name): self._as_declared(name, values) for name, values in feeds.items()
        }
        made_for = names, [values.shape for values in typed.values()]
        if self._last is None or self._last[0] != made_for:
            # Free the earlier session's memory before the next is made.
            self._last = None
            self._last = made_for, self._session(typed, names)
        results = self._last[1].run(list(names), typed)
        return list(map(np.asarray, results))

    def _as_declared(self, name: str, values: Array) -> Array:
        element_type = self._types.get(name)
        return values.astype(onnx.helper.tensor_dtype_to_np_dtype(element_type), copy=False) if element_type else values

    def _session(self, feeds: Mapping[str, Array], names: Sequence[str]) -> Any:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = _FATAL_ONLY
        options.enable_cpu_mem_arena = False
        options.intra_op_num_threads = 1
        folder = str(self._weights_folder)
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
        data = self._cut(feeds, names).SerializeToString()
        return onnxruntime.InferenceSession(data, options, ["CPUExecutionProvider"], enable_fallback=False)

    def _cut(self, feeds: Mapping[str, Array], names: Sequence[str]) -> onnx.ModelProto:
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        graph = model.graph
        whole = self._model.graph
        for field in ("node", "input", "output", "value_info"):
            graph.ClearField(field)
        graph.node.extend(node.record for node in needed_nodes(self._own_producers, names, feeds))
        for node in graph.node:
            # Of a node with several results, one may be fed while another is needed.
            node.output[:] = [f"{name}/replaced" if name in feeds else name for name in node.output]
        for name, values in feeds.items():
            element_type = onnx.helper.np_dtype_to_tensor_dtype(values.dtype)
            graph.input.append(onnx.helper.make_tensor_value_info(name, element_type, values.shape))
        weights = {tensor.name for tensor in whole.initializer} - feeds.keys()
        graph.input.extend(value for value in whole.input if value.name in weights)
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
        return model


def _restate(graph: onnx.GraphProto) -> None:
    """Have the graph give scores in place of maps, as a file does, and multiply by block weights in float32."""
    for node in graph.node:
        if is_zip_map(node):
            node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output, node.name))
        for attribute in node.attribute:
            if (node.op_type, attribute.name) == ("MatMulNBits", "accuracy_level"):
                attribute.i = _FLOAT32_ACCURACY


def _unpack_zero_points(graph: onnx.GraphProto, parsed: OnnxModel) -> None:
    """Give each MatMulNBits with a g_idx its zero points as floats. The CPU kernel ignores packed ones there."""
    for node in graph.node:
        if node.op_type != "MatMulNBits" or len(node.input) < 5 or not all(node.input[3:5]):
            continue
        scales, zeros = map(parsed.stored, node.input[2:4])
        if scales is None or zeros is None or zeros.dtype != np.uint8:
            continue
        attributes = {attribute.name: attribute.i for attribute in node.attribute}
        outputs = attributes["N"]
        unpacked = unpack_bits(zeros.reshape(outputs, -1), attributes.get("bits", 4))[:, : scales.size // outputs]
        node.input[3] = f"{node.output[0]}/zero_points"
        as_floats = unpacked.astype(scales.dtype).reshape(scales.shape)
        graph.initializer.append(onnx.numpy_helper.from_array(as_floats, node.input[3]))


def _turn_weights_into_inputs(graph: onnx.GraphProto, parsed: OnnxModel) -> dict[str, Array]:
    """Replace the graph's large weights with inputs, and return the parser's arrays to feed those.

    ONNX Runtime reads an input in place, while a model's own weights are copied several times on their way to it.
    """
    weights = {}
    declared = {value.name for value in graph.input}
    for index in reversed(range(len(graph.initializer))):
        tensor = graph.initializer[index]
        values = _shared_values(tensor, parsed)
        if values is None:
            continue
        weights[tensor.name] = values
        if tensor.name not in declared:
            graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
        del graph.initializer[index]
    return weights


def _shared_values(tensor: onnx.TensorProto, parsed: OnnxModel) -> Array | None:
    """The parser's array for a large float tensor, unless it differs from the file, whose weights are what counts."""
    stored_bytes = tensor.raw_data
    if tensor.data_type not in _SHARED_TYPES or len(stored_bytes) < MIN_SHARED_BYTES:
        return None
    values = parsed.stored(tensor.name)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
    if values is None or values.dtype != dtype or values.shape != tuple(tensor.dims):
        return None
    return values if values.tobytes() == stored_bytes else None


def _follow_links(model: onnx.ModelProto, path: Path) -> Path:
    """Point the model's external data at the real files, and return the folder that their locations now start from.

    ONNX Runtime refuses a link that leaves the model's folder, and Hugging Face's cache is made of those.
    """
    located = [(tensor, file.resolve()) for tensor in external_tensors(model) if (file := external_file(tensor, path))]
    folder = Path(os.path.commonpath([file.parent for _, file in located] or [path.resolve().parent]))
    for tensor, file in located:
        for entry in tensor.external_data:
            if entry.key == "location":
                entry.value = file.relative_to(folder).as_posix()
    return folder


def _element_types(graph: onnx.GraphProto) -> dict[str, int]:
    declared = {value.name: value.type.tensor_type.elem_type for value in (*graph.value_info, *graph.input)}
    return {tensor.name: tensor.data_type for tensor in graph.initializer} | declared

"""Questions about the structure of ONNX's messages: domains, opsets, subgraphs and initializers."""

from __future__ import annotations

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto

from armconv.parsers.onnx.tensors import Initializer


def domain_of(item: NodeProto | FunctionProto | OperatorSetIdProto) -> str:
    """The item's domain, with "" for ONNX's own, which has two spellings."""
    return "" if item.domain == "ai.onnx" else item.domain


def qualified_name(domain: str, op_type: str) -> str:
    """An operator's name in messages and lists, such as "Conv" or "com.microsoft.Gelu"."""
    return f"{domain}.{op_type}" if domain else op_type


def is_zip_map(node: NodeProto) -> bool:
    """Whether the node turns a classifier's scores into maps, which a file gives as the scores themselves."""
    return (node.domain, node.op_type, len(node.output)) == ("ai.onnx.ml", "ZipMap", 1)


def opsets_of(owner: ModelProto | FunctionProto) -> dict[str, int]:
    """The version that is imported of each domain."""
    return {domain_of(entry): entry.version for entry in owner.opset_import}


def subgraphs(node: NodeProto) -> list[GraphProto]:
    """The graphs in the node's attributes."""
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def initializers(graph: GraphProto) -> dict[str, Initializer]:
    """The graph's stored tensors, dense and sparse, by name."""
    dense = {tensor.name: tensor for tensor in graph.initializer if tensor.name}
    sparse = {tensor.values.name: tensor for tensor in graph.sparse_initializer}
    return {**dense, **sparse}


def captured_names(node: NodeProto) -> list[str]:
    """The tensors that the node's subgraphs read from around it. Protobuf limits how deep they nest."""
    captured: dict[str, None] = {}
    for graph in subgraphs(node):
        own = {"", *initializers(graph), *(value.name for value in graph.input)}
        own.update(name for inner in graph.node for name in inner.output)
        read = [name for inner in graph.node for name in (*inner.input, *captured_names(inner))]
        read += [value.name for value in graph.output]
        captured |= dict.fromkeys(name for name in read if name not in own)
    return list(captured)

"""Runs frozen graphs on TensorFlow, with its optimizations off."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np
import tensorflow as tf
from google.protobuf import text_format

from armconv.accuracy.verification.frameworks.base import Framework
from armconv.base.files import read_file
from armconv.ir.graph import Array
from armconv.parsers.messages import is_text
from armconv.parsers.source import SourceModel


class TensorFlow(Framework):
    """A TensorFlow 1 session, on the subgraph that the tensors asked for need."""

    title = f"TensorFlow {tf.__version__}"
    errors = (tf.errors.OpError, KeyError, TypeError, ValueError)
    known_differences: ClassVar[Mapping[str, str]] = {
        "CombinedNonMaxSuppression": "TensorFlow orders equal scores as it likes"
    }

    def __init__(self, model: SourceModel) -> None:
        super().__init__(model)
        # It would warn that sessions are deprecated.
        tf.get_logger().setLevel("ERROR")
        path = model.files[0]
        self._graph = tf.compat.v1.GraphDef()
        if is_text(path):
            text_format.Parse(read_file(path).decode("utf-8-sig"), self._graph, allow_unknown_field=True)
        else:
            self._graph.ParseFromString(read_file(path))
        for node in self._graph.node:
            node.device = ""
            # The shapes that are fed replace those that were recorded.
            node.attr.pop("_output_shapes", None)
            node.attr.pop("_class", None)
            if node.op == "Placeholder":
                node.attr.pop("shape", None)

    def run(self, feeds: Mapping[str, Array], names: Sequence[str]) -> Sequence[Array]:
        nodes = [_tensor(name).rpartition(":")[0] for name in (*names, *feeds)]
        config = tf.compat.v1.ConfigProto()
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        with tf.Graph().as_default():
            tf.import_graph_def(tf.compat.v1.graph_util.extract_sub_graph(self._graph, nodes), name="")
            with tf.compat.v1.Session(config=config) as session:
                fed = {_tensor(name): values for name, values in feeds.items()}
                return list(map(np.asarray, session.run(list(map(_tensor, names)), fed)))


def _tensor(name: str) -> str:
    return name if ":" in name else f"{name}:0"
